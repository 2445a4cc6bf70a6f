import contextlib
import socket
import ssl
import subprocess
import time

import httpx
import pytest
from server.helpers import (
    COMPLETIONS,
    ENDLESS,
    assert_alive,
    chunks,
    complete,
    connect,
    metric,
    raw_post,
    read_to_end,
    refused,
    wait_for_load,
    wait_until,
)
from support.server import launch


def trust(pem, identity=None):
    context = ssl.create_default_context(cafile=pem / "server.crt")
    if identity:
        context.load_cert_chain(pem / f"{identity}.crt", pem / f"{identity}.key")
    return context


@pytest.fixture
def start_secure(start_parrot, pem):
    @contextlib.contextmanager
    def start_secure(*flags):
        files = ["--ssl-certfile", pem / "server.crt", "--ssl-keyfile", pem / "server.key"]
        with start_parrot(*files, *flags) as server:
            server.connect_through(verify=trust(pem))
            yield server

    return start_secure


def send_securely(server, context, request, **settings):
    connection = context.wrap_socket(connect(server), server_hostname="127.0.0.1", **settings)
    connection.sendall(request)
    return connection


def test_replies_and_streams(start_secure):
    text = "The tide ran north. " * 2000
    with start_secure() as server:
        assert server.url.startswith("https://")
        assert complete(server, text, max_tokens=30_000)["text"] == text
        events = chunks(server.post(COMPLETIONS, prompt=text, max_tokens=30_000, stream=True))
        assert "".join(event["choices"][0]["text"] for event in events) == text
        refused(server.post("/nothing", padding="x" * 100_000), None, 404)
        wait_until(server.stays_asleep, seconds=5)


def test_pipelined_requests_and_a_proper_ending(start_secure, pem):
    first = raw_post(ENDLESS | {"max_tokens": 20})
    second = raw_post({"prompt": "xyz", "stream": True}, version="1.0")
    with start_secure() as server:
        connection = send_securely(server, trust(pem), first, suppress_ragged_eofs=False)
        connection.sendall(second)
        replies = read_to_end(connection)
        assert replies.count(b"HTTP/1.1 200") == 2 and replies.endswith(b"[DONE]\n\n")


def test_the_key_may_be_in_the_certificates_file(start_parrot, pem, tmp_path):
    both = tmp_path / "both.pem"
    both.write_text((pem / "server.key").read_text() + (pem / "server.crt").read_text())
    with start_parrot("--ssl-certfile", both) as server:
        server.connect_through(verify=trust(pem))
        assert_alive(server)


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_aborts(start_secure, pem, stream):
    with start_secure() as server:
        with send_securely(server, trust(pem), raw_post(ENDLESS | {"stream": stream})):
            wait_for_load(server, running=1)
        wait_for_load(server, running=0)


def test_a_goodbye_aborts_though_the_socket_stays_open(start_secure, pem):
    with start_secure() as server, send_securely(server, trust(pem), raw_post(ENDLESS)) as client:
        wait_for_load(server, running=1)
        client.setblocking(False)
        with contextlib.suppress(OSError):
            client.unwrap()
        wait_for_load(server, running=0)


def test_slow_and_plain_clients_are_closed_and_stall_nobody(start_secure, pem):
    with start_secure("--stall-ms", 1000) as server:
        began = time.monotonic()
        silent, half_hello, plain = (connect(server) for _ in range(3))
        half_hello.sendall(b"\x16\x03\x01\x02\x00\x01")
        plain.sendall(raw_post({"prompt": "x"}))
        half_request = send_securely(server, trust(pem), raw_post({"prompt": "x"})[:-1])
        assert_alive(server)
        for connection in (silent, half_hello, half_request, plain):
            with contextlib.suppress(ConnectionResetError):
                assert b"HTTP" not in read_to_end(connection)
        assert 1 <= time.monotonic() - began < 10


def test_a_client_that_stops_reading_is_dropped(start_secure, pem):
    bulky = raw_post(ENDLESS | {"n": 200, "stream": True, "request_id": "\0" * 512})
    with start_secure() as server, send_securely(server, trust(pem), bulky):
        wait_until(lambda: metric(server, "request_success_total", finished_reason="abort") == 200)
        assert_alive(server)


@pytest.mark.parametrize(
    ("demand", "admitted"),
    [(0, {None, "client", "stranger"}), (1, {None, "client"}), (2, {"client"})],
)
def test_client_certificates(start_secure, pem, demand, admitted):
    def passes(identity):
        server.connect_through(verify=trust(pem, identity))
        try:
            return server.get("/health").status_code == 200
        except (httpx.TransportError, ssl.SSLError):
            return False

    with start_secure("--ssl-ca-certs", pem / "client.crt", "--ssl-cert-reqs", demand) as server:
        assert set(filter(passes, [None, "client", "stranger"])) == admitted


def test_a_verified_client_can_resume_its_session(start_secure, pem):
    context, request = trust(pem, "client"), b"GET /health HTTP/1.1\r\n\r\n"
    with start_secure("--ssl-ca-certs", pem / "client.crt", "--ssl-cert-reqs", 2) as server:
        session = None
        for resumed in (False, True):
            with send_securely(server, context, request, session=session) as client:
                assert client.recv(4096).startswith(b"HTTP/1.1 200")
                assert client.session_reused == resumed
                session = client.session
                client.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ssl-keyfile server.key", "need --ssl-certfile"),
        ("--ssl-certfile none.crt", "No such file"),
        ("--ssl-certfile server.key", "server.key is not a readable PEM certificate"),
        ("--ssl-certfile server.crt", "no --ssl-keyfile"),
        ("--ssl-certfile server.crt --ssl-keyfile client.key", "mismatch"),
        ("--ssl-certfile server.crt --ssl-keyfile locked.key", "unencrypted"),
        ("--ssl-certfile server.crt --ssl-keyfile server.key --ssl-cert-reqs 2", "--ssl-ca-certs"),
        ("--ssl-certfile server.crt --ssl-keyfile server.key --ssl-ca-certs none.crt", "none.crt"),
        ("--ssl-certfile server.crt --ssl-keyfile server.key --ssl-ciphers ROT13", "ROT13"),
    ],
)
def test_bad_files_are_reported_before_the_model_is_read(build_dir, tmp_path, pem, flags, message):
    lock = "openssl pkey -in server.key -aes128 -passout pass:heron -out locked.key"
    subprocess.run(lock.split(), cwd=pem, check=True)
    words = [pem / word if "." in word else word for word in flags.split()]
    with launch(build_dir, tmp_path, *words) as server:
        assert server.process.wait(10) == 1
        assert message in server.log()
