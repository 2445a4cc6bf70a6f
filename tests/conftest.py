import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("QUIRE_BUILD_DIR", ROOT / "build"))


@pytest.fixture(scope="session")
def real_model():
    """The folder of a small, real chat model."""
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.txt", "*.jinja", "*.safetensors"]
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """The folder of a small Llama with random weights. Copy it before changing it."""
    from support.checkpoints import write_checkpoint

    return write_checkpoint(tmp_path_factory.mktemp("small_model"), rope_theta=50000.0)
