"""Reading an ONNX file into checked nodes, constants and interface types."""

import copy
import graphlib
import heapq
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import AttributeProto, inliner

from tilewright.errors import ModelError
from tilewright.frontend import pytorch
from tilewright.frontend.custom import Type
from tilewright.frontend.cut import WHOLE, Cut, Step, needed
from tilewright.frontend.formats import InMemory, Source, is_exported_program, read_file
from tilewright.frontend.onnx.node import Body, Node
from tilewright.frontend.onnx.tensors import TensorReader, numpy_type, text
from tilewright.ops import limits
from tilewright.ops.ir import Array
from tilewright.ops.validate import blaming

MAX_NODES = 5 * limits.OPERATORS
"""Conversions and constants are nodes too."""
OLDEST_OPSET = 7

_CONSTANT_TYPES = {
    "value": None,
    "sparse_value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@dataclass(frozen=True)
class Port:
    """An input of the model. A symbolic extent is its name, which may be empty."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None


@dataclass(frozen=True)
class Model:
    body: Body
    inputs: tuple[Port, ...]
    output_types: tuple[np.dtype[Any] | None, ...]
    stored_bytes: int
    declared: Mapping[str, Type]
    """The values whose type and whole shape the file gives."""


def read_model(path: Source, cut: Cut = WHOLE) -> Model:
    """It ends at the cut's outputs. The cut's constants wait until shapes are known."""
    proto = parse(path)
    if cut.outputs:
        cut.check_outputs({text(name) for node in proto.graph.node for name in node.output if name})
        end_at(proto.graph, cut.outputs)
    versions = [each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")]
    opset = max(versions, default=0)
    if opset < OLDEST_OPSET:
        raise ModelError(
            f"the model's ONNX opset is {opset or 'missing'}; "
            f"export it again with opset {OLDEST_OPSET} or later"
        )
    tensors = TensorReader(path if isinstance(path, Path) else None)
    body = _BodyReader(tensors, opset).read(proto.graph, depth=0)
    stored = {text(tensor.name) for tensor in proto.graph.initializer}
    stored |= {text(tensor.values.name) for tensor in proto.graph.sparse_initializer}
    inputs = tuple(_port(each) for each in proto.graph.input if text(each.name) not in stored)
    names = {port.name for port in inputs}
    if len(names) != len(inputs):
        raise ModelError("two of the model's inputs have the same name")
    if clashes := names & {name for node in body.nodes for name in node.outputs}:
        raise ModelError(f"a node writes to the model's input {min(clashes)!r}")
    if undefined := [name for name in body.captures if name not in names]:
        raise ModelError(f"the model is damaged: nothing defines the value {undefined[0]!r}")
    if not inputs or not body.outputs:
        raise ModelError(f"the model has no {'outputs' if inputs else 'inputs'}")
    codes = [each.type.tensor_type.elem_type for each in proto.graph.output]
    output_types = tuple(numpy_type(code) if code else None for code in codes)
    return Model(body, inputs, output_types, tensors.bytes_read, _declared(proto.graph))


def end_at(graph: onnx.GraphProto, outputs: Sequence[str]) -> None:
    known = {each.name: each for each in (*graph.value_info, *graph.output)}
    ends = [copy.deepcopy(known.get(name)) or onnx.ValueInfoProto(name=name) for name in outputs]
    graph.ClearField("output")
    graph.output.extend(ends)


def _declared(graph: onnx.GraphProto) -> dict[str, Type]:
    found = {}
    for info in (*graph.value_info, *graph.output):
        with suppress(ModelError):
            port = _port(info)
            fixed = tuple(extent for extent in port.shape or () if isinstance(extent, int))
            if fixed == port.shape:
                found[port.name] = fixed, port.dtype
    return found


def content(path: Source) -> bytes:
    """A .pt2 file is converted."""
    if isinstance(path, InMemory):
        return path.content
    if not is_exported_program(path):
        return read_file(path)
    pytorch.require_extra()
    from tilewright.frontend.pytorch.archive import read_archive

    return read_archive(path)


def parse(path: Source) -> onnx.ModelProto:
    """The file's protobuf, with its functions inlined and its external data left on disk."""
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(content(path))
    except DecodeError as error:
        raise ModelError(f"{path} is truncated, damaged or not an ONNX model") from error
    if not proto.HasField("graph"):
        raise ModelError(f"{path} holds no graph: it is truncated or not an ONNX model")
    return _inline(proto) if proto.functions else proto


def all_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        for attribute in node.attribute:
            pending += attribute.g.node


def _inline(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Expand calls to the model's own functions, once it is known that the result is small."""
    bodies = {(each.domain, each.name, each.overload): each.node for each in proto.functions}
    if len(bodies) != len(proto.functions):
        raise ModelError("the model defines one function twice")
    main = ("", "", "\0main")
    calls = {
        key: [(node.domain, node.op_type, node.overload) for node in all_nodes(nodes)]
        for key, nodes in (bodies | {main: proto.graph.node}).items()
    }
    size: dict[tuple[str, str, str], int] = {}
    depth: dict[tuple[str, str, str], int] = {}
    try:
        for key in graphlib.TopologicalSorter(calls).static_order():
            size[key] = 1 + sum(size[callee] for callee in calls.get(key, ()))
            depth[key] = 1 + max((depth[callee] for callee in calls.get(key, ())), default=0)
            if size[key] > MAX_NODES or depth[key] > 4 * limits.NESTING:
                raise ModelError(
                    f"the model's functions expand past the limit of {MAX_NODES} nodes, "
                    f"or nest more than {4 * limits.NESTING} deep"
                )
        return inliner.inline_local_functions(proto)
    except graphlib.CycleError as error:
        raise ModelError("the model's functions call each other in a cycle") from error
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"cannot expand the model's functions: {error}") from error


def _port(proto: onnx.ValueInfoProto) -> Port:
    name, kind = text(proto.name), proto.type.tensor_type
    with blaming(f"input {name!r}"):
        dtype = numpy_type(kind.elem_type)
    shape = tuple(
        dim.dim_value if dim.dim_value > 0 else text(dim.dim_param) for dim in kind.shape.dim
    )
    return Port(name, dtype, shape if kind.HasField("shape") else None)


@dataclass(frozen=True)
class _BodyReader:
    tensors: TensorReader
    opset: int

    def read(self, proto: onnx.GraphProto, depth: int) -> Body:
        if depth > limits.NESTING:
            raise ModelError(f"subgraphs nest more than {limits.NESTING} deep")
        if len(proto.node) > MAX_NODES:
            raise ModelError(f"the model has {len(proto.node)} nodes; the limit is {MAX_NODES}")
        constants = {text(each.name): self.tensors.read(each) for each in proto.initializer}
        for each in proto.sparse_initializer:
            constants[text(each.values.name)] = self.tensors.read_sparse(each)
        nodes, written = [], set(constants)
        for node in (self._node(each, depth) for each in proto.node):
            for name in filter(None, node.outputs):
                if name in written:
                    raise ModelError(f"the model is damaged: {name!r} is defined twice")
                written.add(name)
            if (constant := _constant(node)) is None:
                nodes.append(node)
            else:
                constants[node.outputs[0]] = constant
        outputs = tuple(text(each.name) for each in proto.output)
        # An unsupported node that no output depends on does no harm.
        live = [
            nodes[n] for n in needed([Step(each.needs, each.outputs) for each in nodes], outputs)
        ]
        if depth:
            written |= {text(each.name) for each in proto.input}
        reads = dict.fromkeys([*(name for node in live for name in node.needs), *outputs])
        captures = tuple(name for name in reads if name not in written)
        return Body(_sorted(live), constants, outputs, captures)

    def _node(self, proto: onnx.NodeProto, depth: int) -> Node:
        outputs = tuple(map(text, proto.output))
        return Node(
            op_type=text(proto.op_type),
            name=text(proto.name) or next(filter(None, outputs), ""),
            inputs=tuple(map(text, proto.input)),
            outputs=outputs,
            attrs={text(each.name): self._attribute(each, depth) for each in proto.attribute},
            domain="" if proto.domain == "ai.onnx" else text(proto.domain),
            opset=self.opset,
        )

    def _attribute(self, proto: AttributeProto, depth: int) -> Any:
        match proto.type:
            case AttributeProto.INT:
                return proto.i
            case AttributeProto.FLOAT:
                return proto.f
            case AttributeProto.STRING:
                return text(proto.s)
            case AttributeProto.INTS:
                return tuple(proto.ints)
            case AttributeProto.FLOATS:
                return tuple(proto.floats)
            case AttributeProto.STRINGS:
                return tuple(map(text, proto.strings))
            case AttributeProto.TENSOR:
                return self.tensors.read(proto.t)
            case AttributeProto.SPARSE_TENSOR:
                return self.tensors.read_sparse(proto.sparse_tensor)
            case AttributeProto.GRAPH:
                return self.read(proto.g, depth + 1)
        return None


def _constant(node: Node) -> Array | None:
    if node.key != "Constant" or len(node.attrs) != 1 or len(node.outputs) != 1:
        return None
    ((name, value),) = node.attrs.items()
    if name not in _CONSTANT_TYPES or np.asarray(value).dtype.kind not in "biuf":
        return None
    with np.errstate(all="ignore"):
        return np.asarray(value).astype(_CONSTANT_TYPES[name] or np.asarray(value).dtype)


def _sorted(nodes: list[Node]) -> tuple[Node, ...]:
    """The file's own order, mended only where a node comes before one that it needs."""
    writers = {name: index for index, node in enumerate(nodes) for name in node.outputs}
    needs = ([writers[name] for name in node.needs if name in writers] for node in nodes)
    sorter = graphlib.TopologicalSorter(dict(enumerate(needs)))
    with suppress(graphlib.CycleError):  # It still gives all that does not wait for the cycle.
        sorter.prepare()
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    if stuck := set(range(len(nodes))).difference(order):
        name = nodes[min(stuck)].name
        raise ModelError(f"the model is damaged: node {name!r} depends on a cycle")
    return tuple(nodes[index] for index in order)
