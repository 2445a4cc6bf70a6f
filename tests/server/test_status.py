import re

from prometheus_client.parser import text_string_to_metric_families
from server.helpers import COMPLETIONS, complete, metric, ok


def test_models(tiny, tiny_folder):
    cards = list(tiny.client.models.list())
    assert [card.id for card in cards] == ["tiny", "alias"]
    assert (cards[0].owned_by, cards[0].root) == ("vllm", str(tiny_folder))
    assert cards[0].max_model_len == 2048


def test_probes(tiny):
    for reply in (tiny.get("/health"), tiny.get("/ping"), tiny.post("/ping")):
        assert (reply.status_code, reply.content) == (200, b"")
    assert re.match(r"\d+\.\d+", ok(tiny.get("/version"))["version"])


def test_metrics_count_what_was_served(start):
    name = 'odd "name",le='
    with start("--served-model-name", name, "--block-size", "16") as server:
        prompt = list(range(3, 43))
        ok(server.post(COMPLETIONS, prompt=prompt, max_tokens=5, ignore_eos=True))
        complete(server, prompt, n=2, logit_bias={1: 100})
        expected = {
            "prompt_tokens_total": 120,
            "generation_tokens_total": 7,
            "prefix_cache_queries_total": 120,
            "prefix_cache_hits_total": 64,
            "gpu_prefix_cache_hits_total": 64,
            "num_requests_running": 0,
            "gpu_cache_usage_perc": 0,
            "time_to_first_token_seconds_count": 3,
            "inter_token_latency_seconds_count": 4,
            "time_per_output_token_seconds_count": 4,
            "e2e_request_latency_seconds_count": 3,
            "request_queue_time_seconds_count": 3,
            "request_generation_tokens_sum": 7,
            "request_max_num_generation_tokens_sum": 6,
            "request_params_max_tokens_sum": 37,
            "request_params_n_sum": 3,
        }
        found = {key: metric(server, key, model_name=name, engine="0") for key in expected}
        assert found == expected
        assert metric(server, "request_success_total", finished_reason="stop") == 2
        assert metric(server, "request_success_total", finished_reason="length") == 1
        assert metric(server, "cache_config_info", block_size="16") == 1
        assert metric(server, "request_prompt_tokens_bucket", le="50.0") == 3


def test_bucket_bounds_are_written_as_python_writes_them(tiny):
    families = text_string_to_metric_families(tiny.get("/metrics").text)
    bounds = {s.labels["le"] for family in families for s in family.samples if "le" in s.labels}
    assert {"0.001", "0.075", "1.0", "2000.0", "16384.0", "+Inf"} <= bounds
    assert all(bound == repr(float(bound)) for bound in bounds - {"+Inf"})


def test_metrics_can_be_turned_off(start):
    with start("--disable-log-stats") as server:
        reply = server.get("/metrics")
        assert reply.status_code == 200 and "vllm:" not in reply.text
