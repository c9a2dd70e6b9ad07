"""Comparing a compiled model with its reference runtime, layer by layer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tilewright.compiler.fixed_point import in_fixed_point
from tilewright.frontend.cut import WHOLE, Cut
from tilewright.frontend.formats import detect
from tilewright.frontend.quantise.judge import LEAST_PART_DB, Judgement
from tilewright.ops import numerics
from tilewright.ops.ir import Array, Graph, Tensor

Runner = Callable[[Graph, Sequence[Array]], Sequence[Array]]
"""Compiles a graph, and returns its outputs for some inputs."""

FLOAT_TOLERANCE = 1e-4
"""Of a float tensor's largest magnitude."""


@dataclass(frozen=True)
class Comparison:
    what: str
    matches: bool
    detail: str


@dataclass(frozen=True)
class Verdict:
    standard: str
    """What matching means."""
    layers: list[Comparison]
    """In the order that they run."""
    outputs: list[Comparison]

    @property
    def first_difference(self) -> Comparison | None:
        return next((each for each in (*self.layers, *self.outputs) if not each.matches), None)


def verify(
    path: Path,
    graph: Graph,
    inputs: Sequence[Array],
    run: Runner,
    judgement: Judgement | None,
    cut: Cut = WHOLE,
) -> Verdict:
    """`graph` is the model at `path`, ready to compile. A float model has a `judgement`."""
    onnx = detect(path) != "tflite"
    named = judgement.float_graph if judgement else graph
    expected, inner = _reference(path, named, inputs, onnx, cut)
    actual = run(graph, inputs)
    names = [f"output {tensor.name!r}" for tensor in graph.outputs]
    if judgement:
        standard = f"near the float model's, with an SNR of at least {LEAST_PART_DB} dB"
        floats = dict(zip(graph.outputs, expected, strict=True))
        found = dict(zip(graph.outputs, actual, strict=True))
        near = _compare_quantised(judgement, graph, inputs, run, found, floats, inner)
        return Verdict(standard, [], near)
    known = {
        tensor: inner[tensor.name].reshape(tensor.shape)
        for op in graph.ops
        for tensor in op.outputs
        if tensor.name in inner and inner[tensor.name].size == tensor.size
    }
    probed = replace(graph, outputs=(*known, *graph.outputs))
    values = run(probed, inputs)
    if not onnx:
        outputs = list(map(_compare, names, actual, expected))
        layers = _compare_layers(graph, dict(zip(known, values)), known, 0)
        return Verdict("equal to LiteRT's reference kernels", layers, outputs)
    # Single steps add up through a network, so each operator gets onnxruntime's own inputs. The
    # outputs must then equal what those same operators give when chained, with nothing fused.
    # A float operator and its conversions count as one, since the vector unit takes them together.
    lasting = {tensor for op in in_fixed_point(graph).ops for tensor in op.outputs}
    fed = {tensor: value for tensor, value in known.items() if tensor in lasting}
    isolated = run(_isolate(probed, list(fed)), [*inputs, *fed.values()])
    layers = _compare_layers(graph, dict(zip(known, isolated)), known, 1)
    outputs = [
        replace(same, detail=_end_to_end(ours, theirs)) if same.matches else same
        for same, ours, theirs in zip(
            map(_compare, names, actual, values[len(known) :]), actual, expected, strict=True
        )
    ]
    return Verdict("within one step of onnxruntime, operator by operator", layers, outputs)


def _compare_quantised(
    judgement: Judgement,
    graph: Graph,
    inputs: Sequence[Array],
    run: Runner,
    actual: Mapping[Tensor, Array],
    expected: Mapping[Tensor, Array],
    inner: Mapping[str, Array],
) -> list[Comparison]:
    """An output that is a choice may differ at a near tie, so what decides it is compared."""
    grounds = {
        output: [p for p in pairs if p.tensor is output or p.original.name in inner]
        for output, pairs in judgement.grounds.items()
    }
    probes = list(
        {p.tensor: 0 for out, pairs in grounds.items() for p in pairs if p.tensor is not out}
    )
    probed = run(replace(graph, outputs=(*probes, *graph.outputs)), inputs) if probes else ()
    values = dict(zip((*probes, *graph.outputs), probed))
    comparisons = []
    for output in graph.outputs:
        what, ours, theirs = f"output {output.name!r}", actual[output], expected[output]
        pairs = grounds[output]
        if not pairs:
            comparisons.append(_compare(what, ours, theirs))
        elif pairs[0].tensor is output:
            comparisons.append(Comparison(what, *judgement.one_input(pairs[0], ours, theirs)))
        elif not (again := _compare(what, ours, values[output])).matches:
            comparisons.append(again)
        else:
            found = [
                judgement.one_input(p, values[p.tensor], inner[p.original.name]) for p in pairs
            ]
            same = np.count_nonzero(ours.ravel() == theirs.ravel())
            details = [f"{same:,} of {ours.size:,} values are the float model's"]
            details += [
                f"{judgement.origin(p.tensor)} decides it, with {detail}"
                for p, (_, detail) in zip(pairs, found)
            ]
            comparisons.append(Comparison(what, all(ok for ok, _ in found), "; ".join(details)))
    return comparisons


def _reference(
    path: Path, graph: Graph, inputs: Sequence[Array], is_onnx: bool, cut: Cut
) -> tuple[list[Array], dict[str, Array]]:
    if not is_onnx:
        from tilewright.check.oracles import litert

        return litert.run(path, inputs, cut)
    from tilewright.check.oracles import onnx
    from tilewright.frontend.onnx import as_graph_tensors

    values = onnx.run(path, inputs, cut)
    return [values[t.name] for t in graph.outputs], as_graph_tensors(path, graph, values, cut)


def _isolate(graph: Graph, tensors: list[Tensor]) -> Graph:
    """Every reader of these tensors takes a new input of the graph in their place."""
    fed = {tensor: replace(tensor) for tensor in tensors}
    ops = (replace(op, inputs=tuple(fed.get(t, t) for t in op.inputs)) for op in graph.ops)
    return replace(graph, inputs=(*graph.inputs, *fed.values()), ops=tuple(ops))


def _compare_layers(
    graph: Graph, actual: Mapping[Tensor, Array], expected: Mapping[Tensor, Array], steps: int
) -> list[Comparison]:
    return [
        _compare(
            f"layer {op.name!r} ({op.origin or op.kind})",
            actual[tensor],
            expected[tensor],
            steps * numerics.is_quantised(tensor),
        )
        for op in graph.ops
        for tensor in op.outputs
        if tensor in expected
    ]


def _compare(what: str, actual: Array, expected: Array, steps: int = 0) -> Comparison:
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64).reshape(actual.shape)
    allowed = float(steps)
    if actual.dtype.kind == "f":
        allowed = FLOAT_TOLERANCE * np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    wrong = ~np.isclose(ours, theirs, rtol=0, atol=allowed, equal_nan=True)
    if not wrong.any():
        return Comparison(what, True, f"{actual.size:,} values match")
    at = tuple(np.argwhere(wrong)[0].tolist())
    return Comparison(
        what,
        False,
        f"{int(wrong.sum()):,} of {actual.size:,} values differ; "
        f"at {list(at)} ours is {ours[at]:g} and the reference {theirs[at]:g}",
    )


def _end_to_end(actual: Array, expected: Array) -> str:
    theirs = expected.astype(np.float64).ravel()
    with np.errstate(all="ignore"):
        error = actual.astype(np.float64).ravel() - theirs
        if not error.any():
            return "no error"
        snr = 10 * np.log10((theirs @ theirs) / (error @ error))
    return f"SNR {snr:.1f} dB end to end, largest error {np.abs(error).max():.4g}"
