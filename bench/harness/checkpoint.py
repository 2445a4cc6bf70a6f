"""Safetensors files of random bf16 weights, for a Llama or Qwen3 shape."""

import json
import math
import random
import shutil
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness.plan import read_config

Tensors = dict[str, list[int]]

SHARDS = 8
BLOCK_BYTES = 8 << 20


def list_tensors(config: dict[str, Any]) -> Tensors:
    hidden, inner, vocab = (config[key + "_size"] for key in ("hidden", "intermediate", "vocab"))
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    layer = {
        "input_layernorm": [hidden],
        "self_attn.q_proj": [queries, hidden],
        "self_attn.k_proj": [keys, hidden],
        "self_attn.v_proj": [keys, hidden],
        "self_attn.o_proj": [hidden, queries],
        "post_attention_layernorm": [hidden],
        "mlp.gate_proj": [inner, hidden],
        "mlp.up_proj": [inner, hidden],
        "mlp.down_proj": [hidden, inner],
    }
    if config["model_type"] == "qwen3":
        layer |= {f"self_attn.{side}_norm": [config["head_dim"]] for side in "qk"}
    modules = {"model.embed_tokens": [vocab, hidden]}
    if not config.get("tie_word_embeddings"):
        modules["lm_head"] = [vocab, hidden]
    for number in range(config["num_hidden_layers"]):
        modules |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    modules["model.norm"] = [hidden]
    return {f"{name}.weight": shape for name, shape in modules.items()}


def random_block() -> bytes:
    """Numbers of either sign between 2^-7 and 2^-5, so that activations stay finite."""
    block = bytearray(random.Random(0).randbytes(BLOCK_BYTES))
    block[1::2] = block[1::2].translate(bytes(byte & 0x80 | 0x3C for byte in range(256)))
    return bytes(block)


def contents(sizes: list[int], block: bytes) -> Iterator[bytes]:
    """The bytes of a matrix, or of a norm's scales, which are ones."""
    if len(sizes) == 1:
        yield b"\x80\x3f" * sizes[0]
        return
    size = 2 * math.prod(sizes)
    for offset in range(0, size, len(block)):
        yield block[: size - offset]


def write_shard(file: Path, tensors: Tensors, block: bytes) -> None:
    header, size = {}, 0
    for name, shape in tensors.items():
        start, size = size, size + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, size]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with file.open("wb") as stream:
        stream.write(struct.pack("<Q", len(text)) + text)
        for sizes in tensors.values():
            stream.writelines(contents(sizes, block))


def write_checkpoint(folder: Path, shape: Path) -> int:
    """Returns the bytes of the weights."""
    tensors = list_tensors(read_config(shape))
    total = sum(2 * math.prod(sizes) for sizes in tensors.values())
    if shutil.disk_usage(folder).free < total:
        raise RuntimeError(f"{folder} has no room for {total / 1e9:.0f} GB: set TMPDIR")
    shards: dict[str, Tensors] = {}
    before = 0
    for name, sizes in tensors.items():
        file = f"model-{1 + SHARDS * before // total:05}-of-{SHARDS:05}.safetensors"
        shards.setdefault(file, {})[name] = sizes
        before += 2 * math.prod(sizes)
    block = random_block()
    with ThreadPoolExecutor(SHARDS) as pool:
        list(pool.map(lambda file: write_shard(folder / file, shards[file], block), shards))
    index = {"weight_map": {name: file for file, own in shards.items() for name in own}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    shutil.copy(shape / "config.json", folder)
    return total
