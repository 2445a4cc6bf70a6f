"""What the stages share: the program, the model's files and the sizes of the workloads."""

import random
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.checkpoint import write_checkpoint
from harness.gguf import write_gguf
from harness.gguf_types import FILE_TYPES
from harness.load import run_load
from harness.plan import SHAPES, read_config
from harness.server import Server
from harness.tokenizer import write_tokenizer


@dataclass
class Setting:
    quire: Path
    out: Path
    scratch: Path
    tiny: bool
    wanted_threads: int  # 0 leaves it to Quire.
    rounds: int
    weights: str = "bf16"  # Of the GGUF file.

    def length(self, tokens: int) -> int:
        return max(4, tokens // 16) if self.tiny else tokens

    @cached_property
    def folder(self) -> Path:
        shape = SHAPES / ("tiny" if self.tiny else "qwen3-0.6b")
        folder = self.scratch / shape.name
        folder.mkdir()
        write_checkpoint(folder, shape)
        write_tokenizer(folder, read_config(shape)["vocab_size"])
        return folder

    @cached_property
    def gguf(self) -> Path:
        file = self.scratch / "model.gguf"
        write_gguf(file, self.folder, FILE_TYPES[self.weights])
        return file

    @property
    def model(self) -> Path:
        """For the servers that read both kinds."""
        return self.folder if self.weights == "bf16" else self.gguf

    @cached_property
    def threads(self) -> int:
        """For every server. Quire's own choice follows the cores, the affinity and the quota."""
        with closing(self.start_quire()) as server:
            return server.threads()

    def start_quire(self) -> Server:
        flags = ("--device", "cpu", "--threads", str(self.wanted_threads))
        return Server(self.quire, self.folder, flags, self.out / "quire.log")

    def load(self, url: str, clients: int, prompt: int, output: int) -> dict[str, Any]:
        """One greedy request from each client, with prompts that no server has seen."""
        flags = ("--base-url", url, "--temperature", 0, "--seed", random.getrandbits(62))
        return run_load(self.quire, clients, prompt, output, *flags)
