import subprocess
from pathlib import Path

import pytest
from support.package import BUILD_FOLDER


@pytest.fixture(scope="session")
def build_dir():
    return BUILD_FOLDER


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


@pytest.fixture(scope="session")
def pem(tmp_path_factory):
    """A folder with NAME.crt, self-signed for 127.0.0.1, and NAME.key, for three names."""
    folder = tmp_path_factory.mktemp("pem")
    for name in ("server", "client", "stranger"):
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
            f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
            f" -keyout {name}.key -out {name}.crt"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder
