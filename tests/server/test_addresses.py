import os
import socket
import tempfile
from pathlib import Path

import pytest
from server.helpers import (
    COMPLETIONS,
    ENDLESS,
    FAILING,
    assert_alive,
    ok,
    raw_post,
    refused,
    wait_for_load,
)
from support.server import launch


@pytest.fixture
def path():
    # That of `tmp_path` may be too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "quire.sock"


def reach(server, path):
    assert server.url == f"http+unix://{path}"
    server.url = "http://quire"
    server.connect_through(uds=str(path))


def test_a_unix_socket(start_parrot, path):
    with start_parrot("--uds", path) as server:
        reach(server, path)
        assert_alive(server)
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(path))
            client.sendall(raw_post(ENDLESS))
            wait_for_load(server, running=1)
        wait_for_load(server, running=0)
    assert not path.exists()


def test_a_stale_socket_is_replaced_and_a_failure_removes_it(start_parrot, path):
    with start_parrot("--uds", path) as server:
        server.process.kill()
    assert path.is_socket()
    with start_parrot("--uds", path) as server:
        reach(server, path)
        refused(server.post(COMPLETIONS, prompt="x", seed=FAILING), None, 500)
        assert server.process.wait(10) == 1
    assert not path.exists()


def assert_refused(build_dir, folder, path, message):
    with launch(build_dir, folder, "--uds", path) as server:
        assert server.process.wait(10) == 1
        assert message in server.log()


def test_the_socket_of_a_server_that_is_loading_is_left_alone(build_dir, folder, path):
    os.mkfifo(folder / "slow.jinja")
    with launch(
        build_dir, folder, "--uds", path, "--chat-template", folder / "slow.jinja"
    ) as first:
        with open(folder / "slow.jinja", "w"):
            assert_refused(build_dir, folder, path, "Address already in use")
            assert path.is_socket()
            first.process.terminate()
            assert first.process.wait(5) == 0
        assert not path.exists()


def test_paths_that_will_not_do(build_dir, tmp_path, path):
    assert_refused(build_dir, tmp_path, path, "has no")
    assert not path.exists()
    path.write_text("precious")
    assert_refused(build_dir, tmp_path, path, "Address already in use")
    assert path.read_text() == "precious"
    assert_refused(build_dir, tmp_path, path.with_name("x" * 200), "at most 107 bytes")


@pytest.mark.parametrize("root", ["/llm/a", "llm/a/"])
def test_a_root_path(start_parrot, root):
    with start_parrot("--root-path", root, "--api-key", "k") as server:
        assert server.get("/llm/a/health").status_code == 200
        assert server.get("/llm/a/v1/models").status_code == 401
        server.http.headers["X-Api-Key"] = "k"
        for prefix in ("", "/llm/a"):
            ok(server.post(prefix + COMPLETIONS, prompt="x"))
        for wrong in ("/llm/ahealth", "/llm/health", "/llm"):
            refused(server.get(wrong), None, 404)
