import json
import os
import subprocess

import pytest
from support.checkpoints import SMALL, write_tokenizer


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """No setting of the user's reaches a test, and no test reaches the Hub."""
    for name in list(os.environ):
        if name.startswith(("VLLM_", "OPENAI_", "HF_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def quire(build_dir):
    """Runs the program to its end, and checks its exit status."""

    def run(*words, status=0, env=None, stdin=""):
        result = subprocess.run(
            [build_dir / "quire", *map(str, words)],
            input=stdin.encode(),
            capture_output=True,
            env=os.environ | (env or {}),
            timeout=120,
        )
        # Text mode would turn a carriage return into a line feed.
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def shape(tmp_path_factory):
    """A small model with a tokenizer and no weights, for --load-format dummy."""
    folder = tmp_path_factory.mktemp("shape")
    config = SMALL | {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    return folder
