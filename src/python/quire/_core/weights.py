"""New weights, from any library that speaks DLPack."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from quire._core.loading import native

Tensors: TypeAlias = Mapping[str, Any] | Iterable[tuple[str, Any]]
Weights: TypeAlias = str | os.PathLike[str] | Tensors

_HOST = (1, 0)  # As DLPack numbers devices.


def _capsule(name: str, tensor: Any) -> Any:
    if not hasattr(tensor, "__dlpack__"):
        raise TypeError(f"{name} is a {type(tensor).__name__}, which does not support DLPack.")
    if hasattr(tensor, "detach"):  # PyTorch exports no tensor that has a gradient.
        tensor = tensor.detach().cpu()
    request = {} if tuple(tensor.__dlpack_device__()) == _HOST else {"dl_device": _HOST}
    try:
        return tensor.__dlpack__(max_version=(1, 1), **request)
    except TypeError:  # It predates DLPack 1.0.
        return tensor.__dlpack__(**request)


def copy_tensors(tensors: Tensors) -> Any:
    """One at a time, so that a generator may gather each from its shards."""
    copies = native.NewWeights()
    is_empty = True
    for name, tensor in tensors.items() if isinstance(tensors, Mapping) else tensors:
        copies.add(name, _capsule(name, tensor))
        is_empty = False
    if is_empty:
        raise ValueError("There are no tensors among the new weights.")
    return copies
