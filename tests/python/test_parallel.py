"""Ranks of the caller's process."""

import gc
import os
from pathlib import Path

from quire import LLM, SamplingParams

PROMPTS = [{"prompt_token_ids": [7, 99, 41]}, {"prompt_token_ids": [5] * 40}]


def children():
    tasks = Path(f"/proc/{os.getpid()}/task")
    return {child for task in tasks.glob("*/children") for child in task.read_text().split()}


def test_ranks_give_the_same_and_end_with_the_model(llm, small_model, settings):
    params = SamplingParams(temperature=0, max_tokens=10, logprobs=1)
    before = children()
    divided = LLM(small_model, pipeline_parallel_size=2, data_parallel_size=2, **settings)
    assert len(children() - before) == 4
    ours, plain = (each.generate(PROMPTS, params) for each in (divided, llm))
    assert [one.outputs for one in ours] == [one.outputs for one in plain]
    del divided
    gc.collect()
    assert children() == before
