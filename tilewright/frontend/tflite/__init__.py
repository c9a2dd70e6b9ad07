"""The TFLite importer. Shapes are inferred from the inputs, as LiteRT does, and not trusted."""

from pathlib import Path

from tilewright.frontend.cut import WHOLE, Cut
from tilewright.frontend.opened import Opened
from tilewright.frontend.passes.spellings import respell
from tilewright.frontend.tflite.importer import CONVERTERS, Importer
from tilewright.frontend.tflite.reader import read_model
from tilewright.frontend.tflite.simple import convert_the_rest
from tilewright.ops import discover, plugins

__all__ = ["CONVERTERS", "open_tflite"]

discover(__name__)
convert_the_rest()


def open_tflite(path: Path, cut: Cut = WHOLE) -> Opened:
    """The first subgraph of the model, with its loops unrolled and its shape arithmetic done."""
    plugins.load_installed()
    subgraphs = read_model(path)
    inputs = Importer(subgraphs, cut).declared()
    return Opened(inputs, lambda shapes: respell(Importer(subgraphs, cut).graph(shapes)))
