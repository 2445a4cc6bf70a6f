"""Replaced weights give what a model loaded with them does."""

import numpy
import pytest
import torch
from quire import LLM, SamplingParams
from safetensors.torch import load_file
from support.accuracy import HAS_GPU
from support.checkpoints import copy_checkpoint, randomize, write_checkpoint
from transformers import AutoModelForCausalLM

NORM = "model.norm.weight"
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}


def answer(llm):
    params = SamplingParams(temperature=0, logprobs=2, ignore_eos=True)
    return llm.generate(list(range(3, 43)), params, use_tqdm=False)[0].outputs


def update(llm, weights):
    llm.sleep()
    llm.update_weights(weights)
    assert llm.wake_up()
    return answer(llm)


@pytest.mark.parametrize("device", ["cpu", "cuda"] if HAS_GPU else ["cpu"])
@pytest.mark.parametrize(
    ("config", "options"),
    [
        ({}, {}),
        ({"tie_word_embeddings": True}, {}),
        ({"family": "qwen3_moe"} | EXPERTS, {}),
        ({}, {"quantization": "int8"}),
    ],
    ids=["plain", "tied", "experts", "converted"],
)
def test_tensors_and_folders(tmp_path, device, config, options):
    old = write_checkpoint(tmp_path / "old", **config)
    options = options | {"device": device, "kv_cache_memory_bytes": "64M", "tokenizer": old}
    trained = AutoModelForCausalLM.from_pretrained(old)
    randomize(trained)
    trained.save_pretrained(tmp_path / "new")
    expected = answer(LLM(tmp_path / "new", **options))

    llm = LLM(old, **options)
    first = answer(llm)
    assert first != expected
    assert update(llm, trained.to(device).named_parameters()) == expected
    assert update(llm, load_file(old / "model.safetensors")) == first
    assert update(llm, tmp_path / "new") == expected
    assert update(llm, old) == first
    assert update(llm, trained.state_dict()) == expected


def test_some_tensors_are_copied_and_the_rest_stay(small_model, settings, tmp_path):
    trained = AutoModelForCausalLM.from_pretrained(small_model, dtype=torch.float32)
    llm = LLM(small_model, **settings)
    down = "model.layers.1.mlp.down_proj.weight"
    for name, array in [
        (NORM, numpy.linspace(0, 2, 168, dtype=numpy.float32)),
        (down, trained.get_parameter(down).detach().numpy().T[::-1].copy().T),  # Not contiguous.
    ]:
        trained.get_parameter(name).data = torch.tensor(array).contiguous()
        llm.sleep(2)
        llm.update_weights({name: array})
        array[:] = 0
        assert not llm.wake_up(["weights"]) and llm.wake_up(["kv_cache"])
    trained.save_pretrained(tmp_path)
    assert answer(llm) == answer(LLM(tmp_path, tokenizer=small_model, **settings))


def test_a_file_that_was_written_over_is_not_served(small_model, settings, tmp_path):
    llm = LLM(copy_checkpoint(small_model, tmp_path), **settings)
    before = answer(llm)
    (tmp_path / "model.safetensors").touch()
    llm.sleep()
    with pytest.raises(RuntimeError, match="model.safetensors has been written to"):
        llm.wake_up()
    assert update(llm, tmp_path) == before


def test_what_does_not_fit_changes_nothing(small_model, settings, tmp_path):
    llm = LLM(small_model, **settings)
    before = answer(llm)
    good = {"model.layers.0.input_layernorm.weight": torch.zeros(168)}
    with pytest.raises(RuntimeError, match="sleep"):
        llm.update_weights(good)
    llm.sleep()
    with pytest.raises(RuntimeError, match="sleep"):
        answer(llm)
    for weights, fault, words in [
        (good | {NORM: torch.ones(5)}, ValueError, NORM),
        (good | {NORM: torch.ones(168, dtype=torch.complex64)}, ValueError, NORM),
        (good | {"module." + NORM: torch.ones(168)}, ValueError, "module." + NORM),
        (good | {NORM: [1.0] * 168}, TypeError, "DLPack"),
        ({"other.lm_head.weight": torch.ones(1)}, ValueError, "other.lm_head"),
        (write_checkpoint(tmp_path / "deep", num_hidden_layers=4), ValueError, "layers.3"),
        ({}, ValueError, "no tensors"),
        (tmp_path, ValueError, str(tmp_path)),
        (write_checkpoint(tmp_path / "wide", hidden_size=192), ValueError, "embed_tokens"),
    ]:
        with pytest.raises(fault, match=words):
            llm.update_weights(weights)
    llm.wake_up()
    assert answer(llm) == before
