import itertools
import os
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from quire._core.batch import Adapters, Progress, run_all
from quire._core.engine import Engine
from quire._core.media import with_urls
from quire._core.pooling_calls import PoolingCalls
from quire._core.prompts import (
    Prompt,
    as_list,
    as_plain,
    for_each,
    read_prompt,
    read_tokenization,
)
from quire._core.requests import Generation
from quire._core.weights import Weights
from quire.beam_search import BeamSearchOutput, BeamSearchSequence
from quire.engine.arg_utils import EngineArgs
from quire.inputs import Prompts
from quire.outputs import CompletionOutput, RequestOutput
from quire.sampling_params import BeamSearchParams, SamplingParams
from quire.tokenizer import Tokenizer
from quire.v1.metrics.reader import Metric, read_metrics

_Params = SamplingParams | Sequence[SamplingParams] | None
_Conversation = Sequence[Mapping[str, Any]]


class LLM(PoolingCalls):
    """A model in this process. Calls from several threads share its steps.

    `model` is a folder, a GGUF file or a name on the Hugging Face Hub. The keywords are the engine
    flags of `quire serve`, with underscores.
    """

    def __init__(self, model: str | os.PathLike[str], **settings: Any) -> None:
        self._engine = Engine({"model": model} | settings)
        self._content_format = settings.get("chat_template_content_format") or "auto"
        self.model_config = self._engine.model_config
        self.llm_engine = SimpleNamespace(model_config=self.model_config)
        self._ids = map(str, itertools.count())

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> "LLM":
        return cls(**vars(engine_args))

    def _generate(
        self,
        sources: Sequence[Prompt | dict[str, Any]],
        params: _Params,
        progress: Progress,
        lora_request: Adapters,
        priority: Sequence[int] | None,
        fields: dict[str, Any],
    ) -> list[RequestOutput]:
        if params is None:
            params = self.get_default_sampling_params()
        each_params = for_each("sampling_params", params, len(sources))
        priorities = for_each("priority", 0 if priority is None else priority, len(sources))
        requests = [
            Generation(self._engine, next(self._ids), source, own, fields | {"priority": rank})
            for source, own, rank in zip(sources, each_params, priorities, strict=True)
        ]
        return run_all(requests, lora_request, progress)

    def generate(
        self,
        prompts: Prompts,
        sampling_params: _Params = None,
        *,
        use_tqdm: Progress = True,
        lora_request: Adapters = None,
        priority: Sequence[int] | None = None,
        tokenization_kwargs: dict[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Continues the prompts, all together. The results are in their order."""
        sources = [read_prompt(prompt) for prompt in as_list(prompts)]
        fields = read_tokenization(tokenization_kwargs)
        return self._generate(sources, sampling_params, use_tqdm, lora_request, priority, fields)

    def chat(
        self,
        messages: _Conversation | Sequence[_Conversation],
        sampling_params: _Params = None,
        use_tqdm: Progress = True,
        lora_request: Adapters = None,
        *,
        priority: Sequence[int] | None = None,
        chat_template: str | None = None,
        chat_template_content_format: str = "auto",
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        mm_processor_kwargs: Mapping[str, Any] | None = None,
        tokenization_kwargs: dict[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """The next turn of a conversation, or of each in a list, with its reasoning and calls."""
        if chat_template_content_format not in ("auto", self._content_format):
            raise ValueError("Give chat_template_content_format to LLM(), and not to chat().")
        fields = read_tokenization(tokenization_kwargs)
        if fields.pop("add_special_tokens", False):
            raise ValueError("add_special_tokens cannot be set, as the chat template adds them.")
        options = {
            "chat_template": chat_template,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "tools": tools,
            "chat_template_kwargs": chat_template_kwargs,
            "mm_processor_kwargs": mm_processor_kwargs,
        }
        messages = as_plain(messages)
        is_batch = not messages or isinstance(as_plain(messages[0]), list | tuple)
        sources = [
            options | {"messages": with_urls(one)} for one in (messages if is_batch else [messages])
        ]
        return self._generate(sources, sampling_params, use_tqdm, lora_request, priority, fields)

    def beam_search(
        self,
        prompts: Prompts,
        params: BeamSearchParams,
        lora_request: Adapters = None,
        use_tqdm: Progress = False,
        concurrency_limit: int | None = None,
    ) -> list[BeamSearchOutput]:
        """`concurrency_limit` has no effect, as the scheduler keeps within its memory."""
        sampling = SamplingParams(
            n=params.beam_width,
            max_tokens=params.max_tokens,
            ignore_eos=params.ignore_eos,
            logprobs=0,
            extra_args={"use_beam_search": True, "length_penalty": params.length_penalty},
        )

        def sequence(prompt: list[int], beam: CompletionOutput) -> BeamSearchSequence:
            tokens = prompt + beam.token_ids
            text = None
            if self._engine.session.has_tokenizer:
                text = self.get_tokenizer().decode(tokens, params.skip_special_tokens)
            logprobs, total = beam.logprobs or [], beam.cumulative_logprob or 0.0
            return BeamSearchSequence(
                tokens, logprobs, total, text, beam.finish_reason, beam.stop_reason
            )

        results = self.generate(prompts, sampling, use_tqdm=use_tqdm, lora_request=lora_request)
        return [
            BeamSearchOutput([sequence(one.prompt_token_ids, beam) for beam in one.outputs])
            for one in results
        ]

    def get_tokenizer(self) -> Tokenizer:
        return self._engine.tokenizer

    def get_default_sampling_params(self) -> SamplingParams:
        """With what the model's generation_config.json says."""
        return SamplingParams(**self._engine.session.sampling_defaults())

    def get_metrics(self) -> list[Metric]:
        return read_metrics(self._engine.session.metrics())

    def reset_prefix_cache(self, reset_running_requests: bool = False) -> bool:
        """False, and nothing changes, while a request runs."""
        return self._engine.reset_prefix_cache(reset_running_requests)

    def sleep(self, level: int = 1, mode: str = "abort") -> None:
        """Aborts all requests, and frees the weights and the cache. Both levels do the same."""
        self._engine.sleep(level, mode)

    def wake_up(self, tags: list[str] | None = None) -> bool:
        """Loads the weights, once both "weights" and "kv_cache" have been woken. True if so."""
        return self._engine.wake_up(tags)

    def update_weights(self, weights: Weights) -> None:
        """Replaces weights, between `sleep` and `wake_up`.

        `weights` is the folder of a whole checkpoint, or tensors by their names in one: a mapping
        or pairs, such as `model.named_parameters()`. Tensors are copied, and those not named stay.
        If any does not fit, a ValueError names it and nothing changes.
        """
        self._engine.update_weights(weights)
