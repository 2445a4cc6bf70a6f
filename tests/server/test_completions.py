import math
from collections import Counter

import pytest
from server.helpers import COMPLETIONS, assert_alive, chunks, complete, ok, refused
from support.checkpoints import SMALL, TOKENIZER_SIZE, edit_json

MOSS = "Moss grows on stones."


@pytest.fixture(scope="module")
def uncapped(start):
    with start("--max-logprobs", "-1") as server:
        yield server


def test_the_reply_has_vllms_shape(parrot):
    reply = ok(parrot.post(COMPLETIONS, prompt="xyz", model="parrot", unknown={"a": 1}))
    assert reply.pop("id").startswith("cmpl-") and reply.pop("created") > 1e9
    assert reply == {
        "object": "text_completion",
        "model": "parrot",
        "choices": [
            {
                "index": 0,
                "text": "xyz",
                "logprobs": None,
                "finish_reason": "stop",
                "stop_reason": None,
                "token_ids": None,
                "prompt_token_ids": None,
                "prompt_logprobs": None,
            }
        ],
        "usage": {
            "prompt_tokens": 3,
            "completion_tokens": 4,
            "total_tokens": 7,
            "prompt_tokens_details": None,
        },
        "service_tier": None,
        "system_fingerprint": None,
        "kv_transfer_params": None,
    }


@pytest.mark.filterwarnings("ignore:deprecated")
def test_lists_of_prompts_with_several_choices(parrot):
    ids = ok(parrot.post("/tokenize", prompt="zz"))["tokens"]
    for prompts in (["xy", "zz"], ["xy", ids]):
        reply = parrot.client.completions.create(model="parrot", prompt=prompts, n=2, temperature=0)
        assert [(c.index, c.text) for c in reply.choices] == [*enumerate(["xy", "xy", "zz", "zz"])]
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (4, 12)


@pytest.mark.parametrize("echo", [False, True])
def test_a_stream_adds_up_to_the_whole_reply(tiny, echo):
    fields = {"prompt": [MOSS, "Tide"], "n": 2, "seed": 3, "logprobs": 2, "echo": echo}
    fields |= {"return_token_ids": True, "stop": ["e"], "max_tokens": 24}
    whole = ok(tiny.post(COMPLETIONS, **fields))
    usage = {"include_usage": True}
    *events, last = chunks(tiny.post(COMPLETIONS, stream=True, stream_options=usage, **fields))

    assert last["choices"] == [] and last["usage"]["total_tokens"] == whole["usage"]["total_tokens"]
    for choice in whole["choices"]:
        parts = [c for event in events for c in event["choices"] if c["index"] == choice["index"]]
        assert "".join(part["text"] for part in parts) == choice["text"]
        assert [id for part in parts for id in part["token_ids"]] == choice["token_ids"]
        assert parts[0]["prompt_token_ids"] == choice["prompt_token_ids"]
        assert [p["finish_reason"] for p in parts if p["finish_reason"]] == [
            choice["finish_reason"]
        ]
        assert parts[-1]["stop_reason"] == choice["stop_reason"]
        for column, values in choice["logprobs"].items():
            assert [value for part in parts for value in part["logprobs"][column]] == values


def test_usage_in_a_stream(parrot):
    def usages(**options):
        reply = parrot.post(COMPLETIONS, prompt="xy", stream=True, stream_options=options)
        return [event.get("usage", {}).get("completion_tokens") for event in chunks(reply)]

    assert usages() == [None] * 3
    assert usages(include_usage=True) == [None] * 3 + [3]
    assert usages(include_usage=True, continuous_usage_stats=True) == [1, 2, 3, 3]


def test_usage_can_be_forced(start):
    with start("--enable-force-include-usage") as server:
        events = chunks(server.post(COMPLETIONS, prompt="x", stream=True))
        assert all("usage" in event for event in events) and events[-1]["choices"] == []


def test_null_means_absent(tiny):
    fields = dict.fromkeys(["max_tokens", "stop", "seed", "logit_bias", "n", "suffix", "model"])
    fields |= {"prompt": "Kelp", "ignore_eos": True}
    assert ok(tiny.post(COMPLETIONS, **fields))["usage"]["completion_tokens"] == 16
    assert len(chunks(tiny.post(COMPLETIONS, stream=True, **fields))) == 16


def test_logprobs_are_finite_and_untouched_by_sampling(tiny):
    fields = {"echo": True, "logprobs": 4, "max_tokens": 2, "ignore_eos": True}
    prompt = "violet anchor seventeen"
    scores = complete(tiny, prompt, temperature=0.9, top_k=2, top_p=0.1, **fields)["logprobs"]
    assert scores["token_logprobs"][0] is None and scores["top_logprobs"][0] is None
    for token, logprob, top in [
        *zip(scores["tokens"], scores["token_logprobs"], scores["top_logprobs"], strict=True)
    ][1:]:
        assert math.isfinite(logprob) and next(iter(top.items())) == (token, logprob)
    by_id = fields | {"return_tokens_as_token_ids": True}
    narrow = complete(tiny, prompt, temperature=0.9, top_k=1, **by_id)["logprobs"]
    assert narrow == complete(tiny, prompt, **by_id)["logprobs"]
    assert {len(top) for top in narrow["top_logprobs"][1:]} <= {4, 5}


def test_minus_infinity_becomes_a_number(parrot):
    top = complete(parrot, "x", logprobs=2, max_tokens=1)["logprobs"]["top_logprobs"]
    assert top == [{"x": -0.5, "<s>": -9999.0}]


def test_zero_alternatives_still_gives_logprobs(tiny):
    scores = complete(tiny, "Salt and", logprobs=0, max_tokens=3, ignore_eos=True)["logprobs"]
    assert [[*top.values()] for top in scores["top_logprobs"]] == [
        [logprob] for logprob in scores["token_logprobs"]
    ]
    assert len(scores["tokens"]) == 3


def test_scoring_a_prompt(tiny):
    ids = ok(tiny.post("/tokenize", prompt=MOSS))["tokens"]
    choice = complete(tiny, MOSS, echo=True, max_tokens=0, logprobs=2)
    scores = choice["logprobs"]
    assert (choice["text"], choice["finish_reason"]) == (MOSS, "length")
    assert len(scores["token_logprobs"]) == len(ids) and "".join(scores["tokens"]) == MOSS
    assert [logprob is None for logprob in scores["token_logprobs"]].count(True) == 1
    assert complete(tiny, ids, echo=True, max_tokens=0, logprobs=2) == choice
    assert complete(tiny, MOSS, echo=True, max_tokens=0)["text"] == MOSS
    assert complete(tiny, [7], echo=True, max_tokens=0, logprobs=1)["logprobs"]["text_offset"] == [
        0
    ]
    (event,) = chunks(tiny.post(COMPLETIONS, prompt=MOSS, echo=True, max_tokens=0, stream=True))
    assert event["choices"][0]["text"] == MOSS
    assert_alive(tiny)


def test_prompt_logprobs_agree_with_generation(tiny):
    fields = {"return_token_ids": True, "ignore_eos": True}
    generated = complete(tiny, [9], max_tokens=5, logprobs=0, **fields)
    ids = generated["token_ids"]
    first, *rest = complete(tiny, [9, *ids], max_tokens=1, prompt_logprobs=2)["prompt_logprobs"]
    assert first is None
    for id, logprob, entry in zip(ids, generated["logprobs"]["token_logprobs"], rest, strict=True):
        assert entry[str(id)]["logprob"] == logprob
        assert [other["rank"] for other in entry.values()] == [1, 2]


def test_offsets_point_into_the_text(parrot):
    choice = complete(parrot, "é the tide", echo=True, logprobs=0)
    pairs = [*zip(choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"], strict=True)]
    assert pairs[:2] == [("bytes:\\xc3", 0), ("bytes:\\xa9", 0)]
    assert pairs.pop() == ("</s>", len(choice["text"]))
    for token, offset in pairs:
        assert choice["text"][offset:].startswith("é" if token.startswith("bytes:") else token)


def test_text_survives_json_and_streaming(parrot):
    text = 'ᚠ𓅓🪿é "\\\n\t\x00\x7f\x85\u2028'
    assert complete(parrot, text, max_tokens=99)["text"] == text
    events = chunks(parrot.post(COMPLETIONS, prompt=text, max_tokens=99, stream=True))
    assert "".join(event["choices"][0]["text"] for event in events) == text


@pytest.mark.parametrize(("keep", "text"), [(False, "north so"), (True, "north south ea")])
def test_a_stop_string_across_tokens(parrot, keep, text):
    fields = {"stop": "uth ea", "include_stop_str_in_output": keep, "max_tokens": 99}
    choice = complete(parrot, "north south east west", **fields)
    assert [choice[key] for key in ("text", "finish_reason", "stop_reason")] == [
        text,
        "stop",
        "uth ea",
    ]
    events = chunks(parrot.post(COMPLETIONS, prompt="north south east west", stream=True, **fields))
    assert "".join(event["choices"][0]["text"] for event in events) == text


def test_every_eos_id_of_the_generation_config_stops(start, folder):
    (folder / "generation_config.json").write_text('{"eos_token_id": [1, 77]}')
    with start(folder=folder) as server:

        def run(token, **fields):
            fields |= {"max_tokens": 6, "logit_bias": {token: 100}, "return_token_ids": True}
            choice = complete(server, "Tide", **fields)
            return len(choice["token_ids"]), choice["finish_reason"], choice["stop_reason"]

        assert run(1) == (1, "stop", None)
        assert run(77) == (1, "stop", 77)
        assert run(77, ignore_eos=True) == (6, "length", None)
        assert run(77, min_tokens=3) == (4, "stop", 77)
        assert run(88, ignore_eos=True, stop_token_ids=[88]) == (1, "stop", 88)


@pytest.mark.parametrize(("presence", "frequency"), [(1.5, 0), (0, 0.5), (-0.5, 0.25)])
def test_presence_and_frequency_penalties(uncapped, presence, frequency):
    fields = {"logprobs": -1, "return_tokens_as_token_ids": True, "ignore_eos": True}
    fields |= {"presence_penalty": presence, "frequency_penalty": frequency, "max_tokens": 100}
    scores = complete(uncapped, "Tide", **fields)["logprobs"]
    seen, changed = Counter(), 0
    for token, top in zip(scores["tokens"], scores["top_logprobs"], strict=True):
        penalized = {t: top[t] - presence * (t in seen) - frequency * seen[t] for t in top}
        assert penalized[token] == pytest.approx(max(penalized.values()), abs=1e-4)
        changed += top[token] < max(top.values())
        seen[token] += 1
    assert changed > 0


def test_the_repetition_penalty_covers_the_prompt(tiny):
    fields = {"logit_bias": {50: 90, 60: 70}, "max_tokens": 1, "return_token_ids": True}
    assert complete(tiny, [50], **fields)["token_ids"] == [50]
    assert complete(tiny, [50], repetition_penalty=2, **fields)["token_ids"] == [60]


@pytest.mark.parametrize("prompt", ["", [], [[]], ["fern", ""]])
def test_an_empty_prompt_is_refused(tiny, prompt):
    refused(tiny.post(COMPLETIONS, prompt=prompt), "prompt")
    assert_alive(tiny)


def test_ids_at_the_edge_of_the_vocabulary(tiny):
    size = SMALL["vocab_size"]
    refused(tiny.post(COMPLETIONS, prompt="x", logit_bias={size: 3}), "logit_bias")
    refused(tiny.post(COMPLETIONS, prompt="x", stop_token_ids=[size]), "stop_token_ids")
    refused(tiny.post(COMPLETIONS, prompt=[5, size], echo=True, logprobs=1), "prompt")
    refused(tiny.post("/detokenize", tokens=[size]), "tokens")

    padding = TOKENIZER_SIZE + 100
    choice = complete(tiny, "x", logit_bias={padding: 100}, logprobs=1, return_token_ids=True)
    assert (choice["text"], choice["token_ids"]) == ("", [padding] * 16)
    assert complete(tiny, choice["token_ids"], echo=True, max_tokens=0)["text"] == ""
    assert ok(tiny.post("/detokenize", tokens=choice["token_ids"])) == {"prompt": ""}


def test_truncation_shows_in_the_echo_and_the_usage(parrot):
    fields = {"prompt": "xyzq", "truncate_prompt_tokens": 2, "echo": True}
    reply = ok(parrot.post(COMPLETIONS, **fields))
    assert (reply["choices"][0]["text"], reply["usage"]["prompt_tokens"]) == ("zqzq", 2)
    assert complete(parrot, truncation_side="right", **fields)["text"] == "xyxy"


def test_the_whole_vocabulary_of_logprobs(uncapped):
    choice = complete(uncapped, "x", logprobs=-1, max_tokens=1, return_tokens_as_token_ids=True)
    (top,) = choice["logprobs"]["top_logprobs"]
    assert len(top) == SMALL["vocab_size"]
    assert sum(map(math.exp, top.values())) == pytest.approx(1, abs=1e-4)


def test_a_model_without_a_tokenizer(start, folder):
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").unlink()
    edit_json(folder / "config.json", eos_token_id=77)
    with start("--skip-tokenizer-init", folder=folder) as server:
        choice = complete(server, [5, 6], logit_bias={77: 100}, echo=True, logprobs=0)
        assert (choice["text"], choice["token_ids"], choice["finish_reason"]) == ("", [77], "stop")
        assert choice["logprobs"]["tokens"] == ["token_id:5", "token_id:6", "token_id:77"]
        refused(server.post(COMPLETIONS, prompt="text"), "prompt")
        refused(server.post(COMPLETIONS, prompt=[5], stop="x"), "stop")
        refused(server.post("/tokenize", prompt="text"), "prompt")
        refused(server.post("/v1/chat/completions", messages=[{"role": "user"}]), "messages")


def test_min_tokens_masks_eos_even_when_it_is_ignored(tiny):
    fields = {"logit_bias": {"1": 100}, "ignore_eos": True, "return_token_ids": True}
    tokens = complete(tiny, "x", min_tokens=2, max_tokens=4, **fields)["token_ids"]
    assert 1 not in tokens[:2] and tokens[2:] == [1, 1]
