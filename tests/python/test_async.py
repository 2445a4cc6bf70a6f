import asyncio
from dataclasses import replace

import pytest
from quire import AsyncEngineArgs, AsyncLLMEngine, SamplingParams
from quire.sampling_params import RequestOutputKind
from quire.v1.engine.async_llm import AsyncLLM

PARAMS = SamplingParams(n=2, max_tokens=60, seed=3, logprobs=1, ignore_eos=True)
ENDLESS = SamplingParams(max_tokens=2000, ignore_eos=True)


@pytest.fixture
def engine(small_model, settings):
    engine = AsyncLLM.from_engine_args(AsyncEngineArgs(model=small_model, **settings))
    yield engine
    engine.shutdown()


async def collect(results):
    return [result async for result in results]


def test_the_three_kinds_of_output_agree(engine, llm):
    async def main():
        streams = [
            engine.generate("Moss", replace(PARAMS, output_kind=kind), kind.name)
            for kind in RequestOutputKind
        ]
        return await asyncio.gather(*map(collect, streams))

    expected = llm.generate("Moss", PARAMS)[0].outputs
    cumulative, deltas, (final,) = asyncio.run(main())
    assert final.outputs == cumulative[-1].outputs == expected
    for results in (cumulative, deltas):
        assert len(results) > 1
        assert [one.finished for one in results] == [False] * (len(results) - 1) + [True]
    for result in cumulative:
        for part in result.outputs:
            assert part.token_ids == expected[part.index].token_ids[: len(part.token_ids)]
    assert len(cumulative[0].outputs[0].token_ids) < 60
    for whole in expected:
        parts = [one for result in deltas for one in result.outputs if one.index == whole.index]
        assert "".join(part.text for part in parts) == whole.text
        assert [token for part in parts for token in part.token_ids] == whole.token_ids
        assert [place for part in parts for place in part.logprobs] == whole.logprobs
    assert AsyncLLMEngine is AsyncLLM


@pytest.mark.parametrize("how", ["abort", "sleep", "shutdown"])
def test_an_aborted_request_ends_its_generator(engine, how):
    async def main():
        results = engine.generate("Moss", ENDLESS, "a")
        await anext(results)
        if how == "shutdown":
            engine.shutdown()
        else:
            await (engine.abort("a") if how == "abort" else engine.sleep())
        return (await asyncio.wait_for(collect(results), 20))[-1]

    last = asyncio.run(main())
    assert (last.finished, last.outputs[0].finish_reason) == (True, "abort")
    assert engine.errored == (how == "shutdown")


def test_an_early_abort_and_an_id_that_is_used_again(engine):
    async def main():
        task = asyncio.create_task(collect(engine.generate("Moss", ENDLESS, "a")))
        await engine.abort("a")
        assert (await task)[-1].outputs[0].finish_reason == "abort"
        for _ in range(3):
            async for result in engine.generate("Moss", ENDLESS, "a"):
                assert not result.finished
                break

    asyncio.run(main())


def test_a_cancelled_task_frees_its_request(engine):
    async def main():
        tasks = [
            asyncio.create_task(collect(engine.generate("Moss", ENDLESS, str(i))))
            for i in range(50)
        ]
        await asyncio.sleep(0.1)
        assert not await engine.reset_prefix_cache()
        with pytest.raises(ValueError, match="running already"):
            await collect(engine.generate("Moss", ENDLESS, "7"))
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        assert engine.get_num_unfinished_requests() == 0
        await collect(engine.generate("Moss", PARAMS, "7"))
        assert await engine.reset_prefix_cache()

    asyncio.run(main())


def test_a_bad_request_harms_no_other_and_loops_may_follow_each_other(engine):
    async def main():
        prompts = {"good": "Moss", "bad": [5] * 5000}
        streams = [collect(engine.generate(p, PARAMS, name)) for name, p in prompts.items()]
        return await asyncio.gather(*streams, return_exceptions=True)

    for _ in range(2):
        good, bad = asyncio.run(main())
        assert good[-1].finished and isinstance(bad, ValueError)
