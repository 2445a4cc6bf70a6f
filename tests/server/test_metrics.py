"""vLLM's names, types, labels and buckets, as dashboards spell them."""

from collections import defaultdict

import pytest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.utils import floatToGoString
from server.helpers import complete
from support.checkpoints import edit_json

FIRST_TOKEN = ".001 .005 .01 .02 .04 .06 .08 .1 .25 .5 .75 1 2.5 5 7.5 10 20 40 80 160 640 2560"
PER_TOKEN = ".01 .025 .05 .075 .1 .15 .2 .3 .4 .5 .75 1 2.5 5 7.5 10 20 40 80"
PER_REQUEST = ".3 .5 .8 1 1.5 2 2.5 5 10 15 20 30 40 50 60 120 240 480 960 1920 7680"
LENGTHS = "1 2 5 10 20 50 100 200 500 1000 2000"

HISTOGRAMS = {
    "time_to_first_token_seconds": FIRST_TOKEN,
    "inter_token_latency_seconds": PER_TOKEN,
    "time_per_output_token_seconds": PER_TOKEN,
    "request_time_per_output_token_seconds": PER_TOKEN,
    "e2e_request_latency_seconds": PER_REQUEST,
    "request_queue_time_seconds": PER_REQUEST,
    "request_prefill_time_seconds": PER_REQUEST,
    "request_decode_time_seconds": PER_REQUEST,
    "request_inference_time_seconds": PER_REQUEST,
    "request_prompt_tokens": LENGTHS,
    "request_generation_tokens": LENGTHS,
    "request_max_num_generation_tokens": LENGTHS,
    "request_params_max_tokens": LENGTHS,
    "iteration_tokens_total": "1 8 16 32 64 128 256 512 1024 2048 4096 8192 16384",
    "request_params_n": "1 2 5 10 20",
}
GAUGES = """num_requests_running num_requests_waiting kv_cache_usage_perc gpu_cache_usage_perc
cache_config_info engine_sleep_state"""
COUNTERS = """prompt_tokens generation_tokens num_preemptions request_success
prefix_cache_queries prefix_cache_hits gpu_prefix_cache_queries gpu_prefix_cache_hits
external_prefix_cache_queries external_prefix_cache_hits mm_cache_queries mm_cache_hits"""


def scrape(server):
    return {f.name: f for f in text_string_to_metric_families(server.get("/metrics").text)}


@pytest.fixture(scope="module")
def families(tiny):
    complete(tiny, "Tide", max_tokens=3, ignore_eos=True)
    return scrape(tiny)


def test_names_and_types(families):
    kinds = {"gauge": GAUGES.split(), "counter": COUNTERS.split(), "histogram": HISTOGRAMS}
    expected = {"vllm:" + name: kind for kind, names in kinds.items() for name in names}
    assert {name: family.type for name, family in families.items()} == expected


def test_counters_end_in_total(tiny):
    text = tiny.get("/metrics").text  # The parser would add the ending itself.
    assert all(f"\nvllm:{name}_total{{" in text for name in COUNTERS.split())


def test_labels(families):
    for name, family in families.items():
        labels = defaultdict(set)
        for sample in family.samples:
            for key, value in sample.labels.items():
                labels[key].add(value)
        assert labels.pop("engine") == {"0"}
        if name == "vllm:cache_config_info":
            assert {"block_size", "num_gpu_blocks"} <= set(labels) and "model_name" not in labels
            continue
        assert labels.pop("model_name") == {"tiny"}
        labels.pop("le", None)
        assert labels == {
            "vllm:request_success": {
                "finished_reason": {"stop", "length", "abort", "error", "repetition"}
            },
            "vllm:engine_sleep_state": {
                "sleep_state": {"awake", "weights_offloaded", "discard_all"}
            },
        }.get(name, {})


@pytest.mark.parametrize("name", HISTOGRAMS)
def test_buckets(families, name):
    samples = families["vllm:" + name].samples
    buckets = {s.labels["le"]: s.value for s in samples if s.name.endswith("_bucket")}
    assert list(buckets) == [floatToGoString(bound) for bound in [*HISTOGRAMS[name].split(), "inf"]]
    assert list(buckets.values()) == sorted(buckets.values())
    totals = {s.name.rsplit("_", 1)[1]: s.value for s in samples}
    assert totals["count"] == buckets["+Inf"] > 0 and totals["sum"] > 0


def test_the_buckets_of_a_very_long_context(start, folder):
    small = {"num_hidden_layers": 1, "num_key_value_heads": 1, "head_dim": 16}
    edit_json(folder / "config.json", max_position_embeddings=1_000_000, **small)
    with start("--max-num-seqs", 1, folder=folder) as server:
        samples = scrape(server)["vllm:request_prompt_tokens"].samples
    bounds = [sample.labels["le"] for sample in samples if "le" in sample.labels]
    assert bounds[-3:] == [floatToGoString(bound) for bound in (500_000, 1_000_000, "inf")]
