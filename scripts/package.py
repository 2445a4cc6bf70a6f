#!/usr/bin/env python3
"""Makes a package that carries its libraries, in dist/. Called by ./run.

package.py tarball BUILD_FOLDER
package.py wheel WHEEL            from one that pip has built. It needs auditwheel and wheel.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

DIST = Path(__file__).resolve().parents[1] / "dist"

# These fit the machine's hardware. UCX loads its transports from where it is installed.
DRIVERS = ("libcublasLt", "libcuda", "libucm", "libucp", "libucs", "libuct")
# Every Linux has these, and a process must have only one of each.
SYSTEM = ("libc", "libdl", "libgcc_s", "libm", "libpthread", "libresolv", "librt", "libstdc++")


def run(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True)


def binaries(tree: Path) -> list[Path]:
    files = (path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
    return [file for file in files if file.read_bytes().startswith(b"\x7fELF")]


def foreign_libraries(tree: Path) -> dict[str, Path]:
    """By the names that they are loaded under."""
    found = re.findall(r"(\S+) => (\S+)", run("ldd", *binaries(tree)))
    return {name: Path(path) for name, path in found if name.split(".")[0] not in DRIVERS + SYSTEM}


def copy_licences(libraries: dict[str, Path], folder: Path) -> None:
    headers = ("boost/version.hpp", "nlohmann/json.hpp")  # Their code is compiled in.
    for name in [*headers, *(library.resolve().name for library in libraries.values())]:
        package = run("dpkg-query", "--search", f"*/{name}").split(":")[0]
        (folder / package).mkdir(parents=True, exist_ok=True)
        shutil.copy(f"/usr/share/doc/{package}/copyright", folder / package)
    shutil.copytree("/usr/share/common-licenses", folder / "common-licenses")  # Those cite these.


def as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def make_tarball(build: Path, scratch: Path) -> Path:
    tree = scratch / "quire"
    run("cmake", "--install", build, "--strip", "--prefix", tree)
    version = run(tree / "bin/quire", "--version").split()[-1]
    libraries = foreign_libraries(tree)
    private = tree / "lib/quire"
    private.mkdir()
    for name, library in libraries.items():
        shutil.copy(library, private / name)
    for binary in binaries(tree):
        paths = ["$ORIGIN/" + os.path.relpath(private, binary.parent)]
        paths += ["/usr/local/cuda/lib64"] if binary.name == "libquire_cuda.so" else []
        run("patchelf", "--set-rpath", ":".join(paths), binary)
    copy_licences(libraries, tree / "share/doc/quire")

    name = f"quire-{version}-linux-{platform.machine()}"
    file = DIST / f"{name}.tar.gz"
    with tarfile.open(file, "w:gz") as archive:
        archive.add(tree, name, filter=as_root)
    return file


def make_wheel(wheel: Path, scratch: Path) -> Path:
    """auditwheel renames the libraries, so they cannot clash with those of other packages."""
    python = (sys.executable, "-m")
    run(*python, "wheel", "unpack", wheel, "--dest", scratch / "unpacked")
    (tree,) = (scratch / "unpacked").iterdir()
    copy_licences(foreign_libraries(tree), tree / "quire/licenses")
    run(*python, "wheel", "pack", tree, "--dest-dir", scratch)
    exclusions = [f"--exclude={name}.so*" for name in DRIVERS]
    run(*python, "auditwheel", "repair", *exclusions, "-w", scratch / "done", scratch / wheel.name)
    (done,) = (scratch / "done").iterdir()
    return Path(shutil.move(done, DIST / done.name))


def main() -> None:
    _, kind, source = sys.argv
    DIST.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        file = {"tarball": make_tarball, "wheel": make_wheel}[kind](Path(source), Path(scratch))
    print(f"{file}: {file.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
