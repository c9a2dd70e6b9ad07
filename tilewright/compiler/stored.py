"""Compiling the stored sizes of a model with open axes, around one copy of its constants."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilewright.compiler.link import lower
from tilewright.config import Config
from tilewright.errors import InputError
from tilewright.jit.memory import ConstantPool
from tilewright.ops.band import Stored
from tilewright.runtime.program import HostStep, Program
from tilewright.support import progress


def lower_sizes(stored: Sequence[Stored], config: Config, **options: Any) -> list[Program]:
    """Each program is proved as any other is, with its masks as inputs. See `lower`."""
    if options.get("tuning") is not None:
        raise InputError("a tuning log is for one size; leave out --tuning, or else --axis")
    pool, programs = ConstantPool(config, shared=True), []
    for each in progress.track(stored, "Compiling each stored size"):
        program = lower(each.graph, config, pool=pool, **options)
        inputs, signature = program.inputs[: len(each.band.inputs)], each.graph.signature
        programs.append(
            replace(program, inputs=inputs, signature=signature, band=each.band, packed=each.packed)
        )
    steps = (step for program in programs for step in program.steps if isinstance(step, HostStep))
    if kinds := sorted({step.op.origin for step in steps if step.op.kind == "UNPADDED"}):
        progress.warn(
            f"padding would change the result of {', '.join(kinds)}, so the host runs that without "
            "it; to pad nothing, give the axes no more sizes than --stored-sizes"
        )
    return programs
