import re

import pytest
from server.helpers import COMPLETIONS, ENDLESS, complete, ok, refused, send, wait_until

OFTEN = {"VLLM_LOG_STATS_INTERVAL": "0.1"}
STATISTICS = (
    r"Engine 000: Avg prompt throughput: \d+\.\d tokens/s, Avg generation throughput: (\d+\.\d) "
    r"tokens/s, Running: %d reqs, Waiting: 0 reqs, GPU KV cache usage: \d+\.\d%%, "
    r"Prefix cache hit rate: \d+\.\d%%\n"
)


def test_statistics_are_logged_only_while_there_is_work(start_parrot):
    with start_parrot(env=OFTEN) as server:
        wait_until(server.stays_asleep, seconds=5)
        assert "throughput" not in server.log()
        with send(server, ENDLESS):
            wait_until(lambda: len(re.findall(STATISTICS % 1, server.log())) >= 5)
        rates = sorted(map(float, re.findall(STATISTICS % 1, server.log())))
        assert 0 < rates[len(rates) // 2] <= 220  # A step takes 5 ms or more.
        server.wait_for_log(STATISTICS % 0)
        wait_until(server.stays_asleep, seconds=5)


def test_statistics_can_be_turned_off(start_parrot):
    with start_parrot("--disable-log-stats", env=OFTEN) as server:
        ok(server.post(COMPLETIONS, **ENDLESS | {"max_tokens": 60}))
        assert "throughput" not in server.log()


@pytest.mark.parametrize("level", ["INFO", "DEBUG"])
def test_requests_are_logged(start, level):
    flags = ["--enable-log-requests", "--max-log-len", 4]
    with start(*flags, env={"VLLM_LOGGING_LEVEL": level}) as server:
        server.http.headers["X-Request-Id"] = "heron"
        tokens = ok(server.post("/tokenize", prompt="é\n𓅓 secret"))["tokens"]
        complete(server, tokens, max_tokens=2, top_p=0.7)
        refused(server.post(COMPLETIONS, prompt=[10**6]), "prompt")
        log = server.log()
    assert f"Received request cmpl-heron: prompt tokens: {len(tokens)}, params: n=1" in log
    assert "max_tokens=2, temperature=0, top_p=0.7" in log
    details = f"Request cmpl-heron details: prompt: 'é\\n𓅓 ', prompt_token_ids: {tokens[:4]}"
    assert (details in log) == (level == "DEBUG")
    assert "secret" not in log


def test_requests_are_not_logged_unasked(parrot):
    complete(parrot, "x")
    assert "Received request" not in parrot.log()
