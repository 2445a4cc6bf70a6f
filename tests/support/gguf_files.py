"""Writes checkpoints and tokenizers as GGUF with the gguf package, by llama.cpp's conventions."""

import json
import re
from pathlib import Path

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file, save_file

ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "gemma3_text": "gemma3",
    "qwen2_moe": "qwen2moe",
    "qwen3_moe": "qwen3moe",
}

# A setting of config.json, and the writer's method for it.
SETTINGS = {
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "num_hidden_layers": "block_count",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "head_count",
    "num_key_value_heads": "head_count_kv",
    "rms_norm_eps": "layer_norm_rms_eps",
    "head_dim": "key_length",
    "sliding_window": "sliding_window",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "num_local_experts": "expert_count",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
    "attention_multiplier": "attention_scale",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
}


def random_blocks(shape, kind, rng):
    """For the K types, which the package reads and cannot write."""
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = rng.integers(0, 256, (*shape[:-1], shape[-1] // 256, size), dtype=np.uint8)
    halves = blocks.view(np.float16)
    spread = rng.uniform(0.5, 1.5, halves.shape[:-1]) * 1.5 / shape[-1] ** 0.5
    if kind == Type.Q6_K:
        halves[..., -1] = spread / 1400
    else:
        middle = 7.5 if kind == Type.Q4_K else 15.5
        halves[..., 0] = spread / (35 * middle)
        halves[..., 1] = spread / 35
    return blocks.reshape(*shape[:-1], -1)


def add_rope(writer, config, head_dim):
    from transformers import AutoConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    rope = config["rope_parameters"]
    if "sliding_attention" in rope:
        writer.add_rope_freq_base_swa(rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(head_dim * rope.get("partial_rotary_factor", 1)))
    kind = rope["rope_type"]
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
    if kind in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if kind in ("llama3", "longrope"):
        frequencies, scale = ROPE_INIT_FUNCTIONS[kind](AutoConfig.for_model(**config), "cpu")
    if kind == "llama3":
        plain = rope["rope_theta"] ** -(torch.arange(0, head_dim, 2) / head_dim)
        writer.add_tensor("rope_freqs.weight", (plain / frequencies).numpy())
    if kind == "longrope":
        writer.add_rope_scaling_attn_factors(scale)
        for length in ("short", "long"):
            factors = np.array(rope[f"{length}_factor"], np.float32)
            writer.add_tensor(f"rope_factors_{length}.weight", factors)


def add_weights(writer, folder, config, head_dim, type_of):
    """Returns the values that the file stands for."""
    known = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == writer.arch)
    names = gguf.get_tensor_name_map(known, config["num_hidden_layers"])
    rng, values, stacks = np.random.default_rng(0), {}, {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        plain = tensor.float().numpy()
        stacked = re.sub(r"experts\.\d+\.", "experts.", name)
        stacked = stacked.replace("block_sparse_moe.experts", "feed_forward.experts")
        if "feed_forward.experts" in stacked:
            stacked = stacked.removeprefix("model.")
        stored = names.get_name(stacked, try_suffixes=(".weight", ".bias"))
        kind = type_of(stored) if plain.ndim == 2 and "_inp" not in stored else Type.F32
        if kind.name.endswith("_K"):
            data = random_blocks(plain.shape, kind, rng)
        else:
            data = gguf.quantize(plain, kind)
        values[name] = torch.from_numpy(gguf.dequantize(data, kind).copy())
        if writer.arch in ("llama", "granite") and re.search(r"\.[qk]_proj\.", name):
            halves = data.reshape(-1, 2, head_dim // 2, *data.shape[1:])
            data = halves.swapaxes(1, 2).reshape(data.shape)
        if writer.arch.startswith("gemma") and name.endswith("norm.weight"):
            data = data + 1
        if "_exps" in stored:
            expert = int(re.search(r"experts\.(\d+)", name)[1])
            stacks.setdefault((stored, kind), {})[expert] = data
        else:
            writer.add_tensor(stored, data[0] if "inp_shexp" in stored else data, raw_dtype=kind)
    for (stored, kind), experts in stacks.items():
        writer.add_tensor(stored, np.stack([experts[i] for i in sorted(experts)]), raw_dtype=kind)
    return values


def add_tokenizer(writer, folder, pre="gpt-2", size=0):
    """`pre` is None for SentencePiece, whose scores then follow from the merges."""
    document = json.loads((folder / "tokenizer.json").read_text())
    added = {token["id"]: token for token in document["added_tokens"]}
    spellings = {i: token for token, i in document["model"]["vocab"].items()}
    spellings |= {i: token["content"] for i, token in added.items()}

    def type_of(i):
        if i in added:
            return gguf.TokenType.CONTROL if added[i]["special"] else gguf.TokenType.USER_DEFINED
        if i not in spellings:
            return gguf.TokenType.UNUSED
        is_byte = not pre and re.fullmatch("<0x..>", spellings[i])
        return gguf.TokenType.BYTE if is_byte else gguf.TokenType.NORMAL

    ids = range(max(size, len(spellings)))
    writer.add_tokenizer_model("gpt2" if pre else "llama")
    writer.add_tokenizer_pre(pre or "default")
    writer.add_token_list([spellings.get(i, f"[PAD{i}]") for i in ids])
    writer.add_token_types([type_of(i) for i in ids])
    if not pre:
        ranks = {"".join(pair): rank for rank, pair in enumerate(document["model"]["merges"])}
        writer.add_token_scores([-float(ranks.get(spellings.get(i), 1e6)) for i in ids])
    gguf.SpecialVocab(folder, load_merges=bool(pre)).add_to_gguf(writer, quiet=True)


def write_gguf(file, folder, type_of=lambda _: Type.F32, tokenizer=None, edit=None, **options):
    """Returns the values that the file stands for. `type_of` takes a matrix's name in the file,
    `tokenizer` is a folder and a `pre`, `edit` takes the writer, and `options` go to it."""
    config = json.loads((folder / "config.json").read_text())
    architecture = ARCHITECTURES.get(config["model_type"], config["model_type"])
    writer = gguf.GGUFWriter(file, architecture, **options)
    for setting, key in SETTINGS.items():
        if config.get(setting):
            getattr(writer, f"add_{key}")(config[setting])
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    add_rope(writer, config, head_dim)
    add_tokenizer(writer, *(tokenizer or (folder, "gpt-2")), config["vocab_size"])
    values = add_weights(writer, folder, config, head_dim, type_of)
    if edit:
        edit(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return values


def convert(folder, type_of, **options):
    """Writes a GGUF file into the folder, whose own weights become those of the file."""
    file = Path(folder) / "model.gguf"
    values = write_gguf(file, folder, type_of, **options)
    save_file(values, folder / "model.safetensors", metadata={"format": "pt"})
    return file
