"""`--input` and `--calibration`: which file goes to which of a model's inputs, and reading it."""

import argparse
from collections import Counter
from collections.abc import Sequence

from tilewright.api import match_files
from tilewright.cli.text import printable
from tilewright.frontend.data.given import Given
from tilewright.frontend.data.pixels import Scaling
from tilewright.ops.ir import Array, Graph
from tilewright.runtime.inputs import Port, input_ports
from tilewright.support import progress


def read_inputs(arguments: argparse.Namespace, inputs: Sequence[Port]) -> list[Array]:
    files = matched("Inputs", arguments.input, inputs)
    return [each.value(port.tensor, arguments.pixels) for each, port in zip(files, inputs)]


def read_samples(
    given: Sequence[Given] | None, source: Graph, scaling: Scaling | None
) -> list[Array] | None:
    """In the model's order."""
    if not given:
        return None
    if len(given) > len(source.inputs) and not any(each.name for each in given):
        # That is for the quantiser to refuse, if it runs.
        return [each.array() for each in given]
    files = matched("Samples", given, input_ports(source))
    return [each.samples(tensor, scaling) for each, tensor in zip(files, source.inputs)]


def matched(what: str, given: Sequence[Given], inputs: Sequence[Port]) -> list[Given]:
    """One for each input. Converters reorder inputs, so this shows any that may be swapped."""
    files = match_files(given, inputs)
    pairs = [(each, port) for each, port in zip(files, inputs) if each.name is None]
    kinds = Counter((port.tensor.shape, port.tensor.dtype) for _, port in pairs)
    if max(kinds.values(), default=0) > 1:
        progress.notice(f"{what} without a name go in the model's order; to choose, use NAME=FILE:")
        for each, port in pairs:
            progress.notice(printable(f"  {port.alias or port.tensor.name}={each}"))
    return files
