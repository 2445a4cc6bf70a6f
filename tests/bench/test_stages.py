"""bench/gpu.py from end to end, on the CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness.tokenizer import write_tokenizer
from tokenizers import Tokenizer

SCRIPT = Path(__file__).resolve().parents[2] / "bench/gpu.py"

NVIDIA_SMI = """#!/bin/sh
trap exit INT
while :; do date '+%Y/%m/%d %H:%M:%S.%3N, 98'; sleep 0.005; done
"""


@pytest.fixture
def gpu(build_dir, tmp_path):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(NVIDIA_SMI)
    tool.chmod(0o755)

    def run(*words, quire=build_dir / "quire", status=0):
        result = subprocess.run(
            [sys.executable, SCRIPT, "--tiny", "--quire", quire, "--out", tmp_path, *words],
            env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout, json.loads((tmp_path / "results.json").read_text())

    return run


def test_every_stage_but_the_baseline(gpu, tmp_path):
    step = {"step": "decode", "sequences": 4, "context": 256, "baseline_ms": 1e3, "floor_ms": 1}
    (tmp_path / "baseline.json").write_text(json.dumps({"steps": [step]}))
    output, results = gpu()
    assert output.endswith((tmp_path / "targets.md").read_text())
    assert output.count("| not measured |") == output.count("with no baseline") == 3
    assert "against 1000.00" in output
    assert results["small"]["crowd"]["busy"] == pytest.approx(0.98)
    assert results["invariant"]["invariant logprobs"]["changed"] == 0
    assert results["mixture"]["decode 1x32"]["distinct_experts"] == 2
    assert results["quantized"]["throughput 16/8"]["tokens_per_s"] > 0
    assert results["adapters"]["adapted"]["tokens_per_s"] > 0
    assert results["speculation"]["four drafts by eagle3 1x256"]["step_ms"] > 0
    assert results["offloading"]["restore"]["ms"] > 0
    assert results["ranks"]["transfer"]["ms"] > 0
    logs = "".join(log.read_text() for log in (tmp_path / "logs").glob("quantized-*.log"))
    assert "as fp8" in logs and "as int4" in logs and "The cache is in fp8" in logs
    assert "|  |" not in (tmp_path / "serving.md").read_text()
    assert len(ElementTree.parse(tmp_path / "serving.svg").findall(".//{*}circle")) == 3 * 4 * 2
    started = {log.name.split("-")[0] for log in (tmp_path / "logs").iterdir()}
    assert "serving" not in started  # It takes over the server before it.

    _, again = gpu("steps", "--rows", "prefill 1x")
    assert again["steps"].pop("prefill 1x16") != results["steps"].pop("prefill 1x16")
    assert again == results


def test_figures_from_two_devices_are_not_mixed(gpu, tmp_path):
    (tmp_path / "device.txt").write_text("NVIDIA H200, GPU-1")
    (tmp_path / "results.json").write_text("{}")
    assert gpu("small", status=2) == ("", {})


def test_a_failed_stage_does_not_stop_the_next(gpu, tmp_path):
    broken = tmp_path / "quire"
    broken.write_text("#!/bin/sh\necho no device >&2\nexit 1\n")
    broken.chmod(0o755)
    output, results = gpu("small", "steps", quire=broken, status=1)
    errors = [row["error"] for stage in ("small", "steps") for row in results[stage].values()]
    assert len(errors) == 6 and all("no device" in error for error in errors)
    assert "| met |" not in output


def test_tokenizers_accepts_the_made_up_tokenizer(tmp_path):
    write_tokenizer(tmp_path, 5000)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    text = '{"name": "Heron прилив 潮", "age": 120}\n'
    assert tokenizer.get_vocab_size() == 5000
    assert tokenizer.decode(tokenizer.encode(text).ids) == text
