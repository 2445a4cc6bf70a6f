"""LLM's methods for text, against transformers and the HTTP server."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy
import pydantic
import pytest
import torch
from quire import LLM, SamplingParams
from quire.lora.request import LoRARequest
from quire.sampling_params import BeamSearchParams, GuidedDecodingParams, StructuredOutputsParams
from support.checkpoints import copy_checkpoint, edit_json
from support.server import serve

CHAT = [{"role": "user", "content": "Where does the heron wait?"}]


def greedy(**fields):
    return SamplingParams(**{"temperature": 0, "ignore_eos": True} | fields)


def ids(results):
    return [[one.token_ids for one in result.outputs] for result in results]


def metric(llm, name):
    (one,) = [one for one in llm.get_metrics() if one.name == "vllm:" + name]
    return one


def test_tokens_and_logprobs_are_those_of_transformers(llm, reference, tokenizer):
    prompts = ["The tide ran north", "Moss", "é" * 40]
    results = llm.generate(prompts, greedy(logprobs=3, prompt_logprobs=2))
    for prompt, result in zip(prompts, results, strict=True):
        (output,) = result.outputs
        assert (result.prompt, result.finished) == (prompt, True)
        assert result.prompt_token_ids == tokenizer.encode(prompt)
        assert (len(output.token_ids), output.finish_reason) == (16, "length")
        assert output.text == tokenizer.decode(output.token_ids, skip_special_tokens=True)

        tokens = result.prompt_token_ids + output.token_ids
        expected = reference(torch.tensor([tokens[:-1]])).logits[0].log_softmax(-1).detach()
        assert expected.argmax(-1)[-16:].tolist() == output.token_ids
        assert result.prompt_logprobs[0] is None
        places = result.prompt_logprobs[1:] + output.logprobs
        for row, token, place in zip(expected, tokens[1:], places, strict=True):
            assert {token, *row.topk(2).indices.tolist()} <= place.keys()
            for other, entry in place.items():
                assert entry.logprob == pytest.approx(row[other].item(), abs=1e-4)
                assert entry.rank == (row > row[other]).sum() + 1
                assert entry.decoded_token == tokenizer.decode([other])
        assert output.cumulative_logprob == pytest.approx(
            expected.amax(-1)[-16:].sum().item(), abs=1e-3
        )


def test_random_settings_give_what_the_server_does(llm, build_dir, small_model):
    rng = random.Random(0)
    options = {
        "n": [2, 3],
        "temperature": [0.5, 1.5],
        "top_p": [0.7],
        "top_k": [5, -1],
        "min_p": [0.1],
        "presence_penalty": [1.0],
        "frequency_penalty": [-0.5],
        "repetition_penalty": [1.4],
        "stop": ["e", ["a", "th"]],
        "stop_token_ids": [list(range(40, 90))],
        "min_tokens": [5],
        "include_stop_str_in_output": [True],
        "skip_special_tokens": [False],
        "logit_bias": [{2: 6.0, 1: 4.0}],
        "allowed_token_ids": [list(range(100))],
        "truncate_prompt_tokens": [3],
    }
    cases = [
        {name: rng.choice(options[name]) for name in rng.sample(sorted(options), 5)} | {"seed": i}
        for i in range(40)
    ]
    results = llm.generate(["The rippling rivers"] * 40, [SamplingParams(**c) for c in cases])
    with serve(build_dir, small_model, "--device", "cpu", "--dtype", "float32") as server:
        for case, result in zip(cases, results, strict=True):
            fields = {"prompt": result.prompt, "return_token_ids": True} | case
            choices = server.post("/v1/completions", **fields).json()["choices"]
            assert result.prompt_token_ids == choices[0]["prompt_token_ids"]
            for choice, output in zip(choices, result.outputs, strict=True):
                for key in ("index", "text", "token_ids", "finish_reason", "stop_reason"):
                    assert getattr(output, key) == choice[key], case


def test_every_form_of_a_prompt(llm, tokenizer):
    tokens = tokenizer.encode("Moss grows")
    expected = ids(llm.generate("Moss grows", greedy()))
    forms = [{"prompt": "Moss grows"}, {"prompt_token_ids": tokens}, tokens, numpy.array(tokens)]
    for form in forms:
        assert ids(llm.generate(form, greedy())) == expected
    assert ids(llm.generate(forms, greedy())) == expected * len(forms)
    assert llm.generate([]) == llm.chat([]) == []


def test_chat(llm, tokenizer):
    started = [*CHAT, {"role": "assistant", "content": "In the"}]
    for messages, options in [
        (CHAT, {"add_generation_prompt": True}),
        (started, {"add_generation_prompt": False, "continue_final_message": True}),
        (CHAT, {"chat_template": "{{ messages[0].content | upper }}"}),
    ]:
        text = tokenizer.apply_chat_template(messages, tokenize=False, **options)
        first, second = llm.chat([messages, messages], greedy(), **options)
        assert (first.prompt, first.prompt_token_ids) == (text, tokenizer.encode(text))
        assert ids([first]) == ids([second]) == ids(llm.generate(text, greedy()))

    tools = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}]
    template = "{{ tools[0].function.name }} {{ mood }}"
    options = {"tools": tools, "chat_template": template, "chat_template_kwargs": {"mood": "calm"}}
    assert llm.chat(CHAT, greedy(), **options)[0].prompt == "tide calm"


def test_structured_output(llm):
    class Tide(pydantic.BaseModel):
        is_high: bool

    def text(**fields):
        params = SamplingParams(max_tokens=200, seed=1, **fields)
        return llm.generate("Tide:", params)[0].outputs[0].text

    for schema in (Tide, Tide.model_json_schema(), json.dumps(Tide.model_json_schema())):
        structure = StructuredOutputsParams(json=schema, disable_any_whitespace=True)
        Tide.model_validate_json(text(structured_outputs=structure))
    assert text(guided_decoding=GuidedDecodingParams(choice=["ebb", "flow"])) in ("ebb", "flow")
    assert text(structured_outputs=StructuredOutputsParams(regex="[0-9]{3}")).isdigit()


def test_beam_search(llm, reference, tokenizer):
    prompt = [7, 99, 41]
    search = {"num_beams": 4, "num_return_sequences": 4, "max_new_tokens": 8, "do_sample": False}
    expected = reference.generate(torch.tensor([prompt]), eos_token_id=None, **search).tolist()
    (found,) = llm.beam_search([{"prompt_token_ids": prompt}], BeamSearchParams(4, 8, True))
    assert [beam.tokens for beam in found.sequences] == expected
    best = found.sequences[0]
    assert best.text == tokenizer.decode(best.tokens, skip_special_tokens=True)
    rows = reference(torch.tensor([best.tokens])).logits[0].log_softmax(-1)[2:-1].detach()
    assert best.cum_logprob == pytest.approx(rows[range(8), best.tokens[3:]].sum().item(), abs=1e-3)


def test_the_models_defaults_apply_only_without_parameters(small_model, settings, tmp_path):
    folder = copy_checkpoint(small_model, tmp_path)
    edit_json(folder / "generation_config.json", do_sample=True, temperature=0.7, top_k=1)
    llm = LLM(folder, **settings)
    assert llm.get_default_sampling_params() == SamplingParams(temperature=0.7, top_k=1)
    best = ids(llm.generate("Moss", SamplingParams(temperature=0)))
    assert ids(llm.generate("Moss")) == best
    assert ids(llm.generate("Moss", SamplingParams(seed=0))) != best


def test_the_context_ends_an_output(llm):
    for most in (None, 100):
        (output,) = llm.generate([5] * 2040, greedy(max_tokens=most))[0].outputs
        assert (len(output.token_ids), output.finish_reason) == (8, "length")


def test_without_text(llm, small_model, settings):
    expected = llm.generate([5, 6], greedy(detokenize=False, logprobs=0))
    assert expected[0].outputs[0].text == ""
    bare = LLM(small_model, skip_tokenizer_init=True, **settings)
    assert ids(bare.generate([5, 6], greedy(logprobs=0))) == ids(expected)
    with pytest.raises(ValueError, match="tokenizer"):
        bare.generate("Moss")


def test_the_prefix_cache_and_the_metrics(llm):
    prompt = list(range(100, 140))
    before = metric(llm, "generation_tokens").value
    cached = [llm.generate(prompt, greedy())[0].num_cached_tokens for _ in range(2)]
    assert llm.reset_prefix_cache()
    (result,) = llm.generate(prompt, greedy())
    assert [*cached, result.num_cached_tokens] == [0, 32, 0]
    assert metric(llm, "generation_tokens").value == before + 48
    salted = [greedy(extra_args={"cache_salt": salt}) for salt in "aba"]
    assert [llm.generate(prompt, one)[0].num_cached_tokens for one in salted] == [0, 0, 32]
    assert metric(llm, "e2e_request_latency_seconds").buckets["+Inf"] >= 3
    assert result.metrics.queued_ts < result.metrics.first_token_ts < result.metrics.last_token_ts


def test_threads_share_the_model(llm):
    prompts = [[token] * 20 for token in range(10, 26)]
    with ThreadPoolExecutor(8) as pool:
        apart = list(pool.map(lambda p: llm.generate(p, greedy(), use_tqdm=False)[0], prompts))
    assert ids(apart) == ids(llm.generate(prompts, greedy()))


def test_progress_is_shown(llm, capsys):
    llm.generate(["a", "b", "c"], greedy())
    assert "3/3" in capsys.readouterr().err
    llm.generate("a", greedy(), use_tqdm=False)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("prompt", "options", "fault", "words"),
    [
        (["Moss", [5] * 3000], {}, ValueError, "maximum context length.*index 1"),
        ([[5, 523]], {}, ValueError, "523"),
        ([[-1]], {}, ValueError, "-1"),
        ("", {}, ValueError, "empty"),
        ("\ud800", {}, ValueError, "surrogate"),
        (b"Moss", {}, TypeError, "Bytes"),
        ([1.5], {}, TypeError, "A prompt is"),
        ({"prompt": "a", "multi_modal_data": {"image": b"a"}}, {}, ValueError, "takes no image"),
        ("a", {"lora_request": LoRARequest("a", 1, "b")}, ValueError, "enable_lora"),
        ("a", {"sampling_params": [SamplingParams()] * 2}, ValueError, "2 entries"),
        ("a", {"sampling_params": {"n": 1}}, TypeError, "SamplingParams"),
        ("a", {"sampling_params": SamplingParams(logprobs=21)}, ValueError, "logprobs"),
    ],
)
def test_a_bad_call_names_its_fault(llm, prompt, options, fault, words):
    with pytest.raises(fault, match=words):
        llm.generate(prompt, **options)
    assert len(llm.generate("Moss", greedy())[0].outputs[0].token_ids) == 16


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", -1),
        ("temperature", float("nan")),
        ("top_p", 0),
        ("n", 0),
        ("max_tokens", 0),
        ("min_tokens", 17),
        ("best_of", 2),
        ("logits_processors", [abs]),
    ],
)
def test_a_bad_parameter_is_refused_at_once(name, value):
    with pytest.raises(ValueError, match=name):
        SamplingParams(**{name: value})


def test_the_tokenizer_is_like_that_of_transformers(llm, tokenizer):
    own, text = llm.get_tokenizer(), "The heron<|turn|> waits. 鷺"
    tokens = tokenizer.encode(text)
    assert own.encode(text) == own(text).input_ids == tokens
    assert own.tokenize(text) == tokenizer.tokenize(text)
    assert own.batch_decode([tokens], True) == [tokenizer.decode(tokens, skip_special_tokens=True)]
    assert own.convert_tokens_to_string(own.tokenize(text)) == text
    assert own.chat_template == tokenizer.chat_template
    with pytest.raises(ValueError, match="padding"):
        own.apply_chat_template(CHAT, padding=True)
    assert own.get_vocab() == tokenizer.get_vocab()
    for name in ("bos_token", "eos_token", "bos_token_id", "eos_token_id", "pad_token_id"):
        assert getattr(own, name) == getattr(tokenizer, name)
    assert own.apply_chat_template(CHAT) == tokenizer.apply_chat_template(CHAT, return_dict=False)
