"""Quire's tokenizer, as the program tokenizer_probe offers it."""

import json
import subprocess
import tempfile


class Refused(Exception):
    """Quire threw an Error."""


class Probe:
    def __init__(self, program, folder):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [program, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log
        )
        try:
            loaded = self._receive()
        except Refused:
            self.close()
            raise
        self.size, self.eos, self.loading = loaded["size"], loaded["eos"], loaded["loading"]

    def close(self):
        self._process.communicate()
        self._log.close()

    def log(self):
        self._log.seek(0)
        return self._log.read()

    def ask(self, action, **fields):
        self._process.stdin.write(json.dumps({"action": action, **fields}).encode() + b"\n")
        self._process.stdin.flush()
        return self._receive()

    def encode(self, text, add=True):
        return self.ask("encode", text=text, add=add)

    def decode(self, ids, skip=False):
        return self.ask("decode", ids=ids, skip=skip)

    def stream(self, ids, prompt=(), skip=False):
        """One piece for each id, and one more from finish()."""
        return self.ask("stream", ids=ids, prompt=prompt, skip=skip)

    def _receive(self):
        line = self._process.stdout.readline()
        assert line, f"the probe ended with status {self._process.wait()}: {self.log()}"
        reply = json.loads(line)
        if "error" in reply:
            raise Refused(reply["error"])
        return reply["result"]


def assert_same_as_library(probe, library, texts):
    for text in texts:
        for special in (True, False):
            ids = library.encode(text, add_special_tokens=special).ids
            assert probe.encode(text, add=special) == ids, ascii(text[:500])
            decoded = library.decode(ids, skip_special_tokens=special)
            assert probe.decode(ids, skip=special) == decoded, ascii(text[:500])
