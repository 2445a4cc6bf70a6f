import json
import os
import subprocess

import pytest
from cli.mock_openai import MockServer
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


@pytest.fixture
def mock():
    with MockServer().running() as server:
        yield server


@pytest.fixture
def load(quire, shape, tmp_path):
    """Runs `bench serve` against a server of the test's. The result has the saved `json`."""

    def run(server, *flags, model=("--model", shape), **options):
        file = tmp_path / "load.json"
        file.unlink(missing_ok=True)
        saving = ["--save-result", "--save-detailed", "--result-filename", file]
        small = ["--num-prompts", 1, "--random-input-len", 8, "--random-output-len", 4]
        target = ["--base-url", server.url, *model]
        result = quire("bench", "serve", *target, *saving, *small, *flags, **options)
        result.json = json.loads(file.read_text()) if file.exists() else None
        return result

    return run
