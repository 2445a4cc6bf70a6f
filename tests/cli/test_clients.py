"""`quire chat` and `quire complete`, against a server whose replies are scripted."""

import json
import os
import pty
import select
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

DONE = b"data: [DONE]\n\n"
HANG = object()


def event(document):
    return b"data: " + json.dumps(document, ensure_ascii=False).encode() + b"\r\n\r\n"


def says(text):
    return event({"choices": [{"text": text, "delta": {"content": text}}]})


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, *parts):
        self.send_response(status)
        self.end_headers()
        for part in parts:
            if part is HANG:
                self.rfile.read(1)  # Until the client hangs up.
            else:
                for byte in part:
                    self.wfile.write(bytes([byte]))

    def do_GET(self):
        self.reply(200, b'{"data": [{"id": "heron"}, {"id": "egret"}]}')

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body | {"path": self.path})
        self.reply(*self.server.script.pop(0))


@pytest.fixture
def api():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.script = [], []
        server.flag = f"--url=http://127.0.0.1:{server.server_port}/v1/"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def turns(request):
    return [(message["role"], message["content"]) for message in request["messages"]]


def test_a_pipe_gets_only_the_replies(quire, api):
    opening = event({"choices": [{"delta": {"role": "assistant", "content": None}}]})
    api.script = [
        (200, b": keep-alive\n\n", opening, says("ᚠ"), says("🪿"), DONE),
        (200, says("two"), DONE),
    ]
    result = quire("chat", api.flag, "--system-prompt", "Be brief.", stdin="Hé\r\n\nMore")
    assert (result.stdout, result.stderr) == ("ᚠ🪿\ntwo\n", "")
    last = api.requests[1]
    assert (last["path"], last["model"]) == ("/v1/chat/completions", "heron")
    assert turns(last) == [
        ("system", "Be brief."),
        ("user", "Hé"),
        ("assistant", "ᚠ🪿"),
        ("user", "More"),
    ]


def test_complete(quire, api):
    api.script = [(200, says(" and sea"), DONE)]
    assert (
        quire("complete", api.flag, "--model", "m", "--max-tokens", 3, "-q", "- Salt").stdout
        == " and sea\n"
    )
    expected = {
        "path": "/v1/completions",
        "model": "m",
        "prompt": "- Salt",
        "max_tokens": 3,
        "stream": True,
    }
    assert api.requests == [expected]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((400, b'{"error": {"message": "too long"}}'), "status 400: too long"),
        ((502, b"<html>\nBad gateway"), "status 502: <html> Bad gateway"),
        ((200, says("half")), "ended before it was complete"),
        ((200, says("half"), event({"error": {"message": "engine died"}}), DONE), "engine died"),
        ((200, b"data: {\n\n"), "not JSON"),
    ],
)
def test_a_failure_is_one_line_and_a_status(quire, api, reply, message):
    api.script = [reply]
    (line,) = quire("chat", api.flag, stdin="One\nTwo\n", status=1).stderr.splitlines()
    assert message in line


def test_a_terminal_survives_refusals_and_interruptions(build_dir, api):
    api.script = [
        (400, b'{"error": {"message": "too long"}}'),
        (200, says("on and on"), HANG),
        (200, says("plain\x1b[2J"), DONE),
    ]
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [build_dir / "quire", "chat", api.flag], stdin=terminal, stdout=terminal, stderr=terminal
    )

    def expect(text, after=b""):
        os.write(screen, after)
        shown = b""
        while text not in shown:
            assert select.select([screen], [], [], 30)[0], shown
            shown += os.read(screen, 1)

    try:
        expect(b"Using model: heron\r\nPlease enter a message for the chat model:\r\n> ")
        expect(b"too long\r\n> ", after=b"One\n")
        expect(b"on and on", after=b"Two\n")
        process.send_signal(signal.SIGINT)
        expect(b"\r\n> ")
        expect(b"plain [2J\r\n> ", after=b"Three\n")
        os.write(screen, b"\x04")
        assert process.wait(30) == 0
    finally:
        process.kill()
        os.close(screen)
        os.close(terminal)
    assert turns(api.requests[2]) == [("user", "Three")]
