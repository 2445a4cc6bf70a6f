"""Holds `quire serve` under mixed traffic on loopback, and checks that it stays well."""

import argparse
import asyncio
import http.client
import json
import resource
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from traffic import CONTEXT, Traffic

sys.path.insert(0, str(Path(__file__).parents[1]))


from support.checkpoints import SMALL, write_tokenizer
from support.server import Server, serve

HEALTH_LIMIT = 0.1
PROBE_PAUSE = 0.02
# Of the last third of the run over the middle third.
GROWTH_LIMIT = 0.05
# A request that has taken this long is lost.
PATIENCE = 300

# With a smaller one the clients could not keep up, and their streams would not stay open.
MODEL = SMALL | {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "max_position_embeddings": CONTEXT,
}
FLAGS = """--device cpu --load-format dummy --threads 1 --max-num-seqs 256 --block-size 16
--num-gpu-blocks-override 256 --tool-call-parser hermes --disable-uvicorn-access-log
--structured-outputs-config.disable_any_whitespace true"""

Request = Callable[[], Awaitable[None]]


@dataclass
class Vitals:
    health_seconds: list[float] = field(default_factory=list)
    resident_mib: list[float] = field(default_factory=list)


def watch(url: str, pid: int, seconds: float) -> Vitals:
    """Runs in a process of its own, so that the clients' work is not counted as the server's."""
    vitals, end = Vitals(), time.monotonic() + seconds
    while (began := time.monotonic()) < end:
        probe = http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)
        probe.request("GET", "/health")
        healthy = probe.getresponse().status == 200
        vitals.health_seconds.append(time.monotonic() - began if healthy else float("inf"))
        probe.close()
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        vitals.resident_mib.append(pages * resource.getpagesize() / 2**20)
        time.sleep(PROBE_PAUSE)
    return vitals


async def client(traffic: Traffic, mix: list[Request], end: float, losses: Counter[str]) -> None:
    while time.monotonic() < end:
        request = traffic.random.choice(mix)
        try:
            await request()
            traffic.counts[request.__name__] += 1
        except Exception as fault:
            losses[f"{request.__name__}: {fault!r}"] += 1
            await asyncio.sleep(1)


async def drive(url: str, options: argparse.Namespace, losses: Counter[str]) -> Traffic:
    async with aiohttp.ClientSession(
        url, connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(PATIENCE)
    ) as session:
        traffic = Traffic(session, options.seed)
        streams: list[Request] = [traffic.constrained, traffic.tool_call]
        streams += [traffic.plain] * 18
        # The spare streams make up for those that are between two requests.
        mixes = [streams] * (options.streams + 50)
        others: list[Request] = [traffic.unstreamed, traffic.leave_running] * 40
        others += [traffic.leave_waiting, traffic.bad] * 10
        mixes += [[request] for request in others]
        end = time.monotonic() + options.seconds
        await asyncio.gather(*(client(traffic, mix, end, losses) for mix in mixes))
        return traffic


def metrics(server: Server) -> Counter[str]:
    totals: Counter[str] = Counter()
    for family in text_string_to_metric_families(server.get("/metrics").text):
        for sample in family.samples:
            totals[sample.name.removeprefix("vllm:")] += sample.value
    return totals


def soak(server: Server, options: argparse.Namespace) -> list[str]:
    """Prints the figures, and returns what went wrong."""
    losses: Counter[str] = Counter()
    with ProcessPoolExecutor(1) as pool:
        watching = pool.submit(watch, server.url, server.process.pid, options.seconds)
        traffic = asyncio.run(drive(server.url, options, losses))
        vitals = watching.result()
    time.sleep(1)  # The last aborts are on their way.
    totals = metrics(server)
    left = totals["num_requests_running"] + totals["num_requests_waiting"]
    health, third = sorted(vitals.health_seconds), len(vitals.resident_mib) // 3
    memory = [statistics.median(vitals.resident_mib[i * third :][:third]) for i in range(3)]

    print("Requests:", ", ".join(f"{n} {kind}" for kind, n in traffic.counts.most_common()))
    print(f"Lost or wrong: {losses.total()}")
    print(f"Most open streams: {traffic.most_streams}")
    print(f"Generated tokens: {totals['generation_tokens_total']:.0f}")
    print(f"Preemptions: {totals['num_preemptions_total']:.0f}")
    print(
        f"/health: median {statistics.median(health) * 1000:.1f} ms,"
        f" longest {health[-1] * 1000:.1f} ms, of {len(health)} probes"
    )
    print("Resident MiB in each third of the run:", ", ".join(f"{mib:.1f}" for mib in memory))

    checks = {
        "too few streams were open at once": traffic.most_streams >= options.streams,
        "/health was slow, or not 200": health[-1] <= HEALTH_LIMIT,
        "nothing was preempted": totals["num_preemptions_total"] > 0,
        "memory did not level off": memory[2] <= memory[1] * (1 + GROWTH_LIMIT),
        "requests or cache pages were left behind": left == totals["kv_cache_usage_perc"] == 0,
    }
    faults = [f"{count} times, {loss}" for loss, count in losses.most_common(10)]
    return faults + [fault for fault, passed in checks.items() if not passed]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("flags", nargs="*", help="more for the server, after --")
    options = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(MODEL))
        write_tokenizer(folder)
        with serve(options.build_dir, folder, *FLAGS.split(), *options.flags) as server:
            try:
                faults = soak(server, options)
            finally:
                if server.process.poll() is not None:
                    print(f"The server has died:\n{server.log()[-5000:]}")
    print("\n".join(f"FAILED: {fault}" for fault in faults) or "Passed")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
