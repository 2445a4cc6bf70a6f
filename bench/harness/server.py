"""A `quire serve` process on a free loopback port."""

import http.client
import json
import re
import subprocess
import time
from pathlib import Path
from typing import Any

TIMEOUT = 120


class Server:
    def __init__(self, quire: Path, model: Path, flags: tuple[str, ...], log: Path) -> None:
        """Returns once the server is ready."""
        self.model = model
        self.port = 0
        self._log = log
        command = [str(quire), "serve", str(model), "--host", "127.0.0.1", "--port", "0", *flags]
        with log.open("w") as file:
            self.started = time.monotonic()
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        try:
            self._wait_for(r"Loaded .* in ")
            self.loaded = time.monotonic()
            self.port = int(self._wait_for(r"Serving .* at http://127\.0\.0\.1:(\d+)\n")[1])
        except BaseException:
            self.close()
            raise
        self._connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def threads(self) -> int:
        return int(re.findall(r"(\d+) threads?\)", self._log.read_text())[0])

    def peak_resident_bytes(self) -> int:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])

    def is_running(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def exchange(self, path: str, body: bytes | None = None) -> bytes:
        method = "GET" if body is None else "POST"
        try:
            self._connection.request(method, path, body, {"Content-Type": "application/json"})
            response = self._connection.getresponse()
            reply = response.read()
        except (OSError, http.client.HTTPException):
            self._connection.close()  # The next exchange opens another.
            raise
        if response.status != 200:
            raise RuntimeError(f"{path} gave status {response.status}: {reply[:300]!r}")
        return reply

    def complete(self, **fields: Any) -> list[dict[str, Any]]:
        """The choices, in the order of the prompts."""
        reply = json.loads(self.exchange("/v1/completions", completion_body(**fields)))
        return sorted(reply["choices"], key=lambda choice: choice["index"])

    def _wait_for(self, pattern: str) -> re.Match[str]:
        while True:
            over = not self.is_running() or time.monotonic() > self.started + TIMEOUT
            text = self._log.read_text(errors="replace")
            if match := re.search(pattern, text):
                return match
            if over:
                raise RuntimeError(f"the server did not start: {last_line(text)}")
            time.sleep(0.002)


def completion_body(**fields: Any) -> bytes:
    greedy = {"temperature": 0, "ignore_eos": True}
    return json.dumps(greedy | fields, separators=(",", ":")).encode()


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
