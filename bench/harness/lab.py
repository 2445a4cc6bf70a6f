"""What the stages share: one server at a time, the load client, and the file of results."""

import json
import random
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.load import run_load
from harness.plan import Plan, read_config
from harness.server import Server, last_line
from harness.tokenizer import write_tokenizer

Row = dict[str, Any]
Results = dict[str, dict[str, Row]]  # By stage, and then by the name of the row.

DUMMY_WEIGHTS = ("--load-format", "dummy")


class Lab:
    def __init__(self, quire: Path, out: Path, plan: Plan, wanted_rows: str | None) -> None:
        self.quire, self.out, self.plan = quire, out, plan
        self.failures = 0
        (out / "logs").mkdir(parents=True, exist_ok=True)
        self._file = out / "results.json"
        self.results: Results = json.loads(self._file.read_text()) if self._file.exists() else {}
        self._wanted_rows = wanted_rows
        self._stage = ""
        self._server: Server | None = None
        self._setup: tuple[Path, tuple[str, ...]] | None = None
        self._starts = 0
        self._scratch = tempfile.TemporaryDirectory()
        self._random = random.Random(0)  # Never reseeded, so no server sees a prompt twice.

    def run_stage(self, name: str, stage: Callable[["Lab"], None]) -> None:
        self._stage = name
        if self._wanted_rows is None or name not in self.results:
            self.results[name] = {}
        try:
            stage(self)
        except Exception as fault:
            self.failures += 1
            print(f"{name} failed: {fault!r}", flush=True)

    def row(self, name: str, measure: Callable[..., Row], *arguments: Any) -> None:
        """Saves what `measure(self, *arguments)` gives, or else why it failed."""
        if not re.search(self._wanted_rows or "", name):
            return
        try:
            row = measure(self, *arguments)
        except Exception as fault:
            self.failures += 1
            row = {"error": f"{type(fault).__name__}: {fault}"}
        self.results[self._stage][name] = row
        draft = self._file.with_suffix(".new")
        draft.write_text(json.dumps(self.results, indent=1) + "\n")
        draft.replace(self._file)
        shown = (f"{k} {round(v, 3) if isinstance(v, float) else v}" for k, v in row.items())
        print(f"{self._stage}, {name}: {', '.join(shown)}", flush=True)

    def start_server(self, model: Path, flags: tuple[str, ...]) -> Server:
        self.stop_server()
        self._starts += 1
        log = self.out / "logs" / f"{self._stage}-{self._starts}.log"
        tokenizer = ("--tokenizer", str(self._tokenizer(model)))
        self._server = Server(self.quire, model, flags + tokenizer + self.plan.server_flags, log)
        self._setup = (model, flags)
        return self._server

    def _tokenizer(self, model: Path) -> Path:
        """A shape has none, and detokenizing is part of the host's work."""
        size = read_config(model)["vocab_size"]
        folder = Path(self._scratch.name) / str(size)
        if not folder.exists():
            folder.mkdir()
            write_tokenizer(folder, size)
        return folder

    def has_server(self, shape: Path, flags: tuple[str, ...] = ()) -> bool:
        running = self._server is not None and self._server.is_running()
        return running and self._setup == (shape, DUMMY_WEIGHTS + flags)

    def server(self, shape: Path, flags: tuple[str, ...] = ()) -> Server:
        """A warm server with dummy weights. It is the one that is running, if that will do."""
        if self._server is not None and self.has_server(shape, flags):
            return self._server
        server = self.start_server(shape, DUMMY_WEIGHTS + flags)
        server.complete(prompt=self.prompts(shape, 1, self.plan.short), max_tokens=4)
        return server

    def stop_server(self) -> None:
        if self._server is not None:
            self._server.close()
        self._server = None

    def offline(self, kind: str, shape: Path, *flags: object) -> Row:
        """The results of `quire bench KIND`, which has the device to itself."""
        self.stop_server()
        self._starts += 1
        log = self.out / "logs" / f"{self._stage}-{self._starts}.log"
        file = log.with_suffix(".json")
        command: list[object] = [self.quire, "bench", kind, "--model", shape, *DUMMY_WEIGHTS]
        command += [*self.plan.server_flags, "--output-json", file, *flags]
        child = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
        log.write_text(child.stdout + child.stderr)
        if child.returncode != 0:
            raise RuntimeError(last_line(child.stderr))
        return json.loads(file.read_text())

    def prompts(self, shape: Path, count: int, length: int) -> list[list[int]]:
        tokens = range(read_config(shape)["vocab_size"])
        return [self._random.choices(tokens, k=length) for _ in range(count)]

    def load(self, server: Server, count: int, prompt: int, output: int, *flags: object) -> Row:
        """The detailed results of `quire bench serve`, all of whose requests ran in full."""
        target = ("--base-url", server.url, "--model", server.model)
        seed = ("--seed", self._random.getrandbits(62))
        return run_load(self.quire, count, prompt, output, *target, *seed, *flags, timeout=300)
