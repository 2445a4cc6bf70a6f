"""Brings the outputs of requests to the tasks of one event loop."""

import asyncio
import itertools
from collections.abc import AsyncGenerator
from typing import Any

from quire._core.loading import native
from quire._core.requests import Request, Result


class Stream:
    """One request. Outputs gather here while its task is busy, and come out as one."""

    def __init__(self) -> None:
        self.outputs: list[Any] = []
        self.has_news = asyncio.Event()


class Switchboard:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._mailbox = native.Mailbox()
        self._streams: dict[int, Stream] = {}
        self._keys = itertools.count()
        loop.add_reader(self._mailbox.fileno(), self._deliver)

    def _deliver(self) -> None:
        for key, output in self._mailbox.take(0):
            if stream := self._streams.get(key):
                stream.outputs.append(output)
                stream.has_news.set()

    async def run(self, request: Request[Result], streams: bool) -> AsyncGenerator[Result, None]:
        """Closing the generator, or cancelling its task, aborts the request."""
        key = next(self._keys)
        stream = self._streams[key] = Stream()
        try:
            if request.may_start_slowly:
                await asyncio.to_thread(request.start, self._mailbox, key)
            else:
                request.start(self._mailbox, key)
            while not request.finished:
                await stream.has_news.wait()
                stream.has_news.clear()
                outputs, stream.outputs = stream.outputs, []
                for output in outputs:
                    request.add(output)
                if streams or request.finished:
                    yield request.result()
        finally:
            del self._streams[key]
            request.abort()
