"""KV events, through pyzmq and msgpack. Their hashes are checked with cbor2."""

import contextlib
import hashlib
import json

import cbor2
import msgpack
import pytest
import zmq
from server.load import random_prompt

SEED = "7"


def block_hashes(tokens, salt=None):
    def digest(value):
        return hashlib.sha256(cbor2.dumps(value, canonical=True)).digest()

    chain = [digest(SEED)]
    for first in range(0, len(tokens) - 15, 16):
        extras = (salt,) if salt and first == 0 else None
        chain.append(digest((chain[-1], tuple(tokens[first : first + 16]), extras)))
    return [int.from_bytes(one[-8:], "big") for one in chain[1:]]


@pytest.fixture
def connect():
    def connect(kind, endpoint):
        socket = context.socket(kind)
        socket.rcvtimeo = 10_000
        socket.connect(endpoint)
        sockets.append(socket)
        return socket

    context, sockets = zmq.Context(), []
    yield connect
    context.destroy(linger=0)


@pytest.fixture
def publishing(start, tmp_path):
    @contextlib.contextmanager
    def publishing(*flags, **config):
        config |= {"enable_kv_cache_events": True, "topic": "kv@here"}
        config |= {
            "endpoint": f"ipc://{tmp_path}/live",
            "replay_endpoint": f"ipc://{tmp_path}/replay",
        }
        env = {"PYTHONHASHSEED": SEED, "VLLM_SERVER_DEV_MODE": "1"}
        with start("--kv-events-config", json.dumps(config), *flags, env=env) as server:
            yield server

    return publishing


def replay(socket, first):
    socket.send_multipart([b"", first.to_bytes(8, "big")])
    batches = {}
    while (frames := socket.recv_multipart())[2] != b"\xff" * 8:
        batches[int.from_bytes(frames[2], "big")] = msgpack.unpackb(frames[3])
    return batches


def complete(server, prompt, **fields):
    assert server.post("/v1/completions", prompt=prompt, max_tokens=1, **fields).status_code == 200


def test_a_subscriber_sees_blocks_come_and_go(publishing, connect, tmp_path):
    with publishing() as server:
        live = connect(zmq.SUB, f"ipc://{tmp_path}/live")
        live.subscribe("kv@")
        while not live.poll(20):  # Until the subscription has arrived.
            server.post("/reset_prefix_cache")
        prompt = random_prompt(0, 100)
        complete(server, prompt[:50], cache_salt="ours")
        complete(server, prompt, cache_salt="ours")

        numbers, events = [], []
        while len(stored := [event for event in events if event["type"] == "BlockStored"]) < 2:
            topic, number, payload = live.recv_multipart()
            _, batch, rank = msgpack.unpackb(payload)
            assert (topic, rank) == (b"kv@here", 0)
            numbers.append(int.from_bytes(number, "big"))
            events += batch
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert events[0] == {"type": "AllBlocksCleared"}
    hashes = block_hashes(prompt, "ours")
    usual = {
        "type": "BlockStored",
        "block_size": 16,
        "lora_id": None,
        "medium": "GPU",
        "lora_name": None,
    }
    assert stored == [
        usual | {"block_hashes": hashes[:3], "parent_block_hash": None, "token_ids": prompt[:48]},
        usual
        | {"block_hashes": hashes[3:], "parent_block_hash": hashes[2], "token_ids": prompt[48:96]},
    ]


def test_the_events_tell_what_is_cached(publishing, connect, tmp_path):
    flags = [
        "--num-gpu-blocks-override",
        30,
        "--max-model-len",
        256,
        "--kv-offloading-size",
        0.0007,
    ]
    with publishing(*flags, "--enable-prompt-tokens-details") as server:
        asker = connect(zmq.DEALER, f"ipc://{tmp_path}/replay")
        held, seen, kinds = set(), 0, set()
        for seed in [0, 1, 2, 3, 0, 4, 5, 6, 7, 5, 1, 7, 2, 4]:
            for number, (_, events, _) in replay(asker, seen).items():
                assert number == seen
                seen += 1
                for event in events:
                    blocks = {(event["medium"], one) for one in event["block_hashes"]}
                    held = held | blocks if event["type"] == "BlockStored" else held - blocks
                    kinds.add((event["type"], event["medium"]))
            prompt = random_prompt(seed)
            found = [("GPU", one) in held or ("CPU", one) in held for one in block_hashes(prompt)]
            usage = server.post("/v1/completions", prompt=prompt, max_tokens=1).json()["usage"]
            assert usage["prompt_tokens_details"]["cached_tokens"] == 16 * [*found, False].index(
                False
            )
        assert len(kinds) == 4


def test_each_replica_has_its_endpoint_and_a_bounded_memory(publishing, connect, tmp_path):
    with publishing("-dp", 2, buffer_steps=2) as server:
        for seed in range(8):
            complete(server, random_prompt(seed))
        for rank, suffix in enumerate(["", "_dp1"]):
            batches = replay(connect(zmq.DEALER, f"ipc://{tmp_path}/replay{suffix}"), 0)
            assert {number: batch[2] for number, batch in batches.items()} == {2: rank, 3: rank}


def test_an_endpoint_that_cannot_be_used_is_named(start):
    config = json.dumps({"enable_kv_cache_events": True, "endpoint": "carrier://pigeon"})
    with pytest.raises(RuntimeError, match="carrier://pigeon"), start("--kv-events-config", config):
        pass
