"""The routes of a model that pools. tests/models has their accuracy."""

import base64
import json
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import jsonschema
import pytest
import torch
from server.helpers import connect, metric, ok, raw_post, refused, user, wait_for_load, wait_until
from server.test_traces import BASICS, Collector, over_grpc
from support.checkpoints import CORPUS
from support.pooling import ENCODER, pooled, scored, write_modules, write_pooler
from tokenizers import Tokenizer
from torch.nn.functional import cosine_similarity, normalize

EMBEDDINGS = "/v1/embeddings"
TEXTS = ["the tide ran north", "moss", "where the heron waits", "the tide ran south"]
CONTEXT = 100
LONG = {"input": [[5] * CONTEXT] * 9000}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_pooler(tmp_path_factory.mktemp("embedder"), "bert", num_hidden_layers=1)
    write_modules(folder, "mean", "Normalize", max_seq_length=CONTEXT)
    return folder


@pytest.fixture(scope="module")
def server(start, folder):
    flags = ["--served-model-name", "e", "--hf-overrides.matryoshka_dimensions", "[8, 32]"]
    flags += ["--enable-sleep-mode", "--enable-log-requests"]
    with start(*flags, folder=folder, env={"VLLM_SERVER_DEV_MODE": "1"}) as server:
        yield server


@pytest.fixture(scope="module")
def tokenizer(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def test_the_official_client(server, tokenizer):
    tokens = [tokenizer.encode(text).ids for text in TEXTS]
    expected = torch.tensor(pooled(server, TEXTS))
    for given in (TEXTS, tokens, TEXTS[0], tokens[0]):
        for options in ({}, {"encoding_format": "float"}):
            reply = server.client.embeddings.create(model="e", input=given, **options)
            count = len(TEXTS) if given in (TEXTS, tokens) else 1
            assert torch.tensor([entry.embedding for entry in reply.data]).equal(expected[:count])
            assert [entry.index for entry in reply.data] == list(range(count))
            assert reply.usage.total_tokens == sum(map(len, tokens[:count]))


def test_the_shapes_of_replies(server):
    usage = {"prompt_tokens": 2, "total_tokens": 2, "completion_tokens": 0}
    for path, prefix, kind, key in [
        (EMBEDDINGS, "embd", "embedding", "embedding"),
        ("/pooling", "pooling", "pooling", "data"),
    ]:
        reply = ok(server.post(path, input=[5, 6], request_id="r"))
        assert len(reply["data"][0].pop(key)) == ENCODER["hidden_size"]
        assert abs(reply.pop("created") - time.time()) < 60
        assert reply == {
            "id": f"{prefix}-r",
            "object": "list",
            "model": "e",
            "data": [{"index": 0, "object": kind}],
            "usage": usage | {"prompt_tokens_details": None},
        }
    assert "Received request embd-r: prompt tokens: 2" in server.log()


def test_messages(server):
    for fields, end in [({}, ""), ({"add_generation_prompt": True}, "<|turn|>assistant\n")]:
        reply = ok(server.post(EMBEDDINGS, messages=user("moss"), **fields))
        text = "<s><|turn|>user\nmoss</s>" + end
        assert reply["data"][0]["embedding"] == pooled(server, text, add_special_tokens=False)[0]


@pytest.mark.parametrize("order", ["native", "big"])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("float32", torch.float32),
        ("float16", torch.float16),
        ("bfloat16", torch.bfloat16),
        ("fp8_e4m3", torch.float8_e4m3fn),
        ("fp8_e5m2", torch.float8_e5m2),
    ],
)
def test_base64(server, name, dtype, order):
    for scaled in (True, False):
        fields = {"task": "token_embed", "use_activation": scaled}
        values = torch.tensor(pooled(server, TEXTS[2], **fields)[0])
        expected = values.to(dtype).reshape(-1, 1).view(torch.uint8)
        fields |= {"encoding_format": "base64", "embed_dtype": name, "endianness": order}
        (text,) = pooled(server, TEXTS[2], **fields)
        expected = expected.flip(1) if order == "big" else expected
        assert base64.b64decode(text, validate=True) == expected.numpy().tobytes()


def test_dimensions(server):
    whole = torch.tensor(pooled(server, TEXTS, use_activation=False))
    reply = server.client.embeddings.create(model="e", input=TEXTS, dimensions=8)
    ours = torch.tensor([entry.embedding for entry in reply.data])
    torch.testing.assert_close(ours, normalize(whole[:, :8]))


def test_truncation_is_that_of_the_tokenizer(server, folder):
    rng, tokenizer = random.Random(0), Tokenizer.from_file(str(folder / "tokenizer.json"))
    for _ in range(30):
        text = CORPUS[: rng.randrange(len(CORPUS))] * rng.choice([1, 9])
        most, side = rng.choice([-1, 3, 20, CONTEXT]), rng.choice([None, "left", "right"])
        length = CONTEXT if most == -1 else most
        tokenizer.enable_truncation(length, direction=side or "right")
        fields = {"truncate_prompt_tokens": most, "truncation_side": side}
        assert pooled(server, text, **fields) == pooled(server, tokenizer.encode(text).ids)
        ids = list(range(3, rng.randint(4, 200)))
        kept = ids[-length:] if side == "left" else ids[:length]
        assert pooled(server, ids, **fields) == pooled(server, kept)


def test_scores_are_cosines(server):
    vectors = torch.tensor(pooled(server, TEXTS, use_activation=False))
    for left, right in [("text_1", "text_2"), ("data_1", "data_2"), ("queries", "items")]:
        reply = ok(server.post("/v1/score", **{left: TEXTS[1], right: TEXTS}))
        assert [(e["index"], e["object"]) for e in reply["data"]] == [
            (i, "score") for i in range(4)
        ]
        ours = torch.tensor([entry["score"] for entry in reply["data"]])
        torch.testing.assert_close(ours, cosine_similarity(vectors[1:2], vectors))
    ours = torch.tensor(scored(server, TEXTS[::-1], TEXTS, use_activation=False))
    torch.testing.assert_close(ours, cosine_similarity(vectors.flip(0), vectors))


@pytest.mark.parametrize(("path", "top_n"), [("/rerank", 0), ("/v1/rerank", 2), ("/v2/rerank", 9)])
def test_rerank(server, path, top_n):
    scores = scored(server, "the heron", TEXTS)
    reply = ok(server.post(path, query="the heron", documents=TEXTS, top_n=top_n))
    assert set(reply) == {"id", "model", "usage", "results"}
    assert reply["results"] == [
        {
            "index": i,
            "document": {"text": TEXTS[i], "multi_modal": None},
            "relevance_score": scores[i],
        }
        for i in sorted(range(4), key=lambda i: -scores[i])[: top_n or None]
    ]


@pytest.mark.parametrize(
    ("path", "body", "param", "message"),
    [
        (EMBEDDINGS, {}, "input", "Exactly one"),
        (EMBEDDINGS, {"input": "a", "messages": user("a")}, "input", "Exactly one"),
        (EMBEDDINGS, {"input": []}, "input", "empty"),
        (EMBEDDINGS, {"input": ["a", 1]}, "input", "a list of token ids"),
        (EMBEDDINGS, {"input": ["a"] * 16385}, "input", "up to 16384"),
        (EMBEDDINGS, {"input": [[5], [523]]}, "input", "index 1"),
        (EMBEDDINGS, {"input": [5] * 101}, "input", "has 101 tokens"),
        (EMBEDDINGS, {"input": CORPUS * 9}, "input", "more than 200 tokens"),
        (EMBEDDINGS, {"messages": user(CORPUS * 9)}, "messages", "context length is 100"),
        (
            EMBEDDINGS,
            {"input": "a", "truncate_prompt_tokens": 101},
            "truncate_prompt_tokens",
            "100",
        ),
        (EMBEDDINGS, {"input": "a", "dimensions": 9}, "dimensions", "8, 32"),
        (EMBEDDINGS, {"input": "a", "encoding_format": "bytes"}, "encoding_format", "base64"),
        ("/pooling", {"input": "a", "task": "classify"}, "task", "token_embed"),
        ("/pooling", LONG | {"task": "token_embed"}, "input", "numbers in all"),
        ("/score", {"queries": "a"}, "documents", "required"),
        ("/score", {"queries": "a", "text_1": "a"}, "text_1", "only one"),
        ("/score", {"text_1": ["a", "b"], "text_2": "c"}, "text_2", "2 queries for 1"),
        ("/score", {"text_1": ["a", CORPUS * 9], "text_2": ["b", "c"]}, "text_1", "index 1"),
        ("/score", {"text_1": "a", "text_2": ["b", CORPUS * 9]}, "text_2", "index 1"),
        (
            EMBEDDINGS,
            {"input": ["a", "b"], "truncate_prompt_tokens": 1},
            "truncate_prompt_tokens",
            "2 special",
        ),
        ("/rerank", {"query": "a", "documents": []}, "documents", "at least one"),
        ("/rerank", {"query": ["a"], "documents": ["b"]}, "query", "a string"),
    ],
)
def test_refusals(server, path, body, param, message):
    assert message in refused(server.post(path, **body), param)


def test_a_query_just_beyond_the_context_is_blamed(server):
    message = refused(server.post("/score", text_1="<s>" * CONTEXT, text_2=["b", "c"]), "text_1")
    assert "has 102 tokens" in message and "index" not in message


def test_a_repeated_query_holds_up_no_small_request(start, tmp_path):
    folder = write_pooler(tmp_path, "bert", 1, num_hidden_layers=1)
    cut = {"truncate_prompt_tokens": 9}
    heavy = raw_post({"query": "é" * 2048, "documents": ["a"] * 16384} | cut, path="/rerank")
    with start(folder=folder) as server:
        server.http.timeout = 5
        with ExitStack() as stack:
            for _ in range(16):
                stack.enter_context(connect(server)).sendall(heavy)
            time.sleep(0.3)
            (alone,) = scored(server, "é" * 2048, "a", **cut)
        # This is for the workers of large bodies too, which have dropped those whose clients left.
        assert scored(server, "é" * 2048, ["a"] * 70, **cut) == [alone] * 70
        fields = {"query": "a", "documents": ["b"], "truncate_prompt_tokens": 2}
        assert "3 special" in refused(server.post("/rerank", **fields), "truncate_prompt_tokens")
        refused(server.post("/rerank", query="a " * 2048, documents=["a"] * 70), "documents")


def test_the_routes_are_those_of_the_model(server):
    refused(server.post(EMBEDDINGS, model="other", input="a"), "model", 404)
    paths = ok(server.get("/openapi.json"))["paths"]
    for path in ["/v1/completions", "/v1/chat/completions", "/v1/responses", "/classify"]:
        assert path not in paths
        refused(server.post(path, prompt="a"), None, 404)

    odd = [None, True, -1, 0, 1, 2**40, 0.5, "", "left", [], [[]], [""], [0], {}, [{}]]
    pair = {"query": "a", "queries": "a", "documents": ["b"]}
    for path in [EMBEDDINGS, "/pooling", "/score", "/v2/rerank"]:
        schema = paths[path]["post"]["requestBody"]["content"]["application/json"]["schema"]
        jsonschema.Draft202012Validator.check_schema(schema)
        validator = jsonschema.Draft202012Validator(schema)
        for name in schema["properties"]:
            for body in ({"input": "a", **pair, name: value} for value in odd):
                statuses = (200, 400, 404) if validator.is_valid(body) else (400,)
                assert server.post(path, **body).status_code in statuses, body


def test_thousands_of_inputs_do_not_hold_up_a_probe(server):
    texts, waits = [f"tide {i}" for i in range(5000)], []
    before = metric(server, "request_success_total", finished_reason="stop")
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(server.post, EMBEDDINGS, input=texts, encoding_format="base64")
        while not reply.done():
            waits.append(server.get("/health").elapsed.total_seconds())
            time.sleep(0.02)
    assert max(waits) < 1
    assert metric(server, "request_success_total", finished_reason="stop") == before + 5000
    (alone,) = pooled(server, texts[4321], encoding_format="base64")
    assert ok(reply.result())["data"][4321]["embedding"] == alone


def test_the_queue_is_bounded_and_a_client_that_leaves_frees_it(server):
    before = metric(server, "prompt_tokens_total")
    largest = raw_post({"input": [[5] * CONTEXT] * 16384}, path=EMBEDDINGS)
    with connect(server) as first, connect(server) as second:
        first.sendall(largest)
        wait_until(lambda: metric(server, "num_requests_waiting") > 0)
        second.sendall(largest)  # One request alone does not fill the queue.
        wait_until(lambda: metric(server, "num_requests_waiting") > 16384)
        assert "queue is full" in refused(server.post(EMBEDDINGS, input="a"), None, 503)
    wait_for_load(server, 0)
    assert 0 < metric(server, "prompt_tokens_total") - before < 16384 * CONTEXT
    pooled(server, "a")


def test_sleep(server):
    before = pooled(server, TEXTS)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(server.post, EMBEDDINGS, **LONG)
        wait_until(lambda: metric(server, "num_requests_waiting") > 0)
        assert server.post("/sleep").status_code == 200
        assert "sleep" in refused(reply.result(), None, 503)
    assert "asleep" in refused(server.post(EMBEDDINGS, input="a"), None, 503)
    assert server.post("/wake_up").status_code == 200
    assert pooled(server, TEXTS) == before


def test_traces_and_draining(start, folder):
    collector = Collector()
    with over_grpc(collector) as url, ThreadPoolExecutor(1) as pool:
        flags = ["--otlp-traces-endpoint", url, "--shutdown-timeout", 100]
        with start(*flags, folder=folder, env=BASICS) as server:
            pooled(server, [[5], [5, 6, 7]])
            key = "gen_ai.usage.prompt_tokens"
            values = [a.value for s in collector.wait_for(2) for a in s.attributes if a.key == key]
            assert sorted(value.int_value for value in values) == [1, 3]

            reply = pool.submit(pooled, server, LONG["input"][:500])
            wait_until(lambda: metric(server, "num_requests_waiting") > 0 or reply.done())
            server.process.terminate()
            assert len(reply.result()) == 500
            assert server.process.wait(30) == 0


def test_a_batch_file(build_dir, folder, server):
    bodies = {
        EMBEDDINGS: {"input": TEXTS},
        "/v1/score": {"text_1": "a", "text_2": TEXTS},
        "/rerank": {"query": "a", "documents": TEXTS},
        "/v1/completions": {"prompt": "a"},
    }
    lines = [{"custom_id": u, "method": "POST", "url": u, "body": b} for u, b in bodies.items()]
    flags = ["-i", "-", "-o", "-", "--model", folder, "--load-format", "dummy", "--device", "cpu"]
    output = subprocess.check_output(
        [build_dir / "quire", "run-batch", *flags],
        input="\n".join(map(json.dumps, lines)),
        text=True,
    )
    results = {line["custom_id"]: line["response"] for line in map(json.loads, output.splitlines())}
    assert results.pop("/v1/completions")["status_code"] == 400
    assert len(results) == 3
    for url, response in results.items():
        key = "results" if url == "/rerank" else "data"
        assert response["body"][key] == ok(server.post(url, **bodies[url]))[key]
