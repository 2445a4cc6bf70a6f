import argparse
import contextlib
import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from quire._core.values import FLAGS

_Self = TypeVar("_Self", bound="EngineArgs")

if TYPE_CHECKING:

    class _Flags:
        __dataclass_fields__: ClassVar[dict[str, Any]]

        def __init__(self, model: str | None = None, **settings: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

else:
    _Flags = dataclasses.make_dataclass(
        "_Flags",
        [("model", Any, None)]
        + [
            (name, Any, dataclasses.field(default=None, kw_only=True, repr=False))
            for name in FLAGS
            if name != "model"
        ],
    )


def _number_or_text(word: str) -> Any:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            if str(kind(word)) == word and word[-1].isdigit():
                return kind(word)
    return word


class EngineArgs(_Flags):
    """A dataclass with a field for each engine flag of `quire serve`. None takes the default."""

    @staticmethod
    def add_cli_args(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        group = parser.add_argument_group("engine")
        forms: dict[str, dict[str, Any]] = {
            "toggle": {"action": argparse.BooleanOptionalAction},
            "words": {"nargs": "+"},
            "word": {"type": _number_or_text},
        }
        for names, kind, text in FLAGS.values():
            summary = text.replace("%", "%%") or argparse.SUPPRESS
            group.add_argument(*names, help=summary, **forms[kind])
        return parser

    @classmethod
    def from_cli_args(cls: type[_Self], args: argparse.Namespace) -> _Self:
        return cls(**{name: value for name, value in vars(args).items() if name in FLAGS})


class AsyncEngineArgs(EngineArgs):
    pass
