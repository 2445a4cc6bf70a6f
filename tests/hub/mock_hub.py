"""The part of the Hugging Face Hub that downloads use, on loopback, with faults to order."""

import collections
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

NAME = "heron/tiny"
PAGE_SIZE = 4

Seen = collections.namedtuple("Seen", "target headers")


def describe(path, content):
    blob = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    entry = {"type": "file", "path": path, "size": len(content), "oid": blob}
    if path.endswith((".safetensors", ".bin", ".gguf")):
        digest = hashlib.sha256(content).hexdigest()
        entry["lfs"] = {"oid": digest, "size": len(content), "pointerSize": 134}
    return entry


class Handler(BaseHTTPRequestHandler):
    content = b""  # Of the file that was asked for.

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def send_file(self, cut=None, ranges=True):
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        if not (asked and ranges):
            return self.reply(200, self.content, self.file_headers, cut)
        start, size = int(asked[1]), len(self.content)
        extent = {"Content-Range": f"bytes {start}-{size - 1}/{size}"}
        return self.reply(206, self.content[start:], self.file_headers | extent, cut)

    def do_GET(self):
        hub = self.server
        url = urlsplit(self.path)
        match = re.fullmatch(rf"(?:/api/models)?/{NAME}/(\w+)/([^/]+)/?(.*)", url.path)
        if url.path == f"/api/models/{NAME}":
            route, revision, file = "revision", "main", ""
        elif match:
            route, revision, file = map(unquote, match.groups())
        else:
            return self.reply(401, headers={"X-Error-Message": "Invalid username or password."})

        hub.seen.append(Seen(file or route, self.headers))
        commit = hub.refs.get(revision, revision)
        if commit not in hub.commits:
            return self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if file:
            self.content = hub.commits[commit][file]
            entry = describe(file, self.content)
            self.file_headers = {
                "ETag": f'"{entry.get("lfs", entry)["oid"]}"',
                "X-Repo-Commit": commit,
            }
        if faults := hub.faults[file or route]:
            return faults.pop(0)(self)
        if route == "revision":
            return self.reply(200, json.dumps({"id": NAME, "sha": commit}).encode())
        return self.send_file() if file else self.send_tree(commit, url)

    do_HEAD = do_GET

    def send_tree(self, commit, url):
        entries = [describe(*item) for item in self.server.commits[commit].items()]
        first = int(parse_qs(url.query).get("cursor", [0])[0])
        end = first + PAGE_SIZE
        link = {"Link": f'<{self.server.url}{url.path}?cursor={end}>; rel="next"'}
        self.reply(200, json.dumps(entries[first:end]).encode(), link if end < len(entries) else {})


class MockHub(ThreadingHTTPServer):
    """`faults` maps a file, "revision" or "tree" to functions that each answer one request."""

    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.commits = {}
        self.refs = {}
        self.faults = collections.defaultdict(list)
        self.seen = []
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self):
        self.released.set()
        self.shutdown()
        super().server_close()

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def publish(self, files, ref="main"):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def requests_for(self, target):
        return [seen.headers for seen in self.seen if seen.target == target]

    def files_served(self):
        return sorted(seen.target for seen in self.seen if seen.target not in ("revision", "tree"))


def answer(status, body=b"", **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda handler: handler.reply(status, body, named)


def cut_after(count, ranges=True):
    return lambda handler: handler.send_file(cut=count, ranges=ranges)


def stall_after(count):
    def stall(handler):
        if count is not None:
            handler.send_file(cut=count)
        handler.server.released.wait(60)

    return stall


def corrupt(handler):
    handler.content = handler.content[::-1]
    handler.send_file()


def redirect_to(base):
    return lambda handler: handler.reply(302, headers={"Location": base + handler.path})
