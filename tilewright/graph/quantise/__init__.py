"""From float to integer graphs: post-training quantisation, and the error that it leaves."""

from tilewright.graph.quantise.calibrate import quantise
from tilewright.graph.quantise.judge import Judgement
from tilewright.graph.quantise.report import LayerError, layer_errors

__all__ = ["Judgement", "LayerError", "layer_errors", "quantise"]
