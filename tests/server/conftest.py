import json

import pytest
from server.helpers import run_parrot
from support.checkpoints import SMALL, copy_checkpoint, write_tokenizer
from support.server import serve

VERBATIM = "{% for m in messages %}{{ m.content }}{% endfor %}"


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A model with no weights on disk, whose tokenizer adds no BOS."""
    folder = tmp_path_factory.mktemp("tiny")
    config = SMALL | {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    return folder


@pytest.fixture
def folder(tiny_folder, tmp_path):
    """A copy of the tiny model, to edit."""
    return copy_checkpoint(tiny_folder, tmp_path / "model")


@pytest.fixture(scope="session")
def start(build_dir, tiny_folder):
    """Starts `quire serve` on random weights."""

    def start(*flags, folder=tiny_folder, env=None):
        basics = ["--load-format", "dummy", "--device", "cpu", "--threads", "1"]
        return serve(build_dir, folder, *basics, *flags, env=env)

    return start


@pytest.fixture(scope="session")
def tiny(start):
    with start("--served-model-name", "tiny", "alias", "--enable-prompt-tokens-details") as server:
        yield server


@pytest.fixture(scope="session")
def real(build_dir, real_model):
    flags = ["--device", "cpu", "--served-model-name", "real", "--max-model-len", "512"]
    with serve(build_dir, real_model, *flags) as server:
        yield server


@pytest.fixture(scope="session")
def parrot_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parrot")
    write_tokenizer(folder)
    (folder / "chat_template.jinja").write_text(VERBATIM)
    return folder


@pytest.fixture
def start_parrot(build_dir, parrot_folder):
    """Starts a parrot server of the test's own."""
    return lambda *flags, env=None: run_parrot(build_dir, parrot_folder, *flags, env=env)


@pytest.fixture(scope="session")
def parrot(build_dir, parrot_folder):
    """A server whose model repeats the prompt, or the contents of the messages, and stops."""
    with run_parrot(build_dir, parrot_folder) as server:
        yield server
