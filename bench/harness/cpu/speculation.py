"""N-gram speculation on a real model, taking turns with a server that has none."""

import json
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from harness import markdown
from harness.cpu.setting import Setting
from harness.load import run_load
from harness.server import Server

MODEL = Path("HuggingFaceTB/SmolLM2-360M-Instruct")
CONFIG = {"method": "ngram", "prompt_lookup_min": 2, "prompt_lookup_max": 8}

CODE = """\
def read_orders(path):
    orders = []
    with open(path) as file:
        for line in file:
            name, count, price = line.strip().split(",")
            orders.append({"name": name, "count": int(count), "price": float(price)})
    return orders


def total_cost(orders):
    total = 0.0
    for order in orders:
        total += order["count"] * order["price"]
    return total


def print_report(path):
    orders = read_orders(path)
    for order in sorted(orders, key=lambda order: order["name"]):
        print(f"{order['name']:<20} {order['count']:>5} {order['price']:>8.2f}")
    print(f"Total: {total_cost(orders):.2f}")
"""
EDIT = (
    f"Rename the function total_cost to order_total. Give the whole code.\n\n```python\n{CODE}```"
)
STORY = "Write a short story about a lighthouse keeper."


def chat(prompt: str, tokens: int, answers: set[str]) -> Callable[[Server], float]:
    """Output tokens a second, from the request to the reply, with nothing in the prefix cache."""

    def measure(server: Server) -> float:
        messages = [{"role": "user", "content": prompt}]
        body = {"messages": messages, "temperature": 0, "max_tokens": tokens}
        body["cache_salt"] = str(time.time_ns())
        start = time.monotonic()
        reply = json.loads(server.exchange("/v1/chat/completions", json.dumps(body).encode()))
        seconds = time.monotonic() - start
        answers.add(reply["choices"][0]["message"]["content"])
        if len(answers) > 1:
            raise RuntimeError("speculation has changed an answer")
        return float(reply["usage"]["completion_tokens"] / seconds)

    return measure


def run(setting: Setting) -> str:
    def load(
        clients: int, requests: int, output: int, temperature: float
    ) -> Callable[[Server], float]:
        def measure(server: Server) -> float:
            flags = ("--base-url", server.url, "--max-concurrency", clients, "--seed", seed)
            sizes = (requests, setting.length(16), setting.length(output))
            results = run_load(setting.quire, *sizes, *flags, "--temperature", temperature)
            return float(results["output_throughput"])

        return measure

    workloads = {
        "An edit of code, 1 client": chat(EDIT, setting.length(300), set()),
        "A story, 1 client": chat(STORY, setting.length(150), set()),
        "Nothing accepted, 1 client": load(1, 1, 150, 2),
        "Saturated, 48 clients": load(48, 96, 32, 0.8),
    }
    model = setting.folder if setting.tiny else MODEL
    plain: tuple[str, ...] = ("--device", "cpu", "--threads", str(setting.wanted_threads))
    plain += ("--chat-template", "{{ messages[0].content }}") if setting.tiny else ()
    rows = []
    with ExitStack() as stack:
        servers = [
            stack.enter_context(closing(Server(setting.quire, model, flags, setting.out / log)))
            for flags, log in [
                (plain, "plain.log"),
                ((*plain, "-sc", json.dumps(CONFIG)), "ngram.log"),
            ]
        ]
        for name, measure in workloads.items():
            rates: list[list[float]] = [[], []]
            for turn in range(setting.rounds):
                seed = time.time_ns()  # Both servers get the same prompts.
                for which in (turn % 2, 1 - turn % 2):
                    rates[which].append(measure(servers[which]))
            ratios = [ours / theirs for theirs, ours in zip(*rates, strict=True)]
            print(f"{name}: {', '.join(f'{ratio:.3f}' for ratio in ratios)}", flush=True)
            medians = (f"{statistics.median(each):.1f}" for each in rates)
            rows.append((name, *medians, f"{statistics.median(ratios):.2f}"))
    return markdown.table(["Output tokens a second", "Plain", "N-gram", "Ratio"], rows)
