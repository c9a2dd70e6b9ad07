"""Which operators run on the accelerator, and why the others do not.

An operator can run there if it has a lowering and meets none of that lowering's obstacles. A few
that can are still left to the host, because the trip would cost more than they do.
"""

from collections import defaultdict

from tilewright.compiler.digit_rows import in_digits
from tilewright.compiler.fixed_point import in_fixed_point, rewritable
from tilewright.compiler.flags import with_flag_tables
from tilewright.compiler.operators.registry import NEEDS_VECTOR_UNIT, lowering_of
from tilewright.compiler.plugins import apply_plugins
from tilewright.config import Config
from tilewright.ops import Trait, has
from tilewright.ops.ir import Graph, Op, Tensor
from tilewright.ops.plugins import HOSTED

Reasons = dict[Op, str]


def prepared(graph: Graph, config: Config) -> Graph:
    """The graph to place, once plug-ins and the vector unit have taken their parts of it."""
    graph = apply_plugins(graph, config)
    if not config.vector_lanes:
        return graph
    return in_digits(with_flag_tables(in_fixed_point(graph), config.curve_depth), config)


def host_reasons(graph: Graph, config: Config) -> Reasons:
    """The operators that run on the host, each with the reason."""
    reasons = {op: reason for op in graph.ops if (reason := _obstacle(op, config))}
    if config.vector_lanes:
        _leave_lone_moves(graph, reasons)
    elif floats := set(filter(rewritable, reasons)):
        for op in floats.difference(in_fixed_point(graph).ops):
            reasons[op] = NEEDS_VECTOR_UNIT
    slow = set() if config.vector_lanes else set(filter(_reorders_bytes, graph.ops))
    from_host = _leave_first_conversions(graph, reasons, slow)
    _leave_last_conversions(graph, reasons, slow, from_host)
    return reasons


def advice(reasons: Reasons) -> Reasons:
    """One note, on the first of the operators that the vector unit would take."""
    wanting = [op for op, reason in reasons.items() if reason == NEEDS_VECTOR_UNIT]
    others = f"; so do {len(wanting) - 1:,} more operators" * (len(wanting) > 1)
    return dict.fromkeys(wanting[:1], f"on the host, since {NEEDS_VECTOR_UNIT}{others}")


def _obstacle(op: Op, config: Config) -> str | None:
    if op.kind == HOSTED:
        return "a plug-in's host function took it"
    if not (lowering := lowering_of(op)):
        return "the accelerator has no such operator"
    found = (obstacle(op, config) for obstacle in lowering.obstacles)
    return next(filter(None, found), None)


def _leave_lone_moves(graph: Graph, reasons: Reasons) -> None:
    """Moves that have the host's operators around them, and no others, are not worth a stream."""
    users: dict[Tensor, list[Op]] = defaultdict(list)
    for op in graph.ops:
        for tensor in (*op.inputs, *op.outputs):
            users[tensor].append(op)
    makers = {tensor: op for op in graph.ops for tensor in op.outputs}
    moves = {op for op in graph.ops if op not in reasons and has(op, Trait.MOVES)}
    unseen = set(moves)
    while unseen:
        chain, around = [unseen.pop()], set[Op]()
        for op in chain:
            before = (makers[tensor] for tensor in op.inputs if tensor in makers)
            near = {*before, *(each for tensor in op.outputs for each in users[tensor])}
            around |= near - moves
            chain += near & unseen
            unseen -= near
        if around and all(op in reasons for op in around):
            moving = (op for op in chain if op.kind != "RESHAPE")
            reasons |= dict.fromkeys(moving, "it moves tensors that only the host computes with")


def _leave_first_conversions(graph: Graph, reasons: Reasons, slow: set[Op]) -> set[Tensor]:
    """Let the host reorder what it holds anyway. Returns the tensors that the host computes."""
    from_accelerator: set[Tensor] = set()
    from_host: set[Tensor] = set()
    for op in graph.ops:
        if op not in reasons and op in slow and op.inputs[0] not in from_accelerator:
            reasons[op] = "it converts the layout of a tensor that the host holds"
        if op.kind == "RESHAPE":
            # A reshape does no work, so its result is wherever its input is.
            for side in from_accelerator, from_host:
                side.update(op.outputs if op.inputs[0] in side else ())
        else:
            (from_host if op in reasons else from_accelerator).update(op.outputs)
    return from_host


def _leave_last_conversions(
    graph: Graph, reasons: Reasons, slow: set[Op], from_host: set[Tensor]
) -> None:
    """Let the host convert what the accelerator will not read again."""
    accelerator_reads: set[Tensor] = set()
    for op in reversed(graph.ops):
        feeds_accelerator = not accelerator_reads.isdisjoint(op.outputs)
        if op not in reasons and not feeds_accelerator:
            if op in slow:
                reasons[op] = "it converts the layout of a tensor that only the host reads"
            elif op.kind == "QUANTIZE" and op.inputs[0] in from_host and op.output in graph.outputs:
                reasons[op] = "it converts a result of the host to the model's output type"
        # A reshape reads nothing itself, so it only passes its readers' demand on.
        if feeds_accelerator if op.kind == "RESHAPE" else op not in reasons:
            accelerator_reads.update(op.inputs)


def _reorders_bytes(op: Op) -> bool:
    """A transposition of the last axis, which without MOVE goes a byte at a time."""
    if op.kind != "TRANSPOSE":
        return False
    moved = [axis for axis in op.attrs["perm"] if op.inputs[0].shape[axis] > 1]
    return bool(moved) and moved[-1] != max(moved)
