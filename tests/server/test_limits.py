"""What one client can make the server hold, and for how long."""

import contextlib
import select
import time

import pytest
from server.helpers import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    assert_alive,
    complete,
    connect,
    ok,
    raw_post,
    read_to_end,
    refused,
    run_parrot,
    send,
    user,
    wait_for_load,
    wait_until,
)
from support.checkpoints import edit_json

MIB = 1 << 20


@pytest.mark.parametrize("piece", ["a", "a b "])
def test_a_text_far_beyond_the_context_is_not_tokenized_to_its_end(tiny, piece):
    text = piece * MIB
    early = "maximum context length is 2048 tokens. However, the prompt has more than 4096"
    assert early in refused(tiny.post(COMPLETIONS, prompt=text), "prompt")
    assert early in refused(tiny.post(CHAT, messages=user(text)), "messages")
    reply = ok(tiny.post(COMPLETIONS, prompt=text, truncate_prompt_tokens=3, max_tokens=1))
    assert reply["usage"]["prompt_tokens"] == 3


def test_a_long_text_that_the_normalizer_shrinks_fits(start, folder):
    normalizer = {"type": "Replace", "pattern": {"String": "~"}, "content": ""}
    edit_json(folder / "tokenizer.json", normalizer=normalizer)
    with start(folder=folder) as server:
        assert complete(server, "~" * MIB + "Kelp") == complete(server, "Kelp")


def test_json_values_are_counted_but_not_inside_strings(parrot):
    def post(padding):
        body = b'{"prompt":"x","padding":%s}' % padding
        return parrot.http.post(parrot.url + COMPLETIONS, content=body)

    assert "keys and values" in refused(post(b"[" + b"[]," * (3 * MIB) + b"0]"), None)
    ok(post(b'"\\"' + b"[]," * (3 * MIB) + b'"'))


def test_a_route_without_json_takes_only_a_small_body(parrot):
    assert parrot.http.post(parrot.url + "/ping", content=b"x" * 4096).status_code == 200
    for content in (b"x" * 4097, iter([b"x" * 3000] * 2)):
        reply = parrot.http.post(parrot.url + "/ping", content=content)
        assert "4 KiB" in refused(reply, None, 413)


def test_bodies_share_a_budget(parrot):
    def large():
        return parrot.post(COMPLETIONS, prompt="x", padding="x" * MIB)

    head = b"POST /tokenize HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (32 * MIB)
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(connect(parrot)).sendall(head + b" " * (32 * MIB - 1))
        time.sleep(0.5)  # The last bytes are still on their way.
        reply = large()
        refused(reply, None, 503)
        assert reply.headers["retry-after"] == "1"
        assert_alive(parrot)
    wait_until(lambda: large().status_code == 200)


def test_large_bodies_hold_up_no_small_one(start):
    spin = "{% for i in range(900) %}{% for j in range(900) %}{% endfor %}{% endfor %}x"
    slow = raw_post({"messages": user("x" * 300_000), "max_tokens": 1}, path=CHAT)
    with start("--chat-template", spin) as server, contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(connect(server)) for _ in range(100)]
        for connection in crowd:
            connection.sendall(slow)
        select.select(crowd, [], [], 30)
        assert_alive(server)
        assert len(select.select(crowd, [], [], 0)[0]) < 50


def test_a_small_request_cannot_ask_for_a_huge_text(start, folder):
    long = {"id": 3, "content": "~" * 1000, "special": False, "normalized": False}
    edit_json(folder / "tokenizer.json", added_tokens=[long])
    with start(folder=folder) as server:
        (token,) = ok(server.post("/tokenize", prompt=long["content"]))["tokens"]
        refused(server.post("/detokenize", tokens=[token] * 70_000), "tokens")
        for prompt in ([token] * 100, long["content"] * 100):
            refused(server.post(COMPLETIONS, prompt=prompt, echo=True, n=700), "echo")
            ok(server.post(COMPLETIONS, prompt=prompt, echo=True, n=2))


def test_gathered_logprobs_are_bounded(parrot):
    chat = {"messages": user("x"), "logprobs": True, "top_logprobs": 20, "n": 16}
    refused(parrot.post(CHAT, **chat, max_completion_tokens=60_000), "max_completion_tokens")
    ok(parrot.post(CHAT, **chat, max_completion_tokens=60_000 // 16))
    ok(parrot.post(CHAT, **chat))
    assert parrot.post(CHAT, **chat, max_tokens=60_000, stream=True).status_code == 200


def test_an_idle_connection_is_closed_but_not_a_busy_one(build_dir, parrot_folder):
    with run_parrot(build_dir, parrot_folder, "--idle-ms", 300) as server, send(server, ENDLESS):
        wait_for_load(server, running=1)
        began = time.monotonic()
        assert read_to_end(send(server, {"prompt": "x"})).startswith(b"HTTP/1.1 200")
        assert read_to_end(connect(server)) == b""
        assert time.monotonic() - began >= 0.6
        wait_for_load(server, running=1)


def test_a_stalled_request_is_closed_but_not_a_slow_one(build_dir, parrot_folder):
    request = raw_post({"prompt": "xyz"}, "Connection: close")
    with run_parrot(build_dir, parrot_folder, "--stall-ms", 500) as server:
        for part in (request[:20], request[:-1]):
            connection = connect(server)
            connection.sendall(part)
            assert read_to_end(connection) == b""
        connection = connect(server)
        connection.sendall(request[:-8])
        for byte in request[-8:]:
            time.sleep(0.1)
            connection.send(bytes([byte]))
        assert b'"text":"xyz"' in read_to_end(connection)
