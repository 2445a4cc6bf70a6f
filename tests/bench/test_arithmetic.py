"""The sums of bench/gpu.py, on made-up times."""

import numpy as np
import pytest
from harness import plan, targets
from harness.decoding import decode_row


def simulate(prompt, output, first_steps, step_ms):
    """Detailed results for sequences that join a batch at the given steps.

    `step_ms(context)` is the time of a step in which all decode, at that mean context. Any other
    step takes a second.
    """
    first = np.array(first_steps)
    took = []
    for step in range(first.max() + output):
        made = step - first
        everyone = (made > 0).all() and (made < output).all()
        took.append(step_ms(prompt + made.mean()) / 1e3 if everyone else 1)
    ends = 100 + np.cumsum(took)
    starts = 100 - np.arange(len(first)) / 8
    return {
        "input_lens": [prompt] * len(first),
        "output_lens": [output] * len(first),
        "start_times": list(starts),
        "ttfts": list(ends[first] - starts),
        "itls": [list(np.diff(ends[step : step + output])) for step in first],
    }


def test_one_sequence():
    row = decode_row(simulate(100, 30, [0], lambda context: context), 110)
    assert row["contexts"] == [101, 119]
    assert row["ms"] == pytest.approx(110)


@pytest.mark.parametrize("context", [112, 120, 128])
def test_only_steps_of_the_whole_batch_count_and_they_are_centred(context):
    row = decode_row(simulate(100, 40, [0, 0, 16, 16], lambda context: context), context)
    assert (row["ms"], row["mean_ms"]) == pytest.approx((context, context))
    assert sum(row["contexts"]) == 2 * context


def test_a_stall_moves_only_the_mean():
    row = decode_row(simulate(100, 12, [0, 0], lambda context: 16 if context == 103 else 5), 106)
    assert (row["ms"], row["mean_ms"]) == pytest.approx((5, 6))


def test_tokens_that_come_in_bunches_count_by_the_mean():
    row = decode_row(simulate(101, 30, [0], lambda context: 0 if context % 3 else 15), 106)
    assert row["bunched"] and row["ms"] == pytest.approx(5)


def test_a_row_that_cannot_be_had_is_refused():
    with pytest.raises(ValueError, match="from 109 to 131, and not at 105"):
        decode_row(simulate(100, 40, [0, 16], float), 105)
    with pytest.raises(ValueError, match="never all decoded"):
        decode_row(simulate(100, 10, [0, 16], float), 105)
    with pytest.raises(ValueError, match="one chunk for each token"):
        decode_row(simulate(100, 10, [0], float) | {"output_lens": [20]}, 105)


@pytest.mark.parametrize(("slower", "verdict"), [(0.999, "met"), (1.001, "missed")])
def test_each_target_has_its_bound(slower, verdict):
    cases = [("decode", 1, 256, 5 / 0.88), ("decode", 8, 1024, 8 / 1.05), ("prefill", 1, 128, 9)]
    baseline = [
        {"step": step, "sequences": count, "context": context, "baseline_ms": 8, "floor_ms": 5}
        for step, count, context, _ in cases
    ]

    def rates(figures):
        return {name: {"tokens_per_s": rate} for name, rate in figures.items()}

    results = {
        "steps": {f"{step} {n}x{context}": {"ms": ms * slower} for step, n, context, ms in cases},
        "small": rates({"batch 1": 1000 / slower}) | {"crowd": {"busy": 0.97 / slower}},
        "sampling": rates({"greedy": 100, "top-p": 97 / slower, "schema": 95 / slower})
        | rates({"compact schema": 95 / slower}),
        "invariant": rates({"default throughput": 100, "invariant throughput": 90 / slower})
        | {"invariant logprobs": {"changed": int(slower)}},
        "adapters": rates({"base": 100, "adapted": 85 / slower}),
        "offloading": {"recompute": {"ms": 500}, "restore": {"ms": 100 * slower}},
        "startup": {
            "dummy weights": {"first_token_s": 5 * slower},
            "real files": {"gb_per_s": 5 / slower},
        },
        "mixture": {
            "decode 1x1024": {"ms": 10 * slower, "limit_ms": 6, "distinct_experts": 8},
            "decode 64x1024": {"ms": 20 * slower, "limit_ms": 15, "distinct_experts": 120},
        },
        "quantized": {"bf16": {"ms": 24}, "FP8": {"ms": 15 * slower}, "4 bits": {"ms": 10 * slower}}
        | rates({"throughput 128/128": 28_312 / slower, "throughput 1000/1000": 15_220 / slower})
        | rates({"throughput 2048/128": 3_450 / slower}),
        "speculation": {
            f"{name} {case}": {"step_ms": ms, "tokens_per_s": rate}
            for name, ms, rate in [
                ("plain", 10, 100),
                ("four drafts", 11 * slower, 0),
                ("ngram", 0, 95 / slower),
                ("eagle3", 0, 95 / slower),
            ]
            for case in ("1x256", "1x8192", "saturated")
        },
    }
    summary = targets.summarize(results, baseline, plan.FULL)
    assert summary.count(f"| {verdict} |") == 27
    assert summary.count("| not measured |") == len(plan.DECODE_CASES + plan.PREFILL_CASES) - 3
