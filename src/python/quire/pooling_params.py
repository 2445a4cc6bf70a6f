import copy
from dataclasses import dataclass
from typing import Any

from quire._core.loading import native
from quire._core.values import to_json


@dataclass(kw_only=True)
class PoolingParams:
    """What is None takes the model's default."""

    use_activation: bool | None = None
    normalize: bool | None = None  # An older name of `use_activation`.
    dimensions: int | None = None
    truncate_prompt_tokens: int | None = None
    task: str | None = None

    def __post_init__(self) -> None:
        native.PoolingParameters(to_json(self._fields()))

    def clone(self) -> "PoolingParams":
        return copy.copy(self)

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "task"}
