"""bench/quality.py, against transformers."""

import math
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.checkpoints import CORPUS, copy_checkpoint
from transformers import AutoModelForCausalLM, AutoTokenizer

SCRIPT = Path(__file__).resolve().parents[2] / "bench/quality.py"
PIECES, LENGTH, OPENING = 32, 48, 16


def measure(build_dir, text, *models):
    sizes = ["--pieces", str(PIECES), "--length", str(LENGTH)]
    words = [f"{model} --device cpu --dtype float32" for model in models]
    command = [sys.executable, SCRIPT, "--quire", build_dir / "quire", "--text", text, *sizes]
    return subprocess.run([*command, *words], capture_output=True, text=True, timeout=300)


@torch.no_grad()
def test_figures_match_those_of_whole_distributions(build_dir, small_model, tmp_path):
    torch.manual_seed(0)
    noisy = copy_checkpoint(small_model, tmp_path / "noisy")
    tensors = load_file(noisy / "model.safetensors")
    tensors["lm_head.weight"] += 0.02 * torch.randn_like(tensors["lm_head.weight"])
    save_file(tensors, noisy / "model.safetensors", metadata={"format": "pt"})
    (tmp_path / "text").write_text(CORPUS * 20)

    result = measure(build_dir, tmp_path / "text", small_model, noisy)
    assert result.returncode == 0, result.stderr
    rows = re.findall(r"\| ([\d.]+) \| ([\d.]+) ± ([\d.]+) \|", result.stdout)
    (perplexity, own_kl, _), (noisy_perplexity, kl, error) = (map(float, row) for row in rows)

    tokens = AutoTokenizer.from_pretrained(small_model)(CORPUS * 20).input_ids
    pieces = torch.tensor([tokens[i * (len(tokens) // PIECES) :][:LENGTH] for i in range(PIECES)])
    models = [
        AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        for folder in (small_model, noisy)
    ]
    losses = [math.exp(model(pieces, labels=pieces).loss) for model in models]
    assert [perplexity, noisy_perplexity] == pytest.approx(losses, rel=1e-3)

    plain, other = (model(pieces).logits[:, OPENING:].log_softmax(-1) for model in models)
    expected = (plain.exp() * (plain - other)).sum(-1).mean().item()
    assert own_kl == 0
    assert error < expected / 10
    assert kl == pytest.approx(expected, abs=4 * error)


def test_a_short_text_is_refused(build_dir, small_model, tmp_path):
    (tmp_path / "text").write_text("Too short.")
    result = measure(build_dir, tmp_path / "text", small_model, small_model)
    assert result.returncode == 1
    assert f"and {PIECES * LENGTH} are needed" in result.stderr
