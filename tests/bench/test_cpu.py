"""bench/cpu.py from end to end, with a tiny model and Quire as its own peer."""

import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import gguf
import pytest
from harness.cpu.setting import Setting
from safetensors.torch import load_file

SCRIPT = Path(__file__).resolve().parents[2] / "bench/cpu.py"


@pytest.fixture
def setting(build_dir, tmp_path):
    return Setting(build_dir / "quire", tmp_path, tmp_path, tiny=True, wanted_threads=1, rounds=1)


def bench(setting, *words, status=0):
    command = [sys.executable, SCRIPT, "--tiny", "--quire", setting.quire, "--out", setting.out]
    result = subprocess.run([*command, *words], capture_output=True, text=True, timeout=300)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


def test_every_stage_with_a_peer_by_path_and_one_by_url(setting):
    with closing(setting.start_quire()) as server:
        peers = ["--peer", f"far={server.url}/v1", "--peer", f"near={setting.quire} --threads 1"]
        output = bench(setting, "--rounds", "2", "--threads", "1", "--cpu-isa", "portable", *peers)
    turns = re.findall(r"Decoding, 1 client, (.+):", output)
    assert turns[:4] == turns[:3:-1] == ["Quire", "Quire, portable", "far", "near"]
    rates = [float(rate) for rate in re.findall(r"Decoding, 1 client, .+: (.+)", output)]
    ratios = [own / max(others) for own, _, *others in (rates[:4], rates[:3:-1])]
    line = (setting.out / "speed.md").read_text().splitlines()[2]
    assert float(line.split("|")[-2]) == pytest.approx(sum(ratios) / 2, abs=0.01, rel=0.01)
    for stage in (
        "speed",
        "startup",
        "scaling",
        "tokenizing",
        "embedding",
        "speculation",
        "speech",
    ):
        assert (setting.out / f"{stage}.md").read_text() in output
    assert float(re.search(r"Least cosine .* \| (.+) \|", output)[1]) > 0.999
    assert re.search(r"language detected .* \| yes \|", output)


def test_a_peer_that_does_not_start_is_named(setting):
    assert "broken did not start" in bench(setting, "speed", "--peer", "broken=false", status=1)


@pytest.mark.parametrize("weights", ["q8_0", "q4_0"])
def test_a_quantized_file_is_served_and_holds_small_weights(setting, weights):
    bench(setting, "speed", "--weights", weights, "--rounds", "1", "--rows", "16 clients")
    assert "model.gguf" in (setting.out / "Quire.log").read_text()
    setting.weights = weights
    for tensor in gguf.GGUFReader(setting.gguf).tensors:
        if tensor.name.startswith("blk") and len(tensor.shape) == 2:
            assert tensor.tensor_type.name.lower() == weights
        if len(tensor.shape) == 2:
            assert 2**-6 < abs(gguf.dequantize(tensor.data, tensor.tensor_type)).max() <= 2**-5


def test_the_gguf_file_has_the_weights_of_the_folder(setting):
    reader = gguf.GGUFReader(setting.gguf)
    stored = {tensor.name: tensor for tensor in reader.tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for file in setting.folder.glob("*.safetensors"):
        for name, weights in load_file(file).items():
            tensor = stored.pop(names.get_name(name, try_suffixes=[".weight"]))
            assert (
                gguf.dequantize(tensor.data, tensor.tensor_type) == weights.float().numpy()
            ).all()
    assert not stored
    assert len(set(reader.fields["tokenizer.ggml.tokens"].contents())) == 4096
