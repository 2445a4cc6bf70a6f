"""Every address here is one of loopback at which these tests listen, and so is every name."""

import base64
import contextlib
import gzip
import os
import random
import socket
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest
from media.probe import Refused

CONTENT = random.Random(0).randbytes(1000)
HOSTS = {"heron.localhost": ["127.0.0.1"], "egret.localhost": ["127.0.0.2"]}


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.server.site.requests.append((self.server.server_address[0], self.path, self.headers))
        name, _, argument = self.path[1:].partition("?")
        with contextlib.suppress(OSError):
            self.answer(name, unquote(argument))

    def answer(self, name, argument):
        if name == "to":
            self.reply(302, bytes(5000), Location=argument, Content_Length=5000)
        elif name == "loop":
            time.sleep(float(argument))
            self.reply(307, Location=self.path)
        elif name == "missing":
            self.reply(404, b"a secret")
        elif name == "claim":
            self.reply(200, b"x", Content_Length=argument)
        elif name == "gzip":
            self.reply(200, gzip.compress(bytes(int(argument))), Content_Encoding="gzip")
        elif name == "headers":
            self.reply(200, **{f"X{i}": "x" * 1000 for i in range(400)})
        elif name == "drip":
            self.reply(200)
            for _ in range(1000):
                self.wfile.write(bytes(int(argument)))
                time.sleep(0.02)
        else:
            self.reply(200, CONTENT, Content_Type="Image/PNG; x=y", Content_Length=len(CONTENT))

    def log_message(self, *_):
        pass


class Listener(ThreadingHTTPServer):
    def __init__(self, site, address):
        self.site = site
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, site.port), Handler)

    def server_bind(self):  # The usual one looks its own name up.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def get_request(self):
        self.site.connections += 1
        return super().get_request()


class Site:
    """Listens at one port of several addresses."""

    def __init__(self, context=None):
        self.port, self.connections, self.requests = 0, 0, []
        self.listeners = {"127.0.0.1": Listener(self, "127.0.0.1")}
        self.port = self.listeners["127.0.0.1"].server_address[1]
        self.listeners["127.0.0.2"] = Listener(self, "127.0.0.2")
        with contextlib.suppress(OSError):
            self.listeners["::1"] = Listener(self, "::1")
        for listener in self.listeners.values():
            if context:
                listener.socket = context.wrap_socket(listener.socket, server_side=True)
            threading.Thread(target=listener.serve_forever, args=[0.005], daemon=True).start()

    def url(self, path="", host="heron.localhost", scheme="http"):
        return f"{scheme}://{host}:{self.port}/{path}"

    def close(self):
        for listener in self.listeners.values():
            listener.shutdown()
            listener.server_close()


@pytest.fixture
def site():
    with contextlib.closing(Site()) as running:
        yield running


@pytest.fixture
def get(probe):
    return lambda url, **policy: probe.fetch(url, **{"private": True, "hosts": HOSTS} | policy)


def refusal(fetch, url, **policy):
    with pytest.raises(Refused) as fault:
        fetch(url, **policy)
    return str(fault.value)


def test_data_urls(probe):
    for length in (0, 1, 2, 3, 1000):
        content = CONTENT[:length]
        text = base64.b64encode(content).decode()
        forms = [text, text.rstrip("="), quote(text), base64.encodebytes(content).decode()]
        forms += [base64.urlsafe_b64encode(content).decode(), " ".join(text)]
        urls = ["DATA:Image/PNG;a=b;BASE64," + form for form in forms]
        for url in [*urls, "data:image/png," + quote(content)]:
            assert probe.fetch(url, max_bytes=length) == content
            if length:
                assert "larger than the limit" in refusal(probe.fetch, url, max_bytes=length - 1)
    assert probe.fetch("data:video/webm;codecs=vp8,opus;base64,QQ==") == b"A"
    assert probe.fetch("data:,5%;base64,%4") == b"5%;base64,%4"


def test_malformed_urls(probe):
    for url, message in (
        ("data:image/png;base64", "no comma"),
        ("data:;base64,QU*D", "wrong character at offset 2"),
        ("data:;base64,QQ==QQ==", "wrong character at offset 2"),
        ("data:;base64,QUJDR", "cut short"),
        ("", "must start with"),
        ("heron.png", "must start with"),
        ("http://[", "malformed"),
    ):
        assert message in refusal(probe.fetch, url)


def test_files(probe, tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    (root / "a b").write_bytes(CONTENT)
    (root / "link").symlink_to(root / "a b")
    (tmp_path / "alias").symlink_to(root)
    for url in (f"file://{root}/a%20b", f"file://localhost{root}/link#x", f"file:{root}/./a b"):
        for allowed in (str(root), f"{root}/", str(tmp_path / "alias")):
            assert probe.fetch(url, root=allowed, max_bytes=1000) == CONTENT
    assert probe.fetch(f"file://{tmp_path}/alias/link", root=str(tmp_path / "alias")) == CONTENT
    assert "larger than" in refusal(probe.fetch, url, root=str(root), max_bytes=999)
    assert "--allowed-local-media-path" in refusal(probe.fetch, url)
    assert "no host" in refusal(probe.fetch, "file://root/link", root=str(root))
    assert "absolute" in refusal(probe.fetch, f"file://{root}/link%00", root=str(root))


def test_files_outside_look_like_missing_ones(probe, tmp_path):
    root = tmp_path / "root"
    for folder in (root, root / "folder", tmp_path / "root2"):
        folder.mkdir()
    (tmp_path / "root2/secret").write_text("secret")
    (root / "out").symlink_to(tmp_path / "root2")
    os.mkfifo(root / "fifo")
    names = ["../root2/secret", "../root2/none", "%2e%2e/root2/secret", "out/secret", "out/none"]
    for name in [*names, "none", "fifo", "folder", "x" * 5000]:
        message = refusal(probe.fetch, f"file://{root}/{name}", root=str(root))
        assert message.endswith(" is not a readable file under --allowed-local-media-path")
        assert len(message) < 200


def test_download(get, probe, site):
    assert get(site.url("a b/é%20?q=%2F", "Egret.localhost"), max_bytes=1000) == CONTENT
    assert probe.facts["asked"] == ["egret.localhost"]
    ((address, path, headers),) = site.requests
    assert (address, path.lower()) == ("127.0.0.2", "/a%20b/%c3%a9%20?q=%2f")
    assert headers["Host"].lower() == f"egret.localhost:{site.port}"
    assert get(site.url(host="localhost"), hosts=None, threads=3) == CONTENT
    assert get(site.url("gzip?1000")) == bytes(1000)


def test_private_addresses_get_no_connection(get, site):
    literals = ["127.0.0.1", "127.1", "2130706433", "0x7f.1", "0177.0.0.1", "[::ffff:7f00:1]"]
    literals += ["[::1]"] * ("::1" in site.listeners)
    for host in [*literals, "localhost"]:
        message = refusal(get, site.url(host=host), private=False, hosts=None)
        assert "--allow-private-media-addresses" in message
    for addresses in (list(site.listeners), ["::ffff:127.0.0.1"]):
        hosts = {"heron.localhost": addresses}
        assert "no public address" in refusal(get, site.url(), private=False, hosts=hosts)
    assert "cannot be found" in refusal(get, site.url(), hosts={})
    assert site.connections == 0


def test_domains(get, site):
    policy = {"domains": ["HERON.localhost"]}
    for host in (
        "egret.localhost",
        "a.heron.localhost",
        "heron.localhost@egret.localhost",
        "heron.localhost\\@egret.localhost",
        "127.0.0.1",
    ):
        assert "--allowed-media-domains" in refusal(get, site.url(host=host), **policy)
    assert site.connections == 0
    assert get(site.url(), **policy) == CONTENT
    away = site.url("to?" + site.url(host="egret.localhost"))
    assert "egret.localhost is not among" in refusal(get, away, **policy)
    assert site.connections == 2


def test_redirects(get, probe, site, tmp_path):
    target = "/to?" + site.url("end", "egret.localhost")
    assert get(site.url("to?" + target, "user:word@heron.localhost"), max_bytes=1000) == CONTENT
    assert probe.facts["asked"] == ["heron.localhost", "heron.localhost", "egret.localhost"]
    assert ["Authorization" in headers for *_, headers in site.requests] == [True, True, False]
    assert "redirected more than 5 times" in refusal(get, site.url("loop?0"))
    assert site.connections == 9
    (tmp_path / "file").write_text("secret")
    for target in (f"file://{tmp_path}/file", site.url(scheme="gopher")):
        assert "not http or https" in refusal(get, site.url("to?" + target), root=str(tmp_path))
    assert site.connections == 11


def test_faults_of_the_other_side(get, site):
    for path, policy, message in (
        ("missing", {}, "heron.localhost answers with status 404"),
        ("claim?2", {}, "the reply from heron.localhost is cut short"),
        ("claim?1001", {"max_bytes": 1000}, "it is larger than the limit of 1000 bytes"),
        ("drip?600", {"max_bytes": 1000}, "it is larger than the limit of 1000 bytes"),
        ("gzip?1001", {"max_bytes": 1000}, "it is larger than the limit of 1000 bytes"),
        ("headers", {}, "heron.localhost sends too many headers"),
        ("drip?1", {"milliseconds": 200}, "its download takes longer than 0.2 s"),
        ("loop?0.08", {"milliseconds": 200}, "its download takes longer than 0.2 s"),
        ("drip?1", {"cancel_after": 50}, "its download was cancelled"),
        ("a\r\nb", {}, "the URL has a control character"),
    ):
        assert refusal(get, site.url(path, "user:word@heron.localhost"), **policy) == message


def test_proxies_are_ignored(new_probe, site):
    with contextlib.closing(Site()) as proxy:
        address = proxy.url(host="127.0.0.1")
        variables = {"http_proxy": address, "ALL_PROXY": address, "no_proxy": "", "NO_PROXY": ""}
        with new_probe(variables) as probe:
            assert probe.fetch(site.url(), private=True, hosts=HOSTS) == CONTENT
        assert proxy.connections == 0


def test_certificates(new_probe, get, pem):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem / "server.crt", pem / "server.key")
    trust = {"SSL_CERT_FILE": pem / "server.crt"}
    with contextlib.closing(Site(context)) as site, new_probe(trust) as trusting:
        url = site.url(host="127.0.0.1", scheme="https")
        assert trusting.fetch(url, private=True) == CONTENT
        assert "is not trusted" in refusal(get, url)
        other = site.url(scheme="https")
        assert "is not trusted" in refusal(trusting.fetch, other, private=True, hosts=HOSTS)
