"""Fixing the shapes of a model's inputs, and the values of some."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tilewright.errors import InputError, ModelError
from tilewright.frontend.cut import Cut
from tilewright.frontend.onnx.reader import Model, Port
from tilewright.frontend.onnx.tensors import working_type
from tilewright.ops.ir import Array, InputShapes, Shape

_BATCH = re.compile(r"batch|^(b|bs|n)$", re.IGNORECASE)


def settle(
    model: Model, given: InputShapes | None, cut: Cut
) -> tuple[Model, list[Shape], dict[str, Array]]:
    """The model with only the inputs that `cut` leaves, their shapes, and the values of the fixed.

    `given` is for those that are left. One number fills the shape that the others imply.
    """
    cut.check_constants([port.name for port in model.inputs])
    ports = needed_ports(model, cut)
    free = [port for port in ports if port.name not in cut.constants]
    if not free:
        raise InputError("--constant and --outputs leave the model no input")
    known = _by_name(free, given)
    for port in ports:
        if port not in free and ((values := cut.given(port.name)).size > 1 or port.shape is None):
            known[port.name] = values.shape
    shapes = dict(zip(ports, _fix_shapes(ports, known), strict=True))
    fixed = {p.name: cut.value(p.name, shapes[p], p.dtype) for p in ports if p not in free}
    constants = {name: each.astype(working_type(each.dtype)) for name, each in fixed.items()}
    body = replace(model.body, constants={**model.body.constants, **constants})
    return replace(model, body=body, inputs=tuple(free)), [shapes[port] for port in free], fixed


def needed_ports(model: Model, cut: Cut) -> list[Port]:
    return [port for port in model.inputs if not cut.outputs or port.name in model.body.captures]


def _fix_shapes(ports: Sequence[Port], shapes: Mapping[str, Shape]) -> list[Shape]:
    """An open batch axis is 1 unless it is given. Any other open axis has to be given."""
    symbols: dict[str, int] = {}
    for port in ports:
        if (shape := shapes.get(port.name)) is not None:
            _bind(port, shape, symbols)
    for port in ports:
        for axis, extent in enumerate(port.shape or ()):
            if isinstance(extent, str) and extent and (axis == 0 or _BATCH.search(extent)):
                symbols.setdefault(extent, 1)
    return [shapes[port.name] if port.name in shapes else _default(port, symbols) for port in ports]


def _by_name(ports: Sequence[Port], given: InputShapes | None) -> dict[str, Shape]:
    names = [port.name for port in ports]
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        if len(given) != len(ports):
            raise InputError(f"the model has {len(ports)} inputs, but {len(given)} were given")
        given = dict(zip(names, given, strict=True))
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"the model has no input {unknown[0]!r}, only {', '.join(names)}")
    return {name: tuple(map(int, shape)) for name, shape in given.items()}


def _show(port: Port) -> str:
    if port.shape is None:
        return "no declared shape"
    return f"shape [{', '.join(str(extent or '?') for extent in port.shape)}]"


def _bind(port: Port, shape: Shape, symbols: dict[str, int]) -> None:
    declared = port.shape if port.shape is not None else ("",) * len(shape)
    fits = len(declared) == len(shape) and all(
        size > 0 and (isinstance(extent, str) or size == extent)
        for extent, size in zip(declared, shape, strict=True)
    )
    if not fits:
        raise InputError(f"input {port.name!r} has {_show(port)}, but was given {list(shape)}")
    symbols.update((e, n) for e, n in zip(declared, shape, strict=True) if isinstance(e, str) and e)


def _default(port: Port, symbols: Mapping[str, int]) -> Shape:
    shape = tuple(
        extent if isinstance(extent, int) else symbols.get(extent, int(axis == 0))
        for axis, extent in enumerate(port.shape or ())
    )
    if port.shape is None or 0 in shape:
        raise ModelError(
            f"input {port.name!r} has {_show(port)}, which leaves more than the batch open; "
            "give its shape (--input-shape, or input_shapes=), or export the model with a fixed one"
        )
    return shape
