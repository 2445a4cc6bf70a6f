"""Beam search through the server, against a plain search over the logits of transformers."""

import pytest
import torch
from server.helpers import CHAT, COMPLETIONS, chunks, metric, ok, refused, send, user, wait_until
from support.checkpoints import copy_checkpoint, edit_json
from support.server import serve
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPTS = [[7, 99, 41], [200, 15, 15, 280, 64, 9, 130] * 5]
FLAGS = ["--device", "cpu", "--threads", 1, "--dtype", "float32", "--block-size", 16]


@pytest.fixture(scope="module")
def model(small_model):
    return AutoModelForCausalLM.from_pretrained(small_model, dtype=torch.float32)


@pytest.fixture(scope="module")
def eos(model):
    """Tokens that are likely enough to end some beams, early and late."""
    return [reference(model, prompt, 3, 6)[1][0][3] for prompt in PROMPTS]


@pytest.fixture(scope="module")
def server(build_dir, small_model, tmp_path_factory, eos):
    folder = copy_checkpoint(small_model, tmp_path_factory.mktemp("beams"))
    edit_json(folder / "generation_config.json", eos_token_id=[1, *eos])
    with serve(build_dir, folder, *FLAGS) as server:
        yield server


@torch.no_grad()
def reference(model, prompt, width, steps, stops=(), penalty=1.0, ends=lambda tokens: False):
    """The best results, as (tokens, logprobs). It prunes no finished beam, nor ends early."""

    def score(beam):
        tokens, logprobs = beam
        return sum(logprobs) / (len(prompt) + len(tokens) - (tokens[-1] in stops)) ** penalty

    live, finished = [([], [])], []
    for _ in range(steps):
        logits = model(torch.tensor([prompt + tokens for tokens, _ in live])).logits[:, -1]
        top = logits.log_softmax(-1).topk(2 * width)
        grown = [
            ([*tokens, token], [*logprobs, logprob])
            for (tokens, logprobs), ids, values in zip(live, top.indices, top.values, strict=True)
            for token, logprob in zip(ids.tolist(), values.tolist(), strict=True)
        ]
        over = [beam for beam in grown if beam[0][-1] in stops or ends(beam[0])]
        finished += over
        live = sorted((b for b in grown if b not in over), key=lambda b: -sum(b[1]))[:width]
    return sorted(finished + live, key=score, reverse=True)[:width]


def post(server, prompt, n, **fields):
    fields = {"use_beam_search": True, "return_token_ids": True, "max_tokens": 8} | fields
    return server.post(COMPLETIONS, prompt=prompt, n=n, **fields)


def ids(reply):
    return [choice["token_ids"] for choice in reply["choices"]]


def test_it_finds_what_transformers_does(server, model):
    settings = {"num_beams": 4, "num_return_sequences": 4, "max_new_tokens": 8, "do_sample": False}
    found = model.generate(torch.tensor(PROMPTS[:1]), eos_token_id=None, **settings)
    assert ids(ok(post(server, PROMPTS[0], 4, ignore_eos=True))) == found[:, 3:].tolist()


@pytest.mark.parametrize(("n", "penalty"), [(1, 1), (3, 1), (3, 0), (3, -1), (4, 4), (10, 2.5)])
def test_beams_end_and_are_ranked(server, model, eos, n, penalty):
    reply = ok(post(server, PROMPTS, n, length_penalty=penalty, logprobs=2))
    stops = [1, *eos]
    expected = [beam for p in PROMPTS for beam in reference(model, p, n, 8, stops, penalty)]
    assert ids(reply) == [tokens for tokens, _ in expected]
    for index, (choice, (tokens, logprobs)) in enumerate(
        zip(reply["choices"], expected, strict=True)
    ):
        assert choice["index"] == index
        assert choice["finish_reason"] == ("stop" if tokens[-1] in stops else "length")
        assert choice["logprobs"]["token_logprobs"] == pytest.approx(logprobs, abs=1e-4)
        assert all(len(top) <= 3 for top in choice["logprobs"]["top_logprobs"])
    assert reply["usage"]["prompt_tokens"] == sum(map(len, PROMPTS))
    assert reply["usage"]["completion_tokens"] == sum(len(tokens) for tokens, _ in expected)
    if penalty <= 0:
        assert any(tokens[-1] in stops for tokens, _ in expected)


def test_stop_tokens_and_strings_end_beams(server, model, eos, small_model):
    fields = {"ignore_eos": True, "length_penalty": 0}
    reply = ok(post(server, PROMPTS[0], 3, stop_token_ids=eos, **fields))
    assert ids(reply) == [tokens for tokens, _ in reference(model, PROMPTS[0], 3, 8, eos, 0)]
    assert reply["choices"][0]["stop_reason"] in eos

    decode = AutoTokenizer.from_pretrained(small_model).decode
    best = reference(model, PROMPTS[1], 3, 8)[0][0]
    stop = next(character for character in decode(best) if character.isascii())
    expected = reference(model, PROMPTS[1], 3, 8, penalty=0, ends=lambda t: stop in decode(t))
    reply = ok(post(server, PROMPTS[1], 3, stop=stop, **fields))
    assert ids(reply) == [tokens for tokens, _ in expected]
    first = reply["choices"][0]
    assert (first["text"], first["stop_reason"]) == (decode(expected[0][0]).split(stop)[0], stop)


def test_a_stream_and_an_echo_hold_the_same(server):
    whole = ok(post(server, PROMPTS, 2))["choices"]
    streamed = [chunk["choices"][0] for chunk in chunks(post(server, PROMPTS, 2, stream=True))]
    keys = ["index", "text", "token_ids", "finish_reason"]
    assert [[c[k] for k in keys] for c in streamed] == [[c[k] for k in keys] for c in whole]

    def prompt_scores(**fields):
        choices = ok(post(server, PROMPTS[0], 2, echo=True, logprobs=0, **fields))["choices"]
        return [choice["logprobs"]["token_logprobs"][:3] for choice in choices]

    assert prompt_scores() == prompt_scores(max_tokens=0) == prompt_scores(use_beam_search=False)


def test_chat(server):
    fields = {"use_beam_search": True, "n": 3, "max_tokens": 8, "return_token_ids": True}
    reply = ok(server.post(CHAT, messages=user("Tide"), **fields))
    assert ids(reply) == ids(ok(post(server, reply["prompt_token_ids"], 3)))


def test_it_ends_at_the_context(server):
    reply = ok(post(server, [5] * 2046, 2, max_tokens=None, ignore_eos=True))
    assert [len(tokens) for tokens in ids(reply)] == [2, 2]
    assert "maximum context length" in refused(post(server, [5] * 2046, 2), "max_tokens")


def test_the_servers_cap_on_tokens_holds(build_dir, small_model):
    cap = ["--override-generation-config", '{"max_new_tokens": 3}']
    with serve(build_dir, small_model, *FLAGS, *cap) as server:
        assert [len(tokens) for tokens in ids(ok(post(server, [5], 2, ignore_eos=True)))] == [3, 3]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("repetition_penalty", 1.1),
        ("presence_penalty", 0.5),
        ("frequency_penalty", 0.5),
        ("logit_bias", {"5": 1}),
        ("allowed_token_ids", [5]),
        ("bad_words", ["tide"]),
        ("min_tokens", 1),
        ("guided_regex", "a+"),
        ("logprobs", 21),
    ],
)
def test_what_it_cannot_honour_is_refused(server, field, value):
    refused(post(server, [5], 2, **{field: value}), field)


def test_the_width_is_bounded_by_max_logprobs(server):
    assert "limit is 20" in refused(post(server, [5], 11), "n")


def test_a_disconnect_ends_the_search(server):
    def tokens():
        return metric(server, "generation_tokens_total")

    before = tokens()
    fields = {"prompt": [5], "use_beam_search": True, "n": 4, "max_tokens": 2000}
    with send(server, fields | {"ignore_eos": True}):
        wait_until(lambda: tokens() > before + 20)

    def only_this_request_runs():
        start = tokens()
        ok(server.post(COMPLETIONS, prompt=[5], max_tokens=20, ignore_eos=True))
        return tokens() == start + 20

    wait_until(only_this_request_runs)
    assert tokens() < before + 4000
