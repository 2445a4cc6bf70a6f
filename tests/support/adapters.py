"""Random adapters, written by PEFT, and what PEFT computes with them."""

import warnings

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

LAYERS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def write_adapter(model, folder, seed=0, loader=AutoModelForCausalLM, **config):
    """Each change is about a third as large as its weight's own product."""
    torch.manual_seed(seed)
    settings = LoraConfig(**{"r": 8, "lora_alpha": 16, "target_modules": LAYERS} | config)
    with warnings.catch_warnings(action="ignore"):
        adapted = get_peft_model(loader.from_pretrained(model, dtype=torch.float32), settings)
        with torch.no_grad():
            for module in adapted.modules():
                if "default" not in getattr(module, "lora_dropout", ()):
                    continue
                scale = module.scaling["default"] * module.r["default"] ** 0.5
                for name, tensor in module.named_parameters():
                    if name.startswith("lora_A"):
                        tensor.normal_(std=tensor.shape[-1] ** -0.5)
                    elif name.startswith("lora_B"):
                        tensor.normal_(std=0.5 / scale)
                    elif name.startswith("lora_embedding"):
                        tensor.normal_(std=(0.05 / scale) ** 0.5)
        adapted.save_pretrained(folder)
    return folder


def with_adapter(model, folder):
    with warnings.catch_warnings(action="ignore"):
        return PeftModel.from_pretrained(model, folder, autocast_adapter_dtype=False).eval()


def lora_flags(adapters, *more):
    return ["--enable-lora", "--lora-modules", *(f"{n}={f}" for n, f in adapters.items()), *more]
