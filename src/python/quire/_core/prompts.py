"""The forms that a prompt comes in."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

T = TypeVar("T")

# Media are known by their content, so their UUIDs are of no use.
_KEYS = {
    "prompt",
    "prompt_token_ids",
    "cache_salt",
    "multi_modal_data",
    "mm_processor_kwargs",
    "multi_modal_uuids",
}
_TOKENIZATION = {"add_special_tokens", "truncate_prompt_tokens", "truncation_side"}


@dataclass
class Prompt:
    content: str | list[int]
    text: str | None = None
    cache_salt: str | None = None
    media: Any = None
    processor_changes: Any = None


def as_plain(value: Any) -> Any:
    """An array becomes a list."""
    if isinstance(value, bytes | bytearray):
        raise TypeError("Bytes cannot be given here. Decode them first.")
    return value.tolist() if hasattr(value, "tolist") else value


def _read_ids(ids: Any) -> list[int]:
    ids = as_plain(ids)
    try:
        tokens = list(map(operator.index, ids))
    except TypeError:
        raise TypeError("A prompt is a string, a dict or a list of token ids.") from None
    if tokens and not 0 <= min(tokens) <= max(tokens) < 2**31:
        stray = min(tokens) if min(tokens) < 0 else max(tokens)
        raise ValueError(f"Token id {stray} is out of vocabulary.")
    return tokens


def check_text(text: Any) -> str:
    if not isinstance(text, str):
        raise TypeError(f"A text must be a string; got {type(text).__name__}.")
    if not text.isascii():
        text.encode()  # Raises a ValueError that points at a lone surrogate.
    return text


def read_prompt(prompt: Any) -> Prompt:
    if isinstance(prompt, str):
        return Prompt(check_text(prompt), prompt)
    if not isinstance(prompt, Mapping):
        return Prompt(_read_ids(prompt))
    for key, value in prompt.items():
        is_empty = value is None or (isinstance(value, Mapping) and not value)
        if key not in _KEYS and not is_empty:
            raise ValueError(f"A prompt's {key} is not supported.")
    text, ids = prompt.get("prompt"), prompt.get("prompt_token_ids")
    if text is None and ids is None:
        raise ValueError("A prompt needs prompt or prompt_token_ids.")
    content = check_text(text) if ids is None else _read_ids(ids)
    return Prompt(
        content,
        text,
        prompt.get("cache_salt"),
        prompt.get("multi_modal_data"),
        prompt.get("mm_processor_kwargs"),
    )


def as_list(prompts: Any) -> list[Any]:
    """One prompt, or several."""
    if isinstance(prompts, str | Mapping):
        return [prompts]
    items = list(as_plain(prompts))
    return [items] if items and isinstance(items[0], Integral) else items


def for_each(name: str, given: T | Sequence[T], count: int) -> Sequence[T]:
    """A setting for all prompts, or one for each."""
    given = as_plain(given)
    if not isinstance(given, Sequence):
        return [given] * count
    if len(given) != count:
        raise ValueError(f"There are {count} prompts, but {name} has {len(given)} entries.")
    return given


def read_tokenization(
    settings: Mapping[str, Any] | None, most_tokens: int | None = None
) -> dict[str, Any]:
    """vLLM's `tokenization_kwargs`, as fields of a request."""
    fields = dict(settings or {})
    if most_tokens is not None:
        fields["truncate_prompt_tokens"] = most_tokens
    length = fields.pop("max_length", None)
    if fields.pop("truncation", length is not None) not in (False, None, "do_not_truncate"):
        fields["truncate_prompt_tokens"] = length or -1
    if unknown := fields.keys() - _TOKENIZATION:
        raise ValueError(f"tokenization_kwargs cannot hold {min(unknown)}.")
    return fields


def refuse(**settings: Any) -> None:
    for name, value in settings.items():
        if value:
            raise ValueError(f"{name} is not supported.")
