"""A loopback server of the OpenAI API, whose replies a test scripts."""

import asyncio
import contextlib
import json
import threading
import time
from dataclasses import dataclass


@dataclass
class Received:
    path: str
    headers: dict
    body: dict
    time: float

    @property
    def number(self):
        return int(self.headers["x-request-id"].rpartition("-")[2])


@dataclass
class Refusal:
    status: int
    body: str


HANG_UP = object()


def event(document, ending="\n\n"):
    return f"data: {json.dumps(document, ensure_ascii=False)}{ending}".encode()


def token(text="a"):
    return event({"choices": [{"index": 0, "text": text}], "usage": None})


def usage(prompt_tokens, completion_tokens):
    counts = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    return event({"choices": [], "usage": counts})


DONE = b"data: [DONE]\n\n"


class MockServer:
    """`script(request)` gives a Refusal, or else bytes to send, seconds to wait and HANG_UP."""

    def __init__(self):
        self.script = lambda request: [token(), DONE]
        self.requests = []
        self.connections = 0
        self.models = [{"id": "heron"}]

    @contextlib.contextmanager
    def running(self, tls=None):
        loop = asyncio.new_event_loop()
        opening = asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls, backlog=4096)
        listener = loop.run_until_complete(opening)
        self.port = listener.sockets[0].getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield self
        finally:
            asyncio.run_coroutine_threadsafe(self._close(listener), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    async def _close(self, listener):
        listener.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _serve(self, reader, writer):
        self.connections += 1
        ended = (asyncio.IncompleteReadError, asyncio.CancelledError, OSError)
        with contextlib.closing(writer), contextlib.suppress(*ended):
            while await self._answer(await self._read(reader), writer):
                pass

    async def _read(self, reader):
        start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        pairs = [line.split(":", 1) for line in lines]
        headers = {name.lower(): value.strip() for name, value in pairs}
        assert len(headers) == len(pairs), "a header came twice"
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        return Received(start.split()[1], headers, json.loads(body or "{}"), time.monotonic())

    async def _answer(self, request, writer):
        if request.path == "/v1/models":
            reply = Refusal(200, json.dumps({"data": self.models}))
        elif request.path == "/metrics":
            self.connections -= 1  # It is no part of the load.
            reply = Refusal(404, "")
        else:
            self.requests.append(request)
            reply = self.script(request)
        if isinstance(reply, Refusal):
            head = f"HTTP/1.1 {reply.status} X\r\nContent-Length: {len(reply.body)}\r\n\r\n"
            writer.write((head + reply.body).encode())
            return True
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        due = request.time
        for step in reply:
            if step is HANG_UP:
                return False
            if isinstance(step, bytes):
                writer.write(b"%x\r\n%s\r\n" % (len(step), step))
            else:
                due += step  # So that lateness does not add up.
                await asyncio.sleep(due - time.monotonic())
        writer.write(b"0\r\n\r\n")
        return True
