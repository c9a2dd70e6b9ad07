"""Tensors nested in tuples, lists, dicts and dataclasses, each named by its path."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tilewright.ops.ir import Array

Tensors = dict[str, torch.Tensor]


def mapped(change: Callable[[str, Any], Any], tree: Any, path: tuple[str, ...] = ()) -> Any:
    """The same structure, with `change(name, leaf)` in place of each leaf."""

    def visit(keys: tuple[Any, ...], leaf: Any) -> Any:
        # Each kind of key has one field: an index, a dict's key or an attribute's name.
        here = (*path, *(str(*dataclasses.astuple(key)) for key in keys))
        if isinstance(leaf, Mapping):  # One that PyTorch does not know, such as a tokenizer's.
            return mapped(change, dict(leaf), here)
        if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            changed = copy.copy(leaf)
            for name in (field.name for field in dataclasses.fields(leaf)):
                value = mapped(change, getattr(leaf, name), (*here, name))
                object.__setattr__(changed, name, value)  # It may be frozen.
            return changed
        return change(".".join(here), leaf)

    return pytree.tree_map_with_path(visit, tree)


def leaves(tree: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    mapped(found.setdefault, tree)
    return found


def is_tensor(value: object) -> bool:
    """NumPy's arrays of numbers serve as tensors."""
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return is_array or isinstance(value, torch.Tensor)


def tensors(tree: Any) -> Tensors:
    return {
        name: leaf if isinstance(leaf, torch.Tensor) else torch.from_numpy(np.array(leaf))
        for name, leaf in leaves(tree).items()
        if is_tensor(leaf)
    }


def filled(tree: Any, values: Iterable[Any]) -> Any:
    """With `values`, in order, in place of its tensors."""
    pending = iter(values)
    return mapped(lambda _, leaf: next(pending) if is_tensor(leaf) else leaf, tree)


def to_array(tensor: torch.Tensor) -> Array:
    """Real numbers of every width become float32, as the model's inputs do."""
    array: Array = (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
    return array


def describe(named: Tensors) -> str:
    return ", ".join(
        f"{name}: {str(each.dtype).removeprefix('torch.')}{list(each.shape)}"
        for name, each in named.items()
    )
