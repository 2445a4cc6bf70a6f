from dataclasses import dataclass

from quire.logprobs import SampleLogprobs


@dataclass
class BeamSearchSequence:
    """As in vLLM, `tokens` and `text` begin with the prompt."""

    tokens: list[int]
    logprobs: SampleLogprobs
    cum_logprob: float
    text: str | None
    finish_reason: str | None = None
    stop_reason: int | str | None = None


@dataclass
class BeamSearchOutput:
    sequences: list[BeamSearchSequence]  # The best first.
