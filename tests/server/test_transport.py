import http.client
import json
import re
import resource
import socket

import pytest
from server.helpers import (
    COMPLETIONS,
    ENDLESS,
    SLOW,
    assert_alive,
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

CLOSE = "Connection: close"


def exchange(server, data):
    connection = connect(server)
    connection.sendall(data)
    return read_to_end(connection)


def test_one_connection_carries_replies_streams_and_errors(parrot):
    connection = http.client.HTTPConnection(parrot.url.removeprefix("http://"))
    ports = set()
    for fields, status in (({}, 200), ({"stream": True}, 200), ({"n": 0}, 400), ({}, 200)):
        connection.request("POST", COMPLETIONS, json.dumps({"prompt": "x"} | fields))
        ports.add(connection.sock.getsockname())
        reply = connection.getresponse()
        assert reply.status == status and reply.read()
    connection.close()
    assert len(ports) == 1


def test_pipelined_requests_are_answered_in_order(parrot):
    first = raw_post({"prompt": "xxx", "seed": SLOW})
    replies = exchange(parrot, first + b"\r\n" + raw_post({"prompt": "z"}, CLOSE))
    assert re.findall(rb'"text":"(\w+)"', replies) == [b"xxx", b"z"]


def test_a_disconnect_is_seen_behind_a_pipelined_request(parrot):
    with send(parrot, ENDLESS) as connection:
        wait_for_load(parrot, running=1)
        connection.sendall(raw_post({"prompt": "z"}))
    wait_for_load(parrot, running=0)


def test_a_request_that_arrives_byte_by_byte(parrot):
    connection = connect(parrot)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in raw_post({"prompt": "xyz"}, CLOSE):
        connection.send(bytes([byte]))
    assert b'"text":"xyz"' in read_to_end(connection)


def test_expect_100_continue(parrot):
    head, body = raw_post({"prompt": "xyz"}, "Expect: 100-continue", CLOSE).split(b"\r\n\r\n")
    connection = connect(parrot)
    connection.sendall(head + b"\r\n\r\n")
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(body)
    assert b'"text":"xyz"' in read_to_end(connection)


def test_a_chunked_body(parrot):
    reply = parrot.http.post(parrot.url + COMPLETIONS, content=iter([b'{"prom', b'pt":"xyz"}']))
    assert ok(reply)["choices"][0]["text"] == "xyz"


def test_http_1_0_gets_a_stream_without_chunks(parrot):
    reply = exchange(parrot, raw_post({"prompt": "x", "stream": True}, version="1.0"))
    head, body = reply.split(b"\r\n\r\n")
    assert b"chunked" not in head and body.startswith(b"data: {") and body.endswith(b"[DONE]\n\n")


def test_head_gets_no_body(parrot):
    reply = exchange(parrot, f"HEAD /version?x=1 HTTP/1.1\r\n{CLOSE}\r\n\r\n".encode())
    assert reply.startswith(b"HTTP/1.1 200 OK") and reply.endswith(b"\r\n\r\n")
    assert b"Content-Length: %d\r\n" % len(parrot.get("/version").content) in reply


def test_unknown_paths_and_methods(parrot):
    refused(parrot.post("/v1/nothing", prompt="x"), None, 404)
    reply = parrot.get(COMPLETIONS)
    refused(reply, None, 405)
    assert reply.headers["allow"] == "POST"


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (b"POST /tokenize HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400),
        (b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 400),
        (b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nfffffff\r\n", 413),
        (b"POST /tokenize HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", 413),
        (b"GET /health HTTP/1.1\r\nCookie: " + b"x" * 100_000 + b"\r\n\r\n", 431),
    ],
    ids=range(7),
)
def test_what_is_not_http_or_too_large(parrot, data, status):
    assert exchange(parrot, data).startswith(b"HTTP/1.1 %d " % status)
    assert_alive(parrot)


def test_a_client_that_sends_all_of_an_oversized_body_still_gets_its_answer(parrot):
    assert "32 MiB" in refused(parrot.post(COMPLETIONS, prompt="x" * (33 << 20)), None, 413)


def test_a_client_that_stops_reading_is_dropped(parrot):
    def aborts():
        return metric(parrot, "request_success_total", finished_reason="abort")

    before = aborts()
    bulky = {"n": 200, "stream": True, "request_id": "\0" * 512}
    with send(parrot, ENDLESS | bulky) as connection:
        wait_until(lambda: aborts() == before + 200)
        assert b"[DONE]" not in read_to_end(connection)
    assert_alive(parrot)


def test_running_out_of_descriptors_is_survived(build_dir, parrot_folder):
    with run_parrot(build_dir, parrot_folder) as server:
        if server.has_library("libubsan"):
            pytest.skip("UBSan needs a spare descriptor to check an object's type")
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (32, 32))
        first, *others = [connect(server) for _ in range(64)]
        server.wait_for_log("Cannot accept connections")
        first.sendall(raw_post({"prompt": "xyz"}, CLOSE))
        assert b'"text":"xyz"' in read_to_end(first)
        for connection in others:
            connection.close()
        assert_alive(server)


def test_ipv6(start):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    with start("--host", "::1") as server:
        assert server.url.startswith("http://[::1]:")
        assert_alive(server)


def test_a_host_name(start):
    with start("--host", "localhost") as server:
        assert_alive(server)


def test_the_log_escapes_a_path(parrot):
    exchange(parrot, b'GET /caf\xc3\xa9"\xff\x9b\\n HTTP/1.1\r\nConnection: close\r\n\r\n')
    parrot.wait_for_log(re.escape('"GET /caf%C3%A9%22%FF%9B%5Cn" 404\n'))
