"""Compiling a model's file. The passes are imported late, since a board lacks their packages."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from tilewright import dump, graph, progress
from tilewright.api.model import Model
from tilewright.arguments import checked
from tilewright.config import Config
from tilewright.errors import ModelError
from tilewright.graph.batch import one_share
from tilewright.ir import Graph, Signature
from tilewright.runtime import bundle
from tilewright.runtime.inputs import arrange, input_ports
from tilewright.schedules import Schedule, ScheduleError
from tilewright.schedules.files import read_schedules
from tilewright.schedules.log import results_for

HandSchedules = Mapping[Any, Schedule] | str | PathLike[str]


@checked("schedules")
def compile(
    model: str | PathLike[str],
    config: str | PathLike[str] | Config = "reference",
    *,
    calibration: Any = None,
    min_snr: float | None = None,
    input_shapes: Sequence[Sequence[int]] | Mapping[str, Sequence[int]] | None = None,
    overlap: bool = True,
    fuse: bool = True,
    schedules: HandSchedules | None = None,
    tuning: str | PathLike[str] | None = None,
    dump_ir: str | PathLike[str] | None = None,
) -> Model:
    """Compile a .tflite or .onnx file for a preset, a TOML file or a `Config`.

    A float model needs `calibration`: an array of sample inputs, or one for each input, in a list
    or by name in a mapping.
    An output that quantising ruins gives a `TilewrightWarning`, and one whose signal-to-noise ratio
    is under `min_snr` decibels an error.
    `input_shapes` sizes the axes that the model leaves open, which are otherwise 1.
    `overlap=False` runs one instruction at a time, and `fuse=False` sends every layer's result
    through DRAM; both exist to measure what they turn off.
    `schedules` maps layers, by name or number, to a `Schedule`, or is a TOML file that does.
    `tuning` is a log of `tilewright tune`. `dump_ir` is a folder for the result of every pass.
    """
    started, accelerator = time.perf_counter(), Config.load(config)
    if bundle.is_bundle(Path(model)):
        raise ModelError(f"{model} is a bundle, so already compiled; open it with tilewright.load")
    with dump.into(dump_ir), progress.collecting() as warnings:
        source = graph.read(model, input_shapes=input_shapes)
        dump.write("imported", source.__str__)
        if isinstance(calibration, Mapping):
            calibration = arrange(input_ports(source), calibration.items())
        ready, judgement = graph.judged(
            source, calibration, str(model), weight_bits=accelerator.weight_bits
        )
        compiled = compile_graph(
            ready,
            accelerator,
            overlap=overlap,
            fuse=fuse,
            schedules=schedules,
            tuning=tuning,
            started=started,
            losses=graph.check_signal(judgement, min_snr, str(model)),
        )
    compiled._warned = warnings
    return compiled


def compile_graph(
    source: Graph,
    config: Config,
    *,
    overlap: bool = True,
    fuse: bool = True,
    schedules: HandSchedules | None = None,
    tuning: str | PathLike[str] | None = None,
    started: float | None = None,
    losses: Sequence[str] = (),
) -> Model:
    """`started` is the `perf_counter` from which the report counts the compile time.

    `losses` are the warnings that `check_signal` gave, which stay with the program.
    """
    from tilewright.lower import lower

    started = started or time.perf_counter()
    if isinstance(schedules, str | PathLike):
        schedules = read_schedules(Path(schedules))
    elif not isinstance(schedules, Mapping | None):
        raise ScheduleError(f"schedules is {schedules!r:.60}; pass {{layer: Schedule(...)}}")
    results = None if tuning is None else results_for(Path(tuning), config)
    source = one_share(source, config.cores, config.batch)
    dump.write("optimised", source.__str__)
    with progress.status("Compiling"):
        program = lower(
            source, config, overlap=overlap, fuse=fuse, schedules=schedules, tuning=results
        )
    program = replace(program, signature=_signature(source), warnings=tuple(losses))
    return Model(program, time.perf_counter() - started, warned=losses)


def _signature(source: Graph) -> Signature | None:
    """A graph that was given other inputs or outputs since it was read has outgrown its own."""
    names = source.signature
    counts = len(source.inputs), len(source.outputs)
    return names if names and (len(names.inputs), len(names.outputs)) == counts else None
