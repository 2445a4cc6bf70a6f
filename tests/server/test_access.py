import re

from server.helpers import COMPLETIONS, ok

PAGE = {"Origin": "https://page.example"}
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-a, x-b"}


def post(server, headers, path=COMPLETIONS, **fields):
    return server.http.post(server.url + path, json={"prompt": "x"} | fields, headers=headers)


def test_api_keys(start):
    with start("--api-key", "first", " second\n") as server:
        for headers in ({"Authorization": "bearer first"}, {"x-api-key": "second"}):
            ok(post(server, headers))
        for value in ("", "Bearer", "Bearer firs", "Bearer first1", "Basic first", "first"):
            for path in (COMPLETIONS, COMPLETIONS + "/", "/tokenize", "/health/../tokenize"):
                reply = post(server, {"Authorization": value} | PAGE, path)
                assert (reply.status_code, reply.text) == (401, '{"error":"Unauthorized"}')
                assert reply.headers["access-control-allow-origin"] == "*"
        assert server.get("/v1/models").status_code == 401
        for path in ("/health", "/ping", "/version", "/metrics"):
            assert server.get(path).status_code == 200
        preflight = server.http.options(server.url + COMPLETIONS, headers=PAGE | PREFLIGHT)
        assert preflight.status_code == 200
        assert "first" not in server.log().replace(str(server.process.args[2]), "")


def test_any_page_may_call_by_default(tiny):
    reply = tiny.http.options(tiny.url + COMPLETIONS, headers=PAGE | PREFLIGHT)
    assert reply.headers["access-control-allow-headers"] == "x-a, x-b"
    assert reply.headers["access-control-allow-methods"] == "POST"
    assert post(tiny, PAGE, stream=True).headers["access-control-allow-origin"] == "*"


def test_pages_can_be_restricted(start):
    flags = ["--allowed-origins", '["https://page.example"]', "--allowed-headers", '["X-A"]']
    with start(*flags, "--allow-credentials") as server:

        def preflight(headers):
            return server.http.options(server.url + COMPLETIONS, headers=headers).status_code

        headers = post(server, PAGE).headers
        assert headers["access-control-allow-origin"] == PAGE["Origin"]
        assert headers["access-control-allow-credentials"] == "true"
        stranger = {"Origin": "https://other.example"}
        assert "access-control-allow-origin" not in post(server, stranger).headers
        modest = PREFLIGHT | {"Access-Control-Request-Headers": "content-type, x-a"}
        assert preflight(PAGE | modest) == 200
        assert preflight(stranger | modest) == preflight(PAGE | PREFLIGHT) == 400


def test_request_ids(tiny, start):
    reply = post(tiny, {"X-Request-Id": "from-header"}, request_id="from-body")
    assert (ok(reply)["id"], reply.headers["x-request-id"]) == ("cmpl-from-header", "from-header")
    assert ok(post(tiny, {}, request_id="from\r\nbody"))["id"] == "cmpl-from\r\nbody"
    assert re.fullmatch("cmpl-[0-9a-f]{16}", ok(post(tiny, {}))["id"])
    with start("--enable-request-id-headers") as server:
        reply = post(server, {})
        assert ok(reply)["id"] == "cmpl-" + reply.headers["x-request-id"]
