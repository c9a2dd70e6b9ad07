"""The ONNX importer: float, QDQ, QOperator and dynamically quantised models.

Every form first becomes one float graph with explicit conversions, in which `Value` tracks the
layout. The quantiser's rewriter then turns each operator between conversions into an integer one.
"""

from collections.abc import Mapping
from pathlib import Path

from tilewright.frontend.cut import WHOLE, Cut
from tilewright.frontend.formats import Source
from tilewright.frontend.onnx.convert import convert
from tilewright.frontend.onnx.flatten import fold_flattens
from tilewright.frontend.onnx.inputs import needed_ports, settle
from tilewright.frontend.onnx.reader import read_model
from tilewright.frontend.onnx.vanishing import drop_vanishing_terms
from tilewright.frontend.opened import Declared, Opened
from tilewright.frontend.passes.spellings import respell
from tilewright.frontend.quantise.fold import fold
from tilewright.frontend.quantise.formats import assign_formats
from tilewright.frontend.quantise.integer import to_integer
from tilewright.frontend.quantise.values import TWIN_SUFFIX
from tilewright.ops import discover, plugins
from tilewright.ops.ir import Array, Graph, InputShapes
from tilewright.ops.numerics import quantise_to_even

discover(f"{__name__}.ops")


def open_onnx(path: Source, cut: Cut = WHOLE) -> Opened:
    """The graph's inputs and outputs keep their names, order and layout."""
    plugins.load_installed()
    file = read_model(path, cut)

    def graph(input_shapes: InputShapes | None) -> Graph:
        model, shapes, _ = settle(file, input_shapes, cut)
        found = fold(respell(drop_vanishing_terms(convert(model, shapes)[0])))
        return fold_flattens(to_integer(found, assign_formats(found)))

    free = (port for port in needed_ports(file, cut) if port.name not in cut.constants)
    return Opened([Declared(port.name, port.shape) for port in free], graph)


def as_graph_tensors(
    path: Path, graph: Graph, values: Mapping[str, Array], cut: Cut = WHOLE
) -> dict[str, Array]:
    """ONNX values by name, as the arrays that `graph`'s tensors should hold, by their names.

    Each takes its tensor's layout. A float value whose tensor is quantised is rounded as the
    model's own QuantizeLinear will round it.
    """
    model, shapes, _ = settle(read_model(path, cut), [each.shape for each in graph.inputs], cut)
    _, known = convert(model, shapes)
    arrays = {t.name: values[t.name] for t in graph.inputs if t.name in values}
    for tensor in (tensor for op in graph.ops for tensor in op.outputs):
        source = known.get(tensor.name) or known.get(tensor.name.removesuffix(TWIN_SUFFIX))
        if source and source.name in values and source.quant in (None, tensor.quant):
            array = values[source.name].transpose(source.order).reshape(tensor.shape)
            rounded = tensor.quant and array.dtype.kind == "f"
            arrays[tensor.name] = (
                quantise_to_even(tensor, array) if rounded else array.astype(tensor.dtype)
            )
    return arrays
