"""The prompts that `bench serve` sends, as `tokenizers` and transformers count them."""

import json
import shutil
from collections import Counter

import pytest
from support.checkpoints import CORPUS, SMALL, write_tokenizer
from tokenizers import Tokenizer


@pytest.fixture
def sent(load, mock):
    """The bodies of a run's requests, in order."""

    def run(*flags, **options):
        mock.requests.clear()
        load(mock, *flags, **options)
        return [request.body for request in sorted(mock.requests, key=lambda one: one.number)]

    return run


@pytest.fixture
def custom(tmp_path):
    def write(content):
        file = tmp_path / "prompts.jsonl"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return ["--dataset-name", "custom", "--dataset-path", file, "--num-prompts", -1]

    return write


def encoder(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return lambda text: tokenizer.encode(text).ids


def prompts(bodies):
    return [body["prompt"] for body in bodies]


def test_random_text_has_the_length_with_bos(sent, tmp_path):
    write_tokenizer(tmp_path, add_bos=True)
    flags = ["--tokenizer", tmp_path, "--num-prompts", 50, "--random-prefix-len", 20]
    tokens = list(map(encoder(tmp_path), prompts(sent(*flags, "--input-len", 100))))
    assert {len(own) for own in tokens} == {120}
    assert len({tuple(own[:18]) for own in tokens}) == 1
    assert len({tuple(own[:30]) for own in tokens}) == 50


def test_random_text_has_the_length_for_a_real_model(sent, real_model):
    bodies = sent("--tokenizer", real_model, "--num-prompts", 50, "--input-len", 1024)
    assert {len(own) for own in map(encoder(real_model), prompts(bodies))} == {1024}


def test_random_text_from_an_older_vocabulary(sent, shape, tmp_path):
    from transformers import AutoTokenizer

    Tokenizer.from_file(str(shape / "tokenizer.json")).model.save(str(tmp_path))
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    bodies = sent("--num-prompts", 5, "--input-len", 30, model=("--model", tmp_path))
    tokens = AutoTokenizer.from_pretrained(tmp_path)(prompts(bodies)).input_ids
    assert set(map(len, tokens)) == {30}


def test_lengths_vary_over_the_whole_range(sent, shape):
    lengths = ["--input-len", 10, "--output-len", 20, "--random-range-ratio", 0.25]
    bodies = sent("--num-prompts", 300, *lengths)
    assert {len(own) for own in map(encoder(shape), prompts(bodies))} == set(range(7, 14))
    assert {body["max_tokens"] for body in bodies} == set(range(15, 26))


def test_the_seed_decides(sent):
    first, again, other = (sent("--seed", seed) for seed in (1, 1, 2))
    assert first == again != other


def test_token_ids_without_a_tokenizer(sent, load, mock, shape, tmp_path):
    shutil.copy(shape / "config.json", tmp_path)
    (ids,) = prompts(sent("--input-len", 9000, model=("--model", tmp_path)))
    assert len(ids) == 9000 and set(ids) == set(range(SMALL["vocab_size"]))
    unknown = ("--model", "absent/model")
    (ids,) = prompts(sent("--input-len", 9000, "--skip-tokenizer-init", model=unknown))
    assert set(ids) == set(range(256))
    assert "--skip-tokenizer-init" in load(mock, model=unknown, status=1).stderr


def test_prefix_repetition(sent, shape):
    sizes = {"prefix-len": 30, "suffix-len": 10, "num-prefixes": 3, "output-len": 5}
    flags = [f"--prefix-repetition-{name}={size}" for name, size in sizes.items()]
    flags += ["--dataset-name", "prefix_repetition", "--num-prompts", 14]
    bodies, in_order = sent(*flags), sent(*flags, "--disable-shuffle")
    tokens = list(map(encoder(shape), prompts(in_order)))
    assert {len(own) for own in tokens} == {40} and len(set(map(tuple, tokens))) == 12
    assert [own[:28] for own in tokens] == [tokens[i // 4 * 4][:28] for i in range(12)]
    assert len({tuple(own[:28]) for own in tokens}) == 3
    assert bodies != in_order and sorted(prompts(bodies)) == sorted(prompts(in_order))
    assert bodies[0]["max_tokens"] == 5 and "ignore_eos" not in bodies[0]


def test_sharegpt(sent, shape, tmp_path):
    usable = [CORPUS.splitlines(), [CORPUS[:30], CORPUS[30:70]]]
    entries = [
        {"conversations": [{"value": turn} for turn in turns]}
        for turns in [["a", CORPUS], *usable, [CORPUS]]
    ]
    file = tmp_path / "sharegpt.json"
    file.write_text(json.dumps(entries, indent=1), encoding="utf-8-sig", newline="\r\n")
    flags = ["--dataset-name", "sharegpt", "--dataset-path", file, "--num-prompts", 6]
    bodies = sent(*flags, "--disable-shuffle", "--no-oversample")
    expected = [(prompt, len(encoder(shape)(reply))) for prompt, reply in usable]
    assert [(body["prompt"], body["max_tokens"]) for body in bodies] == expected
    bodies = sent(*flags, "--sharegpt-output-len", 9, "--ignore-eos")
    assert Counter(prompts(bodies)) == {prompt: 3 for prompt, _ in usable}
    assert {(body["max_tokens"], body["ignore_eos"]) for body in bodies} == {(9, True)}


def test_custom_prompts_get_the_chat_template(sent, custom, shape):
    from transformers import AutoTokenizer

    turn = [{"role": "user", "content": "Ebb?"}]
    expected = AutoTokenizer.from_pretrained(shape).apply_chat_template(
        turn, add_generation_prompt=True, tokenize=False
    )
    (body,) = sent(*custom('{"prompt": "Ebb?", "output_tokens": 3}'))
    assert (body["prompt"], body["max_tokens"]) == (expected, 256)


def test_a_custom_file_as_windows_saves_it(sent, custom):
    lines = ['\ufeff{"prompt": "é", "output_tokens": 3}', "", " \t"]
    lines += ['{"output_tokens": "4", "prompt": "b"}', '{"prompt": "c", "output_tokens": 5.0}', ""]
    flags = [*custom("\r\n".join(lines)), "--custom-output-len", -1, "--disable-shuffle"]
    for plain in ("--skip-chat-template", "--skip-tokenizer-init"):
        bodies = sent(*flags, plain)
        assert prompts(bodies) == ["é", "b", "c"]
        assert [body["max_tokens"] for body in bodies] == [3, 4, 5]
    assert prompts(sent(*flags, plain, "--num-prompts", 2)) == ["é", "b"]
    assert prompts(sent(*flags, plain, "--num-prompts", 4)) == ["é", "b", "c", "é"]


@pytest.mark.parametrize(
    "line",
    [
        b'{"prompt": "a",',
        b'{"text": "a", "output_tokens": 1}',
        b'["prompt"]',
        b'{"prompt": 5, "output_tokens": 1}',
        b'{"prompt": "a"}',
        b'{"prompt": "a", "output_tokens": 1.5}',
        b'{"prompt": "\xe9", "output_tokens": 1}',
    ],
)
def test_a_bad_line_is_named(load, mock, custom, line):
    flags = custom(b'{"prompt": "a", "output_tokens": 1}\r\n\r\n' + line)
    log = load(mock, *flags, "--custom-output-len", -1, status=1).stderr
    assert "line 3 of" in log and "line 1" not in log and not mock.requests


def test_a_file_without_prompts(load, mock, custom):
    assert "has no prompts" in load(mock, *custom("\n\n"), status=1).stderr
