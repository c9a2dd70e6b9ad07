"""Naming a model's open axes, and reading it at any of their sizes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import numpy as np

from tilewright.errors import InputError, ModelError
from tilewright.frontend.opened import Declared, Dims, Opened
from tilewright.ops import limits
from tilewright.ops.ir import Graph, InputShapes, NamedShapes

Sizes = Mapping[str, int]


def _settled(shapes: NamedShapes) -> NamedShapes:
    """In lists, which can be read twice. Digits are a size, and never a name."""

    def listed(dims: Iterable[int | str]) -> list[int | str]:
        return [int(dim) if isinstance(dim, str) and dim.isdecimal() else dim for dim in dims]

    if isinstance(shapes, Mapping):
        return {name: listed(dims) for name, dims in shapes.items()}
    return list(map(listed, shapes))


class OpenModel:
    """A model with any number of open axes. `top` is its graph at their largest sizes."""

    def __init__(
        self, opened: Opened, axes: Mapping[str, Iterable[int]], shapes: NamedShapes | None = None
    ) -> None:
        if len(axes) > limits.OPEN_AXES:
            raise InputError(f"{len(axes)} axes are given sizes; the limit is {limits.OPEN_AXES}")
        self._opened, self.label = opened, opened.label
        self.axes = {name: checked_sizes(name, sizes) for name, sizes in axes.items()}
        self.largest = {name: sizes[-1] for name, sizes in self.axes.items()}
        shapes = None if shapes is None else _settled(shapes)
        listed = shapes.values() if isinstance(shapes, Mapping) else shapes or ()
        if axes or any(isinstance(dim, str) for dims in listed for dim in dims):
            self._shapes = _named(opened.inputs, _by_name(opened.inputs, shapes), list(axes))
            self.top = self.at(self.largest)
        else:
            self.top = opened.graph(cast(InputShapes, shapes))

    @property
    def dims(self) -> list[tuple[str | None, ...]]:
        """For each input, the open axis of each dimension."""
        shapes = (self._shapes.get(x.name, x.shape) for x in self.top.inputs)
        return [tuple(dim if isinstance(dim, str) else None for dim in dims) for dims in shapes]

    def at(self, sizes: Sizes) -> Graph:
        shapes = {
            name: [sizes[dim] if isinstance(dim, str) else dim for dim in dims]
            for name, dims in self._shapes.items()
        }
        try:
            return self._opened.graph(shapes)
        except ModelError as error:
            raise ModelError(
                f"{error}\nThat is with {show(sizes)}; if the model takes only some sizes, give "
                "the axis just those, as with a step"
            ) from None


def show(sizes: Sizes) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())


def checked_sizes(name: str, given: Iterable[int]) -> tuple[int, ...]:
    wanted = f"give the axis {name!r:.60} a range or a list of sizes, such as range(8, 257)"
    if not isinstance(name, str) or not name or not isinstance(given, Sequence | np.ndarray):
        raise InputError(wanted)
    if len(given[: limits.AXIS_SIZES + 1]) > limits.AXIS_SIZES:
        raise InputError(f"the axis {name!r} has over {limits.AXIS_SIZES} sizes; give it a step")
    if not len(given) or not all(isinstance(size, int | np.integer) and size > 0 for size in given):
        raise InputError(f"a size is a whole number from 1 up; {wanted}")
    return tuple(sorted(set(map(int, given))))


def _by_name(inputs: Sequence[Declared], given: NamedShapes | None) -> dict[str, Dims]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        if len(given) != len(inputs):
            raise InputError(f"the model has {len(inputs)} inputs, but {len(given)} were given")
        return {each.name: tuple(dims) for each, dims in zip(inputs, given)}
    names = {each.alias: each.name for each in inputs if each.alias}
    names |= {each.name: each.name for each in inputs}
    for name in given.keys() - names.keys():
        raise InputError(f"the model has no input {name!r}, only {', '.join(names)}")
    return {names[name]: tuple(dims) for name, dims in given.items()}


def _named(inputs: Sequence[Declared], given: dict[str, Dims], axes: list[str]) -> dict[str, Dims]:
    """The shapes to read the model with. Every name in them is one of the `axes`.

    Axes that are named nowhere take, in order, an input's unnamed ones after the batch.
    """
    bound: dict[str, int | str] = {name: name for name in axes}
    for each in inputs:
        pairs = zip(each.dims or (), given.get(each.name, ()))
        bound |= {symbol: dim for symbol, dim in pairs if isinstance(symbol, str) and symbol}
    mentioned = {dim for each in inputs for dim in given.get(each.name, each.dims or ())}
    spare, shapes = [name for name in axes if name not in mentioned], dict(given)
    for each in (each for each in inputs if each.name not in given and each.dims):
        dims = [bound.get(dim, "") if isinstance(dim, str) else dim for dim in each.dims or ()]
        blanks = [at for at, dim in enumerate(each.dims or ()) if at and dim == ""]
        if len(blanks) == len(spare):
            for at, name in zip(blanks, spare):
                dims[at] = name
        if any(dim in axes for dim in dims):
            shapes[each.name] = (dims[0] or 1, *dims[1:])
    used = {dim for dims in shapes.values() for dim in dims if isinstance(dim, str)}
    listed = "; ".join(map(str, inputs))
    for name in (name for name in axes if name not in used):
        raise InputError(
            f"the model has no open axis {name!r}. Its inputs are {listed}; use one of those "
            f"names, or put yours in a shape, as --input-shape 1,{name} does"
        )
    for name in sorted(used.difference(axes)):
        raise InputError(
            f"the {f'axis {name!r}' if name else 'model has another open axis, which'} has no "
            f"sizes. The inputs are {listed}; give it --axis, or a number in --input-shape"
        )
    return shapes
