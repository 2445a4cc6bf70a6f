"""The methods of `LLM` for a model that gives vectors."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from quire._core.batch import Adapters, Progress, run_all
from quire._core.engine import Engine
from quire._core.prompts import (
    as_list,
    check_text,
    for_each,
    read_prompt,
    read_tokenization,
)
from quire._core.requests import Pooling
from quire.inputs import Prompts
from quire.lora.request import LoRARequest
from quire.outputs import (
    ClassificationOutput,
    ClassificationRequestOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    PoolingOutput,
    PoolingRequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from quire.pooling_params import PoolingParams

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Typed = TypeVar("_Typed", bound=PoolingRequestOutput[Any])
_Params = PoolingParams | Sequence[PoolingParams] | None
_Pooled = PoolingRequestOutput[PoolingOutput]


class _Options(TypedDict, total=False):
    pooling_params: _Params
    use_tqdm: Progress
    lora_request: Adapters
    tokenization_kwargs: dict[str, Any] | None
    truncate_prompt_tokens: int | None


def _retyped(kind: type[_Typed], pooled: _Pooled, outputs: Any) -> _Typed:
    return kind(**(vars(pooled) | {"outputs": outputs}))


def _cosine(left: Any, right: Any) -> float:
    return float(left @ right) / max(float((left @ left) * (right @ right)) ** 0.5, 1e-8)


class PoolingCalls:
    _engine: Engine
    _ids: Iterator[str]

    def _pool(
        self,
        prompts: list[Any],
        params: _Params,
        task: str | None,
        adapters: Adapters,
        progress: Progress,
        fields: dict[str, Any],
        seconds: Sequence[str] | None = None,
    ) -> list[_Pooled]:
        each_params = for_each("pooling_params", params or PoolingParams(), len(prompts))
        each_second: Sequence[str | None] = seconds or [None] * len(prompts)
        requests = [
            Pooling(self._engine, next(self._ids), read_prompt(prompt), own, task, fields, second)
            for prompt, own, second in zip(prompts, each_params, each_second, strict=True)
        ]
        return run_all(requests, adapters, progress)

    def encode(
        self,
        prompts: Prompts,
        pooling_params: _Params = None,
        *,
        use_tqdm: Progress = True,
        lora_request: Adapters = None,
        pooling_task: str | None = None,
        tokenization_kwargs: dict[str, Any] | None = None,
        truncate_prompt_tokens: int | None = None,
    ) -> list[PoolingRequestOutput[PoolingOutput]]:
        """NumPy arrays, for the task embed, token_embed, classify or token_classify."""
        fields = read_tokenization(tokenization_kwargs, truncate_prompt_tokens)
        return self._pool(
            as_list(prompts), pooling_params, pooling_task, lora_request, use_tqdm, fields
        )

    def embed(
        self, prompts: Prompts, **options: "Unpack[_Options]"
    ) -> list[EmbeddingRequestOutput]:
        return [
            _retyped(EmbeddingRequestOutput, one, EmbeddingOutput(one.outputs.data.tolist()))
            for one in self.encode(prompts, pooling_task="embed", **options)
        ]

    def classify(
        self, prompts: Prompts, **options: "Unpack[_Options]"
    ) -> list[ClassificationRequestOutput]:
        return [
            _retyped(
                ClassificationRequestOutput, one, ClassificationOutput(one.outputs.data.tolist())
            )
            for one in self.encode(prompts, pooling_task="classify", **options)
        ]

    def score(
        self,
        data_1: str | Sequence[str],
        data_2: str | Sequence[str],
        /,
        *,
        use_tqdm: Progress = True,
        pooling_params: PoolingParams | None = None,
        lora_request: LoRARequest | None = None,
        tokenization_kwargs: dict[str, Any] | None = None,
        truncate_prompt_tokens: int | None = None,
    ) -> list[ScoringRequestOutput]:
        """For each document of `data_2`: a cross-encoder's score, or the cosine of two embeddings.

        `data_1` is one query for them all, or one for each.
        """
        fields = read_tokenization(tokenization_kwargs, truncate_prompt_tokens)
        queries, documents = (
            [check_text(text) for text in as_list(data)] for data in (data_1, data_2)
        )
        if len(queries) not in (1, len(documents)):
            raise ValueError(f"There are {len(documents)} documents, but {len(queries)} queries.")
        repeats = len(documents) if len(queries) == 1 else 1
        model = self._engine.session.pooling
        if model.classifies:
            if model.width != 1:
                raise ValueError(f"A score needs a model with one label; this has {model.width}.")
            pairs = self._pool(
                queries * repeats,
                pooling_params,
                "classify",
                lora_request,
                use_tqdm,
                fields,
                documents,
            )
            return [
                _retyped(ScoringRequestOutput, one, ScoringOutput(float(one.outputs.data[0])))
                for one in pairs
            ]

        both = self._pool(
            queries + documents, pooling_params, "embed", lora_request, use_tqdm, fields
        )
        return [
            ScoringRequestOutput(
                document.request_id,
                ScoringOutput(_cosine(query.outputs.data, document.outputs.data)),
                query.prompt_token_ids + document.prompt_token_ids,
                query.num_cached_tokens + document.num_cached_tokens,
                True,
            )
            for query, document in zip(
                both[: len(queries)] * repeats, both[len(queries) :], strict=True
            )
        ]
