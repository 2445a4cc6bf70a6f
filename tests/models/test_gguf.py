"""GGUF files of the gguf package, against transformers on the weights that they stand for."""

import dataclasses
import json
import random
import struct
import subprocess
import zlib
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from huggingface_hub import snapshot_download
from support.accuracy import HAS_GPU, TARGETS, Oracle, check
from support.checkpoints import CORPUS, SMALL, copy_checkpoint, edit_json
from support.families import CASES, Case
from support.gguf_files import convert, write_gguf
from support.rounding import int8_blocks, round_inputs
from support.server import serve
from tokenizers import Tokenizer, decoders, models, normalizers, processors, trainers
from transformers import AutoTokenizer

BLOCK_TYPES = [
    Type.Q4_0,
    Type.Q4_1,
    Type.Q5_0,
    Type.Q5_1,
    Type.Q8_0,
    Type.Q4_K,
    Type.Q5_K,
    Type.Q6_K,
]
WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4, "head_dim": 64}
WIDE_EXPERTS = WIDE | {"moe_intermediate_size": 256, "num_experts": 4}
QUICK = ["--device", "cpu", "--kv-cache-memory-bytes", "64M"]


def variant(name, **changes):
    return dataclasses.replace(CASES[name], config=CASES[name].config | changes)


def scaled(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5000.0, "factor": 4.0} | settings}


def in_turn(types):
    """Gives neighbouring matrices different types, and each type to many kinds of matrix."""
    order = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]

    def type_of(name):
        if not name.startswith("blk."):
            return Type.Q6_K
        _, layer, module, _ = name.split(".")
        return types[(order.index(module) + 3 * int(layer)) % len(types)]

    return type_of


def half_precision(name):
    return (Type.F32, Type.F16, Type.BF16)[zlib.crc32(name.encode()) % 3]


SHORT = {"original_max_position_embeddings": 64}
ARCHITECTURES = {
    "llama3": Case(
        "llama",
        scaled("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **SHORT)
        | {"attention_bias": True, "mlp_bias": True},
    ),
    "mistral": variant("mistral", **scaled("linear")),
    "mixtral": CASES["mixtral"],
    "qwen2": Case("qwen2", scaled("yarn", original_max_position_embeddings=512)),
    "qwen3": CASES["qwen3"],
    "qwen2moe": variant("qwen2-moe", mlp_only_layers=[]),
    "qwen3moe": CASES["qwen3-moe"],
    "gemma2": variant("gemma2", query_pre_attn_scalar=SMALL["head_dim"]),
    "gemma3": variant(
        "gemma3",
        query_pre_attn_scalar=SMALL["head_dim"],
        num_hidden_layers=6,
        layer_types=["sliding_attention"] * 5 + ["full_attention"],
    ),
    "phi3": CASES["phi3"],
    "phi4-mini": CASES["phi4-mini"],
    "phi3-long": CASES["phi3-long"],
    "granite": CASES["granite"],
}

QUANTIZED = {
    "every-type": (
        Case("llama", WIDE | {"tie_word_embeddings": True}),
        in_turn([*BLOCK_TYPES, Type.F16]),
    ),
    "q8_0": (Case("llama", WIDE), lambda _: Type.Q8_0),
    "experts": (
        variant("qwen3-moe", **WIDE_EXPERTS),
        lambda name: Type.Q6_K if "ffn_down" in name else Type.Q4_K,
    ),
}


def converted(folder, case, type_of):
    file = convert(case.write(folder), type_of)
    oracle = Oracle(folder, attn_implementation="eager")
    oracle.folder = file
    return oracle


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architectures(build_dir, tmp_path, name):
    case = ARCHITECTURES[name]
    oracle = converted(tmp_path, case, half_precision)
    check(build_dir, oracle, "float32", oracle.random_prompts(70), case.flags)


@pytest.fixture(scope="module", params=QUANTIZED)
def quantized(request, tmp_path_factory):
    return converted(tmp_path_factory.mktemp(request.param), *QUANTIZED[request.param])


@pytest.mark.parametrize("target", ["float32", TARGETS[0], *(["cuda"] if HAS_GPU else [])])
def test_block_types(build_dir, quantized, target):
    on_cpu = target == TARGETS[0]
    hooks = round_inputs(quantized.models[1], int8_blocks, head=True) if on_cpu else []
    try:
        check(build_dir, quantized, target, quantized.random_prompts(1, 70))
    finally:
        for hook in hooks:
            hook.remove()


def test_block_types_on_ranks(build_dir, quantized):
    check(build_dir, quantized, "float32", quantized.random_prompts(70), ["-tp", 2])


def test_parts_and_a_config_from_elsewhere(build_dir, tmp_path):
    # No key holds this model's query_pre_attn_scalar.
    folder = CASES["gemma2"].write(tmp_path / "original")
    (tmp_path / "parts").mkdir()
    write_gguf(tmp_path / "parts/model.gguf", folder, split_max_tensors=15)
    oracle = Oracle(folder, attn_implementation="eager")
    oracle.folder = tmp_path / "parts"
    prompts = oracle.random_prompts(70)
    check(build_dir, oracle, "float32", prompts, ["--hf-config-path", folder])
    check(build_dir, oracle, "float32", prompts, ["--hf-overrides.query_pre_attn_scalar", "40"])

    first, _, third = sorted(oracle.folder.iterdir())
    third.unlink()
    assert f"{third} is missing" in refusal(build_dir, first)
    first.rename(tmp_path / "alone.gguf")
    assert "named as part 1 of 1" in refusal(build_dir, tmp_path / "alone.gguf")


def refusal(build_dir, model, *flags):
    command = [build_dir / "quire", "serve", model, "--host", "127.0.0.1", "--port", "0"]
    result = subprocess.run([*command, *QUICK, *flags], capture_output=True, text=True, timeout=60)
    assert result.returncode == 1, result.stderr
    return result.stderr.splitlines()[-1]


def set_key(key, value):
    def edit(writer):
        writer.kv_data[0].pop(key, None)
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    return edit


def add_tensor(name):
    return lambda writer: writer.add_tensor(name, np.ones(48, np.float32))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    case = Case("llama", {"hidden_size": 96, "intermediate_size": 32, "num_hidden_layers": 1})
    return case.write(tmp_path_factory.mktemp("tiny"))


REFUSED = {
    'general.architecture is "bert"': set_key("general.architecture", "bert"),
    'general.type is "adapter"': set_key("general.type", "adapter"),
    "llama.attention.clamp_kqv is 8": set_key("llama.attention.clamp_kqv", 8.0),
    "llama.rope.dimension_count is 16": set_key("llama.rope.dimension_count", 16),
    'llama.rope.scaling.type is "ntk"': set_key("llama.rope.scaling.type", "ntk"),
    "llama.attention.head_count is [6,6]": set_key("llama.attention.head_count", [6, 6]),
    "llama.pooling_type is 1": set_key("llama.pooling_type", 1),
    "prism.hadamard.version": set_key("prism.hadamard.version", 1),
    "general.alignment": set_key("general.alignment", 0),
    "lack model.layers.1.": set_key("llama.block_count", 2),
    "holds blk.0.attn_q_norm.weight": add_tensor("blk.0.attn_q_norm.weight"),
    "holds blk.1.attn_norm.weight": add_tensor("blk.1.attn_norm.weight"),
    "v_proj.bias": add_tensor("blk.0.attn_v.bias"),
    '"viking", which is not supported; name a tokenizer with --tokenizer': set_key(
        "tokenizer.ggml.pre", "viking"
    ),
    'tokenizer.ggml.model is "t5"': set_key("tokenizer.ggml.model", "t5"),
    "normalizer.lowercase": set_key("tokenizer.ggml.normalizer.lowercase", True),
    "eos_token_id must be": set_key("tokenizer.ggml.eos_token_id", 9999),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_not_understood_is_refused(build_dir, tmp_path, tiny, cause):
    write_gguf(tmp_path / "model.gguf", tiny, edit=REFUSED[cause])
    assert cause in refusal(build_dir, tmp_path / "model.gguf")


def test_a_scale_that_is_not_finite(build_dir, tmp_path, tiny):
    file = tmp_path / "model.gguf"
    write_gguf(file, tiny, lambda name: Type.Q8_0 if "attn_q" in name else Type.F32)
    tensors = gguf.GGUFReader(file, "r+").tensors
    blocks = next(one.data for one in tensors if one.tensor_type == Type.Q8_0)
    blocks[-1, -34:-32] = 0xFF
    blocks.flush()
    assert "scale that is not finite" in refusal(build_dir, file)


def test_damaged_files(build_dir, tmp_path, tiny):
    file = tmp_path / "model.gguf"
    write_gguf(file, tiny, endianess=gguf.GGUFEndian.BIG)
    assert "big-endian" in refusal(build_dir, file)
    write_gguf(file, tiny)
    whole = file.read_bytes()
    name = b"blk.0.attn_q.weight"
    entry = whole.index(name) + len(name)  # The rank, two dimensions, the type and the offset.

    def patched(offset, layout, value):
        new = struct.pack(layout, value)
        return whole[:offset] + new + whole[offset + len(new) :]

    for content, cause in [
        *((whole[:size], "truncated") for size in (0, 6, 100, entry, len(whole) - 40)),
        (b"<html>", "web page"),
        (patched(4, "<I", 1), "version 1"),
        (patched(8, "<Q", 1 << 60), "tensors"),
        (patched(24, "<Q", 1 << 60), "bytes for a string"),
        (patched(entry, "<I", 9), "9 dimensions"),
        (patched(entry + 4, "<Q", 1 << 63), "a dimension of"),
        (patched(entry + 20, "<I", 99), "type 99 is unknown"),
        (patched(entry + 20, "<I", Type.Q4_K), "not whole blocks"),
        (patched(entry + 20, "<I", Type.IQ4_NL), "has type IQ4_NL"),
        (patched(entry + 24, "<Q", 32), "overlaps"),
        (patched(entry + 24, "<Q", (1 << 64) - 32), "truncated"),
    ]:
        file.write_bytes(content)
        message = refusal(build_dir, file)
        assert cause in message and str(file) in message


def sample_texts(markers):
    rng = random.Random(0)
    pieces = [
        *CORPUS.split(),
        *markers,
        *" \n\t.,'!1234567890éß中文🙂",
        "  ",
        " ",
        " ",
        "'ll",
        "\r\n",
    ]
    return [CORPUS, *("".join(rng.choices(pieces, k=30)) for _ in range(40))]


def assert_same_tokens(server, original, markers):
    for text in sample_texts(markers):
        expected = original.encode(text).ids
        assert server.post("/tokenize", prompt=text).json()["tokens"] == expected, text
        decoded = server.post("/detokenize", tokens=expected).json()["prompt"]
        assert decoded == original.decode(expected, skip_special_tokens=False)


@pytest.mark.parametrize(
    ("name", "pre"),
    [("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm"), ("openai-community/gpt2", "gpt-2")],
)
def test_real_vocabularies(build_dir, tmp_path, name, pre):
    source = Path(snapshot_download(name, allow_patterns=["tokenizer*.json"]))
    original = Tokenizer.from_file(str(source / "tokenizer.json"))
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    folder = Case("llama", sizes | {"vocab_size": original.get_vocab_size()}).write(tmp_path / "m")
    write_gguf(tmp_path / "model.gguf", folder, tokenizer=(source, pre))
    with serve(build_dir, tmp_path / "model.gguf", *QUICK) as server:
        assert_same_tokens(server, original, ["<|endoftext|>", "<|im_end|>"])


@pytest.mark.parametrize(
    "pre", ["llama-bpe", "dbrx", "qwen2", "tekken", "gpt-4o", "deepseek-coder"]
)
def test_other_ways_of_cutting_words_lose_no_text(build_dir, tmp_path, tiny, pre):
    write_gguf(tmp_path / "model.gguf", tiny, tokenizer=(tiny, pre))
    with serve(build_dir, tmp_path / "model.gguf", *QUICK) as server:
        for text in sample_texts(["</s>"])[:5]:
            reply = server.post("/tokenize", prompt=text, add_special_tokens=False).json()
            assert server.post("/detokenize", tokens=reply["tokens"]).json()["prompt"] == text


@pytest.mark.parametrize("adds_space", [True, False])
def test_sentencepiece(build_dir, tmp_path, tiny, adds_space):
    markers = ["<unk>", "<s>", "</s>"]
    trained = Tokenizer(models.BPE())
    trainer = trainers.BpeTrainer(vocab_size=150, show_progress=False)
    trained.train_from_iterator(["▁" + word for word in CORPUS.split()], trainer)
    learnt = json.loads(trained.to_str())["model"]
    spellings = [*markers, *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
    vocabulary = {spelling: i for i, spelling in enumerate(spellings)}
    # As transformers converts SentencePiece: a token can come from any two that spell it.
    merges = [
        (whole[:cut], whole[cut:])
        for whole in map("".join, learnt["merges"])
        for cut in range(len(whole) - 1, 0, -1)
        if whole[:cut] in vocabulary and whole[cut:] in vocabulary
    ]
    original = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    original.add_special_tokens(markers)
    prefix = [normalizers.Prepend("▁")] if adds_space else []
    original.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", "▁")])
    original.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    original.decoder = decoders.Sequence([*steps, decoders.Strip(" ", int(adds_space), 0)])
    original.save(str(tmp_path / "tokenizer.json"))

    edit = set_key("tokenizer.ggml.add_space_prefix", adds_space)
    write_gguf(tmp_path / "model.gguf", tiny, tokenizer=(tmp_path, None), edit=edit)
    with serve(build_dir, tmp_path / "model.gguf", *QUICK) as server:
        assert_same_tokens(server, original, markers)


def test_chat_ends_and_sampling_defaults(build_dir, tmp_path, tiny):
    folder = copy_checkpoint(tiny, tmp_path / "original")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<end_of_turn>"]})
    tokenizer.save_pretrained(folder)
    edit_json(folder / "tokenizer_config.json", chat_template=tokenizer.chat_template)

    def edit(writer):
        writer.add_eom_token_id(7)
        writer.add_sampling_top_k(1)

    write_gguf(tmp_path / "model.gguf", folder, edit=edit)
    messages = [{"role": "user", "content": "The tide"}]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    ends = [1, 7, tokenizer.convert_tokens_to_ids("<end_of_turn>")]
    with serve(build_dir, tmp_path, "--load-format", "gguf", *QUICK) as server:
        assert server.post("/tokenize", messages=messages).json()["tokens"] == expected

        def complete(**options):
            reply = server.post("/v1/completions", prompt="The", max_tokens=8, **options)
            return reply.json()["choices"][0]

        for token in [*ends, 2]:
            reason = complete(logit_bias={token: 100})["finish_reason"]
            assert reason == ("stop" if token in ends else "length")
        assert complete(seed=1)["text"] == complete(temperature=0)["text"]


def test_a_tokenizer_from_elsewhere(build_dir, tmp_path, tiny):
    write_gguf(tmp_path / "model.gguf", tiny, edit=set_key("tokenizer.ggml.pre", "viking"))
    with serve(build_dir, tmp_path / "model.gguf", "--tokenizer", tiny, *QUICK) as server:
        assert_same_tokens(server, Tokenizer.from_file(str(tiny / "tokenizer.json")), ["</s>"])
