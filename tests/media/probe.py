"""The other end of probe_media.cpp."""

import json
import os
import subprocess
import tempfile

import numpy as np


class Refused(Exception):
    """A quire::Error."""


class Probe:
    def __init__(self, program, env=None, **options):
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        variables = os.environ | {key: str(value) for key, value in (env or {}).items()}
        self.process = subprocess.Popen([program], env=variables, **pipes, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.process.communicate(timeout=10)
        finally:
            self.process.kill()
            self.log.close()

    def call(self, name, content, **request):
        request |= {"call": name, "bytes": len(content)}
        self.process.stdin.write(json.dumps(request).encode() + b"\n" + content)
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        self.log.seek(0)
        assert self.log.read() == b"", "nothing may be printed"
        self.facts = json.loads(line)
        if "error" in self.facts:
            raise Refused(self.facts["error"])
        return self.process.stdout.read(self.facts["bytes"])

    def pixels(self, name, content, **request):
        reply = self.call(name, content, **request)
        return np.frombuffer(reply, np.uint8).reshape(self.facts["shape"])

    def image(self, file, **request):
        return self.pixels("image", file, **request)

    def resize(self, pixels, size, resample):
        request = {"shape": pixels.shape, "size": size, "filter": resample}
        return self.pixels("resize", pixels.tobytes(), **request)

    def video(self, file, indices=(0,), **request):
        return self.pixels("video", file, indices=list(indices), **request)

    def audio(self, file, **request):
        return np.frombuffer(self.call("audio", file, **request), np.float32)

    def mel(self, samples, bands=80, rate=16000, window=400, hop=160):
        reply = self.call("mel", samples.tobytes(), bands=bands, rate=rate, window=window, hop=hop)
        return np.frombuffer(reply, np.float32).reshape(-1, bands)

    def fetch(self, url, **policy):
        return self.call("fetch", url.encode(), **policy)


def mutations(file, seed, count):
    """Damaged copies of a file. Half of the changes fall on its header."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        copy = bytearray(file)
        for _ in range(random.integers(1, 5)):
            at = random.integers(min(len(copy), random.choice([64, len(copy)])))
            copy[at] = random.choice([0, 1, 0x7F, 0xFF, random.integers(256)])
        yield bytes(copy[: random.integers(len(copy))] if random.random() < 0.1 else copy)
