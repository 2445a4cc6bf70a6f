"""Python's values, as the JSON and the flags that the compiled module reads."""

import dataclasses
import difflib
import json
import os
from collections.abc import Mapping
from typing import Any

from quire._core.loading import native

# By keyword: the flag's names, its kind of value, and its help.
FLAGS: dict[str, tuple[list[str], str, str]] = {
    names.split()[0].removeprefix("--").replace("-", "_"): (names.split(), kind, text)
    for names, kind, text in native.flags()
}


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {key: member for key, member in vars(value).items() if member is not None}
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays.
        return value.tolist()
    if hasattr(value, "model_dump") and not isinstance(value, type):  # OpenAI's messages.
        return value.model_dump(exclude_none=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset | range):
        return sorted(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"A value of type {type(value).__name__} cannot be given here.")


def to_json(value: Any) -> str:
    return json.dumps(value, default=_plain, allow_nan=False)


def _word(key: str, value: Any) -> str:
    if callable(value):
        raise TypeError(f"{key} cannot be a function.")
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if type(value).__name__ == "dtype":
        return str(value).removeprefix("torch.")
    return to_json(value)


def check_keywords(settings: Mapping[str, Any]) -> None:
    for key in settings:
        if key not in FLAGS:
            hint = "".join(
                f" Did you mean {one}?" for one in difflib.get_close_matches(key, FLAGS, 1)
            )
            raise TypeError(f"Quire has no engine argument {key}.{hint}")


def to_flags(settings: Mapping[str, Any]) -> list[str]:
    check_keywords(settings)
    words = []
    for key, value in settings.items():
        if value is None:
            continue
        flag = "--" + key.replace("_", "-")
        if FLAGS[key][1] == "words" and isinstance(value, list | tuple):
            words += [flag, *(_word(key, one) for one in value)] if value else []
        else:
            words.append(f"{flag}={_word(key, value)}")
    return words
