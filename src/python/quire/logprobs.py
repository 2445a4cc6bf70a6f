from dataclasses import dataclass
from typing import TypeAlias


@dataclass(slots=True)
class Logprob:
    logprob: float
    rank: int | None = None  # 1 for the likeliest token.
    decoded_token: str | None = None


# For each position, by token id: the token that is there, and then the likeliest ones.
SampleLogprobs: TypeAlias = list[dict[int, Logprob]]
PromptLogprobs: TypeAlias = list[dict[int, Logprob] | None]
