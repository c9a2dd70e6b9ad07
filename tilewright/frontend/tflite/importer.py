"""Walks a model's subgraphs and hands each operator to its converter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from tilewright.errors import ModelError
from tilewright.frontend.cut import WHOLE, Cut, suggestion
from tilewright.frontend.opened import Declared
from tilewright.frontend.tflite.builder import Builder
from tilewright.frontend.tflite.custom import convert_custom
from tilewright.frontend.tflite.cut import cut_down, step_of
from tilewright.frontend.tflite.inputs import resolve_shapes
from tilewright.frontend.tflite.node import Node
from tilewright.frontend.tflite.options import check_operator
from tilewright.frontend.tflite.reader import OperatorEntry, Subgraph
from tilewright.frontend.tflite.scope import Scope
from tilewright.frontend.tflite.signature import signature_of
from tilewright.frontend.tflite.vanishing import vanishing
from tilewright.frontend.tflite.variables import Variables
from tilewright.ops import by_kind, limits, plugins
from tilewright.ops.checks import require, same_type
from tilewright.ops.ir import Graph, InputShapes, Op, State, Tensor
from tilewright.ops.numerics import quant
from tilewright.ops.registry import macs
from tilewright.ops.validate import blaming, check_tensor, unsupported

Convert = Callable[[Node], Tensor | Sequence[Tensor]]
"""Emits a node's operators, and returns the value of each of its outputs."""


@dataclass(frozen=True)
class Converter:
    convert: Convert
    kind: str | None
    """The kind that does the work; None if it is all done at compile time."""
    note: str
    """What the manual says of the operator's attributes and limits."""


CONVERTERS: dict[str, Converter] = {}

_COMPILED = {
    "edgetpu-custom-op (custom)": "an Edge TPU",
    "ethos-u (custom)": "an Ethos-U, by Vela",
}

_C = TypeVar("_C", bound=Convert)


def converts(*types: str, to: str | None = "", note: str = "") -> Callable[[_C], _C]:
    """Register the converter of these TFLite operators. `to` is their kind, if it differs."""

    def register(convert: _C) -> _C:
        for name in types:
            kind = name if to == "" else to
            by_kind({kind: convert} if kind else {})
            CONVERTERS[name] = Converter(convert, kind, note)
        return convert

    return register


def _is_unknown(entry: OperatorEntry) -> bool:
    return entry.type not in CONVERTERS and not plugins.wanted(entry.origin)


def _as_declared(node: Node) -> bool:
    """Whether the shapes that the file gives for its outputs hold."""
    given = [index for index in node.entry.inputs if index >= 0]
    return all(node.scope.read(n).shape == node.scope.declared(n).shape for n in given)


def _zeros(tensor: Tensor) -> Tensor:
    zero = np.array(quant(tensor).zeros[0]).astype(tensor.dtype)
    return replace(tensor, data=np.broadcast_to(zero, tensor.shape))


class Importer:
    def __init__(self, subgraphs: tuple[Subgraph, ...], cut: Cut = WHOLE) -> None:
        self.builder = Builder()
        self.variables = Variables(self.builder)
        self._calls = [0]
        self._constants: dict[int, dict[int, Tensor]] = {}
        main = subgraphs[0]
        # If names repeat, those of the outputs and inputs are the ones that stay unchanged.
        order = dict.fromkeys((*main.outputs, *main.inputs, *range(len(main.tensors))))
        names = {index: self.builder.names.fresh(main.tensors[index].name) for index in order}
        self.main_names = tuple(names[index] for index in range(len(names)))
        self.main = cut_down(main, self.main_names, cut)
        self._subgraphs = self.main, *subgraphs[1:]

    def declared(self) -> list[Declared]:
        main, signature = self.main, signature_of(self.main, self.main_names)
        return [
            Declared(
                self.main_names[index],
                tuple("" if size < 0 else size for size in main.tensors[index].signature),
                signature.inputs[position] if signature else None,
            )
            for position, index in enumerate(main.inputs)
        ]

    def graph(self, input_shapes: InputShapes | None) -> Graph:
        self._refuse_unsupported()
        main = self.main
        scope = Scope(main, self.main_names, {})
        entries = {scope.names[index]: main.tensors[index] for index in main.inputs}
        require(len(entries) == len(main.inputs), "an input is listed twice")
        signature = signature_of(main, self.main_names)
        shapes = resolve_shapes(entries, input_shapes, signature.inputs if signature else ())
        for index, shape in zip(main.inputs, shapes, strict=True):
            scope.write(index, replace(scope.declared(index), shape=shape))
            check_tensor(scope.read(index))
        outputs = self._run(scope)
        ops = tuple(self.builder.ops)
        return Graph(
            inputs=tuple(map(scope.read, main.inputs)),
            outputs=tuple(outputs),
            ops=ops,
            states=(*self.builder.states, *self.variables.states()),
            macs=sum(map(macs, ops)),
            signature=signature,
        )

    def call(self, index: int, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Inline a subgraph, and return its outputs."""
        require(index not in self._calls, f"subgraph {index} calls itself")
        require(len(self._calls) <= limits.NESTING, f"subgraphs nest over {limits.NESTING} deep")
        subgraph = self._subgraphs[index]
        require(len(arguments) == len(subgraph.inputs), f"subgraph {index} takes other inputs")
        self.builder.step(1 + len(subgraph.tensors) // 8)
        names = [self.builder.names.fresh(entry.name) for entry in subgraph.tensors]
        scope = Scope(subgraph, names, self._constants.setdefault(index, {}))
        for position, argument in zip(subgraph.inputs, arguments, strict=True):
            declared = scope.declared(position)
            same = argument.quant == declared.quant and argument.dtype == declared.dtype
            scope.write(position, argument if same else self.copy(argument, declared))
        self._calls.append(index)
        outputs = self._run(scope)
        self._calls.pop()
        return outputs

    def keep(self, scope: Scope, index: int, state: State, update: Tensor) -> None:
        """Keep the variable tensor at `index` between calls, with `update` as its next value."""
        require(len(self._calls) == 1, "a layer with state cannot be inside a loop or a branch")
        scope.write(index, update)
        self.builder.states.append(replace(state, update=update))

    def copy(self, value: Tensor, declared: Tensor) -> Tensor:
        """The stored numbers of `value`, under the name and scale of `declared`."""
        same_type(declared, value)
        output = replace(declared, shape=value.shape)
        if value.data is not None:
            output = replace(output, data=value.data)
            check_tensor(output)
            return output
        return self.builder.add(Op("RESHAPE", output.name, (value,), (output,)))[0]

    def _run(self, scope: Scope) -> list[Tensor]:
        vanished = vanishing(scope.subgraph)
        for entry in scope.subgraph.operators:
            node = Node(self.builder, self, scope, entry)
            if entry.outputs and vanished.issuperset(entry.outputs) and _as_declared(node):
                for index in entry.outputs:
                    scope.write(index, _zeros(scope.declared(index)))
                continue
            with blaming(f"{node.type} {node.name!r}"):
                known = CONVERTERS.get(entry.type)
                if known:
                    check_operator(entry, len(self._subgraphs))
                returned = known.convert(node) if known else convert_custom(node)
                results = [returned] if isinstance(returned, Tensor) else returned
                if entry.outputs and entry.outputs[0] in scope.handles:
                    continue
                count = len(entry.outputs)
                require(count == len(results), f"it has {count} outputs, not {len(results)}")
                for index, result in zip(entry.outputs, results, strict=True):
                    scope.write(index, result)
        return [scope.read(index) for index in scope.subgraph.outputs]

    def _refuse_unsupported(self) -> None:
        found = [
            (entry.type, subgraph.tensors[entry.outputs[0]].name if entry.outputs else f"#{number}")
            for subgraph in self._reachable()
            for number, entry in enumerate(subgraph.operators)
            if _is_unknown(entry)
        ]
        for kind, _ in found:
            if kind in _COMPILED:
                raise ModelError(
                    f"this file is already compiled for {_COMPILED[kind]}, and its layers cannot "
                    "be read back; pass the .tflite file that it was compiled from"
                )
        if found:
            main, names = self.main, self.main_names
            steps = [step_of(entry, names, _is_unknown(entry)) for entry in main.operators]
            inputs, outputs = ([names[n] for n in each] for each in (main.inputs, main.outputs))
            at_top = sum(step.refused for step in steps) == len(found)
            raise unsupported(found, suggestion(steps, inputs, outputs) if at_top else "")

    def _reachable(self) -> list[Subgraph]:
        """The first subgraph and those that it calls. Other signatures are never run."""
        indices, seen = [0], {0}
        for index in indices:
            for entry in self._subgraphs[index].operators:
                for name, callee in entry.options.items():
                    calls = name.endswith("_subgraph_index") and 0 <= callee < len(self._subgraphs)
                    if calls and callee not in seen:
                        seen.add(callee)
                        indices.append(callee)
        return [self._subgraphs[index] for index in indices]
