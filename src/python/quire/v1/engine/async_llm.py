import asyncio
import contextlib
import weakref
from collections.abc import AsyncGenerator, Iterable
from typing import Any

from quire._core.engine import Engine
from quire._core.prompts import read_prompt, read_tokenization
from quire._core.requests import Generation, Pooling, Request, Result
from quire._core.streams import Switchboard
from quire._core.weights import Weights
from quire.engine.arg_utils import EngineArgs
from quire.inputs import PromptType
from quire.lora.request import LoRARequest
from quire.outputs import PoolingOutput, PoolingRequestOutput, RequestOutput
from quire.pooling_params import PoolingParams
from quire.sampling_params import RequestOutputKind, SamplingParams
from quire.tokenizer import Tokenizer


class AsyncLLM:
    """A model for asyncio. Requests from any number of tasks share its steps."""

    def __init__(self, engine_args: EngineArgs) -> None:
        self._engine = Engine(vars(engine_args))
        self._switchboards: dict[asyncio.AbstractEventLoop, Switchboard] = {}
        self._open: dict[str, Request[Any]] = {}
        # Their generators have not been started, and may never be.
        self._unstarted: weakref.WeakSet[Request[Any]] = weakref.WeakSet()
        self.model_config = self._engine.model_config

    @classmethod
    def from_engine_args(
        cls, engine_args: EngineArgs, start_engine_loop: bool = True, usage_context: Any = None
    ) -> "AsyncLLM":
        """Loads the model, and returns when it is ready. The other arguments have no effect."""
        return cls(engine_args)

    def generate(
        self,
        prompt: PromptType,
        sampling_params: SamplingParams,
        request_id: str,
        lora_request: LoRARequest | None = None,
        *,
        tokenization_kwargs: dict[str, Any] | None = None,
        priority: int = 0,
    ) -> AsyncGenerator[RequestOutput, None]:
        """Yields as `output_kind` asks. Closing the generator aborts the request."""
        fields = read_tokenization(tokenization_kwargs) | {"priority": priority}
        kind = getattr(sampling_params, "output_kind", RequestOutputKind.CUMULATIVE)
        request = Generation(
            self._engine, request_id, read_prompt(prompt), sampling_params, fields, kind
        )
        request.adapt(lora_request)
        return self._accept(request, streams=kind != RequestOutputKind.FINAL_ONLY)

    def encode(
        self,
        prompt: PromptType,
        pooling_params: PoolingParams,
        request_id: str,
        lora_request: LoRARequest | None = None,
        *,
        tokenization_kwargs: dict[str, Any] | None = None,
        priority: int = 0,
    ) -> AsyncGenerator[PoolingRequestOutput[PoolingOutput], None]:
        """Yields once."""
        fields = read_tokenization(tokenization_kwargs) | {"priority": priority}
        request = Pooling(
            self._engine, request_id, read_prompt(prompt), pooling_params, None, fields
        )
        request.adapt(lora_request)
        return self._accept(request, streams=False)

    def _switchboard(self) -> Switchboard:
        loop = asyncio.get_running_loop()
        if loop not in self._switchboards:
            for old in list(self._switchboards):
                if old.is_closed():
                    self._switchboards.pop(old, None)
            self._switchboards[loop] = Switchboard(loop)
        return self._switchboards[loop]

    def _accept(self, request: Request[Result], streams: bool) -> AsyncGenerator[Result, None]:
        if not isinstance(request.request_id, str):
            raise TypeError(f"request_id must be a string; got {request.request_id!r}.")
        self._unstarted.add(request)
        return self._run(request, streams)

    async def _run(self, request: Request[Result], streams: bool) -> AsyncGenerator[Result, None]:
        name = request.request_id
        for _ in range(3):  # asyncio takes two turns to close a generator that was dropped.
            if name in self._open:
                await asyncio.sleep(0)
        self._unstarted.discard(request)
        if name in self._open:
            raise ValueError(f"A request with the id {name!r} is running already.")
        self._open[name] = request
        try:
            async with contextlib.aclosing(self._switchboard().run(request, streams)) as results:
                async for result in results:
                    if request.finished:  # A caller that stops here may use the id again at once.
                        self._forget(request)
                    yield result
        finally:
            self._forget(request)

    def _forget(self, request: Request[Any]) -> None:
        if self._open.get(request.request_id) is request:
            del self._open[request.request_id]

    async def abort(self, request_id: str | Iterable[str]) -> None:
        """Its generator ends with the `finish_reason` "abort". An unknown id is passed over."""
        names = {request_id} if isinstance(request_id, str) else set(request_id)
        running = [self._open.pop(name) for name in names if name in self._open]
        for request in running + [one for one in self._unstarted if one.request_id in names]:
            request.abort()

    def shutdown(self, timeout: float | None = None) -> None:
        """Aborts all requests, and frees the device's memory."""
        self._engine.close()

    def get_num_unfinished_requests(self) -> int:
        return len(self._open)

    @property
    def tokenizer(self) -> Tokenizer:
        return self._engine.tokenizer

    def get_tokenizer(self) -> Tokenizer:
        return self._engine.tokenizer

    @property
    def errored(self) -> bool:
        return not self._engine.close.alive or self._engine.failure is not None

    @property
    def is_running(self) -> bool:
        return not self.errored

    @property
    def is_stopped(self) -> bool:
        return self.errored

    async def check_health(self) -> None:
        if failure := self._engine.session.failure:
            raise RuntimeError(f"The engine has failed: {failure}")

    async def reset_prefix_cache(self, reset_running_requests: bool = False) -> bool:
        return await asyncio.to_thread(self._engine.reset_prefix_cache, reset_running_requests)

    async def sleep(self, level: int = 1, mode: str = "abort") -> None:
        await asyncio.to_thread(self._engine.sleep, level, mode)

    async def wake_up(self, tags: list[str] | None = None) -> bool:
        return await asyncio.to_thread(self._engine.wake_up, tags)

    async def is_sleeping(self) -> bool:
        return self._engine.session.asleep

    async def update_weights(self, weights: Weights) -> None:
        """As `LLM.update_weights`."""
        await asyncio.to_thread(self._engine.update_weights, weights)
