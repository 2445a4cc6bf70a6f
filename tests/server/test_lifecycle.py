import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from server.helpers import (
    COMPLETIONS,
    ENDLESS,
    FAILING,
    STUCK,
    assert_alive,
    chunks,
    connect,
    metric,
    ok,
    raw_post,
    read_to_end,
    refused,
    run_parrot,
    send,
    wait_for_load,
    wait_until,
)
from support.checkpoints import edit_json
from support.server import launch

# Far more work than a test lasts, with `--max-model-len 100000`.
LONG = {"prompt": "Rain", "max_tokens": 90_000, "ignore_eos": True}
LONG_PREFILL = {"prompt": [5] * 90_000, "max_tokens": 1}


@pytest.fixture
def start_long(start, folder):
    edit_json(folder / "config.json", max_position_embeddings=100_000)
    return lambda *flags: start(*flags, folder=folder)


def test_a_disconnect_aborts(start_long):
    with start_long("--max-num-seqs", "1", "--max-num-batched-tokens", "128") as server:
        for fields in (LONG, LONG | {"stream": True}, LONG_PREFILL):
            with send(server, fields):
                wait_for_load(server, running=1)
                with send(server, fields):
                    wait_for_load(server, running=1, waiting=1)
                wait_for_load(server, running=1)
            wait_for_load(server, running=0)
        assert metric(server, "request_success_total", finished_reason="abort") == 6
        assert_alive(server)
        wait_until(lambda: metric(server, "kv_cache_usage_perc") == 0)


def test_a_full_queue_gets_503(start_long):
    with start_long("--max-num-seqs", "1", "--max-num-queued-reqs", "2") as server:
        with send(server, LONG), send(server, LONG):
            wait_for_load(server, running=1, waiting=1)
            reply = server.post(COMPLETIONS, prompt="x", stream=True)
            refused(reply, None, 503)
            assert int(reply.headers["retry-after"]) >= 1
            assert server.get("/health").status_code == 200
        wait_for_load(server, running=0)
        assert_alive(server)


def test_a_full_queue_refuses_a_beam_search_but_cuts_none_short(start_long):
    beams = {"prompt": "x", "use_beam_search": True, "n": 2, "max_tokens": 300, "ignore_eos": True}
    with start_long("--max-num-queued-reqs", "4") as server, ThreadPoolExecutor() as pool:
        search = pool.submit(server.post, COMPLETIONS, **beams)
        wait_for_load(server, running=2)
        with send(server, LONG | {"n": 4}):
            assert [c["finish_reason"] for c in ok(search.result())["choices"]] == ["length"] * 2
            wait_for_load(server, running=4)
            refused(server.post(COMPLETIONS, **beams), None, 503)


def test_priority_goes_ahead_in_the_queue(start_long):
    with start_long("--max-num-seqs", "1", "--scheduling-policy", "priority") as server:
        blocker = send(server, LONG | {"priority": -5})
        wait_for_load(server, running=1)
        with send(server, LONG), ThreadPoolExecutor() as pool:
            wait_for_load(server, running=1, waiting=1)
            urgent = pool.submit(server.post, COMPLETIONS, prompt="x", priority=-1)
            wait_for_load(server, running=1, waiting=2)
            blocker.close()
            ok(urgent.result(timeout=30))


def test_probes_answer_under_load(start_long):
    with start_long("--max-num-seqs", "2") as server:
        blocker = send(server, LONG | {"n": 2})
        wait_for_load(server, running=2)
        streams = [connect(server) for _ in range(64)]
        for stream in streams:
            stream.sendall(raw_post({"prompt": "x", "stream": True}, "Connection: close"))
        wait_for_load(server, running=2, waiting=64)
        for path in ("/health", "/metrics"):
            assert server.get(path).elapsed.total_seconds() < 1
        blocker.close()
        assert all(b"data: [DONE]" in read_to_end(stream) for stream in streams)


def test_a_slow_template_holds_up_nobody_else(start):
    spin = "{% for i in range(2000) %}{% for j in range(2000) %}{% endfor %}{% endfor %}x"
    with start("--chat-template", spin) as server, ThreadPoolExecutor() as pool:
        slow = pool.submit(server.post, "/tokenize", messages=[{"role": "user"}])
        served = 0
        while not slow.done():
            assert_alive(server)
            served += 1
        assert served > 2 and slow.result().status_code in (200, 400)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_loading(build_dir, folder, number):
    # Opening a pipe that nobody writes to is a load that never ends.
    os.mkfifo(folder / "slow.jinja")
    with launch(build_dir, folder, "--chat-template", folder / "slow.jinja") as server:
        with open(folder / "slow.jinja", "w"):
            server.process.send_signal(number)
            assert server.process.wait(5) == 0
        assert "Serving" not in server.log()


def test_a_signal_during_a_long_step(build_dir, parrot_folder):
    with run_parrot(build_dir, parrot_folder) as server, send(server, ENDLESS | {"seed": STUCK}):
        wait_for_load(server, running=1)
        server.process.terminate()
        assert server.process.wait(5) == 0


def test_a_signal_with_connections_open_frees_the_port(start_long):
    with start_long() as server, send(server, LONG | {"stream": True}), connect(server):
        wait_for_load(server, running=1)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(5) == 0
        with start_long("--port", server.url.rsplit(":", 1)[1]) as successor:
            assert successor.url == server.url
            assert_alive(successor)


@pytest.mark.parametrize(
    ("flags", "warns"),
    [([], False), (["--host", "0.0.0.0"], True), (["--host", "0.0.0.0", "--api-key", "k"], False)],
)
def test_a_port_in_use_is_reported_before_the_model_is_read(build_dir, tmp_path, flags, warns):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        with launch(build_dir, tmp_path, "--port", port, *flags) as server:
            assert server.process.wait(10) != 0
            assert f":{port}: Address already in use" in server.log()
            assert ("all interfaces with no API key" in server.log()) == warns


@pytest.mark.parametrize("just_used", [False, True])
def test_a_server_that_is_loading_holds_its_port(build_dir, folder, just_used):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
        if just_used:
            with socket.create_connection(("127.0.0.1", port)):
                free.accept()[0].close()
    os.mkfifo(folder / "slow.jinja")
    flags = ["--port", port, "--chat-template", folder / "slow.jinja"]
    with launch(build_dir, folder, *flags), open(folder / "slow.jinja", "w"):
        with launch(build_dir, folder, *flags) as second:
            assert second.process.wait(10) != 0
            assert f":{port}: Address already in use" in second.log()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))


def test_an_engine_failure_ends_requests_and_then_the_process(build_dir, parrot_folder):
    with run_parrot(build_dir, parrot_folder) as server, ThreadPoolExecutor() as pool:
        stream = pool.submit(server.post, COMPLETIONS, stream=True, n=2, **ENDLESS)
        wait_for_load(server, running=2)
        assert "no more" in refused(server.post(COMPLETIONS, prompt="x", seed=FAILING), None, 500)
        assert server.get("/health").status_code == 503
        refused(server.post(COMPLETIONS, prompt="x"), None, 503)
        assert chunks(stream.result())[-1]["error"]["type"] == "InternalServerError"
        assert server.process.wait(10) == 1


def test_an_idle_server_sleeps(start):
    with start("--threads", "2") as server:
        assert_alive(server)
        wait_until(server.stays_asleep, seconds=5)
