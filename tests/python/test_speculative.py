"""speculative_config, as vLLM's example of speculation uses it."""

from quire import LLM, SamplingParams
from quire.v1.metrics.reader import Vector

PROMPTS = [{"prompt_token_ids": [7, 99, 41]}, {"prompt_token_ids": [5] * 40}]


def test_outputs_and_metrics(llm, small_model, settings):
    params = SamplingParams(temperature=0, max_tokens=30, ignore_eos=True, logprobs=1)
    config = {"model": str(small_model), "num_speculative_tokens": 3, "adaptive": False}
    speculating = LLM(small_model, speculative_config=config, disable_log_stats=False, **settings)
    ours, plain = (each.generate(PROMPTS, params) for each in (speculating, llm))
    assert [one.outputs for one in ours] == [one.outputs for one in plain]

    metrics = {metric.name: metric for metric in speculating.get_metrics()}
    by_position = metrics["vllm:spec_decode_num_accepted_tokens_per_pos"]
    assert isinstance(by_position, Vector)
    assert len(by_position.values) == 3
    assert sum(by_position.values) == metrics["vllm:spec_decode_num_draft_tokens"].value > 30
