"""Deriving dependency tokens from what the instructions read and write."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tilewright.config import Config
from tilewright.isa.formats import Instruction, Uop, engines
from tilewright.jit.footprints import footprint
from tilewright.jit.hazards import Hazards

_Clock = dict[int, int]
"""For each engine, how many of its instructions are known to be over."""


def insert_tokens(
    instructions: Sequence[Instruction],
    config: Config,
    kernels: Mapping[int, Sequence[Uop]],
    serial: bool = False,
) -> list[Instruction]:
    """Give a stream the tokens that make it act as if it ran in order.

    `kernels[index]` holds the micro-ops that a GEMM or ALU instruction runs. With `serial`, each
    instruction waits for the one before it.

    Between two engines, each wait names a later instruction than the last wait did, so counting
    tokens pair up in order. A wait that other waits already imply is left out.
    """
    # Fetch cannot reach an instruction until those far before it have left their queue, so a
    # wait for anything older than half the horizon is free. It also bounds the tokens held.
    hazards = Hazards(horizon=4 * config.queue_depth + 32)
    clocks: dict[int, _Clock] = {engine: {} for engine in engines(config)}
    history: dict[int, list[tuple[int, _Clock]]] = {engine: [] for engine in engines(config)}
    waits, signals = [0] * len(instructions), [0] * len(instructions)
    for index, instruction in enumerate(instructions):
        engine = instruction.engine
        clock = clocks[engine]
        if not serial:
            touched = footprint(instruction, kernels.get(index, ()), config)
            needs = hazards.add(engine, touched, clock)
        elif index:
            previous = instructions[index - 1].engine
            needs = {previous: len(history[previous])}
        else:
            needs = {}
        latest_first = sorted(needs.items(), key=lambda need: -history[need[0]][need[1] - 1][0])
        for other, count in latest_first:
            if count > clock.get(other, 0):
                producer, implied = history[other][count - 1]
                waits[index] |= 1 << other
                signals[producer] |= 1 << engine
                for lane, over in implied.items():
                    clock[lane] = max(clock.get(lane, 0), over)
        history[engine].append((index, {**clock, engine: len(history[engine]) + 1}))
    return [
        i if (i.wait, i.signal) == (wait, signal) else replace(i, wait=wait, signal=signal)
        for i, wait, signal in zip(instructions, waits, signals, strict=True)
    ]
