"""What `./run package` has put in dist/, and an install from Git, away from the checkout."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from support import server
from support.package import ROOT

PYTHON = os.environ.get("PYTHON", "python3")
PRESENT_EVERYWHERE = r"lib(c|m|z|dl|rt|pthread|resolv|gcc_s|stdc\+\+|cublasLt)\.so"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


def run(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, (done.stdout + done.stderr)[-5000:]
    return done.stdout + done.stderr


def newest(pattern):
    file = max(ROOT.glob("dist/" + pattern), key=lambda file: file.stat().st_mtime)
    assert file.stat().st_size < 100e6
    return file


def check_self_contained(folder):
    binaries = [
        *folder.rglob("bin/quire"),
        *folder.rglob("libquire*.so"),
        *folder.rglob("_native*"),
    ]
    binaries = [file for file in binaries if file.name != "libquire_ucx.so"]  # It uses the host's.
    assert len(binaries) >= 2
    for name, path in re.findall(r"(\S+) => (\S+)", run("ldd", *binaries)):
        assert re.match(PRESENT_EVERYWHERE, name) or Path(path).resolve().is_relative_to(folder)


def check_serves(program, model):
    with server.run([program, "serve", model, "--host", "127.0.0.1", "--port", 0]) as running:
        running.wait_until_ready()
        reply = running.post("/v1/completions", prompt="The capital of France is", temperature=0)
        assert "Paris" in reply.json()["choices"][0]["text"]
        assert "<title>Quire" in running.get("/").text


def check_install(source, model):
    run(PYTHON, "-m", "venv", "venv")
    run("venv/bin/pip", "install", source)
    assert "torch" not in run("venv/bin/pip", "list")
    shutil.copy(ROOT / "examples/generate.py", ".")
    assert "Paris" in run("venv/bin/python", "generate.py", model)
    check_serves("venv/bin/quire", model)
    return next(Path("venv").resolve().glob("lib/*/site-packages"))


def test_the_wheel(real_model):
    packages = check_install(newest("*.whl"), real_model)
    check_self_contained(packages)
    assert (packages / "quire/py.typed").exists()
    for module in packages.glob("quire/libquire_cuda.so"):
        assert "$ORIGIN/../nvidia/cu13/lib" in run("patchelf", "--print-rpath", module)


def test_an_install_from_git(real_model):
    packages = check_install(f"git+file://{ROOT}", real_model)

    # As if the distribution's package had been removed since.
    (module,) = packages.glob("quire/_native*")
    fmt = re.search(r"libfmt\S+", run("patchelf", "--print-needed", module))[0]
    run("patchelf", "--replace-needed", fmt, "libfmt.so.0", module)
    assert "apt-get install libfmt-dev" in run("venv/bin/quire", "--version", status=1)


def test_a_build_names_the_packages_that_it_lacks():
    hidden = ["-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_spdlog=ON"]
    output = run("cmake", ROOT, "-B", "build", *hidden, status=1)
    assert "sudo apt-get install libfmt-dev libspdlog-dev" in output


def test_the_tarball(real_model, tmp_path):
    with tarfile.open(newest("*.tar.gz")) as archive:
        archive.extractall("a place")
    (tree,) = (tmp_path / "a place").iterdir()
    tree = tree.rename(tmp_path / "another")
    check_self_contained(tree)
    check_serves(tree / "bin/quire", real_model)
    run("cmake", ROOT / "examples/cpp", "-B", "ask", "-GNinja", f"-DCMAKE_PREFIX_PATH={tree}")
    run("cmake", "--build", "ask")
    assert "Paris" in run("ask/ask", real_model, "What is the capital of France?")
