"""What a model has turned out to be, and typed forms of the arguments that also take a dict."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelConfig:
    model: str
    max_model_len: int


@dataclass(kw_only=True)
class PoolerConfig:
    pooling_type: str | None = None
    seq_pooling_type: str | None = None
    tok_pooling_type: str | None = None
    task: str | None = None
    use_activation: bool | None = None
    normalize: bool | None = None
    dimensions: int | None = None
    logit_mean: float | None = None
    logit_sigma: float | None = None


@dataclass(kw_only=True)
class StructuredOutputsConfig:
    backend: str | None = None
    disable_any_whitespace: bool | None = None
    disable_additional_properties: bool | None = None
    reasoning_parser: str | None = None
    enable_in_reasoning: bool | None = None
