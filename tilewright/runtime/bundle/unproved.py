"""The fault of compilers that had no program proof: a host step reads a copy that is made later."""

from tilewright.isa.formats import Store
from tilewright.isa.layout import decode
from tilewright.runtime.program import HostStep, Program, Stream


def doubts(program: Program) -> tuple[str, ...]:
    """A warning, if a copy lands where a host step read a view before.

    A bundle does not say which tensor its bytes hold, so this is a sign and no proof.
    """
    layers = program.layers
    # What was given or computed is no view, so it needed no copy.
    whole = {x.name for x in (*program.inputs, *(state.tensor for state in program.states))}
    whole |= {layer.name for layer in layers if layer.where != "dma"}
    readers: dict[tuple[int, int], str] = {}
    for step in program.steps:
        if isinstance(step, HostStep):
            for x in step.op.inputs:
                if x.data is None and x.name not in whole:
                    start = program.placements[x].offset
                    readers[start, start + x.nbytes] = layers[step.layer].name
            whole.update(x.name for x in step.op.outputs)
        elif readers:
            starts, stops = _copied(program, step)
            for (start, stop), name in readers.items():
                if start in starts and stop in stops:
                    return (
                        "this bundle's compiler did not prove its programs, and the host operator "
                        f"{name!r:.80} may read a tensor before it is written; "
                        "compile the model again",
                    )
    return ()


def _copied(program: Program, stream: Stream) -> tuple[set[int], set[int]]:
    """Where the stores of the layers that copy start and stop."""
    pairs = zip(decode(program.code(stream), program.config), stream.layers)
    stores = [i for i, n in pairs if isinstance(i, Store) and "dma" in program.layers[n].where]
    return {i.dram for i in stores}, {i.dram_stop for i in stores}
