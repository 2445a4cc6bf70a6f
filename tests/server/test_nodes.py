"""Ranks on several hosts. Two network namespaces stand for them."""

import contextlib
import os
import shutil
import socket
import subprocess
import time

import pytest
from server.load import under_load
from support.accuracy import HAS_GPU, Oracle, ask, compare, flags_for
from support.checkpoints import write_checkpoint
from support.ranks import eventually, is_running, on_ranks, rank_processes
from support.server import run

ADDRESSES = ["192.0.2.1", "192.0.2.2"]
LIMITS = ["--max-num-batched-tokens", 200, "--kv-cache-memory-bytes", "200M"]


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


@pytest.fixture
def hosts():
    """The names of two namespaces, which reach each other and nothing else."""
    names = [f"quire-{os.getpid()}-{index}" for index in range(2)]
    with contextlib.ExitStack() as made:
        for name in names:
            if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name]).returncode:
                pytest.skip("needs iproute2, and the right to make network namespaces")
            made.callback(ip, "netns", "delete", name)
        ip(*f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}".split())
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "wire")
            for device in ("wire", "lo"):
                ip("-n", name, "link", "set", device, "up")
        yield names


@contextlib.contextmanager
def two_nodes(build_dir, hosts, folder, tmp_path, *flags):
    def node(index, *own):
        command = ["ip", "netns", "exec", hosts[index], build_dir / "quire", "serve", folder]
        place = ["--nnodes", 2, "--node-rank", index, "--master-addr", ADDRESSES[0]]
        return run([*command, *place, *LIMITS, *flags, *own])

    with node(1, "--headless") as second, node(0, "--uds", tmp_path / "http") as first:
        first.wait_for_log("Serving")
        first.url = "http://localhost"
        first.connect_through(uds=str(tmp_path / "http"))
        yield first, second


@pytest.mark.parametrize("target", ["float32", *(["cuda"] if HAS_GPU else [])])
@pytest.mark.parametrize("ranks", [{"tp": 2}, {"tp": 2, "pp": 2}])
def test_logprobs(build_dir, hosts, small_model, tmp_path, ranks, target):
    oracle = Oracle(small_model)
    prompts = oracle.random_prompts(1, 17, 333)
    flags = [*flags_for(target), *on_ranks(target, **ranks, nodes=2)]
    with two_nodes(build_dir, hosts, small_model, tmp_path, *flags) as (first, second):
        compare(oracle, target, prompts, ask(first, prompts))
        first.process.terminate()
        assert second.process.wait(5) == 1
        assert "the first node has gone" in second.log()


def test_the_cable_is_pulled(build_dir, hosts, small_model, tmp_path):
    nodes = two_nodes(build_dir, hosts, small_model, tmp_path, "--device", "cpu", "-tp", 2)
    with nodes as (first, second), under_load(first) as futures:
        ip("-n", hosts[1], "link", "set", "wire", "down")
        pulled = time.monotonic()
        for ending, ended in (future.result() for future in futures):
            assert "rank 1 (node 1) has stopped answering" in ending
            assert ended - pulled < 10
        assert first.get("/health").status_code == 503
        first.process.wait(5)
        second.process.wait(5)
        ranks = rank_processes(first) | rank_processes(second)
        eventually(lambda: not any(map(is_running, ranks.values())), 1)


def test_a_node_that_does_not_match_is_refused(build_dir, small_model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        build_dir / "quire",
        "serve",
        "--device",
        "cpu",
        "--nnodes",
        2,
        "--master-port",
        port,
    ]

    def second_node(folder, *flags):
        with run([*command, "--model", folder, "--node-rank", 1, "--headless", *flags]) as node:
            assert node.process.wait(20) == 1
            return node.log()

    with run([*command, "--model", small_model, "-tp", 2, "--uds", tmp_path / "http"]) as first:
        first.wait_for_log("Waiting at")
        with socket.create_connection(("127.0.0.1", port)) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
            first.wait_for_log("not a node of Quire")
        assert "-tp 2 -pp 1 -dp 1 --nnodes 2, and another" in second_node(small_model, "-pp", 2)

        retrained = write_checkpoint(tmp_path / "other", dtype="float16", rope_theta=50000.0)
        second_node(retrained, "-tp", 2)
        assert first.process.wait(5) == 1
        assert "rank 1 (node 1) has another model" in first.log()
