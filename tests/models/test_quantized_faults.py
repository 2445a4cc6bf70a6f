"""What only resembles a supported format is refused by name, and what loads stays small."""

import re

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.checkpoints import copy_checkpoint, edit_json, write_checkpoint
from support.quantizers import Awq, CompressedTensors, Fp8, Gptq, write_pair
from support.server import launch, serve

LAYER = "model.layers.0.mlp.down_proj."
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}


def compressed(weights, **rest):
    return {
        "quant_method": "compressed-tensors",
        "config_groups": {"a": {"weights": weights}},
        **rest,
    }


def refusal(build_dir, folder, *flags):
    with launch(build_dir, folder, "--device", "cpu", *flags) as server:
        assert server.process.wait(120) == 1, server.log()
        return server.log()


def change_tensor(folder, name, change):
    file = folder / "model.safetensors"
    tensors = load_file(file)
    tensors[LAYER + name] = change(tensors.get(LAYER + name))
    save_file({k: v.contiguous().clone() for k, v in tensors.items() if v is not None}, file)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "head_dim": 32, "num_attention_heads": 2}
    return write_checkpoint(tmp_path_factory.mktemp("plain"), num_hidden_layers=1, **sizes)


@pytest.fixture(scope="module")
def gptq(plain, tmp_path_factory):
    return write_pair(plain, tmp_path_factory.mktemp("gptq"), Gptq(4, 32))[0]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"quant_method": "bitsandbytes"}, 'quant_method is "bitsandbytes"'),
        (GPTQ | {"bits": 3}, "bits is 3"),
        (GPTQ | {"group_size": 16}, "group_size is 16"),
        (GPTQ | {"group_size": 64}, "scales along"),
        (GPTQ | {"checkpoint_format": "marlin"}, 'checkpoint_format is "marlin"'),
        (GPTQ | {"dynamic": {"+:.*": {"bits": 2}}}, "bits is 2"),
        (GPTQ | {"quant_method": "awq", "version": "gemv"}, 'version is "gemv"'),
        (GPTQ | {"quant_method": "awq"}, "has shape"),
        ({"quant_method": "fp8"}, "has type I32"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, 'fmt is "e5m2"'),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "W4A8_AWQ"),
        (compressed({"num_bits": 4}, format="marlin-24"), "marlin-24"),
        (compressed({"num_bits": 4}, transform_config={"config_groups": {}}), "transform_config"),
        (compressed({"num_bits": 6, "type": "float"}), "num_bits is 6"),
        (compressed({"num_bits": 4, "type": "codebook"}), "codebook"),
        (None, "names no quantization"),
    ],
)
def test_settings(build_dir, gptq, tmp_path, settings, words):
    edit_json(copy_checkpoint(gptq, tmp_path) / "config.json", quantization_config=settings)
    assert words in refusal(build_dir, tmp_path)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("qzeros", lambda _: None, "no tensor .qzeros"),
        ("qzeros", lambda tensor: tensor[:2], "zeros of shape"),
        ("qweight", lambda tensor: tensor[:, :32], "has shape"),
        ("scales", lambda tensor: tensor[:, :7], "7 scales"),
        ("scales", lambda tensor: tensor * torch.inf, "scale of inf"),
        ("g_idx", lambda tensor: tensor + 1, "g_idx"),
        ("bias", lambda _: torch.ones(64), "down_proj.bias"),
        ("pre_quant_scale", lambda _: torch.ones(96), "pre_quant_scale"),
    ],
)
def test_tensors(build_dir, gptq, tmp_path, name, change, words):
    change_tensor(copy_checkpoint(gptq, tmp_path), name, change)
    assert words in refusal(build_dir, tmp_path)


@pytest.mark.parametrize(
    ("scheme", "head_dim", "words"),
    [("FP8", 32, "cache is in fp8"), ("NVFP4", 32, "not followed"), ("FP8", 40, "stays plain")],
)
def test_a_wish_for_the_cache_never_stops_a_model(
    build_dir, gptq, tmp_path, scheme, head_dim, words
):
    settings = {"quant_method": "modelopt", "quant_algo": "W4A16_NVFP4", "kv_cache_scheme": scheme}
    edit_json(
        copy_checkpoint(gptq, tmp_path) / "config.json",
        quantization_config=settings,
        head_dim=head_dim,
    )
    with serve(build_dir, tmp_path, "--device", "cpu", "--load-format", "dummy") as server:
        assert words in server.log()


@pytest.mark.parametrize(
    ("quantizer", "name", "change", "words"),
    [
        (Gptq(4, 32, True), "g_idx", lambda _: None, "no tensor .g_idx"),
        (
            CompressedTensors("W4A16_ASYM", "pack-quantized", group_size=32),
            "weight_zero_point",
            lambda _: None,
            "no tensor _zero_point",
        ),
        (
            CompressedTensors("FP8_DYNAMIC", "float-quantized"),
            "weight",
            lambda tensor: torch.full_like(tensor, torch.nan),
            "is NaN",
        ),
    ],
)
def test_other_formats_tensors(build_dir, plain, tmp_path, quantizer, name, change, words):
    folder = write_pair(plain, tmp_path, quantizer)[0]
    change_tensor(folder, name, change)
    assert words in refusal(build_dir, folder)


def test_the_flag_must_match(build_dir, gptq, small_model):
    assert "which is in gptq" in refusal(build_dir, gptq, "-q", "fp8")
    assert "not quantized" in refusal(build_dir, small_model, "-q", "awq")


def test_older_checkpoints_have_a_file_of_their_own_and_idle_biases(build_dir, gptq, tmp_path):
    folder = copy_checkpoint(gptq, tmp_path)
    edit_json(folder / "config.json", remove=["quantization_config"])
    (folder / "quantize_config.json").write_text('{"bits": 4, "group_size": 32}')
    tensors = load_file(gptq / "model.safetensors") | {LAYER + "bias": torch.zeros(64)}
    save_file(tensors, folder / "model.safetensors")

    def answer(model):
        with serve(build_dir, model, "--device", "cpu", "-q", "gptq_marlin") as server:
            reply = server.post("/v1/completions", prompt=[5, 6], logprobs=1, seed=1)
            return reply.json()["choices"]

    assert answer(folder) == answer(gptq)


def repeat_layer(folder, count):
    file = folder / "model.safetensors"
    tensors = {
        name.replace("layers.0.", f"layers.{layer}."): tensor.clone()
        for name, tensor in load_file(file).items()
        for layer in range(count if "layers.0." in name else 1)
    }
    save_file(tensors, file, metadata={"format": "pt"})
    edit_json(folder / "config.json", num_hidden_layers=count)


@pytest.mark.parametrize(
    "quantizer",
    [Awq(32), CompressedTensors("NVFP4A16", "nvfp4-pack-quantized"), Fp8((128, 128))],
    ids=["awq", "nvfp4", "fp8"],
)
def test_weights_take_about_the_size_of_their_file(build_dir, tmp_path, quantizer):
    sizes = {"hidden_size": 1024, "intermediate_size": 2048, "head_dim": 128}
    heads = {"num_attention_heads": 8, "num_hidden_layers": 1}
    plain = write_checkpoint(tmp_path / "plain", **sizes, **heads)
    folder = write_pair(plain, tmp_path / "pair", quantizer)[0]
    small_cache = ["--kv-cache-memory-bytes", "64M", "--max-model-len", 64]  # Its pages are listed.
    stored, resident = [], []
    for layers in (1, 32):  # The difference leaves out the program itself.
        repeat_layer(folder, layers)
        stored.append((folder / "model.safetensors").stat().st_size)
        with serve(build_dir, folder, "--device", "cpu", "--threads", 1, *small_cache) as server:
            logged = sum(map(float, re.findall(r"([\d.]+) MiB as", server.log()))) * 2**20
            assert logged == pytest.approx(stored[-1], rel=0.1)
            if server.has_library("libasan") or server.has_library("libtsan"):
                pytest.skip("a sanitizer takes memory of its own")
            resident.append(server.resident_bytes())
    assert resident[1] - resident[0] == pytest.approx(stored[1] - stored[0], rel=0.1)


@pytest.mark.parametrize(
    ("scale", "words"),
    [
        (torch.tensor([-1.0]), "has an input scale of -1"),
        (torch.tensor([torch.nan]), "has an input scale of nan"),
        (torch.ones(3), "needs one input scale"),
        (torch.zeros(1), None),  # Never calibrated.
    ],
)
def test_static_scales_of_inputs(build_dir, plain, tmp_path, scale, words):
    folder = write_pair(plain, tmp_path, CompressedTensors("FP8", "float-quantized"))[0]
    change_tensor(folder, "input_scale", lambda _: scale)
    if words:
        assert f"{LAYER}weight {words}" in refusal(build_dir, folder)
    else:
        with serve(build_dir, folder) as server:
            assert server.post("/v1/completions", prompt="The tide").status_code == 200
