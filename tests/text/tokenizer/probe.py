"""Quire's tokenizer, as the program tokenizer_probe offers it."""

import json
import random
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

    def encode_input(self, *texts, **options):
        """Gives the ids and their token types."""
        result = self.ask("encode_input", texts=texts, **options)
        ids, start = result["ids"], result["type_one_start"]
        assert start is None or start < len(ids)
        return ids, [int(start is not None and at >= start) for at in range(len(ids))]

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


def assert_same_as_auto_tokenizer(probe, reference, texts, seed=0):
    """Each text alone and in a pair, whole and truncated."""
    assert probe.eos == reference.eos_token_id
    rng = random.Random(seed)
    for text in texts:
        for special in (True, False):
            ids = reference.encode(text, add_special_tokens=special)
            assert probe.encode(text, add=special) == ids, ascii(text[:500])
            assert probe.decode(ids, special) == reference.decode(ids, special), ascii(text[:500])

        add, most = rng.random() < 0.8, rng.randint(4, 90)
        keep, reference.truncation_side = rng.choice([("start", "right"), ("end", "left")])
        cut = {"most": most, "keep": keep}, {"max_length": most, "truncation": True}
        pair = [text, rng.choice(texts)]
        for given, (ours, theirs) in [([text], cut), (pair, cut), (pair, ({}, {}))]:
            # As a batch, because a lone call takes an empty second text for none.
            expected = reference(
                *([each] for each in given),
                add_special_tokens=add,
                return_token_type_ids=True,
                **theirs,
            )
            found = probe.encode_input(*given, add=add, **ours)
            wanted = expected["input_ids"][0], expected["token_type_ids"][0]
            assert found == wanted, (ours, ascii(given)[:1000])
