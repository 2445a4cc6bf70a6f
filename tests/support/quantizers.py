"""Quantized copies of a plain checkpoint, packed and unpacked by each format's own tools.

A quantizer has `config`, for config.json, and `pack(weight)`, which gives the tensors that take a
weight's place, by the last part of their names, and the values that they stand for."""

import re
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import load_file, save_file
from support.checkpoints import copy_checkpoint, edit_json

LAYERS = r"(_proj\w*|\.w[123]|\.c_attn|\.c_fc)\.weight$"


def write_pair(plain, folder, quantizer, layers=LAYERS, change=None):
    """Returns the quantized folder, and one with the values that it stands for in fp32."""
    torch.manual_seed(1)
    packed, values = {}, {}
    for name, tensor in load_file(Path(plain) / "model.safetensors").items():
        if not re.search(layers, name):
            packed[name], values[name] = tensor, tensor.float()
            continue
        stem = name.removesuffix("weight")
        turned = ".c_" in name  # GPT-2 stores its inputs first.
        parts, value = quantizer.pack((tensor.t() if turned else tensor).float().contiguous())
        packed |= {stem + key: part for key, part in parts.items()}
        values[name] = (value.t() if turned else value).float()
    if change:
        change(packed, values)
    folders = [copy_checkpoint(plain, Path(folder) / name) for name in ("packed", "values")]
    for where, tensors in zip(folders, (packed, values), strict=True):
        tensors = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        save_file(tensors, where / "model.safetensors", {"format": "pt"})
    edit_json(folders[0] / "config.json", quantization_config=quantizer.config)
    return folders


def extremes(weight, height, width):
    """The least and the largest value of each block."""
    pool = torch.nn.MaxPool2d((height, width), ceil_mode=True)
    return -pool(-weight[None])[0], pool(weight[None])[0]


class CompressedTensors:
    def __init__(self, preset, layout, cache=False, **changes):
        from compressed_tensors.compressors import BaseCompressor
        from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme

        self.scheme = preset_name_to_scheme(preset, ["Linear"]).model_copy(deep=True)
        for key, value in changes.items():
            setattr(self.scheme.weights, key, value)
        self.compressor = BaseCompressor.get_value_from_registry(layout)
        self.config = QuantizationConfig(
            config_groups={"group_0": self.scheme},
            format=layout,
            ignore=["lm_head"],
            quantization_status="compressed",
            kv_cache_scheme={"num_bits": 8, "type": "float"} if cache else None,
        ).model_dump(mode="json")

    def pack(self, weight):
        from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

        how, state = self.scheme.weights, {"weight": weight}
        block = how.block_structure or (1, how.group_size or weight.shape[1])
        least, most = weight.aminmax() if how.strategy == "tensor" else extremes(weight, *block)
        if how.strategy == "tensor_group":
            state["weight_global_scale"] = generate_gparam(*weight.aminmax())
        state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
            least, most, how, state.get("weight_global_scale")
        )
        if how.type == "int":  # Its scales have the model's type.
            state["weight_scale"] = state["weight_scale"].bfloat16().float()
        packed = self.compressor.compress(state, self.scheme)
        values = self.unpack(packed)
        if self.scheme.input_activations and self.scheme.input_activations.dynamic is False:
            packed["input_scale"] = torch.tensor([0.05])
        return packed, values

    def unpack(self, packed):
        if self.scheme.weights.type == "int" or self.scheme.weights.num_bits == 8:
            return self.compressor.decompress(packed, self.scheme)["weight"]
        # Its own way gives bf16, which is not exact for NVFP4.
        from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8

        rows, width = packed["weight_packed"].shape
        codes = unpack_fp4_from_uint8(packed["weight_packed"], rows, 2 * width, torch.float32)
        scales = packed["weight_scale"].float()
        if "weight_global_scale" in packed:
            scales = scales / packed["weight_global_scale"]
        else:
            scales = torch.exp2(scales - 127)
        values = codes * scales.repeat_interleave(self.scheme.weights.group_size, 1)
        theirs = self.compressor.decompress(packed, self.scheme)["weight"].float()
        torch.testing.assert_close(values, theirs, rtol=2**-7, atol=0)
        return values


class Fp8:
    """transformers' own, which is DeepSeek's format."""

    def __init__(self, block, scale_format="float"):
        self.block, self.scale_format = block, scale_format
        self.config = {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": block,
        }

    def pack(self, weight):
        from transformers import FineGrainedFP8Config
        from transformers.integrations.finegrained_fp8 import Fp8Quantize

        # It takes only whole blocks, and the format does not.
        (height, width), (rows, columns) = self.block, weight.shape
        padded = torch.nn.functional.pad(weight, (0, -columns % width, 0, -rows % height))
        settings = SimpleNamespace(
            quantization_config=FineGrainedFP8Config(
                weight_block_size=self.block, scale_fmt=self.scale_format
            )
        )
        packed = Fp8Quantize(settings).convert({"x.weight": padded})
        codes, scales = packed["x.weight"][:rows, :columns], packed["x.weight_scale_inv"]
        spread = scales.float().repeat_interleave(height, 0).repeat_interleave(width, 1)
        return {"weight": codes, "weight_scale_inv": scales}, codes.float() * spread[
            :rows, :columns
        ]


def asymmetric(weight, bits, group):
    least, most = extremes(weight, 1, group if group > 0 else weight.shape[1])
    scales = ((most - least) / (2**bits - 1)).half().float()
    return scales, (-least / scales).round().clamp(0, 2**bits - 1)


def as_layer(weight):
    layer = torch.nn.Linear(*weight.shape[::-1], bias=False)
    layer.weight.data = weight
    return layer


class Awq:
    """AutoAWQ's layer, as AutoRound has it."""

    def __init__(self, group):
        self.group = group
        self.config = {
            "quant_method": "awq",
            "bits": 4,
            "group_size": group,
            "zero_point": True,
            "version": "GEMM",
        }

    def pack(self, weight):
        from auto_round.export.export_to_awq.utils import WQLinear_GEMM, dequantize_gemm

        scales, zeros = (part.t().contiguous() for part in asymmetric(weight, 4, self.group))
        layer = WQLinear_GEMM.from_linear(
            as_layer(weight), 4, self.group, False, scales, zeros, "cpu"
        )
        values = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, self.group)
        return dict(layer.state_dict()), values.t()


class Gptq:
    """AutoGPTQ's layer, as AutoRound has it."""

    def __init__(self, bits, group, act_order=False):
        self.bits, self.group, self.act_order = bits, group, act_order
        self.config = {
            "quant_method": "gptq",
            "bits": bits,
            "group_size": group,
            "desc_act": act_order,
            "sym": False,
        }

    def pack(self, weight):
        from auto_round_extension.torch.qlinear_torch_zp import QuantLinear

        outputs, inputs = weight.shape
        layer = QuantLinear(self.bits, self.group, inputs, outputs, False, g_idx=True)
        scales, zeros = asymmetric(weight, self.bits, self.group)
        zeros = zeros.clamp(min=1)  # It stores them less 1.
        layer.pack(as_layer(weight), scales, zeros, device="cpu")
        groups = layer.g_idx.long()
        codes = (weight / scales[:, groups] + zeros[:, groups]).round().clamp(0, 2**self.bits - 1)
        if self.act_order:  # Layers with one input have one order.
            groups = groups[torch.randperm(inputs, generator=torch.Generator().manual_seed(inputs))]
        parts = layer.state_dict() | {"g_idx": groups.int()}
        return parts, scales[:, groups] * (codes - zeros[:, groups])


class Mxfp4:
    """gpt-oss's experts, unpacked by transformers. Any codes will do."""

    config = {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}

    @staticmethod
    def change(packed, values):
        from transformers.integrations.mxfp4 import convert_moe_packed_tensors

        for name in [name for name in packed if re.search(r"experts\.\w+_proj$", name)]:
            count, inputs, outputs = packed.pop(name).shape
            shape = (count, outputs, inputs // 32)
            blocks = packed[name + "_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            scales = packed[name + "_scales"] = torch.randint(120, 123, shape, dtype=torch.uint8)
            values[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)


class AtLoad:
    """What --quantization makes of a weight: a scale for each row."""

    config = None

    def __init__(self, kind):
        self.kind = kind

    def pack(self, weight):
        scales = weight.abs().amax(1, keepdim=True) / (448 if self.kind == "fp8" else 127)
        codes = weight / scales
        codes = codes.to(torch.float8_e4m3fn).float() if self.kind == "fp8" else codes.round()
        return {"weight": weight.bfloat16()}, codes * scales


def write_with_modelopt(plain, folder, recipe):
    """ModelOpt calibrates and exports a whole model."""
    if not hasattr(torch.jit, "script"):  # PyTorch has dropped it, and ModelOpt still asks.
        torch.jit.script = lambda function: function
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import NVFP4QTensor
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(plain, dtype=torch.bfloat16)
    mtq.quantize(model, getattr(mtq, recipe), lambda model: model(torch.arange(64)[None]))
    folders = [copy_checkpoint(plain, Path(folder) / name) for name in ("packed", "values")]
    export_hf_checkpoint(model, export_dir=folders[0])

    packed = load_file(folders[0] / "model.safetensors")
    values = {name: packed[name].float() for name in load_file(Path(plain) / "model.safetensors")}
    for name, value in values.items():
        if name + "_scale_2" in packed:
            shape = torch.Size((value.shape[0], 2 * value.shape[1]))
            values[name] = NVFP4QTensor(shape, torch.float32, packed[name]).dequantize(
                torch.float32,
                scale=packed[name + "_scale"],
                double_scale=packed[name + "_scale_2"],
                block_sizes={-1: 16},
            )
        elif name + "_scale" in packed:
            values[name] = value * packed[name + "_scale"]
    save_file(values, folders[1] / "model.safetensors", {"format": "pt"})
    return folders
