from collections.abc import Sequence
from typing import Any, TypeAlias, TypedDict


class _Options(TypedDict, total=False):
    cache_salt: str
    multi_modal_data: dict[str, Any] | None
    mm_processor_kwargs: dict[str, Any] | None


class TextPrompt(_Options):
    prompt: str


class TokensPrompt(_Options):
    prompt_token_ids: Sequence[int]


PromptType: TypeAlias = str | TextPrompt | TokensPrompt | list[int]

# One or several. Type checkers cannot choose between two kinds of list.
Prompts: TypeAlias = str | TextPrompt | TokensPrompt | Sequence[PromptType | int]
