import argparse
import dataclasses
from typing import TYPE_CHECKING, Any, TypeVar

from quire._core.values import FLAGS

_Self = TypeVar("_Self", bound="EngineArgs")

if TYPE_CHECKING:

    class _Flags:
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


class EngineArgs(_Flags):
    """A dataclass with a field for each engine flag of `quire serve`. None takes the default."""

    @staticmethod
    def add_cli_args(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        group = parser.add_argument_group("engine")
        forms: dict[str, dict[str, Any]] = {
            "toggle": {"action": argparse.BooleanOptionalAction},
            "words": {"nargs": "+"},
            "word": {},
        }
        for name, (kind, text) in FLAGS.items():
            flag = "--" + name.replace("_", "-")
            group.add_argument(
                flag, help=text.replace("%", "%%") or argparse.SUPPRESS, **forms[kind]
            )
        return parser

    @classmethod
    def from_cli_args(cls: type[_Self], args: argparse.Namespace) -> _Self:
        return cls(**{name: value for name, value in vars(args).items() if name in FLAGS})


class AsyncEngineArgs(EngineArgs):
    pass
