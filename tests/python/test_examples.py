"""The programs in examples/, with their real models."""

import re
import subprocess

import pytest
from support.package import ROOT

EXPECTED = {
    "extract.py": r"'year': 1889.*'year': 1964",
    "generate.py": r"France is' -> ' Paris",
    "rollouts.py": r"Step 0: [\d.]+ digits.*Step 2",
    "search.py": r"\A *\S+ The gravity of the Moon",
    "stream.py": r"Nile",
}


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/*.py")), ids=lambda file: file.name)
def test_python(python, real_model, file):
    process = python(file, real_model)
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    assert re.search(EXPECTED[file.name], out, re.S), out


def test_a_cmake_project_finds_the_installed_library(build_dir, real_model, tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("cmake", "--install", build_dir.resolve(), "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    run("cmake", ROOT / "examples/cpp", "-B", "ask", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "ask")
    assert "Paris" in run("ask/ask", real_model, "What is the capital of France?")


def test_the_benchmark_of_the_python_api(python):
    case = ["--shape", ROOT / "bench/shapes/tiny", "--rounds", 1, "--output-len", 4]
    out, err = python(ROOT / "bench/python_api.py", *case, "--device", "cpu").communicate(
        timeout=60
    )
    assert float(out.rpartition("rounds:")[2] or 0) > 0, err
