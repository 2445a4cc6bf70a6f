from concurrent.futures import ThreadPoolExecutor

import pytest
from server.helpers import (
    COMPLETIONS,
    ENDLESS,
    assert_alive,
    chunks,
    complete,
    metric,
    ok,
    refused,
    send,
    wait_for_load,
    wait_until,
)

DEV_MODE = {"VLLM_SERVER_DEV_MODE": "1"}
PROMPT = list(range(3, 43))


@pytest.fixture(scope="module")
def sleeper(start):
    with start("--enable-sleep-mode", "--block-size", 16, env=DEV_MODE) as server:
        yield server


def call(server, path):
    reply = server.post(path)
    assert (reply.status_code, reply.content) == (200, b"")


def assert_state(server, expected):
    assert ok(server.get("/is_sleeping")) == {"is_sleeping": expected != "awake"}
    for state in ("awake", "weights_offloaded", "discard_all"):
        assert metric(server, "engine_sleep_state", sleep_state=state) == (state == expected)


@pytest.mark.parametrize(
    ("query", "state"), [("", "weights_offloaded"), ("?level=2", "discard_all")]
)
def test_the_model_answers_the_same_after_sleeping(sleeper, query, state):
    before = complete(sleeper, PROMPT, logprobs=2)
    for _ in range(2):
        call(sleeper, "/sleep" + query)
        assert_state(sleeper, state)
    assert sleeper.get("/health").status_code == 200
    assert "asleep" in refused(sleeper.post(COMPLETIONS, prompt="x", stream=True), None, 503)
    for _ in range(2):
        call(sleeper, "/wake_up")
        assert_state(sleeper, "awake")
    assert complete(sleeper, PROMPT, logprobs=2) == before


def test_waking_needs_both_tags(sleeper):
    call(sleeper, "/sleep")
    for _ in range(2):
        call(sleeper, "/wake_up?tags=weights")
        assert_state(sleeper, "weights_offloaded")
    call(sleeper, "/wake_up?tags=kv%5Fcache")
    assert_state(sleeper, "awake")
    call(sleeper, "/sleep")
    call(sleeper, "/wake_up?tags=kv_cache&tags=weights")
    assert_alive(sleeper)


def test_sleeping_aborts_requests(sleeper):
    fields = {"prompt": "x", "max_tokens": 2000, "ignore_eos": True, "n": 8, "stream": True}
    with ThreadPoolExecutor() as pool:
        stream = pool.submit(sleeper.post, COMPLETIONS, **fields)
        wait_for_load(sleeper, running=8)
        call(sleeper, "/sleep")
        assert chunks(stream.result())[-1]["choices"][0]["finish_reason"] == "abort"
    call(sleeper, "/wake_up")
    assert_alive(sleeper)


def test_bad_parameters_change_nothing(sleeper):
    for query in ("level=3", "level=", "level=%", "mode=keep"):
        refused(sleeper.post("/sleep?" + query), query.split("=")[0])
    refused(sleeper.post("/wake_up?tags=weights,kv_cache"), "tags")
    assert_state(sleeper, "awake")


def test_resetting_the_prefix_cache(sleeper):
    def hits():
        before = metric(sleeper, "prefix_cache_hits_total")
        complete(sleeper, PROMPT, max_tokens=1)
        return metric(sleeper, "prefix_cache_hits_total") - before

    hits()
    assert hits() == 32
    wait_until(lambda: ok(sleeper.post("/reset_prefix_cache")) == {"success": True})
    assert hits() == 0


def test_the_cache_is_not_reset_under_a_request(start_parrot):
    with start_parrot(env=DEV_MODE) as server, send(server, ENDLESS):
        wait_for_load(server, running=1)
        assert ok(server.post("/reset_prefix_cache")) == {"success": False}
        forced = server.post("/reset_prefix_cache?reset_running_requests=true")
        refused(forced, "reset_running_requests")
        assert "--enable-sleep-mode" in refused(server.post("/sleep"), None)


def test_the_routes_are_off_by_default(parrot):
    for path in ("/sleep", "/wake_up", "/is_sleeping", "/reset_prefix_cache", "/load"):
        refused(parrot.post(path), None, 404)


def test_the_routes_need_the_key(start_parrot):
    with start_parrot("--api-key", "k", "--enable-server-load-tracking", env=DEV_MODE) as server:
        for path in ("/sleep", "/wake_up", "/is_sleeping", "/reset_prefix_cache", "/load"):
            assert server.post(path).status_code == 401


def test_load_counts_open_requests(start_parrot):
    def wait_for(load):
        wait_until(lambda: ok(server.get("/load")) == {"server_load": load})

    with start_parrot("--enable-server-load-tracking") as server:
        with send(server, ENDLESS | {"n": 3}), send(server, ENDLESS | {"stream": True}):
            refused(server.post(COMPLETIONS, prompt=[]), "prompt")
            assert_alive(server)
            wait_for(2)
        wait_for(0)
