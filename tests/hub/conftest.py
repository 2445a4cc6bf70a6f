import json
import os
import random
import subprocess
from pathlib import Path

import pytest
from hub.mock_hub import NAME, MockHub


@pytest.fixture
def model_files():
    """The files that a model needs. Its shards are a.safetensors and b.safetensors."""
    noise = random.Random(0).randbytes
    index = {"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}}
    return {
        "config.json": b'{"model_type": "llama"}',
        "tokenizer.json": b'{"model": {}}',
        "additional_chat_templates/tool use.jinja": b"{{ tools }}",
        "chat_template.jinja": b"",
        "model.safetensors.index.json": json.dumps(index).encode(),
        "a.safetensors": noise(300_000),
        "b.safetensors": noise(200_000),
    }


@pytest.fixture
def hub(model_files):
    extras = ["README.md", "pytorch_model.bin", "consolidated.safetensors", "onnx/config.json"]
    with MockHub() as server:
        server.publish({name: name.encode() for name in extras} | model_files)
        yield server


class Resolver:
    """Runs hub::resolve in a process whose home is a scratch folder."""

    def __init__(self, program, home, endpoint):
        self.program = program
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.folder = self.cache / "models--heron--tiny"
        self.env = {k: v for k, v in os.environ.items() if k.endswith("SAN_OPTIONS")}
        self.env |= {"HOME": str(home), "HF_ENDPOINT": endpoint + "/"}
        self.log = ""

    def start(self, name=NAME, files="all", revision="main", env=None, **options):
        settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        variables = self.env | {key: str(value) for key, value in (env or {}).items()}
        command = [self.program, name, files, revision]
        return subprocess.Popen(command, env=variables, cwd=self.home, **settings)

    def finish(self, process, status=0):
        try:
            output, self.log = process.communicate(timeout=60)
        finally:
            process.kill()
        assert process.returncode == status, self.log
        return Path(output.strip())

    def __call__(self, *args, **options):
        return self.finish(self.start(*args, **options))

    def error(self, *args, **options):
        self.finish(self.start(*args, **options), status=1)
        return self.log.splitlines()[-1]


@pytest.fixture
def resolve(build_dir, tmp_path, hub):
    return Resolver((build_dir / "tests/resolve_model").resolve(), tmp_path, hub.url)
