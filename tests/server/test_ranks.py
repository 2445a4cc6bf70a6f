"""The life of ranks: how they start, what they are given, and what happens when one is lost."""

import os
import re
import signal
import time

import pytest
from server.load import random_prompt, under_load
from support.accuracy import HAS_GPU
from support.ranks import eventually, is_running, metric, on_ranks, rank_processes


def are_gone(processes):
    return not any(map(is_running, processes))


def complete(server, prompt, headers=None, **fields):
    request = {"prompt": prompt, "max_tokens": 4, "temperature": 0, "logprobs": 1} | fields
    return server.http.post(server.url + "/v1/completions", json=request, headers=headers)


@pytest.mark.parametrize(
    ("flags", "victim", "cause", "words"),
    [
        (["-tp", 2], 1, signal.SIGKILL, "rank 1 was killed by SIGKILL"),
        (["-tp", 2, "-pp", 2], 0, signal.SIGHUP, "rank 0 was killed by SIGHUP"),
        (["-dp", 2], 1, signal.SIGKILL, "rank 1 was killed by SIGKILL"),
        (["-pp", 2], 0, signal.SIGSTOP, "rank 0 has stopped answering"),
    ],
)
def test_a_rank_is_lost_under_load(start, flags, victim, cause, words):
    with start(*flags) as server, under_load(server) as futures:
        ranks = rank_processes(server)
        assert server.get("/health").status_code == 200
        os.kill(ranks[victim], cause)
        lost = time.monotonic()
        for ending, ended in (future.result() for future in futures):
            assert words in ending
            assert ended - lost < 10
        assert server.get("/health").status_code == 503
        assert complete(server, [5]).status_code == 503
        assert server.process.wait(10) == 1
        assert are_gone(ranks.values())


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_a_rank_is_lost_while_another_waits_in_nccl(start):
    flags = ["--device", "cuda", *on_ranks("cuda", tp=2), "--kv-cache-memory-bytes", "1G"]
    with start(*flags) as server, under_load(server) as futures:
        ranks = rank_processes(server)
        os.kill(ranks[1], signal.SIGKILL)
        lost = time.monotonic()
        for ending, ended in (future.result() for future in futures):
            assert "rank 1" in ending
            assert ended - lost < 10
        assert server.process.wait(10) == 1
        eventually(lambda: are_gone(ranks.values()))


def test_an_idle_server_notices(start):
    with start("-tp", 2) as server:
        os.kill(rank_processes(server)[0], signal.SIGKILL)
        eventually(lambda: server.get("/health").status_code == 503, 2)


@pytest.mark.parametrize("cause", [signal.SIGKILL, signal.SIGTERM])
def test_ranks_end_with_the_front(start, cause):
    with start("-tp", 2, "-pp", 2) as server, under_load(server):
        ranks = rank_processes(server).values()
        server.process.send_signal(cause)
        eventually(lambda: are_gone(ranks), 3)


def test_requests_drain_when_every_process_is_signalled(start):
    with start("-tp", 2, "--shutdown-timeout", 60) as server, under_load(server, 1) as (future,):
        for process in (*rank_processes(server).values(), server.process.pid):
            os.kill(process, signal.SIGTERM)
        assert '"finish_reason":"length"' in future.result()[0]
        assert server.process.wait(10) == 0


def test_a_step_that_does_not_end(start):
    with start("-tp", 2, env={"VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": "1"}) as server:
        os.kill(rank_processes(server)[1], signal.SIGSTOP)
        assert "rank 0 has not ended a step within 1 s" in complete(server, [5]).text
        assert server.get("/health").status_code == 503


def test_ranks_sleep_and_wake(start):
    flags = ["-tp", 2, "-dp", 2, "--enable-sleep-mode", "--kv-offloading-size", 0.01]
    with start(*flags, env={"VLLM_SERVER_DEV_MODE": "1"}) as server:
        before = complete(server, [random_prompt(0), [5]]).json()["choices"]
        assert server.post("/reset_prefix_cache").json() == {"success": True}
        assert server.post("/sleep").status_code == 200
        assert complete(server, [5]).status_code == 503
        assert server.post("/wake_up").status_code == 200
        assert complete(server, [random_prompt(0), [5]]).json()["choices"] == before


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_ranks_have_cores_of_their_own(start):
    first, second, *_ = sorted(os.sched_getaffinity(0))
    with start("-tp", 2, env={"VLLM_CPU_OMP_THREADS_BIND": f"{second}|{first}"}) as server:
        ranks = rank_processes(server)
        assert [os.sched_getaffinity(ranks[rank]) for rank in (0, 1)] == [{second}, {first}]


def test_replicas_are_chosen_by_prefix_and_by_load(start):
    with start("-dp", 2, "--enable-prompt-tokens-details") as server:

        def cached(prompt, headers=None):
            usage = complete(server, prompt, headers).json()["usage"]
            return usage["prompt_tokens_details"]["cached_tokens"]

        assert [cached(random_prompt(seed)) for seed in range(4)] == [0] * 4
        assert metric(server, "prompt_tokens_total") == [400, 400]
        assert [cached([*random_prompt(seed), 7]) for seed in (3, 1, 0, 2)] == [192] * 4
        assert [cached(random_prompt(0), {"X-data-parallel-rank": r}) for r in "01"] == [192, 0]
        for rank in ("2", "-1", "x"):
            refusal = complete(server, [5], {"X-data-parallel-rank": rank})
            assert (refusal.status_code, refusal.json()["error"]["param"]) == (
                400,
                "X-data-parallel-rank",
            )

        # A prefix that many want at once is worth computing twice.
        before = metric(server, "generation_tokens_total")
        complete(server, [[*random_prompt(9), i] for i in range(40)], ignore_eos=True)
        after = metric(server, "generation_tokens_total")
        assert all(60 <= b - a <= 100 for a, b in zip(before, after, strict=True))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-tp 3", "a layer has 6 heads in 2 groups"),
        ("-pp 4", "can be cut into at most 3 stages"),
        ("-tp 0", "--tensor-parallel-size"),
        ("-pp 2 --spec-method ngram", "not supported with --pipeline-parallel-size"),
        ("-tp 2 --nnodes 3", "--nnodes is 3, which must divide the 2 ranks"),
        ("-tp 2 --nnodes 2 --node-rank 1", "--headless"),
        ("-tp 2 --nnodes 2 --node-rank 2 --headless", "--node-rank must be below --nnodes"),
        ("-tp 2 --device-ids 0", "--device-ids names 1 GPUs"),
        ("-tp 2 --device-ids 0,1", "the device is the CPU"),
        ("-tp 2 --block-size 5", "rank 0: the CPU cannot use a page size of 5"),
        ("--kv-offloading-size 1 --no-enable-prefix-caching", "needs prefix caching"),
        ("--kv-offloading-size 900000", "GiB is available"),
    ],
)
def test_what_cannot_be_done_is_named(start, flags, words):
    with pytest.raises(RuntimeError, match=words) as refusal, start(*flags.split()):
        pass
    assert are_gone(re.findall(r"as process (\d+)", str(refusal.value)))
