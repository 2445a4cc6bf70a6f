"""Every family that generates, against transformers. Run with `-s` to see the figures."""

import pytest
from huggingface_hub import snapshot_download
from support.accuracy import HAS_GPU, TARGETS, Oracle, check, flags_for
from support.families import CASES
from support.ranks import on_ranks
from support.server import serve
from transformers import AutoTokenizer

# The other instruction sets are held to the reference back end, in tests/backends.
FAMILY_TARGETS = ["float32", TARGETS[0], *(["cuda"] if HAS_GPU else [])]


@pytest.fixture(scope="module", params=CASES)
def family(request, tmp_path_factory):
    case = CASES[request.param]
    folder = case.write(tmp_path_factory.mktemp(request.param))
    # Only the plain attention caps scores.
    return case, Oracle(folder, case.loader, attn_implementation="eager")


@pytest.mark.parametrize("target", FAMILY_TARGETS)
def test_logprobs(build_dir, family, target):
    case, oracle = family
    check(build_dir, oracle, target, oracle.random_prompts(1, 17, 333, 64), case.flags)


@pytest.mark.parametrize("target", ["float32", *FAMILY_TARGETS[2:]])
def test_logprobs_on_ranks(build_dir, family, target):
    case, oracle = family
    # A layer that reads another's cache stays in its stage, and here that is all of them.
    stages = 1 if case.config.get("num_kv_shared_layers") else 2
    flags = [*case.flags, *on_ranks(target, tp=2, pp=stages)]
    check(build_dir, oracle, target, oracle.random_prompts(1, 17, 233), flags)


def test_a_cached_prefix_changes_no_bit(build_dir, family):
    case, oracle = family
    start, end = oracle.random_prompts(200, 30)
    flags = [*flags_for(TARGETS[0]), "--enable-prompt-tokens-details", *case.flags]
    with serve(build_dir, oracle.folder, *flags) as server:

        def complete(prompt, salt):
            options = {"max_tokens": 8, "seed": 1, "logprobs": 2, "cache_salt": salt}
            reply = server.post("/v1/completions", prompt=prompt, **options).json()
            return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

        complete(start, "a")
        fresh, _ = complete(start + end, "b")
        assert complete(start + end, "a") == (fresh, 192)


@pytest.mark.parametrize("target", FAMILY_TARGETS[1:])
def test_real_model_gpt2(build_dir, target):
    files = ["config.json", "model.safetensors", "tokenizer*.json"]
    folder = snapshot_download("openai-community/gpt2", allow_patterns=files)
    text = "The lighthouse keeper wrote in his log every evening, whatever the weather. "
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompts = [tokenizer.encode(text * 15), tokenizer.encode("def median(values):")]
    check(build_dir, Oracle(folder), target, prompts)
