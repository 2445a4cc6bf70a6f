"""Runs requests to their end, on the caller's thread."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from quire._core.loading import native
from quire._core.prompts import for_each
from quire._core.requests import Request, Result
from quire.lora.request import LoRARequest

# One for all requests, or one for each.
Adapters: TypeAlias = LoRARequest | Sequence[LoRARequest | None] | None

# On, off, or a function that makes the bar, such as functools.partial(tqdm, leave=False).
Progress: TypeAlias = bool | Callable[..., Any]

# The longest that Ctrl-C waits, if the signal goes to another thread.
_PATIENCE_MS = 100


class _Bar:
    def __init__(self, progress: Progress, total: int) -> None:
        if progress is True:
            from tqdm.auto import tqdm

            progress = tqdm
        self._bar: Any = None
        if progress:
            self._bar = progress(total=total, desc="Processed prompts", dynamic_ncols=True)
        self._start = time.monotonic()
        self._read = self._written = 0

    def advance(self, done: Sequence[Request[Any]]) -> None:
        if self._bar is None or not done:
            return
        self._read += sum(len(request.prompt_tokens) for request in done)
        self._written += sum(request.output_tokens for request in done)
        seconds = time.monotonic() - self._start
        rates = f"tokens/s: {self._read / seconds:.0f} in, {self._written / seconds:.0f} out"
        self._bar.set_postfix_str(rates, refresh=False)
        self._bar.update(len(done))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _start(requests: Sequence[Request[Any]], mailbox: Any) -> None:
    for index, request in enumerate(requests):
        try:
            request.start(mailbox, index)
        except ValueError as fault:
            if len(requests) == 1:
                raise
            raise ValueError(f"{fault} This is about the prompt at index {index}.") from None


def run_all(
    requests: Sequence[Request[Result]], adapters: Adapters, progress: Progress
) -> list[Result]:
    """Whatever ends it early, Ctrl-C too, leaves no request running."""
    loaded: dict[LoRARequest, Any] = {}
    for request, adapter in zip(
        requests, for_each("lora_request", adapters, len(requests)), strict=True
    ):
        request.adapt(adapter)
        request.load_adapter(loaded)
    mailbox = native.Mailbox()
    results: dict[int, Result] = {}
    try:
        with contextlib.closing(_Bar(progress, len(requests))) as bar:
            _start(requests, mailbox)
            while len(results) < len(requests):
                done = []
                for index, output in mailbox.take(_PATIENCE_MS):
                    request = requests[index]
                    request.add(output)
                    if request.finished:
                        results[index] = request.result()
                        done.append(request)
                bar.advance(done)
    finally:
        # From the end, or each abort would let the next in the queue start.
        for request in reversed(requests):
            request.abort()
    return [results[index] for index in range(len(requests))]
