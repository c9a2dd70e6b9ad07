"""Compile a model into a bundle: one file that runs without the compiler."""

import argparse
from pathlib import Path

from tilewright.api import compile_graph
from tilewright.cli import loading, options, target
from tilewright.model import Model
from tilewright.ops.ir import Graph
from tilewright.runtime.target import Target
from tilewright.support import dump


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="BUNDLE")
    add_compiler_flags(parser)


def add_compiler_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--no-overlap", action="store_true", help="run one instruction at a time")
    add("--no-fuse", action="store_true", help="send every layer's result through DRAM")
    add("--tuning", type=Path, metavar="LOG", help="use the schedules that `tune` found")
    add("--schedule", type=Path, metavar="FILE.toml", help="set the schedules of named layers")
    add("--dump-ir", type=Path, metavar="DIR", help="write the result of every pass as text")


def execute(arguments: argparse.Namespace) -> int:
    options.check_outputs(arguments, arguments.output)
    chosen = target.chosen(arguments)
    compiled(loading.read_graph(arguments), chosen, arguments).save(arguments.output)
    print(arguments.output)
    return 0


def compiled(
    source: Graph, chosen: Target, arguments: argparse.Namespace, started: float | None = None
) -> Model:
    """Compile a graph as it was read, as the flags of `add_compiler_flags` say."""
    with dump.into(arguments.dump_ir):
        dump.write("imported", source.__str__)
        ready = loading.prepared(source, arguments)
        return compile_graph(
            ready.graph,
            chosen.config,
            platform=chosen.platform,
            overlap=not arguments.no_overlap,
            fuse=not arguments.no_fuse,
            schedules=arguments.schedule,
            tuning=arguments.tuning,
            started=started,
            losses=ready.losses,
        )
