"""The collectors here are grpcio and Python's HTTP server, and opentelemetry-proto reads spans."""

import contextlib
import http.server
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from server.helpers import (
    COMPLETIONS,
    ENDLESS,
    FAILING,
    complete,
    ok,
    send,
    wait_for_load,
    wait_until,
)
from support.server import launch

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
BASICS = {"OTEL_BSP_SCHEDULE_DELAY": "10", "no_proxy": "*"}


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.batches = []
        self.headers = {}
        self.refuses = False

    def Export(self, request, context):
        if self.refuses:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "who")
        self.headers = dict(context.invocation_metadata())
        self.batches.append(request)
        return trace_service_pb2.ExportTraceServiceResponse()

    def spans(self):
        return [s for b in self.batches for s in b.resource_spans[0].scope_spans[0].spans]

    def wait_for(self, count):
        wait_until(lambda: len(self.spans()) >= count)
        assert len(self.spans()) == count
        return self.spans()


@contextlib.contextmanager
def over_grpc(collector, credentials=None):
    server = grpc.server(ThreadPoolExecutor(2))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    if credentials:
        url = f"https://127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}"
    else:
        url = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield url
    finally:
        server.stop(0)


@contextlib.contextmanager
def over_http(collector):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            assert (self.path, self.headers["Content-Type"]) == (
                "/v1/traces",
                "application/x-protobuf",
            )
            collector.headers = self.headers
            collector.batches.append(trace_service_pb2.ExportTraceServiceRequest.FromString(body))
            self.send_response(401 if collector.refuses else 200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def trace(start_parrot):
    @contextlib.contextmanager
    def trace(listen=over_grpc, **env):
        collector = Collector()
        if listen is over_http:
            env["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = "http/protobuf"
        with (
            listen(collector) as url,
            start_parrot("--otlp-traces-endpoint", url, env=BASICS | env) as server,
        ):
            yield server, collector

    return trace


def attributes(owner):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in owner.attributes}


@pytest.mark.parametrize("listen", [over_grpc, over_http])
def test_a_span(trace, listen):
    env = {
        "OTEL_SERVICE_NAME": "héron",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=loses, zone=a%2Cb",
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Basic%20a2V5=,x-team=7",
    }
    with trace(listen, **env) as (server, collector):
        server.http.headers.update(
            {"traceparent": f"00-{TRACE}-{SPAN}-01", "tracestate": "a=b", "X-Request-Id": "seven"}
        )
        began = time.time_ns()
        complete(
            server,
            [5, 6, 7],
            max_tokens=9,
            ignore_eos=True,
            temperature=0.7,
            top_p=0.9,
            seed=ENDLESS["seed"],
        )
        ended = time.time_ns()
        (span,) = collector.wait_for(1)
        wait_until(server.stays_asleep, seconds=5)
        assert "Cannot export" not in server.log()

    assert (span.name, span.kind, span.status.code) == ("llm_request", span.SPAN_KIND_SERVER, 0)
    assert (span.trace_id.hex(), span.parent_span_id.hex(), span.trace_state) == (
        TRACE,
        SPAN,
        "a=b",
    )
    assert len(span.span_id) == 8 and span.span_id != span.parent_span_id
    assert began < span.start_time_unix_nano < span.end_time_unix_nano < ended
    found = {key.removeprefix("gen_ai."): value for key, value in attributes(span).items()}
    times = {k.removeprefix("latency."): found.pop(k) for k in list(found) if "latency." in k}
    assert found.pop("request.id").endswith("seven")
    assert found == {
        "response.model": "parrot",
        "request.n": 1,
        "request.max_tokens": 9,
        "request.temperature": 0.7,
        "request.top_p": 0.9,
        "usage.prompt_tokens": 3,
        "usage.completion_tokens": 9,
    }
    assert (
        9 * 0.005
        <= times["e2e"]
        == pytest.approx((span.end_time_unix_nano - span.start_time_unix_nano) / 1e9)
    )
    assert (
        0.005 <= times["time_to_first_token"] <= times["e2e"] - times["time_in_model_decode"] + 1e-9
    )
    resource = collector.batches[0].resource_spans[0].resource
    assert attributes(resource) == {"service.name": "héron", "zone": "a,b"}
    assert (collector.headers["authorization"], collector.headers["x-team"]) == ("Basic a2V5=", "7")


def test_grpc_over_tls(trace, pem):
    identity = [((pem / "server.key").read_bytes(), (pem / "server.crt").read_bytes())]
    credentials = grpc.ssl_server_credentials(identity, (pem / "client.crt").read_bytes(), True)
    files = {
        "CERTIFICATE": "server.crt",
        "CLIENT_CERTIFICATE": "client.crt",
        "CLIENT_KEY": "client.key",
    }
    env = {"OTEL_EXPORTER_OTLP_" + name: str(pem / file) for name, file in files.items()}
    with trace(lambda collector: over_grpc(collector, credentials), **env) as (server, collector):
        complete(server, "x")
        collector.wait_for(1)


@pytest.mark.parametrize("listen", [over_grpc, over_http])
def test_each_choice_has_a_span_and_batches_are_bounded(trace, listen):
    with trace(listen) as (server, collector):
        ok(server.post(COMPLETIONS, prompt=[[5], [5, 6]], n=600))
        spans = collector.wait_for(1200)
    assert len(collector.batches) >= 3
    assert len({span.span_id for span in spans}) == 1200
    assert len({span.trace_id for span in spans}) == 1
    lengths = sorted(attributes(span)["gen_ai.usage.prompt_tokens"] for span in spans)
    assert lengths == [1] * 600 + [2] * 600


def test_a_bad_traceparent_starts_a_trace_and_an_unsampled_one_has_no_span(trace):
    bad = [
        b"\xff",
        f"00-{TRACE}-{SPAN}",
        f"00-{TRACE}-{SPAN}-01-more",
        f"ff-{TRACE}-{SPAN}-01",
        f"00-{TRACE.upper()}-{SPAN}-01",
        f"00-{'0' * 32}-{SPAN}-01",
        f"00-{TRACE}-{'0' * 16}-01",
    ]
    with trace() as (server, collector):
        for value in [f"00-{TRACE}-{SPAN}-00", *bad, f"01-{TRACE}-{SPAN}-03-more"]:
            headers = {"traceparent": value, "tracestate": b"\xff", "X-Request-Id": b"\xff"}
            ok(server.http.post(server.url + COMPLETIONS, json={"prompt": "x"}, headers=headers))
        *fresh, child = collector.wait_for(len(bad) + 1)
    assert child.parent_span_id.hex() == SPAN
    assert all(len(span.trace_id) == 16 and not span.parent_span_id for span in fresh)
    assert len({span.trace_id for span in [*fresh, child]}) == len(bad) + 1


def test_sampling_by_ratio(trace):
    env = {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.25"}
    with trace(**env) as (server, collector):
        for low in ("41", "3f"):
            server.http.headers["traceparent"] = f"00-{TRACE[:16]}{low:0<16}-{SPAN}-00"
            complete(server, "x")
        assert collector.wait_for(1)[0].trace_id[8] == 0x3F


def test_a_failure_marks_its_span(trace):
    with trace() as (server, collector):
        server.post(COMPLETIONS, prompt="x", seed=FAILING)
        (span,) = collector.wait_for(1)
    assert span.status.code == span.status.STATUS_CODE_ERROR


def test_stopping_sends_the_last_spans(trace):
    with trace(OTEL_BSP_SCHEDULE_DELAY="600000") as (server, collector):
        complete(server, "x")
        with send(server, ENDLESS | {"stream": True}):
            wait_for_load(server, running=1)
            assert not collector.batches
            server.process.terminate()
            assert server.process.wait(5) == 0
        collector.wait_for(2)


@pytest.mark.parametrize(
    ("listen", "cause"), [(over_grpc, "gRPC status 16 who"), (over_http, "HTTP status 401")]
)
def test_a_refusal_is_logged(trace, listen, cause):
    with trace(listen) as (server, collector):
        collector.refuses = True
        complete(server, "x")
        server.wait_for_log(f"Cannot export traces to .*: {cause}")


def test_a_collector_that_hangs_delays_nothing(start_parrot):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        endpoint = f"127.0.0.1:{deaf.getsockname()[1]}"
        with start_parrot("--otlp-traces-endpoint", endpoint, env=BASICS) as server:
            began = time.monotonic()
            for _ in range(3):  # More spans than the queue holds.
                ok(server.post(COMPLETIONS, prompt="x", n=4000, max_tokens=1))
            server.process.terminate()
            assert server.process.wait(5) == 0
            assert time.monotonic() - began < 9  # A call to the collector is given 10 s.


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "secret"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=secret%0Ab"),
        ("OTEL_TRACES_SAMPLER", "xray"),
        ("OTEL_BSP_SCHEDULE_DELAY", "nan"),
    ],
)
def test_bad_settings_are_reported_before_the_model_is_read(build_dir, tmp_path, name, value):
    flags = ["--otlp-traces-endpoint", "127.0.0.1:0"]
    with launch(build_dir, tmp_path, *flags, env={name: value}) as server:
        assert server.process.wait(10) == 1
        assert name in server.log() and "secret" not in server.log()
