import json
import os
import re

import numpy as np
import pytest
from hub.mock_hub import NAME, MockHub
from support.checkpoints import CORPUS, SMALL

ONE_BATCH = ["--num-iters-warmup", 0, "--num-iters", 1, "--batch-size", 1, "--output-len", 1]


@pytest.fixture
def bench(quire, shape, tmp_path):
    def run(kind, *flags, **options):
        saved = tmp_path / "results.json"
        model = ["--model", shape, "--load-format", "dummy", "--device", "cpu", "--threads", 1]
        result = quire("bench", kind, *model, "--output-json", saved, *flags, **options)
        result.json = json.loads(saved.read_text()) if result.returncode == 0 else None
        return result

    return run


def totals(result):
    return [
        int(n) for n in re.findall(r"Total num (?:prompt|output) tokens:  (\d+)", result.stdout)
    ]


def test_latency(bench):
    result = bench("latency", "--num-iters-warmup", 1, "--num-iters", 4, "--output-len", 9)
    saved = result.json
    assert len(saved["latencies"]) == 4
    assert saved["avg_latency"] == pytest.approx(np.mean(saved["latencies"]))
    assert (
        float(re.match(r"Avg latency: (\S+) seconds\n", result.stdout)[1]) == saved["avg_latency"]
    )
    printed = dict(re.findall(r"(\d+)% percentile latency: (\S+) seconds", result.stdout))
    assert list(printed) == ["10", "25", "50", "75", "90", "99"]
    for share, value in printed.items():
        expected = np.percentile(saved["latencies"], int(share))
        assert float(value) == saved["percentiles"][share] == pytest.approx(expected)

    assert 0 < saved["median_ttft_ms"] < 1e3 * max(saved["latencies"])
    assert 0 < saved["median_itl_ms"] < 1e3 * max(saved["latencies"]) / 4
    heads = SMALL["num_attention_heads"] + SMALL["num_key_value_heads"]
    layer = 2 * heads * SMALL["head_dim"] + 3 * SMALL["intermediate_size"]
    weight_bytes = (
        2 * SMALL["hidden_size"] * (SMALL["num_hidden_layers"] * layer + SMALL["vocab_size"])
    )
    reached = weight_bytes / (saved["median_itl_ms"] / 1e3)
    assert saved["bandwidth_share"] == pytest.approx(reached / saved["memory_bandwidth"])


def test_one_token_has_no_time_between_tokens(bench):
    assert "median_itl_ms" not in bench("latency", *ONE_BATCH).json


@pytest.mark.parametrize("kind", ["latency", "throughput"])
def test_requests_must_fit_the_context(bench, kind):
    result = bench(kind, "--max-model-len", 64, "--input-len", 60, "--output-len", 5, status=1)
    assert re.search("65 tokens.*--max-model-len.*64", result.stderr)


def test_throughput_of_random_prompts(bench):
    result = bench("throughput", "--num-prompts", 6, "--input-len", 20, "--output-len", 5, "--n", 2)
    assert totals(result) == [120, 60]
    saved = result.json
    assert (saved["num_requests"], saved["total_num_tokens"]) == (6, 180)
    rates = [count / saved["elapsed_time"] for count in (6, 180, 60)]
    assert [saved["requests_per_second"], saved["tokens_per_second"]] == pytest.approx(rates[:2])
    line = "Throughput: {:.2f} requests/s, {:.2f} total tokens/s, {:.2f} output tokens/s\n"
    assert result.stdout.startswith(line.format(*rates))


def test_random_lengths_follow_their_flags_and_the_seed(bench):
    flags = ["--dataset-name", "random", "--num-prompts", 20, "--random-input-len", 10]
    flags += ["--input-len", 99, "--random-output-len", 4, "--random-prefix-len", 3]
    assert totals(bench("throughput", *flags)) == [260, 80]
    flags += ["--random-range-ratio", 0.5]
    first, again, other = (totals(bench("throughput", *flags, "--seed", s)) for s in (1, 1, 2))
    assert first == again != other
    assert 160 < first[0] < 360 and 40 < first[1] < 120


def test_throughput_of_sharegpt(bench, shape, tmp_path):
    from tokenizers import Tokenizer

    usable = [CORPUS.splitlines(), [CORPUS[:30], CORPUS[30:70]]]
    unusable = [[], [CORPUS], ["a", CORPUS], [CORPUS * 30, CORPUS], [CORPUS, None]]
    file = tmp_path / "sharegpt.json"
    entries = [
        {"conversations": [{"value": turn} for turn in turns]} for turns in unusable + usable
    ]
    file.write_text(json.dumps(entries))
    encode = Tokenizer.from_file(str(shape / "tokenizer.json")).encode
    prompts, replies = (sum(len(encode(turns[i]).ids) for turns in usable) for i in (0, 1))

    flags = ["throughput", "--dataset-path", file, "--num-prompts"]
    assert totals(bench(*flags, 2)) == [prompts, replies]
    assert totals(bench(*flags, 4, "--output-len", 3)) == [2 * prompts, 12]
    file.write_text('[{"text": "Kelp"}, 3]')
    assert f"{file} is not a ShareGPT file" in bench(*flags, 2, status=1).stderr


def test_flags_and_variables_reach_the_engine(bench):
    def log(*flags, status=0, **env):
        return bench("latency", *ONE_BATCH, *flags, status=status, env=env).stderr

    assert "in float16" in log("--dtype", "half")
    assert "cache holds 160 " in log("--num-gpu-blocks-override", 10, "--block-size", 16)
    assert "(0.25 GiB)" in log(VLLM_CPU_KVCACHE_SPACE="0.25")
    assert "(0.50 GiB)" in log("--kv-cache-memory-bytes", "512M", VLLM_CPU_KVCACHE_SPACE="0.25")
    assert "VLLM_ALLOW_LONG_MAX_MODEL_LEN" in log("--max-model-len", "4K", status=1)
    assert "context is 4096" in log("--max-model-len", "4K", VLLM_ALLOW_LONG_MAX_MODEL_LEN="1")
    assert "context is 99" in log("--hf-overrides.max_position_embeddings", 99)
    assert "spiral" in log("--rope-scaling", '{"rope_type": "spiral"}', status=1)
    assert log(VLLM_LOGGING_LEVEL="ERROR") == ""
    core = min(os.sched_getaffinity(0))
    assert "1 thread" in log("--threads", 0, VLLM_CPU_OMP_THREADS_BIND=f"{core}-{core},{core}|9")
    assert "core 8000" in log(VLLM_CPU_OMP_THREADS_BIND=f"{core},8000", status=2)


def test_flags_reach_the_download(bench, shape, tmp_path):
    with MockHub() as hub:
        files = {
            "config.json": (shape / "config.json").read_bytes(),
            "model.safetensors": b"unused",
        }
        commit = hub.publish(files, "v2")
        flags = ["--model", NAME, "--revision=v2", "--download-dir", tmp_path, "--hf-token=typed"]
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": "other", "no_proxy": "*"}
        bench("latency", *ONE_BATCH, *flags, env=env)
    assert hub.files_served() == ["config.json"]
    assert {seen.headers["Authorization"] for seen in hub.seen} == {"Bearer typed"}
    assert (tmp_path / "models--heron--tiny/snapshots" / commit / "config.json").exists()


@pytest.mark.parametrize("kind", ["latency", "throughput"])
def test_sequences_count_towards_the_size(bench, kind):
    lengths = ["--input-len", 2, "--output-len", 1]
    assert "too many to hold" in bench(kind, *lengths, "--n", 10**8, status=1).stderr


def test_op_profile(bench):
    result = bench("ops", "--decode", "3x40", "--prefill", "2x17", "--num-iters", 2)
    decode, prefill = result.json["steps"]
    assert (decode["name"], prefill["name"]) == ("decode 3 x 40", "prefill 2 x 17")
    ops = {op["name"]: op for op in decode["ops"]}
    assert all(op["ms"] > 0 and name in result.stdout for name, op in ops.items())
    layers = SMALL["num_hidden_layers"]
    assert ops["attention"]["count"] == ops["gate_proj+up_proj"]["count"] == layers
    assert decode["limit_ms"] == pytest.approx(sum(op["limit_ms"] for op in ops.values()))

    def limit_bytes(name):
        return pytest.approx(ops[name]["limit_ms"] / 1e3 * result.json["memory_bandwidth"])

    mlp = SMALL["hidden_size"] * SMALL["intermediate_size"]
    assert limit_bytes("gate_proj+up_proj") == layers * 2 * mlp * 2
    head_bytes = 2 * SMALL["num_key_value_heads"] * SMALL["head_dim"] * 2
    assert limit_bytes("attention") == layers * 3 * 40 * head_bytes


@pytest.mark.parametrize(
    ("step", "words"),
    [("32", "32x1024"), ("0x4", "--decode 0x4"), ("9999x4", "--max-num-seqs"), ("1x999999", "len")],
)
def test_op_profile_refuses_a_step_by_name(bench, step, words):
    assert words in bench("ops", "--decode", step, status=1).stderr
