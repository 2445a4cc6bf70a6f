import functools
import shutil
import subprocess

import pytest
from media.probe import Probe


@pytest.fixture(scope="session")
def new_probe(build_dir):
    return functools.partial(Probe, (build_dir / "tests/probe_media").resolve())


@pytest.fixture(scope="module")
def probe(new_probe):
    with new_probe() as running:
        yield running


@pytest.fixture(scope="session")
def ffmpeg(tmp_path_factory):
    """Runs it on an input, which is bytes or a filter that makes one. Gives the output."""
    if not shutil.which("ffmpeg"):
        pytest.skip("there is no ffmpeg")
    folder = tmp_path_factory.mktemp("ffmpeg")

    def run(source, options, before=""):
        if isinstance(source, bytes):
            (folder / "in").write_bytes(source)
        source = "-i in" if isinstance(source, bytes) else f"-f lavfi -i {source}"
        command = f"ffmpeg -nostdin -y -v error {before} {source} {options} out"
        subprocess.run(command.split(), cwd=folder, check=True)
        return (folder / "out").read_bytes()

    return run
