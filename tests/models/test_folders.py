"""Model folders in the forms that they are published in, and damaged ones."""

import json
import math
import random
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.checkpoints import SMALL, copy_checkpoint, edit_json, write_checkpoint
from support.server import serve

PROMPT = random.Random(0).choices(range(SMALL["vocab_size"]), k=300)
HEAD, EMBEDDINGS = "lm_head.weight", "model.embed_tokens.weight"
YARN = {"factor": 4.0, "original_max_position_embeddings": 512}


@pytest.fixture(scope="module")
def score(build_dir):
    def run(folder, *flags):
        with serve(build_dir, folder, "--device", "cpu", *flags) as server:
            reply = server.post(
                "/v1/completions", prompt=PROMPT, echo=True, logprobs=0, max_tokens=4, temperature=0
            )
            run.log = server.log()
            run.context = server.get("/v1/models").json()["data"][0]["max_model_len"]
        return reply.json()["choices"][0]["logprobs"]["token_logprobs"]

    return run


@pytest.fixture(scope="module")
def base(score, small_model):
    return score(small_model)


@pytest.fixture
def folder(small_model, tmp_path):
    return copy_checkpoint(small_model, tmp_path / "model")


@pytest.fixture
def refusal(build_dir, folder):
    def run(*flags):
        command = [build_dir / "quire", "serve", folder, "--host", "127.0.0.1", "--port", "0"]
        result = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=60)
        assert result.returncode == 1, result.stderr
        return result.stderr

    return run


def edit_tensors(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file({name: t.clone() for name, t in tensors.items()}, folder / "edited")
    (folder / "edited").replace(folder / "model.safetensors")


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_theta": 50000},
        {"rope_theta": 50000.0, "rope_scaling": None},
        {"rope_theta": 1.5, "rope_parameters": {"rope_type": "default", "rope_theta": 50000.0}},
        {"rope_theta": 50000.0, "rope_parameters": {"rope_type": "default"}},
        {"rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 50000.0}}},
    ],
)
def test_every_spelling_of_the_rope_base(score, base, folder, rope):
    edit_json(folder / "config.json", remove=["rope_parameters"])
    edit_json(folder / "config.json", **rope)
    assert score(folder) == base


def test_the_rope_base_matters(score, base, folder):
    assert score(folder, "--hf-overrides", '{"rope_theta": 10000}') != base


def test_scaling_by_override_keeps_the_base(score, base, small_model, folder):
    edit_json(
        folder / "config.json",
        remove=["rope_parameters"],
        rope_theta=50000.0,
        rope_scaling={"type": "yarn", **YARN},
    )
    expected = score(folder)
    assert expected != base
    for key in ("rope_scaling", "rope_parameters"):
        override = json.dumps({key: {"rope_type": "yarn", **YARN}})
        assert score(small_model, "--hf-overrides", override) == expected


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_parameters": {"full_attention": {"rope_theta": 50000.0}, "sliding_attention": {}}},
        {"rope_scaling": {"rope_type": "linear", "factor": 2.0, "rope_theta": 50000.0}},
    ],
)
def test_a_base_inside_a_block_outlives_the_block(score, small_model, folder, rope):
    edit_json(folder / "config.json", remove=["rope_parameters"])
    edit_json(folder / "config.json", **rope)
    yarn = ["--rope-scaling", json.dumps({"rope_type": "yarn", **YARN})]
    for flags in (yarn, [*yarn, "--hf-overrides.rope_theta", "7000"]):
        assert score(folder, *flags) == score(small_model, *flags)


def test_overriding_the_base_keeps_the_scaling(score, folder):
    edit_json(folder / "config.json", rope_parameters={"rope_type": "yarn", **YARN})
    expected = score(folder, "--hf-overrides.rope_theta", "7000")
    assert score(folder, "--hf-overrides.rope_parameters.rope_theta", "7000") == expected


def test_attn_factor_multiplies_the_scale_of_yarn(score, folder):
    def scaled(**extra):
        return score(folder, "--rope-scaling", json.dumps({"rope_type": "yarn", **YARN, **extra}))

    assert scaled(attn_factor=1 / (1 + 0.1 * math.log(4))) == scaled(attention_factor=1) != scaled()


def test_a_tied_table_stored_under_the_name_of_the_head(score, folder):
    edit_json(folder / "config.json", tie_word_embeddings=True)
    edit_tensors(folder, lambda tensors: tensors.pop(HEAD))
    expected = score(folder)
    edit_tensors(folder, lambda tensors: tensors.update({HEAD: tensors.pop(EMBEDDINGS)}))
    assert score(folder) == expected


def test_the_tensors_give_the_type_if_the_config_does_not(score, folder):
    edit_tensors(folder, lambda tensors: tensors.update({k: t.half() for k, t in tensors.items()}))
    edit_json(folder / "config.json", remove=["dtype"])
    score(folder)
    assert " in float16 " in score.log


def test_a_cache_larger_than_the_machine_is_refused(refusal):
    wide_pages = ["--device", "cpu", "--block-size", "16384"]
    assert "there is memory for" in refusal(*wide_pages, "--kv-cache-memory-bytes", "30T")


def test_tied_embeddings(score, base, folder):
    edit_json(folder / "config.json", tie_word_embeddings=True)
    assert score(folder) == base, "a head that differs is used"
    assert "differs from the embeddings" in score.log

    edit_tensors(folder, lambda tensors: tensors.update({HEAD: tensors[EMBEDDINGS]}))
    tied = score(folder)
    assert tied != base
    assert "tie_word_embeddings" not in score.log

    edit_tensors(folder, lambda tensors: tensors.pop(HEAD))
    assert score(folder) == tied

    edit_json(folder / "config.json", tie_word_embeddings=False)
    assert score(folder) == tied
    assert f"has no {HEAD}" in score.log


def test_shards_and_a_wider_type_change_nothing(score, base, folder, tmp_path):
    assert score(write_checkpoint(tmp_path / "a", shard_size="200KB", rope_theta=50000.0)) == base
    edit_tensors(folder, lambda tensors: tensors.update({k: t.float() for k, t in tensors.items()}))
    edit_json(folder / "config.json", remove=["dtype"], torch_dtype="float32")
    assert score(folder) == base


def test_tensors_that_cannot_change_the_result_are_passed_over(score, base, folder):
    extra = ["model.layers.0.self_attn.rotary_emb.inv_freq", "v_head.summary.weight"]
    edit_tensors(folder, lambda tensors: tensors.update({name: torch.ones(3) for name in extra}))
    assert score(folder) == base
    assert "v_head.summary.weight" in score.log


def test_dummy_weights_need_no_checkpoint(score, base, folder):
    (folder / "model.safetensors").unlink()
    logprobs = score(folder, "--load-format", "dummy")
    assert logprobs != base
    assert len(set(logprobs)) > 250, "zero weights would give every token one logprob"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"architectures": ["MambaForCausalLM"]}, ["MambaForCausalLM", "LlamaForCausalLM"]),
        ({"rope_parameters": {"rope_type": "spiral"}}, ["rope_parameters.rope_type", "spiral"]),
        ({"rope_parameters": {"rope_type": "llama3"}}, ["rope_parameters.factor", "missing"]),
        ({"quantization_config": {"quant_method": "hqq"}}, ["quant_method", "hqq"]),
        ({"hidden_act": "mish"}, ["hidden_act", "mish"]),
        ({"layer_types": ["sliding_attention"] * 3}, ["layer_types", "sliding_window"]),
        ({"layer_types": ["chunked_attention"] * 3}, ["layer_types", "chunked_attention"]),
        ({"num_key_value_heads": 4}, ["num_key_value_heads"]),
        ({"hidden_size": "wide"}, ["hidden_size", "wide"]),
        ({"vocab_size": None}, ["vocab_size", "missing"]),
        (
            {"intermediate_size": 352},
            ["model.safetensors", "gate_proj", "[344, 168]", "[352, 168]"],
        ),
        ({"num_hidden_layers": 4}, ["model.layers.3"]),
    ],
)
def test_a_config_that_cannot_run_is_refused_by_name(refusal, folder, change, words):
    edit_json(folder / "config.json", **change)
    message = refusal()
    assert all(word in message for word in ["config.json", *words]), message


def test_a_bias_that_the_config_denies_is_refused(refusal, folder):
    name = "model.layers.1.self_attn.o_proj.bias"
    edit_tensors(folder, lambda tensors: tensors.update({name: torch.ones(168)}))
    assert name in refusal()


def test_integer_weights_are_refused(refusal, folder):
    edit_tensors(folder, lambda tensors: tensors.update({HEAD: tensors[HEAD].to(torch.int8)}))
    assert f"{HEAD} has type I8" in refusal()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_truncated_or_missing_file_is_named(refusal, folder, name):
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: len(content) // 2])
    assert name in refusal()
    (folder / name).unlink()
    assert name in refusal()


def test_a_context_that_does_not_fit_the_cache(score, base, refusal, folder):
    small_cache = ["--block-size", "16", "--num-gpu-blocks-override", "20"]
    assert "lower --max-model-len to 320" in refusal("--max-model-len", "512", *small_cache)
    assert score(folder, *small_cache)[1:] == pytest.approx(base[1:], abs=0.05)
    assert score.context == 320
    assert "Limiting the context to 320" in score.log


def test_float16_is_refused_where_it_overflows(refusal, folder):
    write_checkpoint(folder, "gemma2")
    assert "outgrow float16" in refusal("--dtype", "half")


def test_a_context_beyond_the_model_is_refused(refusal):
    assert "made for 2048 tokens" in refusal("--max-model-len", "2049")
