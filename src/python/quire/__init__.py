"""Quire's Python API. A script for vLLM runs with `vllm` changed to `quire`."""

from quire._core.loading import native as _module
from quire.engine.arg_utils import AsyncEngineArgs, EngineArgs
from quire.entrypoints.llm import LLM
from quire.inputs import PromptType, TextPrompt, TokensPrompt
from quire.outputs import (
    ClassificationOutput,
    ClassificationRequestOutput,
    CompletionOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    PoolingOutput,
    PoolingRequestOutput,
    RequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from quire.pooling_params import PoolingParams
from quire.sampling_params import SamplingParams
from quire.v1.engine.async_llm import AsyncLLM

AsyncLLMEngine = AsyncLLM

__version__: str = _module.version

__all__ = [
    "LLM",
    "AsyncEngineArgs",
    "AsyncLLM",
    "AsyncLLMEngine",
    "ClassificationOutput",
    "ClassificationRequestOutput",
    "CompletionOutput",
    "EmbeddingOutput",
    "EmbeddingRequestOutput",
    "EngineArgs",
    "PoolingOutput",
    "PoolingParams",
    "PoolingRequestOutput",
    "PromptType",
    "RequestOutput",
    "SamplingParams",
    "ScoringOutput",
    "ScoringRequestOutput",
    "TextPrompt",
    "TokensPrompt",
]
