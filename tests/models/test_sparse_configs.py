"""Published configs leave out, or set to null, what their family assumes."""

import json

import pytest
from support.server import launch, serve

TINY = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 2, "vocab_size": 64}
DUMMY = ["--load-format", "dummy", "--skip-tokenizer-init", "--device", "cpu"]


@pytest.fixture
def answer(build_dir, tmp_path):
    """The context of a model with this config, and what it makes of a prompt."""

    def run(config, *flags):
        (tmp_path / "config.json").write_text(json.dumps(config))
        with serve(build_dir, tmp_path, *DUMMY, *flags) as server:
            options = {"logprobs": 0, "temperature": 0, "max_tokens": 4}
            reply = server.post("/v1/completions", prompt=[3, 4, 5], **options).json()
            context = server.get("/v1/models").json()["data"][0]["max_model_len"]
            return context, reply["choices"][0]["logprobs"]["token_logprobs"]

    return run


def test_the_positions_of_gemma3_include_its_scaling(answer):
    text = TINY | {
        "model_type": "gemma3_text",
        "rope_scaling": {"rope_type": "linear", "factor": 8},
    }
    config = {"architectures": ["Gemma3ForConditionalGeneration"], "text_config": text}
    assert answer(config)[0] == 131072


def test_llava_leaves_out_the_sizes_of_llama(answer):
    text = TINY | {"model_type": "llama", "hidden_size": 64}
    config = {"architectures": ["LlavaForConditionalGeneration"], "text_config": text}
    assert answer(config) == answer(text | {"num_attention_heads": 32})


@pytest.mark.parametrize(
    ("family", "key"),
    [("gemma2", "hidden_activation"), ("qwen3", "head_dim"), ("qwen3", "max_position_embeddings")],
)
def test_null_is_as_good_as_absent(answer, family, key):
    config = TINY | {"model_type": family, "num_attention_heads": 4}
    assert answer(config | {key: None}) == answer(config)


@pytest.mark.parametrize("family", ["gpt2", "opt", "llama"])
def test_attention_both_ways_is_refused(build_dir, tmp_path, family):
    config = TINY | {"model_type": family, "num_attention_heads": 4, "is_causal": False}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with launch(build_dir, tmp_path, "--load-format", "dummy", "--skip-tokenizer-init") as server:
        assert server.process.wait(120) == 1
        assert "is_causal" in server.log()
