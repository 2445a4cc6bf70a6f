"""Code for a wider instruction set must be reachable only through its table of kernels."""

import platform
import re
import subprocess

import pytest


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has wider kernels")
def test_the_linker_can_see_no_function_with_avx_instructions(build_dir):
    library = build_dir / "src/backends/cpu/libquire_cpu.a"

    def output_of(*command):
        return subprocess.run(
            [*command, library], capture_output=True, text=True, check=True
        ).stdout

    wide = set()
    for function in output_of("objdump", "--disassemble", "--no-show-raw-insn").split("\n\n"):
        name = re.match(r"[0-9a-f]+ <(.+)>:", function)
        if name and re.search(r":\tv[a-z]", function):
            wide.add(name[1])
    visible = output_of("nm", "--extern-only", "--defined-only", "--just-symbols").split()

    assert len(wide) > 50
    assert wide.isdisjoint(visible)
