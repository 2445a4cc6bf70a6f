"""A request under way: how it starts, and how its outputs become vLLM's objects."""

import functools
import os
import time
import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Generic, TypeVar

from quire._core.engine import Engine
from quire._core.loading import native
from quire._core.media import read_attachments
from quire._core.prompts import Prompt
from quire._core.values import to_json
from quire.logprobs import Logprob
from quire.lora.request import LoRARequest
from quire.outputs import (
    CompletionOutput,
    PoolingOutput,
    PoolingRequestOutput,
    RequestMetrics,
    RequestOutput,
)
from quire.pooling_params import PoolingParams
from quire.sampling_params import RequestOutputKind, SamplingParams

Result = TypeVar("Result")


class Request(ABC, Generic[Result]):
    may_start_slowly = True  # It may have a grammar to compile, or much to tokenize.

    def __init__(self, engine: Engine, request_id: str) -> None:
        self.engine = engine
        self.request_id = request_id
        self.prompt_tokens: list[int] = []
        self.output_tokens = 0
        self.finished = False
        self._ticket: Any = None
        self._is_aborted = False
        self.lora_request: LoRARequest | None = None
        self._adapter: Any = None

    def adapt(self, lora_request: LoRARequest | None) -> None:
        if not isinstance(lora_request, LoRARequest | None):
            raise TypeError(
                f"lora_request must be a LoRARequest; got {type(lora_request).__name__}."
            )
        self.lora_request = lora_request
        self.may_start_slowly |= lora_request is not None

    def load_adapter(self, loaded: dict[LoRARequest, Any]) -> None:
        """`loaded` has those of the same call."""
        if lora := self.lora_request:
            if lora not in loaded:
                names = lora.lora_name, os.fspath(lora.lora_path)
                loaded[lora] = self.engine.session.adapter(
                    lora.lora_int_id, *names, lora.load_inplace
                )
            self._adapter = loaded[lora]

    def _adapted(self, parameters: Any) -> Any:
        return parameters if self._adapter is None else parameters.with_adapter(self._adapter)

    def start(self, mailbox: Any, key: int) -> None:
        if self._adapter is None:
            self.load_adapter({})
        self._ticket = self._submit(mailbox, key)
        self.prompt_tokens = self._ticket.tokens
        if self._is_aborted:  # By another thread, meanwhile.
            self._ticket.abort()

    def abort(self) -> None:
        self._is_aborted = True
        if self._ticket is not None:
            self._ticket.abort()

    def add(self, output: Any) -> None:
        self.finished = output.last
        ending = output.ending
        if ending and ending[0] == "failed":
            raise RuntimeError(f"The engine has failed: {self.engine.failure}")
        self._add(output, ending)

    @abstractmethod
    def result(self) -> Result: ...

    @abstractmethod
    def _submit(self, mailbox: Any, key: int) -> Any: ...

    @abstractmethod
    def _add(self, output: Any, ending: tuple[str, Any, str] | None) -> None: ...


# A batch mostly shares its parameters, so they are read once.
@functools.lru_cache(maxsize=8)
def _parameters(fields: str) -> Any:
    return native.Parameters(fields)


class Generation(Request[RequestOutput]):
    def __init__(
        self,
        engine: Engine,
        request_id: str,
        source: Prompt | dict[str, Any],
        params: SamplingParams,
        fields: dict[str, Any],
        kind: RequestOutputKind = RequestOutputKind.FINAL_ONLY,
    ) -> None:
        """`source` is a prompt or a conversation. `fields` are added to those of `params`."""
        super().__init__(engine, request_id)
        if not isinstance(params, SamplingParams):
            raise TypeError(f"sampling_params must be SamplingParams; got {type(params).__name__}.")
        self._source = source
        self._kind = kind
        self._fields = params._fields() | fields
        self._add_special_tokens = self._fields.pop("add_special_tokens", True)
        self._choices: dict[int, CompletionOutput] = {}
        self._news: dict[int, CompletionOutput] = {}
        self._prompt_logprobs: list[dict[int, Logprob] | None] | None = None
        self._cached_tokens = 0
        self._metrics = RequestMetrics(time.time(), time.monotonic())
        is_short = isinstance(source, Prompt) and len(source.content) <= 4096 and not source.media
        self.may_start_slowly = not is_short or bool(
            params.structured_outputs or params.guided_decoding or params.bad_words
        )

    def _submit(self, mailbox: Any, key: int) -> Any:
        session, source = self.engine.session, self._source
        self._metrics.queued_ts = time.monotonic()
        if not isinstance(source, Prompt):
            parameters = self._adapted(_parameters(to_json(self._fields)))
            return session.chat(mailbox, key, parameters, to_json(source))
        salt = {} if source.cache_salt is None else {"cache_salt": source.cache_salt}
        parameters = self._adapted(_parameters(to_json(self._fields | salt)))
        streams = self._kind != RequestOutputKind.FINAL_ONLY
        return session.generate(
            mailbox,
            key,
            streams,
            parameters,
            source.content,
            self._add_special_tokens,
            read_attachments(source.media, source.processor_changes),
        )

    def _logprobs(self, scores: list[list[tuple[int, float, int]]]) -> list[dict[int, Logprob]]:
        piece = self.engine.piece if self._fields["detokenize"] else lambda _: None
        return [
            {token: Logprob(logprob, rank, piece(token)) for token, logprob, rank in entries}
            for entries in scores
        ]

    def _add(self, output: Any, ending: tuple[str, Any, str] | None) -> None:
        index, tokens, text = output.choice, output.token_ids, output.text
        self.output_tokens += len(tokens)
        self._cached_tokens = output.cached_tokens if index == 0 else self._cached_tokens
        if "prompt_logprobs" in self._fields and self._prompt_logprobs is None and tokens:
            self._prompt_logprobs = [None, *self._logprobs(output.prompt_scores)]

        choice = self._choices.get(index)
        if choice is None:
            choice = self._choices[index] = CompletionOutput(index, "", [], None, None)
        self._news[index] = choice
        choice.text += text
        choice.token_ids += tokens
        if "logprobs" in self._fields:
            scores = output.scores
            choice.logprobs = choice.logprobs or []
            choice.logprobs += self._logprobs(scores)
            gain = sum(entries[0][1] for entries in scores)
            choice.cumulative_logprob = (choice.cumulative_logprob or 0.0) + gain
        if ending:
            self._end(choice, ending, output.timings)

    def _end(self, choice: CompletionOutput, ending: tuple[str, Any, str], timings: Any) -> None:
        choice.finish_reason, choice.stop_reason, fault = ending
        if choice.finish_reason == "stuck":
            choice.finish_reason, choice.stop_reason = "error", fault
            warnings.warn(f"Request {self.request_id} was cut off: {fault}", RuntimeWarning, 1)
        if timings:
            metrics, (queued, prefill, decode) = self._metrics, timings
            metrics.scheduled_ts = metrics.queued_ts + queued
            metrics.first_token_latency = queued + prefill
            metrics.first_token_ts = metrics.scheduled_ts + prefill
            metrics.last_token_ts = metrics.first_token_ts + decode

    def _hand_out(self) -> list[CompletionOutput]:
        news, self._news = self._news, {}
        if self._kind == RequestOutputKind.DELTA:
            for index, choice in news.items():
                self._choices[index] = replace(choice, text="", token_ids=[], logprobs=None)
            return [news[index] for index in sorted(news)]
        choices = [self._choices[index] for index in sorted(self._choices)]
        if self.finished:
            return choices
        return [
            replace(one, token_ids=one.token_ids[:], logprobs=one.logprobs and one.logprobs[:])
            for one in choices
        ]

    def result(self) -> RequestOutput:
        prompt_logprobs = self._prompt_logprobs
        if self._kind == RequestOutputKind.DELTA and prompt_logprobs:
            self._prompt_logprobs = []
        self._metrics.num_generation_tokens = self.output_tokens
        source = self._source
        return RequestOutput(
            request_id=self.request_id,
            prompt=source.text if isinstance(source, Prompt) else self._ticket.prompt,
            prompt_token_ids=self.prompt_tokens,
            prompt_logprobs=prompt_logprobs,
            outputs=self._hand_out(),
            finished=self.finished,
            metrics=self._metrics,
            lora_request=self.lora_request,
            num_cached_tokens=self._cached_tokens,
        )


class Pooling(Request[PoolingRequestOutput[PoolingOutput]]):
    def __init__(
        self,
        engine: Engine,
        request_id: str,
        prompt: Prompt,
        params: PoolingParams,
        task: str | None,
        fields: dict[str, Any],
        second: str | None = None,
    ) -> None:
        """With `second`, the two texts are a cross-encoder's pair."""
        super().__init__(engine, request_id)
        if prompt.media:
            raise ValueError("A model that pools takes no multi_modal_data.")
        model = engine.session.pooling
        own = "classify" if model.classifies else "embed"
        if task and params.task and task != params.task:
            raise ValueError(f"The task is {task}, but pooling_params has {params.task}.")
        task = task or params.task or (f"token_{own}" if model.each_token else own)
        if task not in (own, f"token_{own}"):
            raise ValueError(f"This model's tasks are {own} and token_{own}; got {task}.")
        self._each_token = task != own
        self._width = params.dimensions or model.dimensions or model.width
        own_fields = {"each_token": self._each_token, "cache_salt": prompt.cache_salt}
        self._fields = params._fields() | fields | own_fields
        self._inputs = prompt.content, second
        self._vectors = bytearray()
        self._cached_tokens = 0

    def _submit(self, mailbox: Any, key: int) -> Any:
        parameters = self._adapted(native.PoolingParameters(to_json(self._fields)))
        return self.engine.session.pool(mailbox, key, parameters, *self._inputs)

    def _add(self, output: Any, ending: tuple[str, Any, str] | None) -> None:
        if ending and ending[0] == "abort":
            raise RuntimeError(f"Request {self.request_id} was aborted.")
        self._vectors = output.vectors(self.engine.session)
        self._cached_tokens = output.cached_tokens

    def result(self) -> PoolingRequestOutput[PoolingOutput]:
        import numpy  # It takes longer to import than all else, and text has no need of it.

        data = numpy.frombuffer(self._vectors, numpy.float32)
        output = PoolingOutput(data.reshape(-1, self._width) if self._each_token else data)
        return PoolingRequestOutput(
            self.request_id, output, self.prompt_tokens, self._cached_tokens, True
        )
