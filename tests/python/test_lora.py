"""LoRARequest, against PEFT."""

import asyncio

import pytest
import torch
from quire import LLM, AsyncEngineArgs, AsyncLLM, SamplingParams
from quire.lora.request import LoRARequest
from support.adapters import with_adapter, write_adapter
from support.pooling import write_modules, write_pooler
from transformers import AutoModel, AutoModelForCausalLM

PROMPT = [7, 99, 41]
GREEDY = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True)


def expected(model, adapter):
    model = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    model = with_adapter(model, adapter) if adapter else model
    options = {"max_new_tokens": 8, "do_sample": False, "eos_token_id": None}
    return model.generate(input_ids=torch.tensor([PROMPT]), **options)[0, 3:].tolist()


def test_each_prompt_has_its_own(small_model, settings, tmp_path):
    folders = [write_adapter(small_model, tmp_path / str(i), i) for i in range(2)]
    requests = [LoRARequest("a", 1, str(folders[0])), None, LoRARequest("b", 2, folders[1])]
    wanted = [expected(small_model, one and one.lora_path) for one in requests]
    llm = LLM(small_model, enable_lora=True, **settings)

    def run(adapters):
        return [
            one.outputs[0].token_ids
            for one in llm.generate([PROMPT] * 3, GREEDY, lora_request=adapters)
        ]

    assert run(requests) == wanted
    assert llm.generate(PROMPT, lora_request=requests[0])[0].lora_request == requests[0]
    write_adapter(small_model, folders[0], 1)
    assert run(requests[0]) == [wanted[0]] * 3
    assert run(LoRARequest("a", 1, str(folders[0]), load_inplace=True)) == [wanted[2]] * 3
    llm.sleep()
    llm.update_weights(small_model)
    llm.wake_up()
    assert run(requests[2]) == [wanted[2]] * 3
    with pytest.raises(ValueError, match="'c' was not found"):
        run(LoRARequest("c", 3, str(tmp_path / "absent")))

    async def stream():
        engine = AsyncLLM.from_engine_args(
            AsyncEngineArgs(small_model, enable_lora=True, **settings)
        )
        return [one async for one in engine.generate(PROMPT, GREEDY, "a", requests[2])][-1]

    assert asyncio.run(stream()).outputs[0].token_ids == wanted[2]


def test_embeddings(tmp_path, settings):
    model = write_pooler(tmp_path / "model", "bert")
    write_modules(model, "cls")
    adapter = write_adapter(
        model,
        tmp_path / "lora",
        loader=AutoModel,
        target_modules=["query", "value", "output.dense"],
    )
    llm = LLM(model, enable_lora=True, **settings)
    (result,) = llm.encode(PROMPT, pooling_task="embed", lora_request=LoRARequest("a", 1, adapter))
    theirs = with_adapter(AutoModel.from_pretrained(model, dtype=torch.float32), adapter)
    vector = theirs(input_ids=torch.tensor([PROMPT])).last_hidden_state[0, 0]
    assert result.outputs.data.tolist() == pytest.approx(vector.tolist(), abs=1e-4)
