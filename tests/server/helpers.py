import contextlib
import json
import re
import socket
import time
from urllib.parse import urlsplit

from support.server import run

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"

# The cues of tests/serving/parrot.h.
SLOW, STUCK, FAILING = 1000, 2000, 3000
ENDLESS = {"prompt": "Rain", "max_tokens": 60000, "ignore_eos": True, "seed": SLOW}


@contextlib.contextmanager
def run_parrot(build_dir, folder, *flags, env=None):
    with run([build_dir / "tests" / "parrot_server", folder, *flags], env) as server:
        server.wait_until_ready()
        yield server


def user(content):
    return [{"role": "user", "content": content}]


def strict_json(text):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def ok(response):
    assert response.status_code == 200, response.text
    return strict_json(response.content.decode())


def refused(response, param, status=400):
    """The message of an error that blames `param`."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/json"
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert (error["param"], error["code"]) == (param, status), error
    assert param is None or param in error["message"]
    return error["message"]


def chunks(response):
    """The events of a stream, which must be well framed and end with [DONE]."""
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/event-stream")
    *frames, done, rest = response.content.decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    assert all(frame.startswith("data: ") and len(frame.splitlines()) == 1 for frame in frames)
    return [strict_json(frame.removeprefix("data: ")) for frame in frames]


def complete(server, prompt, **fields):
    """The first choice of a completion, greedy unless `fields` say otherwise."""
    return ok(server.post(COMPLETIONS, prompt=prompt, **{"temperature": 0} | fields))["choices"][0]


def assert_alive(server):
    assert server.get("/health").status_code == 200
    assert complete(server, [5, 6], max_tokens=2, ignore_eos=True)["finish_reason"] == "length"


def metric(server, name, **labels):
    from prometheus_client.parser import text_string_to_metric_families

    (value,) = [
        sample.value
        for family in text_string_to_metric_families(server.get("/metrics").text)
        for sample in family.samples
        if sample.name == "vllm:" + name and labels.items() <= sample.labels.items()
    ]
    return value


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def wait_for_load(server, running, waiting=0):
    wait_until(
        lambda: (
            metric(server, "num_requests_running") == running
            and metric(server, "num_requests_waiting") == waiting
        )
    )


def connect(server):
    address = urlsplit(server.url)
    return socket.create_connection((address.hostname, address.port), timeout=30)


def raw_post(fields, *headers, version="1.1", path=COMPLETIONS):
    body = json.dumps(fields).encode()
    lines = [f"POST {path} HTTP/{version}", "Host: test", *headers]
    return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode() + body


def send(server, fields):
    """A socket on which a completion has been asked for."""
    connection = connect(server)
    connection.sendall(raw_post(fields))
    return connection


def read_to_end(connection):
    with connection, connection.makefile("rb") as file:
        return file.read()


def draft_counts(server):
    """Rounds, draft tokens and accepted tokens."""
    text = server.get("/metrics").text
    pattern = r"^vllm:spec_decode_num_{}_total{{.*}} (\S+)$"
    names = ["drafts", "draft_tokens", "accepted_tokens"]
    return [int(float(re.search(pattern.format(name), text, re.M)[1])) for name in names]
