"""Makes a model of transformers round what a quantized checkpoint's kernels round."""

import re
from unittest import mock

import torch
from safetensors.torch import load_file
from transformers.pytorch_utils import Conv1D

FP8 = {"fp8": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}


def to_fp8(x, scale, kind="fp8"):
    most = torch.finfo(FP8[kind]).max
    return ((x.float() / scale).clamp(-most, most).to(FP8[kind]).float() * scale).to(x.dtype)


def int8_blocks(x):
    """The CPU's integer kernels: a scale for every 32 inputs."""
    width = x.shape[-1]
    blocks = torch.nn.functional.pad(x.float(), (0, -width % 32)).unflatten(-1, (-1, 32))
    scale = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
    return ((blocks / scale).round() * scale).flatten(-2)[..., :width].to(x.dtype)


def fp8_tokens(x):
    """The fp8 tensor cores: a scale for each token."""
    return to_fp8(x, x.float().abs().amax(-1, keepdim=True).clamp(min=1e-30) / 448)


def fp8_fixed(folder, name):
    """The same with the checkpoint's scale: the largest of the layers that share the input."""
    sharing = re.sub(r"\b(gate|up)_proj", "(gate|up)_proj", re.sub(r"\b[qkv]_", "[qkv]_", name))
    tensors = load_file(folder / "model.safetensors")
    scale = max(
        t.item() for key, t in tensors.items() if re.fullmatch(sharing + ".input_scale", key)
    )
    return lambda x: to_fp8(x, scale)


def round_experts(experts, rule):
    """They are no modules of their own, and their eager form calls `linear`."""
    forward, linear = experts.forward, torch.nn.functional.linear

    def rounding(*args, **options):
        with mock.patch("torch.nn.functional.linear", lambda x, weight: linear(rule(x), weight)):
            return forward(*args, **options)

    experts.forward = rounding


def round_inputs(model, rule, head=False):
    """Of a layer, or of every linear layer of a model. Returns the hooks."""
    return [
        module.register_forward_pre_hook(lambda _, inputs: (rule(inputs[0]),))
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and (head or name != "lm_head")
    ]


def round_cache(model, kind, scales):
    """`scales` gives those of a layer's keys and of its values, by its index."""
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.integrations.sdpa_attention import sdpa_attention_forward
    from transformers.masking_utils import sdpa_mask

    def attend(module, query, key, value, *rest, **options):
        key_scale, value_scale = scales(module.layer_idx)
        key, value = to_fp8(key, key_scale, kind), to_fp8(value, value_scale, kind)
        return sdpa_attention_forward(module, query, key, value, *rest, **options)

    AttentionInterface.register("rounded", attend)
    AttentionMaskInterface.register("rounded", sdpa_mask)
    model.set_attn_implementation("rounded")
