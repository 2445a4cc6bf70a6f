"""The servers that take turns: Quire, llama.cpp and its forks, vLLM, or any that has a URL."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.cpu.setting import Setting
from harness.server import last_line

MOST_TOKENS = 4352
START_TIMEOUT = 900


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_vllm(program: str) -> bool:
    return Path(program).name.startswith("vllm")


def usual_flags(program: str, setting: Setting, clients: int, tokens: int) -> list[object]:
    """What tells this kind of server the model, the threads and the size of the workload."""
    if Path(program).name.startswith("quire"):
        return ["serve", setting.model, "--device", "cpu", "--threads", setting.threads]
    if is_vllm(program):
        return ["serve", setting.model, "--max-model-len", setting.length(MOST_TOKENS)]
    sizes = ["--parallel", clients, "--ctx-size", clients * (tokens + 256)]
    return ["--model", setting.gguf, "--threads", setting.threads, *sizes]


def environment(program: str, threads: int) -> dict[str, str]:
    """vLLM has no flag for its threads, and by itself would leave a core unused."""
    if not is_vllm(program):
        return dict(os.environ)
    cores: dict[str, str] = {}
    for number in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{number}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(number), str(number))
    return {"VLLM_CPU_OMP_THREADS_BIND": ",".join(list(cores.values())[:threads]), **os.environ}


class Contender:
    """`where` is a URL, or a program with flags of its own. A program is paused between turns."""

    def __init__(self, name: str, where: str, setting: Setting) -> None:
        self.name, self.url = name, ""
        self._setting = setting
        self._words: list[str] = []
        self._flags: list[object] = []
        self._process: subprocess.Popen[bytes] | None = None
        if where.startswith(("http://", "https://")):
            self.url = where.rstrip("/").removesuffix("/v1")
        else:
            program, *own_flags = shlex.split(where)
            self._words = [os.path.abspath(shutil.which(program) or program), *own_flags]

    @property
    def starts_quickly(self) -> bool:
        return bool(self._words) and not is_vllm(self._words[0])

    def prepare(self, clients: int, tokens: int) -> None:
        """Starts the program, unless it runs with the flags that this workload needs."""
        if not self._words:
            return
        program, *own_flags = self._words
        flags = usual_flags(program, self._setting, clients, tokens)
        if flags == self._flags:
            return
        self.stop()
        self._flags, port = flags, free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._start([program, *flags, "--host", "127.0.0.1", "--port", port, *own_flags])

    def _start(self, command: list[object]) -> None:
        log = self._setting.out / f"{self.name.replace('/', '-')}.log"
        with log.open("w") as file:
            self._process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                cwd=self._setting.scratch,
                env=environment(self._words[0], self._setting.threads),
                start_new_session=True,
            )
        deadline = time.monotonic() + START_TIMEOUT
        while not self._is_healthy():
            if self._process.poll() is not None or time.monotonic() > deadline:
                ending = last_line(log.read_text(errors="replace"))
                raise RuntimeError(f"{self.name} did not start: {ending}")
            time.sleep(0.1)
        self._send(signal.SIGSTOP)

    @contextmanager
    def turn(self) -> Iterator[None]:
        self._send(signal.SIGCONT)
        try:
            yield
        finally:
            self._send(signal.SIGSTOP)

    def stop(self) -> None:
        self._send(signal.SIGKILL)
        if self._process is not None:
            self._process.wait()
        self._process, self._flags = None, []

    def _send(self, number: int) -> None:
        if self._process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def _is_healthy(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"{self.url}/health", timeout=10):
                return True
        except OSError:
            return False
