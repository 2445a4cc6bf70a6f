import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from server.helpers import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    STUCK,
    chunks,
    connect,
    ok,
    raw_post,
    read_to_end,
    refused,
    send,
    user,
    wait_for_load,
    wait_until,
)


def begin_draining(server):
    server.process.terminate()
    wait_until(lambda: server.get("/health").status_code == 503)


def finish_reasons(events):
    choices = [choice for event in events for choice in event["choices"]]
    return sorted((c["index"], c["finish_reason"]) for c in choices if c["finish_reason"])


def test_open_requests_finish_and_new_ones_are_refused(start_parrot):
    fields = ENDLESS | {"max_tokens": 300}
    late = raw_post({"prompt": "xyz"}, "Connection: close")
    with ThreadPoolExecutor() as pool, start_parrot("--shutdown-timeout", 600) as server:
        sender = connect(server)
        sender.sendall(late[:-1])
        stream = pool.submit(server.post, COMPLETIONS, stream=True, **fields)
        whole = pool.submit(server.post, COMPLETIONS, **fields)
        wait_for_load(server, running=2)
        with connect(server):  # An idle connection holds nothing up.
            begin_draining(server)
            reply = server.post(COMPLETIONS, prompt="x")
            assert "shutting down" in refused(reply, None, 503)
            assert reply.headers["retry-after"] == "1"
            assert server.get("/metrics").status_code == 200
            sender.sendall(late[-1:])
            assert b'"text":"xyz"' in read_to_end(sender)
            assert finish_reasons(chunks(stream.result())) == [(0, "length")]
            assert ok(whole.result())["usage"]["completion_tokens"] == 300
            assert server.process.wait(10) == 0


@pytest.mark.parametrize("timeout", [0, 0.5])
@pytest.mark.parametrize("seed", [ENDLESS["seed"], STUCK])
def test_requests_that_outlast_the_timeout_end_cleanly(start_parrot, timeout, seed):
    chat = {"messages": user("x"), "ignore_eos": True, "seed": seed, "stream": True}
    scored = ENDLESS | {"stream": True, "n": 2, "echo": True, "logprobs": 1}
    flags = ["--shutdown-timeout", timeout, "--enable-server-load-tracking"]
    with ThreadPoolExecutor() as pool, start_parrot(*flags) as server:
        first = pool.submit(server.post, CHAT, **chat)
        wait_for_load(server, running=1)
        second = pool.submit(server.post, COMPLETIONS, **scored)
        server.wait_for_log('"POST /v1/completions" 200')
        whole = pool.submit(server.post, COMPLETIONS, **ENDLESS)
        wait_until(lambda: ok(server.get("/load")) == {"server_load": 3})
        began = time.monotonic()
        server.process.terminate()
        assert server.process.wait(10) == 0
        assert time.monotonic() - began >= timeout
        assert finish_reasons(chunks(first.result())) == [(0, "abort")]
        assert finish_reasons(chunks(second.result())) == [(0, "abort"), (1, "abort")]
        refused(whole.result(), None, 503)


def test_a_second_signal_does_not_wait(start_parrot):
    with start_parrot("--shutdown-timeout", 600) as server, send(server, ENDLESS):
        wait_for_load(server, running=1)
        begin_draining(server)
        server.process.terminate()
        assert server.process.wait(5) == 0


def test_a_client_that_does_not_read_holds_nothing_up(start_parrot):
    huge = {"prompt": "x" * 60_000, "echo": True, "n": 250, "max_tokens": 0}
    with start_parrot() as server, send(server, huge):
        server.wait_for_log('"POST /v1/completions" 200')
        server.process.terminate()
        assert server.process.wait(5) == 0


def test_a_silent_stream_gets_comments(start_parrot):
    with start_parrot("--sse-keep-alive-interval", 0.05) as server:
        assert ok(server.post(COMPLETIONS, **ENDLESS | {"max_tokens": 40}))
        stuck = ENDLESS | {"seed": STUCK, "stream": True}
        with server.http.stream("POST", server.url + COMPLETIONS, json=stuck) as reply:
            began, lines = time.monotonic(), reply.iter_lines()
            assert [next(lines) for _ in range(8)] == [": keep-alive", ""] * 4
            assert time.monotonic() - began > 0.05


@pytest.mark.parametrize(
    ("path", "fields", "endings"),
    [
        (
            "/v1/messages",
            {"messages": user("x" * 60_000), "max_tokens": 5000},
            {"message_stop", "error"},
        ),
        (
            "/v1/responses",
            {"input": "x" * 60_000},
            {"response.incomplete", "response.failed", "error"},
        ),
    ],
)
def test_streams_of_other_protocols_end_in_their_own_words(start_parrot, path, fields, endings):
    with (
        ThreadPoolExecutor() as pool,
        start_parrot() as server,
        send(server, ENDLESS | {"seed": STUCK}),
    ):
        wait_for_load(server, running=1)
        stream = pool.submit(server.post, path, model="parrot", stream=True, **fields)
        server.wait_for_log(f'"POST {path}" 200')
        server.process.terminate()
        assert re.findall("event: (.*)", stream.result().text)[-1] in endings
