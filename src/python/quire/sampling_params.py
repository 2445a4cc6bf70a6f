import copy
import dataclasses
import enum
import math
from dataclasses import dataclass, field
from typing import Any

from quire._core.loading import native
from quire._core.values import to_json


class RequestOutputKind(enum.Enum):
    """What `AsyncLLM.generate` yields."""

    CUMULATIVE = 0
    DELTA = 1
    FINAL_ONLY = 2


@dataclass
class StructuredOutputsParams:
    """Exactly one of the forms must be given."""

    json: Any = None  # A JSON Schema as a dict or as text, or a Pydantic model's class.
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False
    whitespace_pattern: str | None = None
    structural_tag: str | None = None

    def __post_init__(self) -> None:
        native.Parameters(to_json({"structured_outputs": self._fields()}))

    def _fields(self) -> dict[str, Any]:
        fields = {
            one.name: getattr(self, one.name) for one in dataclasses.fields(StructuredOutputsParams)
        }
        if hasattr(self.json, "model_json_schema"):
            fields["json"] = self.json.model_json_schema()
        return fields


@dataclass
class GuidedDecodingParams(StructuredOutputsParams):
    """The older name. Every backend means XGrammar."""

    backend: str | None = None


@dataclass
class SamplingParams:
    """The fields mean what they do in the HTTP API, and are checked as they are there.

    None of them takes its default from the model's generation_config.json. For that, pass no
    SamplingParams at all, or start from `LLM.get_default_sampling_params()`.
    """

    n: int = 1
    _: dataclasses.KW_ONLY
    best_of: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool = False
    max_tokens: int | None = 16  # The end of the context stops the output too.
    min_tokens: int = 0
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    detokenize: bool = True
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True  # It has no effect, as with vLLM's fast tokenizers.
    include_stop_str_in_output: bool = False
    truncate_prompt_tokens: int | None = None
    output_kind: RequestOutputKind = RequestOutputKind.CUMULATIVE
    structured_outputs: StructuredOutputsParams | None = None
    guided_decoding: GuidedDecodingParams | None = None
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
    bad_words: list[str] | None = None
    thinking_token_budget: int | None = None
    logits_processors: list[Any] | None = field(default=None, repr=False)  # Refused unless empty.
    extra_args: dict[str, Any] | None = None  # Further fields of the HTTP API.

    def __post_init__(self) -> None:
        self.stop = [self.stop] if isinstance(self.stop, str) else list(self.stop or [])
        self.stop_token_ids = list(self.stop_token_ids or [])
        native.Parameters(to_json(self._fields()))

    @classmethod
    def from_optional(cls, **settings: Any) -> "SamplingParams":
        """None stands for the default, except in `max_tokens`."""
        return cls(**{k: v for k, v in settings.items() if v is not None or k == "max_tokens"})

    def clone(self) -> "SamplingParams":
        return copy.deepcopy(self)

    def _fields(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if value is not None}
        for name, value in fields.items():
            if isinstance(value, float) and not math.isfinite(value):
                raise ValueError(f"{name} must be finite; got {value}.")
        del fields["output_kind"]
        fields.pop("spaces_between_special_tokens", None)
        if fields.pop("logits_processors", None):
            raise ValueError("logits_processors is not supported, as sampling runs on the device.")
        if self.structured_outputs and self.guided_decoding:
            raise ValueError("structured_outputs and guided_decoding cannot both be given.")
        if structure := fields.pop("guided_decoding", self.structured_outputs):
            is_typed = isinstance(structure, StructuredOutputsParams)
            fields["structured_outputs"] = structure._fields() if is_typed else structure
        if self.logit_bias:  # JSON has no infinity, and a bias is clamped in any case.
            biases = self.logit_bias.items()
            fields["logit_bias"] = {str(token): min(max(bias, -100), 100) for token, bias in biases}
        for name in ("logprobs", "prompt_logprobs"):
            if fields.get(name) is True:
                fields[name] = 1
        extra = fields.pop("extra_args", {})
        return fields | extra


@dataclass
class BeamSearchParams:
    beam_width: int
    max_tokens: int
    ignore_eos: bool = False
    temperature: float = 0.0  # It has no effect, as nothing is drawn.
    length_penalty: float = 1.0
    include_stop_str_in_output: bool = False  # It has no effect, as in vLLM.
    skip_special_tokens: bool = True
