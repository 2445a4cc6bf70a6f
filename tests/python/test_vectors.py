"""LLM's methods for vectors, against transformers."""

import asyncio

import pytest
import torch
from quire import LLM, AsyncEngineArgs, AsyncLLM, PoolingParams
from support.pooling import write_modules, write_pooler
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

TEXTS = ["The tide ran north", "Moss grows on stones beside the rivers"]


def run(loader, folder, *texts):
    inputs = AutoTokenizer.from_pretrained(folder)(
        *texts, return_tensors="pt", return_token_type_ids=True
    )
    with torch.no_grad():
        return loader.from_pretrained(folder, dtype=torch.float32)(**inputs)


def close(vector):
    return pytest.approx(vector.tolist(), abs=1e-4)


def test_embeddings(tmp_path, settings):
    write_modules(write_pooler(tmp_path, "bert"), "mean", "Normalize")
    states = [run(AutoModel, tmp_path, text).last_hidden_state[0] for text in TEXTS]
    means = [one.mean(0) / one.mean(0).norm() for one in states]
    llm = LLM(tmp_path, runner="pooling", **settings)
    assert [one.outputs.embedding for one in llm.embed(TEXTS)] == list(map(close, means))
    assert llm.score(TEXTS[0], TEXTS)[1].outputs.score == close(means[0] @ means[1])

    raw = PoolingParams(use_activation=False)
    (each,) = llm.encode(TEXTS[0], raw, pooling_task="token_embed")
    assert each.outputs.data.tolist() == list(map(close, states[0]))
    assert len(llm.embed(TEXTS[1], truncate_prompt_tokens=4)[0].prompt_token_ids) == 4
    for wrong in (llm.generate, llm.classify):
        with pytest.raises(ValueError):
            wrong("Moss")

    async def embed():
        engine = AsyncLLM.from_engine_args(AsyncEngineArgs(tmp_path, **settings))
        return [one async for one in engine.encode(TEXTS[0], PoolingParams(), "a")]

    assert asyncio.run(embed())[0].outputs.data.tolist() == close(means[0])


def test_classes(tmp_path, settings):
    llm = LLM(write_pooler(tmp_path, "bert", classes=3), **settings)
    expected = run(AutoModelForSequenceClassification, tmp_path, TEXTS[0]).logits[0].softmax(-1)
    assert llm.classify(TEXTS[0])[0].outputs.probs == close(expected)
    with pytest.raises(ValueError, match="one label"):
        llm.score(*TEXTS)


def test_a_cross_encoders_scores(tmp_path, settings):
    llm = LLM(write_pooler(tmp_path, "bert", classes=1), **settings)
    for text, result in zip(TEXTS, llm.score("Moss", TEXTS), strict=True):
        logits = run(AutoModelForSequenceClassification, tmp_path, "Moss", text).logits
        assert result.outputs.score == close(logits[0, 0].sigmoid())


def test_a_model_that_generates_gives_no_vectors(llm):
    with pytest.raises(ValueError, match="no vectors"):
        llm.embed("Moss")
