"""Calling a compiled model as its module is called."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import numpy as np
import torch

from tilewright.errors import InputError
from tilewright.frontend.pytorch import trees
from tilewright.frontend.pytorch.calls import LABELS, Call, Forward
from tilewright.ops.ir import Array
from tilewright.support import progress


def is_near(ours: torch.Tensor, theirs: torch.Tensor, roundings: int = 2) -> bool:
    """Equal, but for so many `roundings` and the near ties that they decide."""
    if ours.shape != theirs.shape:
        return False
    if not theirs.is_floating_point():
        return bool((ours.cpu() != theirs.cpu()).sum() <= theirs.numel() // 100)
    allowed = max(1e-3, roundings * torch.finfo(theirs.dtype).eps)
    ours, theirs = (each.cpu().double().nan_to_num(0, 0, 0) for each in (ours, theirs))
    return bool((ours - theirs).norm() <= allowed * theirs.norm())


@dataclass(frozen=True)
class Join:
    """How several inferences' values of an output become the module's one for the batch."""

    axis: int | None
    """None if it is the same for every sample."""
    is_new: bool = False
    """The module squeezes the axis out when it is 1."""

    @classmethod
    def between(cls, parts: Sequence[torch.Tensor], whole: torch.Tensor) -> "Join | None":
        if parts[0].shape != parts[1].shape:
            return None
        if all(is_near(part, whole) for part in parts):
            return cls(None)
        joins = (cls(axis, whole.ndim > parts[0].ndim) for axis in range(whole.ndim))
        fits = whole.ndim - parts[0].ndim in (0, 1)
        return next((join for join in joins if fits and is_near(join(parts), whole)), None)

    def __call__(self, parts: Sequence[torch.Tensor]) -> torch.Tensor:
        if self.axis is None and not all(torch.equal(part, parts[0]) for part in parts):
            raise InputError(
                "one of the module's outputs sums up its whole batch; pass one sample at a time, "
                "or compile it for this batch with input_shapes="
            )
        if self.axis is None or len(parts) == 1:
            return parts[0]
        return (torch.stack if self.is_new else torch.cat)(tuple(parts), self.axis)


class ModuleConvention:
    """It keeps the form of a module's arguments and result, and neither the module nor data."""

    def __init__(
        self,
        forward: Forward,
        call: Call,
        example: trees.Tensors,
        result: Any,
        joins: Sequence[Join] | None,
        fixed: Collection[str],
    ) -> None:
        """`result` is None if the model ends elsewhere. `fixed` inputs are now constants."""
        self._forward, self._joins = forward, joins
        self._unused = {*call.unused, *LABELS, *fixed} - (example.keys() - fixed)
        self._shapes = {name: each.shape for name, each in example.items()}
        self._settings = {n: v for n, v in trees.leaves(call.arguments).items() if n not in example}
        self._result = trees.filled(result, (t.to("meta") for t in trees.tensors(result).values()))

    def array(self, value: object) -> object:
        return trees.to_array(value) if isinstance(value, torch.Tensor) else value

    def inputs(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        arrays, given = {}, self._forward.call(inputs, named).arguments
        self._check_arguments(given)
        for name, value in trees.leaves(given).items():
            if name not in self._shapes and not self._unused.isdisjoint(name.split(".")):
                if name in self._forward.parameters and value is not None:
                    progress.warn(f"the module was compiled without {name!r}, which is ignored")
                continue
            if name in self._unused:
                raise InputError(f"input {name!r} was fixed by `constants`; leave it out")
            if trees.is_tensor(value):
                arrays[name] = value
            elif value != (known := self._settings.get(name, self._forward.default(name))):
                was = "a tensor" if name in self._shapes else f"{known!r:.60}"
                raise InputError(
                    f"{name} is {value!r:.60}, but was {was} when the module was compiled; "
                    "to change that, compile it again with this value in the calibration data"
                )
        for name, shape in self._shapes.items() if self._joins is None else ():
            if name in arrays and arrays[name].shape[:1] != shape[:1]:
                raise InputError(
                    f"input {name!r} has shape {list(arrays[name].shape)}, but the module takes "
                    f"{list(shape)}, since its first axis does not count separate samples"
                )
        return [arrays]

    def _check_arguments(self, given: Mapping[str, Any]) -> None:
        """For mistakes that do not show in the values nested in them."""
        for name in self._forward.parameters:
            if name in self._shapes and isinstance(given.get(name), list | tuple | Mapping):
                raise InputError(
                    f"{name} is a {type(given[name]).__name__}, but the module takes a tensor; "
                    "pass one, or pass a dict of arguments as in model(**inputs)"
                )
            default, known = self._forward.default(name), self._settings.get(name)
            is_left_out = name in self._settings and name not in given
            if is_left_out and default is not Parameter.empty and default != known:
                raise InputError(
                    f"{name} is left out, so it is {default!r:.60}, but the module was compiled "
                    f"with {name}={known!r:.60}; pass that, or compile it again without"
                )

    def result(self, outputs: Sequence[Array]) -> Any:
        values = [torch.from_numpy(np.array(each)) for each in outputs]
        if self._result is None:
            return values[0] if len(values) == 1 else tuple(values)
        likes = trees.tensors(self._result).values()
        for index, (like, join) in enumerate(zip(likes, self._joins or ())):
            if join != Join(0):  # Which is how the runtime joins them.
                value = values[index]
                if value.ndim > like.ndim:
                    values[index] = join(value.unbind())
                else:  # An open first axis is at most as long as it is in `like`.
                    values[index] = join(value.split(len(like)) if like.ndim else [value])
        return trees.filled(self._result, (v.to(like.dtype) for v, like in zip(values, likes)))
