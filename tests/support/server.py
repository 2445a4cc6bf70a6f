"""Runs `quire serve` for a test."""

import contextlib
import functools
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import httpx

TIMEOUT = 300


class Server:
    def __init__(self, process, log_file):
        self.process = process
        self.url = None
        self.http = httpx.Client(timeout=TIMEOUT, trust_env=False)
        self._log_file = log_file

    def log(self):
        return self._log_file.read_text(errors="replace")

    def wait_for_log(self, pattern):
        """The first match of `pattern` in the log, once there is one."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            over = self.process.poll() is not None or time.monotonic() > deadline
            if match := re.search(pattern, self.log()):
                return match
            if over:
                raise RuntimeError(f"the server never logged {pattern!r}:\n{self.log()}")
            time.sleep(0.01)

    def wait_until_ready(self):
        self.url = self.wait_for_log(r"Serving .* at (http\S+)\n")[1]

    def connect_through(self, **settings):
        """Takes the settings of an httpx transport, such as `verify` or `uds`."""
        self.http.close()
        transport = httpx.HTTPTransport(**settings)
        self.http = httpx.Client(timeout=TIMEOUT, trust_env=False, transport=transport)

    def has_library(self, name):
        return name in Path(f"/proc/{self.process.pid}/maps").read_text()

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def wakeups(self):
        tasks = Path(f"/proc/{self.process.pid}/task")
        threads = sorted(tasks.iterdir(), key=lambda thread: int(thread.name))
        if self.has_library("libtsan"):
            del threads[1]  # The sanitizer's own, which polls.
        lines = [line for t in threads for line in (t / "status").read_text().splitlines()]
        return sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)

    def stays_asleep(self):
        before = self.wakeups()
        time.sleep(0.5)
        return self.wakeups() == before

    def get(self, path):
        return self.http.get(self.url + path)

    def post(self, path, **json):
        return self.http.post(self.url + path, json=json)

    @functools.cached_property
    def client(self):
        import openai

        return openai.OpenAI(
            base_url=self.url + "/v1", api_key="unused", max_retries=0, http_client=self.http
        )


@contextlib.contextmanager
def run(command, env=None):
    """Starts a server, and does not wait for it."""
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | (env or {}),
        )
        server = Server(process, Path(log.name))
        try:
            yield server
        finally:
            server.http.close()
            process.terminate()
            try:
                process.wait(10)
            finally:
                process.kill()
        # A race or a leak does not stop the server, so only its log tells.
        assert not re.search(r"^SUMMARY: \w+Sanitizer", server.log(), re.M), server.log()[-20000:]


def launch(build_dir, model, *flags, env=None):
    """Runs `quire serve` on a free loopback port."""
    address = ["--host", "127.0.0.1", "--port", 0]
    return run([Path(build_dir) / "quire", "serve", model, *address, *flags], env)


@contextlib.contextmanager
def serve(build_dir, model, *flags, env=None):
    """A server that is ready. If it does not start, the RuntimeError holds its log."""
    with launch(build_dir, model, *flags, env=env) as server:
        server.wait_until_ready()
        yield server
