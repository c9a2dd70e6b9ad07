"""The state of a translation: where each tensor lives, and the units so far."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tilewright.compiler.pointwise import sources
from tilewright.compiler.schedule.unit import Unit
from tilewright.compiler.units.copy import Copy
from tilewright.compiler.units.vector.build import Link
from tilewright.compiler.units.window.layer import Layer
from tilewright.compiler.views import Storage, View
from tilewright.config import Config
from tilewright.isa.formats import Mode
from tilewright.ops.ir import Array, Op, Shape, Tensor


def constant(name: str, values: Array) -> View:
    return View.new(name, values.shape, values.itemsize, np.ascontiguousarray(values).tobytes())


class Scope:
    def __init__(
        self, ops: Sequence[Op], results: Sequence[Tensor], config: Config, fuse: bool
    ) -> None:
        self.config = config
        self.views: dict[Tensor, View] = {}
        """Where each tensor first is. Once the tensor is complete, this never changes."""
        self.reserved: dict[Tensor, View] = {}
        """Places inside a larger tensor, where a result should be written in the first place."""
        self.units: dict[Unit, tuple[Op, ...]] = {}
        """In an order that they can run in, each with the operators that it serves."""
        self.serving: tuple[Op, ...] = ()
        """The operator being translated, after any whose layer it has joined."""
        self._copies: dict[Tensor, View] = {}
        """Dense copies of tensors, for the units that come after the copy."""
        self._fuse = fuse
        self._uses = Counter([*results, *(tensor for op in ops for tensor in op.inputs)])
        self._makers = {tensor: op for op in ops for tensor in op.outputs}
        self.open: dict[Tensor, Layer] = {}
        """The layer that computes a tensor, if its finish is free and nothing else reads it."""
        self.open_turned: dict[Tensor, Layer] = {}
        """Likewise, where that layer takes the tensor's axes in another order."""
        self.written: dict[Storage, View] = {}
        """The result of the latest layer that writes each storage."""
        self.results = frozenset(results)
        self.links: dict[Tensor, Link] = {}
        """How the vector unit computes a tensor, or could."""
        self.only_readers = {x: op for op in ops for x in op.inputs if self._uses[x] == 1}
        self.partials: dict[Op, list[Tensor]] = defaultdict(list)
        """What the layers of an operator pass on to each other."""
        self.digits: dict[tuple[Op, View, int], View] = {}
        """The 16-bit views that `digits.py` has parted into bytes for an operator's layers."""
        self.offsets: dict[tuple[object, ...], Tensor] = {}
        """The partial tensors that `gather.py` has made of indices, for any operator's use."""
        self.next_values: dict[Tensor, Tensor] = {}
        """Of the states."""

    def add(self, unit: Unit) -> None:
        self.units[unit] = self.serving
        if unit.result:
            self.written[unit.result.storage] = unit.result

    def alias(self, twin: Tensor, tensor: Tensor) -> None:
        """Let one tensor stand for another."""
        self._uses[twin] = self._uses[tensor]

    def reopen(self, tensor: Tensor, layer: Layer | None) -> None:
        """Say that a tensor is an open layer's result, under another name."""
        if layer:
            same_order = self.views[tensor].reshape(layer.dst.shape) == layer.dst
            (self.open if same_order else self.open_turned)[tensor] = layer

    def add_layer(self, layer: Layer, result: Tensor) -> None:
        """Add the one layer that computes `result`, which a later operator may then join."""
        self.add(layer)
        home = self.views[result].storage
        plain = layer.finish.post.mode == Mode.INT8 and layer.dst.storage is home
        if plain and self.joinable(result):
            self.open[result] = layer

    def joinable(self, tensor: Tensor, reads: int = 1) -> bool:
        """Whether so many reads are all that it has, so that fusing them leaves it unwritten."""
        return self._fuse and self._uses[tensor] == reads

    def partial(self, label: str, shape: Shape, dtype: DTypeLike) -> View:
        """A place for what one layer of the present operator computes, and a later one reads."""
        op = self.serving[-1]
        tensor = Tensor(f"{label} of {op.outputs[0].name}", shape, np.dtype(dtype))
        self.partials[op].append(tensor)
        return self.define(tensor)

    def withdraw(self, layer: Unit) -> None:
        self.serving = self.units.pop(layer) + self.serving

    def define(self, tensor: Tensor) -> View:
        """A place of its own for a tensor."""
        self.views[tensor] = View.new(tensor.name, tensor.shape, tensor.dtype.itemsize)
        return self.views[tensor]

    def target(self, tensor: Tensor) -> View:
        """The place for a result: the reserved one, if there is one."""
        self.views[tensor] = self.reserved.get(tensor) or self.define(tensor)
        return self.views[tensor]

    def view(self, tensor: Tensor) -> View:
        """The best place for the next unit to read a tensor."""
        if tensor not in self.views:
            assert tensor.data is not None, f"{tensor} is read before it is written"
            self.views[tensor] = constant(tensor.name, tensor.data.reshape(tensor.shape))
        return self._copies.get(tensor) or self.views[tensor]

    def copy(self, op: Op, *moves: tuple[View, View]) -> None:
        if needed := tuple((src, dst) for src, dst in moves if src != dst and dst.nbytes):
            self.add(Copy(sources(op), needed))

    def gather(self, op: Op, view: View) -> View:
        """A dense copy."""
        dense = View.new(view.storage.name, view.shape, view.itemsize)
        self.copy(op, (view, dense))
        return dense

    def dense(self, tensor: Tensor) -> View:
        if not (view := self.view(tensor)).dense:
            self._copies[tensor] = self.gather(self._makers[tensor], view)
        return self.view(tensor)

    def shaped(self, op: Op, view: View, shape: Shape) -> View:
        """A view in a shape, with its last axis packed. It is copied if it has to be."""
        result = view.reshape(shape)
        if result is None or (shape and not result.packed):
            result = self.gather(op, view).reshape(shape)
        assert result
        return result

    def read(self, op: Op, tensor: Tensor, shape: Shape) -> View:
        view = self.view(tensor)
        result = self.shaped(op, view, shape)
        if result.storage is not view.storage:
            self._copies[tensor] = self.shaped(op, result, tensor.shape)
        return result

    def write(self, tensor: Tensor, shape: Shape) -> View:
        """The place for a result, in a shape. A reserved place that cannot take it is left."""
        result = self.target(tensor).reshape(shape)
        if result is None or not result.packed:
            result = self.define(tensor).reshape(shape)
        assert result
        return result
