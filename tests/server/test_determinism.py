from concurrent.futures import ThreadPoolExecutor

import pytest
from server.helpers import COMPLETIONS, complete, metric, ok

SCORED = {"logprobs": 1, "ignore_eos": True, "return_token_ids": True}


def test_a_cache_hit_changes_nothing(start):
    flags = ["--block-size", "16", "--enable-prompt-tokens-details"]
    with start(*flags) as cached, start(*flags, "--no-enable-prefix-caching") as uncached:

        def run(server, prompt, **fields):
            fields |= SCORED | {"max_tokens": 24, "temperature": 0}
            reply = ok(server.post(COMPLETIONS, prompt=prompt, **fields))
            return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

        for length, hits in ((31, 16), (32, 16), (33, 32)):
            prompt = list(range(length, 2 * length))
            answer, cold_hits = run(cached, prompt)
            assert cold_hits == 0
            assert run(cached, prompt) == (answer, hits)
            assert run(cached, prompt, cache_salt="other") == (answer, 0)
            assert run(uncached, prompt) == (answer, 0)


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.8, "seed": 31}])
def test_neighbours_and_preemption_change_nothing(tiny, start, sampling):
    def keeper(server):
        return complete(server, "The lighthouse keeper wrote", max_tokens=64, **SCORED, **sampling)

    small = ["--max-model-len", "256", "--block-size", "16", "--num-gpu-blocks-override", "20"]
    with start(*small) as cramped, ThreadPoolExecutor() as pool:
        prompts = [list(range(3 + i, 9 + 8 * i)) for i in range(15)]

        def crowd(server):
            fields = SCORED | {"max_tokens": 100, "temperature": 0} | sampling
            return ok(server.post(COMPLETIONS, prompt=prompts, **fields))["choices"]

        squeezed = pool.submit(crowd, cramped)
        assert keeper(cramped) == keeper(tiny)
        assert squeezed.result() == crowd(tiny)
        assert metric(cramped, "num_preemptions_total") > 0


def test_seeds(tiny):
    def draws(**fields):
        reply = ok(tiny.post(COMPLETIONS, prompt="Tide", **SCORED, **fields))
        return [tuple(choice["token_ids"]) for choice in reply["choices"]]

    assert draws(seed=5, n=2) == draws(seed=5) + draws(seed=6)
    assert len({*draws(n=2), *draws(), *draws(seed=-1), *draws(seed=-1)}) == 5


@pytest.mark.parametrize(
    "sampling",
    [{"temperature": 0.00003}, {"top_p": 0.00003}, {"top_k": 1}, {"min_p": 1}],
    ids=str,
)
def test_sampling_narrowed_to_nothing_is_greedy(real, sampling):
    """The least temperature is 0.01, so the prompt must lead to no near tie."""
    greedy = complete(real, "One, two, three,", max_tokens=4)
    assert (
        complete(real, "One, two, three,", max_tokens=4, **{"temperature": 1} | sampling) == greedy
    )
