import json
from functools import cache
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from text.tokenizer.probe import Probe
from tokenizers import Tokenizer

from text.tokenizer import families


@pytest.fixture(scope="session")
def write_folder(tmp_path_factory):
    """Writes each keyword as NAME.json, unless it is bytes already, and gives the folder."""

    def write(**files):
        folder = tmp_path_factory.mktemp("tokenizer")
        for name, content in files.items():
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            (folder / f"{name}.json").write_bytes(data)
        return folder

    return write


@pytest.fixture(scope="session")
def family_folder(write_folder):
    @cache
    def folder(name):
        if name in families.TRAINED:
            return write_folder(tokenizer=families.TRAINED[name]())
        repository = (families.ON_THE_HUB | families.ENCODERS)[name]
        patterns = ["*.json", "merges.txt", "vocab.txt"]
        return Path(snapshot_download(repository, allow_patterns=patterns, ignore_patterns="*/*"))

    return folder


@pytest.fixture
def open_probe(build_dir):
    probes = []

    def start(folder):
        probes.append(Probe(build_dir / "tests" / "tokenizer_probe", folder))
        return probes[-1]

    yield start
    for probe in probes:
        probe.close()


@pytest.fixture
def load_both(open_probe, family_folder, write_folder):
    """Gives Quire's tokenizer and the library's, for a family's name or a tokenizer.json."""

    def load(source):
        named = isinstance(source, str)
        folder = family_folder(source) if named else write_folder(tokenizer=source)
        return open_probe(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))

    return load
