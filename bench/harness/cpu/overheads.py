"""What Quire takes beyond the arithmetic: to start, to tokenize, and as the load grows."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from harness import markdown
from harness.checkpoint import list_tensors
from harness.cpu.setting import Setting
from harness.plan import read_config

REPOSITORY = Path(__file__).resolve().parents[3]
STARTS = 5


def seconds_for(action: Callable[[], object]) -> float:
    start = time.monotonic()
    action()
    return time.monotonic() - start


def startup(setting: Setting) -> str:
    def first_token() -> float:
        for file in setting.folder.iterdir():
            with file.open("rb") as stream:  # Into the page cache.
                while stream.read(1 << 24):
                    pass
        with closing(setting.start_quire()) as server:
            server.complete(prompt="The tide is", max_tokens=1)
            return time.monotonic() - server.started

    def usage() -> None:
        subprocess.run([setting.quire, "serve", "--help"], stdout=subprocess.DEVNULL, check=True)

    first = statistics.median(first_token() for _ in range(STARTS))
    helping = statistics.median(seconds_for(usage) for _ in range(STARTS))
    rows = [
        ("From the start of the process to the first token", f"{first:.2f} s"),
        ("`quire serve --help`", f"{1e3 * helping:.0f} ms"),
    ]
    return markdown.table(["Measure", "Result"], rows)


def tokenizing(setting: Setting) -> str:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    from tokenizers import Tokenizer  # Only this stage needs it.

    files = sorted([*REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("src/serv*/*.cpp")])
    text = "".join(file.read_text() for file in files)[: setting.length(400_000)]
    library = Tokenizer.from_file(str(setting.folder / "tokenizer.json"))
    body = json.dumps({"prompt": text}).encode()
    with closing(setting.start_quire()) as server:
        if json.loads(server.exchange("/tokenize", body))["tokens"] != library.encode(text).ids:
            raise RuntimeError("Quire and the library give different tokens")
        ways = {
            "Quire's `/tokenize`, HTTP included": lambda: server.exchange("/tokenize", body),
            "`tokenizers`, one thread": lambda: library.encode_batch_fast([text]),
        }
        turns = [[seconds_for(way) for way in ways.values()] for _ in range(STARTS)]
    rates = [
        len(text.encode()) / 1e6 / statistics.median(times) for times in zip(*turns, strict=True)
    ]
    return markdown.table(
        ["Tokenizer", "MB a second"],
        [(name, f"{rate:.1f}") for name, rate in zip(ways, rates, strict=True)],
    )


def scaling(setting: Setting) -> str:
    config = read_config(setting.folder)
    layers, head = config["num_hidden_layers"], config["head_dim"]
    tensors = list_tensors(config)
    in_layers = sum(s[0] * s[1] for name, s in tensors.items() if "layers" in name and len(s) == 2)
    weight_bytes = sum(file.stat().st_size for file in setting.folder.glob("*.safetensors"))

    def measure(clients: int, prompt: int, output: int) -> list[str]:
        with closing(setting.start_quire()) as server:
            setting.load(server.url, 1, 4, 1)
            seconds = setting.load(server.url, clients, prompt, output)["duration"]
            resident = server.peak_resident_bytes()
        tokens = prompt + output - 1
        products = tokens * in_layers + output * config["hidden_size"] * config["vocab_size"]
        products += tokens**2 * layers * config["num_attention_heads"] * head
        cache_bytes = clients * tokens * layers * config["num_key_value_heads"] * head * 4
        return [
            f"{clients} × {prompt}/{output}",
            f"{seconds:.2f}",
            f"{2e-9 * clients * products / seconds:.0f}",
            f"{(resident - weight_bytes - cache_bytes) / 1e6:.0f}",
        ]

    short, long = setting.length(400), setting.length(4000)
    cases = [(1, short, 1), (1, long, 1), (12, 16, 16), (120, 16, 16)]
    titles = ["Clients × input/output", "Seconds", "GFLOP/s", "Peak MB beyond weights and cache"]
    return markdown.table(titles, [measure(*case) for case in cases])
