"""A real model answers the same with speculation as without, whatever a request asks for."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families
from server.helpers import draft_counts
from support.adapters import lora_flags, write_adapter
from support.server import serve

TEXT = "The keeper lit the lamp at dusk, and the ships came home. The tide ran north, then south."
COPY = [{"role": "user", "content": f"Repeat this text exactly: {TEXT}"}]
RECORDS = '[{"name": "Ada", "age": 36}, {"name": "Alan", "age": 41}]'
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name", "age"],
}
SCHEMA = {"type": "array", "items": PERSON, "minItems": 2}
REQUESTS = [
    {"logprobs": True, "top_logprobs": 2},
    {"stop": ["ships ca"]},
    {"temperature": 0.8, "seed": 3, "n": 2, "frequency_penalty": 0.3},
    {"bad_words": ["the ships"]},
    {"min_tokens": 30},
    {"structured_outputs": {"regex": r"The keeper lit the (candle|torch)[a-z, ]{5,40}\."}},
    {
        "messages": [{"role": "user", "content": f"Copy this JSON: {RECORDS}"}],
        "structured_outputs": {"json": SCHEMA},
    },
]


def chat(server, **fields):
    usual = {"messages": COPY, "temperature": 0, "max_tokens": 36}
    reply = server.post("/v1/chat/completions", **usual | fields)
    assert reply.status_code == 200, reply.text
    return reply.json()["choices"], reply.json()["usage"]["completion_tokens"]


def ask_all(server):
    with ThreadPoolExecutor(len(REQUESTS)) as pool:
        return list(pool.map(lambda fields: chat(server, **fields), REQUESTS))


@pytest.fixture(scope="module")
def expected(real):
    return ask_all(real)


@pytest.fixture(scope="module", params=["ngram", "suffix", "draft"])
def speculating(request, build_dir, real_model):
    config = {
        "ngram": {"method": "ngram", "prompt_lookup_min": 2, "prompt_lookup_max": 4},
        "suffix": {"method": "suffix"},
        "draft": {"model": str(real_model), "quantization": "int8"},
    }[request.param] | {"adaptive": False, "num_speculative_tokens": 4}
    flags = ["--device", "cpu", "--served-model-name", "real", "--max-model-len", 512]
    flags += ["--async-scheduling"] if request.param == "ngram" else []
    with serve(build_dir, real_model, *flags, "-sc", json.dumps(config)) as server:
        yield server


def test_answers_are_the_same(speculating, expected):
    assert ask_all(speculating) == expected
    _, drafted, accepted = draft_counts(speculating)
    assert drafted > accepted > 40


def test_structured_output_takes_drafts(speculating, expected):
    before = draft_counts(speculating)[2]
    assert chat(speculating, **REQUESTS[-1]) == expected[-1]
    assert draft_counts(speculating)[2] - before > 8


def test_a_stream_has_every_token(speculating, expected):
    stream = speculating.client.chat.completions.create(
        model="real", messages=COPY, temperature=0, max_tokens=36, stream=True, **REQUESTS[0]
    )
    parts = [chunk.choices[0] for chunk in stream]
    (whole,), count = expected[0]
    assert "".join(part.delta.content or "" for part in parts) == whole["message"]["content"]
    scores = [one.logprob for part in parts if part.logprobs for one in part.logprobs.content]
    assert scores == [one["logprob"] for one in whole["logprobs"]["content"]]
    assert len(parts) < count


def test_metrics(speculating):
    chat(speculating)
    rounds, drafted, accepted = draft_counts(speculating)
    families = {f.name: f for f in text_string_to_metric_families(speculating.get("/metrics").text)}
    samples = families["vllm:spec_decode_num_accepted_tokens_per_pos"].samples
    by_position = {one.labels["position"]: one.value for one in samples}
    counts = [by_position.pop(str(position)) for position in range(4)]
    assert not by_position
    assert samples[0].labels.keys() == {"engine", "model_name", "position"}
    assert counts == sorted(counts, reverse=True)
    assert sum(counts) == accepted
    assert counts[0] <= rounds <= drafted <= 4 * rounds


def test_bench_serve_reports_acceptance(build_dir, speculating, tmp_path):
    before, file = draft_counts(speculating), tmp_path / "results.json"
    command = [build_dir / "quire", "bench", "serve", "--base-url", speculating.url]
    command += [
        "--num-prompts",
        "2",
        "--input-len",
        "8",
        "--output-len",
        "24",
        "--temperature",
        "0",
    ]
    output = subprocess.check_output([*command, "--save-result", "--result-filename", file])
    counts = [now - then for now, then in zip(draft_counts(speculating), before, strict=True)]
    results = json.loads(file.read_text())
    keys = ["num_drafts", "draft_tokens", "accepted_tokens"]
    assert [results[f"spec_decode_{key}"] for key in keys] == counts
    rates = results["spec_decode_per_position_acceptance_rates"]
    assert 1 + sum(rates) == pytest.approx(results["spec_decode_acceptance_length"])
    assert b"Speculative Decoding" in output


def greedy(server, **fields):
    usual = {"prompt": [5, 6, 7], "temperature": 0, "max_tokens": 40, "ignore_eos": True}
    reply = server.post("/v1/completions", return_token_ids=True, **usual | fields)
    return reply.json()["choices"][0]["token_ids"]


def test_a_suffix_comes_from_earlier_answers_that_have_no_salt(start):
    def accepted(server, **fields):
        before = draft_counts(server)[2]
        greedy(server, temperature=1, seed=1, **fields)
        return draft_counts(server)[2] - before

    with start("--speculative-config.method", "suffix", "-sc.adaptive", "false") as server:
        assert accepted(server, cache_salt="tenant") < 3
        assert accepted(server) < 3
        assert accepted(server) > 25


def test_drafts_stop_where_none_is_accepted(start, tiny_folder):
    with start("--spec-model", tiny_folder, "--spec-tokens", 4) as server:
        greedy(server, temperature=2, seed=1, max_tokens=1500)
        assert draft_counts(server)[1] < 300


def test_with_adapters_and_sleep(build_dir, small_model, tmp_path):
    adapter = write_adapter(small_model, tmp_path, 0, target_modules=["v_proj", "lm_head"])
    flags = lora_flags({"a": adapter}, "--device", "cpu", "--enable-sleep-mode")
    with serve(build_dir, small_model, *flags) as server:
        answers = [greedy(server), greedy(server, model="a")]
    assert answers[0] != answers[1]
    flags += ["-sc", json.dumps({"model": str(small_model), "adaptive": False})]
    with serve(build_dir, small_model, *flags, env={"VLLM_SERVER_DEV_MODE": "1"}) as server:
        assert [greedy(server), greedy(server, model="a")] == answers
        before = draft_counts(server)[2]
        assert server.post("/sleep").is_success
        assert server.post("/wake_up").is_success
        assert greedy(server) == answers[0]
        assert draft_counts(server)[2] > before + 25


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"method": "medusa", "model": "a/b"}, 'method is "medusa", but Quire has only ngram'),
        ({"method": "eagle"}, "needs a model"),
        ({"num_speculative_tokens": 3}, "needs a method or a model"),
        ({"method": "ngram", "num_speculative_tokens": 0}, "num_speculative_tokens is 0"),
        ({"method": "ngram", "num_speculative_tokens": "3"}, "must be a whole number"),
        ({"method": "ngram", "prompt_lookup_min": 4, "prompt_lookup_max": 2}, "not be above"),
        ({"method": "ngram", "num_speculative_token": 3}, "no such key"),
        ({"method": "ngram", "model": "a/b"}, "this method takes none"),
        ({"method": "suffix", "suffix_decoding_min_token_prob": 2}, "from 0 to 1"),
        ({"method": "mtp", "rejection_sample_method": "synthetic"}, "only the tokens that the"),
        ({"model": "a/b", "parallel_drafting": True}, "parallel drafting is not supported"),
    ],
)
def test_a_bad_config_is_refused(build_dir, tiny_folder, config, message):
    command = [build_dir / "quire", "serve", tiny_folder, "-sc", json.dumps(config)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert message in result.stderr
