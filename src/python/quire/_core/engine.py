"""A loaded model, and all that is done to it alike with and without asyncio."""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from quire._core.loading import native
from quire._core.values import to_flags
from quire._core.weights import Weights, copy_tensors
from quire.config import ModelConfig
from quire.tokenizer import Tokenizer

_PARTS = frozenset({"weights", "kv_cache"})


def _release(session: Any, owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(RuntimeError):  # A failed engine has stopped already.
            session.sleep(1)


class Engine:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._session = native.open_session(to_flags(settings))
        self._owner = os.getpid()
        self._sleeping: frozenset[str] = frozenset()
        self._lock = threading.Lock()
        self.model_config = ModelConfig(
            os.fspath(settings.get("model") or ""), self._session.context
        )
        # It also runs at exit, so that no step is under way while the process is taken down.
        self.close = weakref.finalize(self, _release, self._session, self._owner)
        self.piece = functools.cache(self._session.piece)

    @property
    def session(self) -> Any:
        if os.getpid() != self._owner:
            raise RuntimeError(
                "A model cannot be used in a forked process. Load it after the fork, or use "
                "multiprocessing's start method 'spawn'."
            )
        if not self.close.alive:
            raise RuntimeError("The model has been shut down.")
        return self._session

    @property
    def failure(self) -> str | None:
        return self._session.failure

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        if not self.session.has_tokenizer:
            raise ValueError("There is no tokenizer, as skip_tokenizer_init is set.")
        return Tokenizer(self.session, self.model_config.model)

    def reset_prefix_cache(self, reset_running_requests: bool) -> bool:
        done: bool = self.session.reset_prefix_cache()
        if reset_running_requests and not done:
            raise ValueError("reset_running_requests is not supported while requests run.")
        return done

    def sleep(self, level: int, mode: str) -> None:
        if level not in (1, 2):
            raise ValueError(f"level must be 1 or 2; got {level!r}.")
        if mode != "abort":
            raise ValueError(f"mode must be 'abort'; got {mode!r}.")
        with self._lock:
            self.session.sleep(level)
            self._sleeping = _PARTS

    def wake_up(self, tags: Iterable[str] | None) -> bool:
        parts = _PARTS if tags is None else frozenset(tags)
        if not parts <= _PARTS:
            raise ValueError(f"tags can hold only 'weights' and 'kv_cache'; got {tags!r}.")
        with self._lock:
            if self._sleeping <= parts:
                self.session.wake()
            self._sleeping -= parts
            return not self._sleeping

    def update_weights(self, weights: Weights) -> None:
        if not self.session.asleep:
            raise RuntimeError("Weights can be replaced only between sleep() and wake_up().")
        if isinstance(weights, str | os.PathLike):
            self.session.take_weights(os.path.abspath(os.path.expanduser(weights)))
        else:
            self.session.patch_weights(copy_tensors(weights))
