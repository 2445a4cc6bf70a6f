"""Random weights and a tokenizer as one GGUF file. In bf16 they are those of checkpoint.py."""

import json
import re
import struct
from pathlib import Path
from typing import Any

from harness.checkpoint import list_tensors
from harness.gguf_types import FileType
from harness.plan import read_config
from harness.tokenizer import byte_spellings

ALIGNMENT = 32
NORMAL, CONTROL = 1, 3  # Types of tokens.

MODULES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def tensor_name(name: str) -> str:
    module = name.removesuffix(".weight")
    if match := re.fullmatch(r"model\.layers\.(\d+)\.(.+)", module):
        return f"blk.{match[1]}.{MODULES[match[2]]}.weight"
    return f"{MODULES[module]}.weight"


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value.encode())) + value.encode()


def typed(value: Any) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", 8) + text(value)
    if isinstance(value, list) and isinstance(value[0], str):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(text, value))
    if isinstance(value, list):
        return struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)
    return (
        struct.pack("<If", 6, value) if isinstance(value, float) else struct.pack("<II", 4, value)
    )


def whole_characters(spellings: list[str]) -> list[str]:
    """Respells the tokens that hold part of a character, which llama-server would hold back."""
    table = {ord(character): byte for byte, character in enumerate(byte_spellings())}
    texts = (word.translate(table).encode("latin-1").decode(errors="replace") for word in spellings)
    return [f"<{i}>" if "\ufffd" in piece else spellings[i] for i, piece in enumerate(texts)]


def metadata(config: dict[str, Any], tokenizer: dict[str, Any]) -> dict[str, Any]:
    family = config["model_type"]
    sizes = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": config["head_dim"],
        "attention.value_length": config["head_dim"],
        "attention.layer_norm_rms_epsilon": config.get("rms_norm_eps", 1e-6),
        "rope.freq_base": float(config.get("rope_parameters", {}).get("rope_theta", 1e4)),
    }
    words = whole_characters(list(tokenizer["model"]["vocab"]))
    known, (begin, end) = set(words), tokenizer["added_tokens"]
    merges = [pair for pair in tokenizer["model"]["merges"] if {*pair, "".join(pair)} <= known]
    return {
        "general.architecture": family,
        **{f"{family}.{key}": value for key, value in sizes.items()},
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": [*words, begin["content"], end["content"]],
        "tokenizer.ggml.token_type": [NORMAL] * len(words) + [CONTROL] * 2,
        "tokenizer.ggml.merges": [" ".join(pair) for pair in merges],
        "tokenizer.ggml.bos_token_id": begin["id"],
        "tokenizer.ggml.eos_token_id": end["id"],
    }


def write_gguf(file: Path, folder: Path, file_type: FileType) -> None:
    """`folder` has the config and the tokenizer."""
    config = read_config(folder)
    entries = metadata(config, json.loads((folder / "tokenizer.json").read_text()))
    entries["general.file_type"] = file_type.number
    tensors = list_tensors(config)
    head = "lm_head.weight" if "lm_head.weight" in tensors else "model.embed_tokens.weight"
    types = {name: file_type.type_of(sizes, name == head) for name, sizes in tensors.items()}
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(entries))
    header += b"".join(text(key) + typed(value) for key, value in entries.items())
    offset = 0
    for name, sizes in tensors.items():
        header += text(tensor_name(name))
        header += struct.pack(f"<I{len(sizes)}Q", len(sizes), *reversed(sizes))
        header += struct.pack("<IQ", types[name].number, offset)
        offset += types[name].bytes_for(sizes)
        offset += -offset % ALIGNMENT
    with file.open("wb") as stream:
        stream.write(header)
        for name, sizes in tensors.items():
            stream.write(bytes(-stream.tell() % ALIGNMENT))
            stream.writelines(types[name].contents(sizes))
