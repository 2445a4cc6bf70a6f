"""Each quantized format, against transformers on the values that it stands for."""

import functools
import re
from dataclasses import dataclass, replace
from functools import partial

import pytest
import torch
from support import quantizers, rounding
from support.accuracy import HAS_GPU, TARGETS, Oracle, check
from support.checkpoints import SMALL
from support.families import CASES
from support.quantizers import AtLoad, Awq, CompressedTensors, Fp8, Gptq, Mxfp4, write_pair
from support.ranks import on_ranks

# In fp32 nothing is rounded, so that target holds the readers to a fiftieth of bf16's error.
QUANTIZED_TARGETS = ["float32", TARGETS[0], *(["cuda"] if HAS_GPU else [])]

SIZES = SMALL | {
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_attention_heads": 4,
    "head_dim": 64,
    "num_hidden_layers": 2,
    "pad_token_id": 2,
}
EXPERT_SIZES = {"moe_intermediate_size": 128, "num_experts": 4, "num_experts_per_tok": 4}
CHANGES = {
    "qwen3-moe": EXPERT_SIZES,
    "gpt-oss": {"intermediate_size": 96, "num_local_experts": 4},
    "gpt2": {"n_embd": 128, "n_head": 2, "n_layer": 2},
    "phi3": {"num_attention_heads": 4},
    "deepseek-v2": {"num_key_value_heads": 4},
    "qwen3": {"intermediate_size": 352},  # Its last group of 128 is short.
}


@dataclass
class Format:
    quantizer: object  # Makes it.
    family: str = "llama"
    inputs: str = "integer"  # "fp8" or "fp8-fixed" if a GPU rounds them, "plain" if nothing does.
    layers: str = quantizers.LAYERS
    flags: tuple[str, ...] = ()
    is_exact: bool = True  # Groups' scales in fp32 are kept with the 11 bits of fp16.


def compressed(preset, layout, **changes):
    return partial(CompressedTensors, preset, layout + "-quantized", **changes)


FORMATS = {
    "fp8-blocks": Format(partial(Fp8, (128, 128)), "qwen3-moe", "fp8", is_exact=False),
    "fp8-blocks-latent": Format(partial(Fp8, (48, 32), "ue8m0"), "deepseek-v2", "plain"),
    "fp8-tensor-static": Format(compressed("FP8", "float"), inputs="fp8-fixed"),
    "fp8-channel-fused": Format(compressed("FP8_DYNAMIC", "float"), "phi3", "fp8"),
    "fp8-channel-experts": Format(compressed("FP8_DYNAMIC", "float"), "qwen3-moe", "fp8"),
    "int8-w8a8": Format(compressed("W8A8", "int")),
    "w4a16": Format(compressed("W4A16", "pack"), "glm4"),
    "w4a16-zeros": Format(compressed("W4A16_ASYM", "pack", group_size=64)),
    "w8a16-some-layers": Format(
        compressed("W8A16", "pack"), layers=r"(k|up|down)_proj.weight|lm_head"
    ),
    "nvfp4": Format(compressed("NVFP4A16", "nvfp4-pack"), "qwen3-moe"),
    "mxfp4": Format(compressed("MXFP4A16", "mxfp4-pack")),
    "mxfp4-gpt-oss": Format(Mxfp4, "gpt-oss", layers="^$"),
    "awq": Format(partial(Awq, 128), "phi3"),
    "awq-experts": Format(partial(Awq, 32), "qwen3-moe"),
    "gptq-act-order": Format(partial(Gptq, 4, 128, True), "qwen3"),
    "gptq-act-order-experts": Format(partial(Gptq, 4, 32, True), "qwen3-moe"),
    "gptq-8-bits-whole-rows": Format(partial(Gptq, 8, -1), "gpt2"),
    "modelopt-fp8": Format("FP8_DEFAULT_CFG", inputs="fp8-fixed"),
    "modelopt-nvfp4": Format("NVFP4_DEFAULT_CFG"),
    "at-load-fp8": Format(partial(AtLoad, "fp8"), "qwen3", "fp8", flags=("-q", "fp8")),
    "at-load-int8": Format(partial(AtLoad, "int8"), "qwen3-moe", flags=("-q", "int8")),
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    @functools.cache
    def write(family):
        case = CASES[family]
        base = case.base if family == "gpt2" else SIZES
        case = replace(case, base=base, config=case.config | CHANGES.get(family, {}))
        return case.write(tmp_path_factory.mktemp(family))

    return write


def oracle_for(folders, **options):
    oracle = Oracle(folders[1], **options)
    oracle.folder = folders[0]
    return oracle


@pytest.fixture(scope="module", params=FORMATS)
def checkpoint(request, plain, tmp_path_factory):
    form, folder = FORMATS[request.param], tmp_path_factory.mktemp(request.param)
    if isinstance(form.quantizer, str):
        return form, quantizers.write_with_modelopt(plain(form.family), folder, form.quantizer)
    quantizer = form.quantizer()
    change = getattr(quantizer, "change", None)
    return form, write_pair(plain(form.family), folder, quantizer, form.layers, change)


def round_as(form, target, oracle):
    rule = {
        ("integer", TARGETS[0]): rounding.int8_blocks,
        ("fp8", "cuda"): rounding.fp8_tokens,
    }.get((form.inputs, target))
    for name, module in (pair for model in oracle.models for pair in model.named_modules()):
        is_layer = re.search(form.layers, name + ".weight")
        if is_layer and (form.inputs, target) == ("fp8-fixed", "cuda"):
            rounding.round_inputs(module, rounding.fp8_fixed(oracle.folder, name))
        elif is_layer and rule:
            rounding.round_inputs(module, rule)
        elif name.endswith(".experts") and rule is rounding.fp8_tokens:
            rounding.round_experts(module, rule)


@pytest.mark.parametrize("target", QUANTIZED_TARGETS)
def test_logprobs(build_dir, checkpoint, target):
    form, folders = checkpoint
    if target == "float32" and not form.is_exact:
        pytest.skip("its scales are rounded")
    oracle = oracle_for(folders, attn_implementation="eager", experts_implementation="eager")
    round_as(form, target, oracle)
    check(build_dir, oracle, target, oracle.random_prompts(1, 17, 230), form.flags)


@pytest.mark.parametrize("target", ["float32", *QUANTIZED_TARGETS[2:]])
def test_logprobs_on_ranks(build_dir, checkpoint, target):
    form, folders = checkpoint
    target = TARGETS[0] if target == "float32" and not form.is_exact else target
    oracle = oracle_for(folders, attn_implementation="eager", experts_implementation="eager")
    round_as(form, target, oracle)
    flags = [*form.flags, *on_ranks(target, tp=2)]
    check(build_dir, oracle, target, oracle.random_prompts(1, 130), flags)


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_cuda_follows_the_scales_of_inputs(build_dir, plain, tmp_path):
    def shrink(packed, _):  # So far that the larger inputs are cut off.
        for index, name in enumerate(name for name in packed if name.endswith("input_scale")):
            packed[name] = torch.tensor([2**-10 * (1 + index % 4 / 2)])

    form = FORMATS["fp8-tensor-static"]
    oracle = oracle_for(write_pair(plain("llama"), tmp_path, form.quantizer(), change=shrink))
    round_as(form, "cuda", oracle)
    check(build_dir, oracle, "cuda", oracle.random_prompts(1, 17, 230), ["--batch-invariant"])


@pytest.mark.parametrize("target", QUANTIZED_TARGETS[1:])
@pytest.mark.parametrize("kind", ["fp8", "fp8_e5m2"])
def test_cache_in_fp8(build_dir, plain, target, kind):
    oracle = Oracle(plain("qwen3"))
    for model in oracle.models:
        rounding.round_cache(model, kind, lambda layer: (1, 1))
    check(build_dir, oracle, target, oracle.random_prompts(1, 17, 333), ["--kv-cache-dtype", kind])


@pytest.mark.parametrize("target", QUANTIZED_TARGETS[1:])
def test_a_checkpoint_asks_for_the_cache_and_gives_its_scales(build_dir, plain, tmp_path, target):
    def scales(layer):  # So small that the larger values are cut off.
        return 2**-9 * (layer + 1.5), 2**-9 * (3 - layer)

    def add_scales(packed, _):
        for layer in range(SIZES["num_hidden_layers"]):
            for kind, scale in zip("kv", scales(layer), strict=True):
                packed[f"model.layers.{layer}.self_attn.{kind}_scale"] = torch.tensor([scale])

    quantizer = CompressedTensors("FP8_BLOCK", "float-quantized", cache=True)
    oracle = oracle_for(write_pair(plain("llama"), tmp_path, quantizer, change=add_scales))
    for model in oracle.models:
        rounding.round_cache(model, "fp8", scales)
    round_as(FORMATS["fp8-blocks"], target, oracle)
    check(build_dir, oracle, target, oracle.random_prompts(1, 150))
