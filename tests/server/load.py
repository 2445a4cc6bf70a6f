"""Requests that are under way while something goes wrong."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

from support.ranks import eventually, metric


def random_prompt(seed, length=200):
    return random.Random(seed).choices(range(3, 500), k=length)


def outcome(server, seed):
    """The status or the last event of a long request, and when it came."""
    request = {"prompt": random_prompt(seed), "max_tokens": 1800, "ignore_eos": True, "n": 4}
    reply = server.post("/v1/completions", **request, stream=seed % 2 == 0)
    events = [line for line in reply.text.splitlines() if line.startswith("data: {")]
    return (events[-1] if events else f"{reply.status_code} {reply.text}"), time.monotonic()


@contextlib.contextmanager
def under_load(server, requests=8):
    """Gives futures of their outcomes, once all have reached an engine."""
    with ThreadPoolExecutor(requests) as pool:
        futures = [pool.submit(outcome, server, seed) for seed in range(requests)]
        states = ("num_requests_running", "num_requests_waiting")
        eventually(lambda: sum(sum(metric(server, state)) for state in states) == 4 * requests)
        yield futures
