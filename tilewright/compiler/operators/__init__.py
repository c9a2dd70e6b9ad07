"""Turning each operator of a graph into layers, copies, host calls, or just another view."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tilewright.compiler.operators import axes, movement
from tilewright.compiler.operators.registry import lowering_of, lowers
from tilewright.compiler.operators.scope import Scope
from tilewright.compiler.pointwise import make_tables
from tilewright.compiler.precision import check_accumulators
from tilewright.compiler.schedule.unit import Unit
from tilewright.compiler.units.calls import HostCall, Routine
from tilewright.compiler.views import View
from tilewright.config import Config
from tilewright.jit.writer import gather_bytes
from tilewright.ops import Trait, discover, has
from tilewright.ops.edit import results
from tilewright.ops.ir import Graph, Op, Tensor
from tilewright.ops.plugins import KERNEL

# Each module of this package registers its lowerings.
discover(__name__)


@lowers(KERNEL)
def _routine(op: Op, scope: Scope) -> None:
    sources = tuple(scope.read(op, tensor, (tensor.size,)) for tensor in op.inputs)
    spare = (
        View.new("offsets", (gather_bytes(scope.config),)) if scope.config.vector_lanes else None
    )
    scope.add(Routine((op,), sources, tuple(map(scope.define, op.outputs)), spare))


@dataclass(frozen=True)
class Translation:
    ops: Sequence[Op]
    """The graph's operators, with tables in place of functions."""
    on_host: Collection[Op]
    units: Mapping[Unit, tuple[Op, ...]]
    """In an order that they can run in, each with the operators that it serves."""
    homes: Mapping[Tensor, View]
    """Where each tensor first is. A unit may read a copy instead: see its own views."""
    given: Sequence[tuple[Tensor, View]]
    """The inputs, then the states."""
    results: Sequence[tuple[Tensor, View]]
    """The outputs, then the states' next values. They are dense."""
    partials: Mapping[Op, Sequence[Tensor]]
    """What the layers of each operator pass on to each other. They have homes too."""


def translate(graph: Graph, on_host: Collection[Op], config: Config, fuse: bool) -> Translation:
    ops = make_tables(graph, on_host, fuse)
    scope = Scope(ops, results(graph), config, fuse)
    scope.next_values = {state.tensor: state.update for state in graph.states}
    given = [(t, scope.define(t)) for t in (*graph.inputs, *(s.tensor for s in graph.states))]
    movement.reserve_parts([op for op in ops if op not in on_host], scope)
    for op in ops:
        scope.serving = (op,)
        if op in on_host:
            reads = tuple(scope.view(tensor) for tensor in op.inputs if tensor.data is None)
            scope.add(HostCall((op,), reads, tuple(map(scope.define, op.outputs))))
        else:
            lowering = lowering_of(op)
            assert lowering, "the host has every other operator"
            any_order = lowering.by_rows or has(op, Trait.ELEMENTWISE)
            with axes.in_order(
                op, axes.operand_order(op, scope) if any_order else None, scope
            ) as x:
                lowering.lower(x, scope)
    scope.serving = ()
    dense = [(tensor, scope.dense(tensor)) for tensor in results(graph)]
    check_accumulators(scope.units, config)
    return Translation(ops, on_host, scope.units, scope.views, given, dense, scope.partials)
