"""What `bench serve` measures and reports. The datasets have a file of their own."""

import json
import os
import pty
import re
import resource
import signal
import ssl
import subprocess
import time

import numpy as np
import pytest
from cli.mock_openai import DONE, HANG_UP, MockServer, Refusal, event, token, usage
from scipy import stats
from server.helpers import wait_until
from support.server import serve
from tokenizers import Tokenizer

EVERY_METRIC = "ttft,tpot,itl,e2el,client_queue_time,e2el_including_client_queue"

TABLE = """\
============ Serving Benchmark Result ============
Successful requests:                     {completed:<10}
Failed requests:                         {failed:<10}
Maximum request concurrency:             2{0:9}
Request rate configured (RPS):           50.00{0:5}
Benchmark duration (s):                  {duration:<10.2f}
Total input tokens:                      {total_input_tokens:<10}
Total generated tokens:                  {total_output_tokens:<10}
Request throughput (req/s):              {request_throughput:<10.2f}
Request goodput (req/s):                 {request_goodput:<10.2f}
Output token throughput (tok/s):         {output_throughput:<10.2f}
Peak output token throughput (tok/s):    {max_output_tokens_per_s:<10.2f}
Peak concurrent requests:                {max_concurrent_requests:<10.2f}
Total token throughput (tok/s):          {total_token_throughput:<10.2f}
---------------Time to First Token----------------
Mean TTFT (ms):                          {mean_ttft_ms:<10.2f}
Median TTFT (ms):                        {median_ttft_ms:<10.2f}
P99 TTFT (ms):                           {p99_ttft_ms:<10.2f}
-----Time per Output Token (excl. 1st token)------
Mean TPOT (ms):                          {mean_tpot_ms:<10.2f}
Median TPOT (ms):                        {median_tpot_ms:<10.2f}
P99 TPOT (ms):                           {p99_tpot_ms:<10.2f}
---------------Inter-token Latency----------------
Mean ITL (ms):                           {mean_itl_ms:<10.2f}
Median ITL (ms):                         {median_itl_ms:<10.2f}
P99 ITL (ms):                            {p99_itl_ms:<10.2f}
==================================================
"""

KEYS = """date endpoint_type backend label model_id tokenizer_id num_prompts request_rate burstiness
max_concurrency duration completed failed total_input_tokens total_output_tokens request_throughput
request_goodput output_throughput total_token_throughput max_output_tokens_per_s
max_concurrent_requests rtfx latencies queue_times"""
DETAILS = "input_lens output_lens start_times ttfts itls generated_texts errors"


@pytest.fixture(scope="module")
def server(build_dir, shape):
    flags = ["--load-format", "dummy", "--device", "cpu", "--threads", 1]
    with serve(build_dir, shape, *flags, "--served-model-name", "heron") as server:
        yield server


@pytest.fixture
def command(build_dir, mock, shape):
    """For a test that starts the process itself."""
    return [build_dir / "quire", "bench", "serve", "--base-url", mock.url, "--model", shape]


def test_the_table_and_keys_are_those_of_vllm(load, server, shape):
    traffic = ["--request-rate", 50, "--max-concurrency", 2, "--goodput", "ttft:60000"]
    result = load(server, "--num-prompts", 5, *traffic, model=())
    saved = result.json
    assert result.stdout == TABLE.format("", **saved)
    kinds, metrics = ["mean", "median", "std", "p99"], ["ttft", "tpot", "itl"]
    spreads = [f"{kind}_{metric}_ms" for kind in kinds for metric in metrics]
    assert set(saved) == {*KEYS.split(), *DETAILS.split(), *spreads}
    assert (saved["model_id"], saved["tokenizer_id"]) == (str(shape), str(shape))
    assert saved["input_lens"] == [8] * 5 and saved["output_lens"] == [4] * 5
    assert [len(gaps) for gaps in saved["itls"]] == [3] * 5
    assert saved["request_goodput"] == saved["request_throughput"]


def test_chat(load, server):
    saved = load(server, "--backend", "openai-chat", "--logprobs", 2, model=()).json
    assert saved["output_lens"] == [4]
    assert saved["input_lens"][0] > 8  # The server's count includes its template.


def test_times_are_those_of_the_server(load, mock):
    mock.script = lambda _: [0.2, token(), *[0.03, token()] * 10, 0.3, usage(7, 21), DONE]
    saved = load(mock, "--num-prompts", 5, "--percentile-metrics", "ttft,tpot,itl,e2el").json
    assert min(saved["ttfts"]) >= 0.2
    assert saved["median_ttft_ms"] == pytest.approx(200, abs=50)
    assert saved["median_itl_ms"] == pytest.approx(30, abs=5)
    assert saved["median_tpot_ms"] == pytest.approx(15, abs=3)  # Two tokens in each chunk.
    assert saved["median_e2el_ms"] == pytest.approx(500, abs=50)  # The usage is no token.
    assert saved["duration"] >= 0.8
    assert (saved["total_input_tokens"], saved["total_output_tokens"]) == (35, 105)


def test_figures_agree_with_numpy(load, mock):
    def script(request):
        n = request.number
        if n == 5:
            return [token(), HANG_UP]
        chunks = [0.005 * (1 + n % 4), token()] * (n % 7 * 3)
        return [0.04 * (1 + n % 3), token(), *chunks, usage(n + 1, 1 + n % 7 * 4), DONE]

    mock.script = script
    limits = {"ttft": 100, "tpot": 13, "e2el": 300}
    saved = load(
        *(mock, "--num-prompts", 30, "--request-rate", 25, "--max-concurrency", 4),
        *("--percentile-metrics", EVERY_METRIC, "--metric-percentiles", "0,25,99.9,100"),
        *("--goodput", *(f"{name}:{ms}" for name, ms in limits.items())),
    ).json

    good = np.array(saved["errors"]) == ""
    columns = ["start_times", "ttfts", "latencies", "queue_times", "input_lens", "output_lens"]
    start, ttft, e2el, queue, inputs, outputs = (np.array(saved[key])[good] for key in columns)
    gaps = [own for own, kept in zip(saved["itls"], good, strict=True) if kept]
    assert (saved["completed"], saved["failed"], saved["output_lens"][5]) == (29, 1, 0)
    assert e2el == pytest.approx(ttft + [sum(own) for own in gaps])
    tpot = (e2el - ttft) / np.maximum(outputs - 1, 1)
    samples = [ttft, tpot[outputs > 1], np.concatenate(gaps), e2el, queue, e2el + queue]
    for name, values in zip(EVERY_METRIC.split(","), samples, strict=True):
        expected = {"mean": values.mean(), "median": np.median(values), "std": values.std()}
        expected |= {f"p{p}": np.percentile(values, p) for p in (0, 25, 99.9, 100)}
        for kind, seconds in expected.items():
            assert saved[f"{kind}_{name}_ms"] == pytest.approx(1e3 * seconds), (kind, name)

    kept = (list(limits.values()) >= 1e3 * np.array([ttft, tpot, e2el]).T).all(axis=1).sum()
    assert 0 < kept < 29
    counts = {
        "request_throughput": 29,
        "request_goodput": kept,
        "output_throughput": outputs.sum(),
        "total_token_throughput": inputs.sum() + outputs.sum(),
    }
    for key, count in counts.items():
        assert saved[key] == pytest.approx(count / saved["duration"]), key
    chunks = [first + np.cumsum([0, *own]) for first, own in zip(start + ttft, gaps, strict=True)]
    per_second = np.bincount((np.concatenate(chunks) - start.min()).astype(int))
    assert len(per_second) > 1 and saved["max_output_tokens_per_s"] == per_second.max()
    overlaps = ((start <= start[:, None]) & (start[:, None] < start + e2el)).sum(axis=1)
    assert saved["max_concurrent_requests"] == overlaps.max() == 4


def arrival_gaps(saved):
    return np.diff(np.subtract(saved["start_times"], saved["queue_times"]))


@pytest.mark.parametrize("shape_of_gaps", [0.25, 1, 4])
def test_gaps_have_a_gamma_distribution(load, mock, shape_of_gaps):
    traffic = ["--request-rate", 1000, "--burstiness", shape_of_gaps]
    saved = load(mock, "--num-prompts", 1000, *traffic).json
    gaps = 1000 * arrival_gaps(saved)
    assert gaps.mean() == pytest.approx(1, rel=0.02)

    def fit(shape):
        return stats.kstest(gaps, stats.gamma(shape, scale=1 / shape).cdf).pvalue

    assert fit(shape_of_gaps) > 0.01 > max(fit(shape_of_gaps * 2), fit(shape_of_gaps / 2))
    assert min(saved["queue_times"]) >= 0 and np.median(saved["queue_times"]) < 0.005


def test_even_arrivals_reach_the_server_on_time(load, mock):
    saved = load(mock, "--num-prompts", 21, "--request-rate", 40, "--burstiness", "inf").json
    assert arrival_gaps(saved) == pytest.approx(0.025, abs=1e-6)
    seen = np.diff([request.time for request in mock.requests])
    assert np.median(seen) == pytest.approx(0.025, abs=0.005)


def test_connections_are_kept_from_the_warm_ups_on(load, mock):
    mock.script = lambda _: [0.02, token(), DONE]
    saved = load(mock, "--num-prompts", 20, "--max-concurrency", 3, "--num-warmups", 4).json
    assert (len(mock.requests), saved["completed"], mock.connections) == (24, 20, 3)
    assert saved["max_concurrent_requests"] == 3


def test_more_streams_than_the_soft_limit_on_files(mock, command):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    mock.script = lambda _: [token(), 2.0, token(), DONE]
    limited = ["sh", "-c", 'ulimit -Sn 256 && exec "$@"', "sh", *command]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))  # For the mock.
    try:
        flags = ["--num-prompts", "1200", "--input-len", "4"]
        table = subprocess.check_output([*limited, *flags], text=True, timeout=60)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert re.search(r"Successful requests: +1200 ", table)
    assert re.search(r"Peak concurrent requests: +1200.00", table)


def test_any_form_of_events_is_read(load, mock):
    decoy = {"logprobs": {"text": "no", "tokens": ['"]}', "\\"]}, "text": 'é"\\\n'}
    stream = b"".join(
        [
            b": ping\r\n\r\nevent: message\r\nid: 1\r\n",
            event({"choices": [decoy], "error": None}, "\r\n\r\n"),
            b'data:{ "choices" : [ { "delta" : { "content" : "\\ud83c" } } ] }\n\ndata:\n\n',
            b'data: {"choices":[{"delta":{"content":"\\udf0a"}}]}\n\n',
            b'data: {"usage":{"prompt_tokens":9,"completion_tokens":5,"x":{"prompt_tokens":1}},'
            b'"choices":[{"delta":{"content":null},"finish_reason":"stop"}]}',
        ]
    )
    bytewise = [step for byte in stream for step in (bytes([byte]), 0.0003)]
    mock.script = lambda request: [[stream], bytewise][request.number]
    saved = load(mock, "--num-prompts", 2).json
    assert saved["generated_texts"] == ['é"\\\n🌊'] * 2
    assert (saved["input_lens"], saved["output_lens"]) == ([9, 9], [5, 5])
    assert [len(gaps) for gaps in saved["itls"]] == [3, 3]


def test_without_usage_the_client_counts(load, mock, shape):
    mock.script = lambda _: [token("The tide ran"), token(" north"), DONE]
    tokens = Tokenizer.from_file(str(shape / "tokenizer.json")).encode("The tide ran north").ids
    saved = load(mock).json
    assert (saved["input_lens"], saved["output_lens"]) == ([8], [len(tokens)])
    assert load(mock, "--skip-tokenizer-init").json["output_lens"] == [2]


def test_each_kind_of_failure_is_counted_and_named(load, mock):
    faults = {
        "status 503: full": Refusal(503, '{"error": {"message": "full"}}'),
        "failed: no memory": [token(), event({"error": {"message": "no memory"}}), DONE],
        "failed: old": [token(), event({"object": "error", "message": "old"}), DONE],
        "abort": [token(), event({"choices": [{"text": "", "finish_reason": "abort"}]}), DONE],
        "closed": [token(), HANG_UP],
        "not a JSON object": [b'data: {"choices": [{"text": "a\\\n\n'],
        "no event with a choice": Refusal(200, '{"choices": [{"text": "not streamed"}]}'),
    }
    replies = [*faults.values(), [token(), usage(8, 1), DONE]]
    mock.script = lambda request: replies[request.number]
    result = load(mock, "--num-prompts", len(replies))
    saved = result.json
    assert (saved["completed"], saved["failed"]) == (1, len(faults))
    assert (saved["total_input_tokens"], saved["total_output_tokens"]) == (8, 1)
    for words, error in zip(faults, saved["errors"][:-1], strict=True):
        assert words in error and words in result.stderr


def test_a_run_with_no_success_fails(load):
    with MockServer().running() as gone:
        pass
    result = load(gone, "--num-prompts", 3, status=1)
    assert "every request failed" in result.stderr
    assert (result.json["failed"], result.json["median_ttft_ms"]) == (3, 0)


def test_the_fields_and_headers_of_a_request(load, mock):
    fields = {"temperature": 0.5, "top_p": 0.9, "top_k": 7, "min_p": 0.1, "logprobs": 2}
    fields |= {"frequency_penalty": -0.5, "presence_penalty": 1.5, "repetition_penalty": 1.1}
    flags = [f"--{name}={value}" for name, value in fields.items()]
    named = ["--served-model-name", "egret", "--request-id-prefix", "run-"]
    load(mock, *flags, *named, "--header", "X-Tide=a=b", env={"OPENAI_API_KEY": "sesame"})
    request = mock.requests.pop()
    assert request.path == "/v1/completions" and isinstance(request.body.pop("prompt"), str)
    assert request.body == fields | {
        "model": "egret",
        "max_tokens": 4,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    sent = {"authorization": "Bearer sesame", "x-tide": "a=b", "x-request-id": "run-0"}
    assert sent.items() <= request.headers.items()

    extra = ["--extra-body", '{"top_k": 1, "ignore_eos": null}', "--top-k", 7]
    own = ["--header", "authorization=Basic eA==", "User-Agent=heron", "--api-key", "sesame"]
    load(mock, "--backend", "openai-chat", "--base-url", mock.url + "/v1/", *extra, *own)
    request = mock.requests.pop()
    assert request.path == "/v1/chat/completions"
    assert (request.body["top_k"], request.body["max_completion_tokens"]) == (1, 4)
    assert not {"ignore_eos", "repetition_penalty", "temperature"} & set(request.body)
    assert (request.headers["authorization"], request.headers["user-agent"]) == (
        "Basic eA==",
        "heron",
    )


def test_https(load, pem):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pem / "server.crt", pem / "server.key")
    with MockServer().running(tls) as secure:
        assert "certificate" in load(secure, status=1).stderr and not secure.requests
        trusted = {"SSL_CERT_FILE": str(pem / "server.crt")}
        assert load(secure, "--num-prompts", 9, env=trusted).json["completed"] == 9
        saved = load(secure, "--insecure", "--skip-tokenizer-init", model=()).json
        assert (saved["completed"], saved["model_id"]) == (1, "heron")


def test_the_ready_check(load, mock):
    busy = Refusal(503, "loading")
    mock.script = lambda _: busy if len(mock.requests) < 3 else [token(), DONE]
    assert load(mock, "--ready-check-timeout-sec", 30).json["completed"] == 1
    assert len(mock.requests) == 4
    mock.script = lambda _: busy
    log = load(mock, "--ready-check-timeout-sec", 1, status=1).stderr
    assert "not ready within 1 s: status 503: loading" in log


def test_result_files(quire, mock, command, shape, tmp_path):
    folder = tmp_path / "new" / "folder"
    words = [*command[1:], "--num-prompts", 2, "--result-dir", folder]
    traffic = ["--request-rate", 500, "--max-concurrency", 2]
    quire(*words, "--save-result", "--label", "tide", "--metadata", "tp=1", "note=a b", *traffic)
    (file,) = folder.iterdir()
    saved = json.loads(file.read_text())
    assert re.fullmatch(r"\d{8}-\d{6}", saved["date"])
    assert file.name == f"tide-500.0qps-concurrency2-{shape.name}-{saved['date']}.json"
    assert (saved["label"], saved["tp"], saved["note"]) == ("tide", "1", "a b")
    assert not set(DETAILS.split()) & set(saved)

    (folder / "all.json").write_text('{"from": "vLLM"}')
    for _ in range(2):
        quire(*words, "--append-result", "--result-filename", "all.json")
    first, *added = map(json.loads, (folder / "all.json").read_text().splitlines())
    unset = {"request_rate": "inf", "max_concurrency": None, "request_goodput": None, "label": None}
    assert first == {"from": "vLLM"} and len(added) == 2
    assert unset.items() <= added[1].items()


@pytest.mark.parametrize("flags", [[], ["--disable-tqdm"]])
def test_a_bar_on_a_terminal(load, mock, command, flags):
    mock.script = lambda request: [0.5 * request.number, token(), DONE]
    ours, theirs = pty.openpty()
    words, env = [*command, "--num-prompts", "2", *flags], os.environ | {"TERM": "xterm"}
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=theirs, env=env, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert bool(re.search(r"\[#{12} {12}\] 50% of 2 requests", shown)) == (not flags)
    assert "%" not in load(mock, "--num-prompts", 2, *flags).stderr


def test_an_interrupt_ends_it_at_once(mock, command):
    mock.script = lambda _: [token(), 60.0]
    # A shell's background job inherits an ignored SIGINT.
    with subprocess.Popen(
        ["env", "--default-signal=INT", *command, "--num-prompts", "4"]
    ) as process:
        wait_until(lambda: len(mock.requests) == 4)
        start = time.monotonic()
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == -signal.SIGINT and time.monotonic() - start < 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--backend openai-embeddings", "--backend 'openai-embeddings' is not supported"),
        ("--dataset-name sonnet", "--dataset-name 'sonnet' is not supported"),
        ("--ramp-up-strategy linear", "--ramp-up-strategy 'linear' is not supported"),
        ("--profile", "--profile is not supported"),
        ("--endpoint /v1/chat/completions", "needs --backend openai-chat"),
        ("--backend openai-chat --skip-tokenizer-init", "needs a tokenizer"),
        ("--request-rate 0", "must be inf, or at least"),
        ("--burstiness nan", "must be a number"),
        ("--goodput itl:5", "can name ttft, tpot and e2el"),
        ("--goodput ttft=5", "NAME:VALUE"),
        ("--percentile-metrics ttft,speed", "can name ttft, tpot, itl"),
        ("--metric-percentiles 50,101", "from 0 to 100"),
        ("--header sesame", "NAME=VALUE"),
        ("--num-prompts 0", "at least 1"),
        ("--dataset-name custom", "needs --dataset-path"),
        ("--dataset-path a.json", "needs --dataset-name"),
        ("--dataset-name prefix_repetition", "at least --prefix-repetition-num-prefixes"),
        ("--result-filename absent/a.json", "folder that exists"),
    ],
)
def test_a_slip_is_refused_before_any_request(load, mock, words, message):
    (line,) = load(mock, *words.split(), status=2).stderr.splitlines()
    assert message in line and "sesame" not in line and not mock.requests
