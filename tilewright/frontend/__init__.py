"""From a model file to a checked, optimised graph. Nothing here knows the hardware."""

import math
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.errors import InputError, ModelError
from tilewright.frontend.cut import WHOLE, Cut
from tilewright.frontend.formats import InMemory, detect
from tilewright.frontend.opened import Opened
from tilewright.frontend.passes import optimise
from tilewright.frontend.precision import NEAR_DB, Precision
from tilewright.ops import Trait, has
from tilewright.ops.ir import Graph, InputShapes
from tilewright.ops.numerics import is_quantised
from tilewright.ops.validate import blaming, validate
from tilewright.support import progress

if TYPE_CHECKING:
    from tilewright.frontend.quantise import Judgement


def read(
    path: str | PathLike[str] | InMemory,
    *,
    input_shapes: InputShapes | None = None,
    cut: Cut = WHOLE,
) -> Graph:
    """Import and validate a TFLite, ONNX or .pt2 model, without quantising or optimising it.

    Axes that the model leaves open have size 1, unless `input_shapes` gives them.
    """
    return open_file(path, cut).graph(input_shapes)


def open_file(path: str | PathLike[str] | InMemory, cut: Cut = WHOLE) -> Opened:
    """What `read` imports from, for any shapes."""
    path = path if isinstance(path, InMemory) else Path(path)
    with blaming(str(path)):
        if isinstance(path, Path) and detect(path) == "tflite":
            from tilewright.frontend.tflite import open_tflite

            file = open_tflite(path, cut)
        else:
            from tilewright.frontend.onnx import open_onnx

            file = open_onnx(path, cut)

    def graph(shapes: InputShapes | None) -> Graph:
        with blaming(str(path)):
            validate(found := file.graph(shapes))
        return found

    return Opened(file.inputs, graph, str(path))


def is_float(graph: Graph) -> bool:
    """Whether the model's main work is in floating point, so that it needs quantising."""
    weighted = [op.output for op in graph.ops if has(op, Trait.PRODUCT)]
    tensors = weighted or [tensor for op in graph.ops for tensor in (*op.inputs, *op.outputs)]
    return any(t.dtype.kind == "f" for t in tensors) and not any(map(is_quantised, tensors))


def float_products(graph: Graph) -> int:
    """Some quantisers leave a few products in float. Calibration is optional for those."""
    return sum(has(op, Trait.PRODUCT) and op.output.dtype.kind == "f" for op in graph.ops)


def load(
    path: str | PathLike[str],
    calibration: Any = None,
    *,
    input_shapes: InputShapes | None = None,
    weight_bits: int = 8,
    precision: Precision | None = None,
) -> Graph:
    """The quantised, optimised graph of a model.

    A float model needs `calibration` inputs, and gets weights of `weight_bits`.
    """
    graph = read(path, input_shapes=input_shapes)
    return prepare(graph, calibration, str(path), weight_bits=weight_bits, precision=precision)


def prepare(
    graph: Graph,
    calibration: Any,
    path: str,
    *,
    weight_bits: int = 8,
    precision: Precision | None = None,
) -> Graph:
    """Quantise, if need be, and optimise what `read` gave. `path` is for messages."""
    return _prepare(graph, calibration, path, weight_bits, precision or Precision())[0]


def judged(
    graph: Graph,
    calibration: Any,
    path: str,
    *,
    weight_bits: int = 8,
    precision: Precision | None = None,
) -> "tuple[Graph, Judgement | None]":
    """What `prepare` gives, and what quantising cost it, if it was quantised here."""
    ready, original = _prepare(graph, calibration, path, weight_bits, precision or Precision())
    if original is None:
        return ready, None
    from tilewright.frontend.quantise import Judgement

    judgement, target = Judgement(original, ready, calibration), precision and precision.target_db
    if target and target > 0 and judgement.least_db < target - NEAR_DB:
        progress.warn(
            f"{path}, once quantised, reaches {judgement.least_db:.1f} dB of the target's "
            f"{target:g}; --precision LAYER=float spares a layer, and --min-snr makes this an error"
        )
    return ready, judgement


def check_signal(
    judgement: "Judgement | None", min_snr: float | None, path: str, when: str = ""
) -> list[str]:
    """Refuse a model under `min_snr`. Warn of each output that lost its signal, and list those."""
    if min_snr is not None:
        if math.isnan(min_snr):
            raise InputError("the least SNR is NaN; give a number of decibels, such as 20")
        if judgement is None:
            progress.warn(f"{path} is not quantised here, so --min-snr has nothing to measure")
        elif shortfalls := judgement.losses(min_snr):
            raise ModelError(
                "\n".join([f"{path}, once quantised, is under --min-snr {min_snr:g}:", *shortfalls])
            )
    losses = [when + loss for loss in judgement.losses()] if judgement else []
    for loss in losses:
        progress.warn(loss)
    return losses


def _prepare(
    graph: Graph, calibration: Any, path: str, weight_bits: int, precision: Precision
) -> tuple[Graph, Graph | None]:
    """The graph to compile, and the float graph that it was quantised from."""
    partly, original = float_products(graph), None
    if is_float(graph) or (partly and calibration is not None):
        if calibration is None:
            raise ModelError(
                f"{path}: this model computes in float32, and the accelerator in int8. To quantise "
                "it, give --calibration and sample inputs: a .npy or .npz file, or a picture folder"
            )
        from tilewright.frontend.quantise import quantise

        original = optimise(graph)
        graph = quantise(original, calibration, weight_bits, precision)
        with blaming(f"{path}, once quantised"):
            validate(graph)
    elif precision.is_asked:
        progress.warn(f"{path} is not quantised here, so it keeps its own precisions")
    elif calibration is not None:
        progress.warn(f"{path} is already quantised: calibration is unused")
    elif partly:
        progress.warn(
            f"{path} leaves {partly} convolution(s) or product(s) in float, so they run on the "
            "host; give --calibration to quantise them too"
        )
    return optimise(graph), original
