"""What one seed stands for, beside its stream: the DRAM, the stalls and an accident."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilewright.check.regress.accidents import ACCIDENTS, READ_ACCIDENTS, port_of
from tilewright.check.regress.strays import STRAYS
from tilewright.config import PRESETS, Config
from tilewright.isa.buffers import port_share
from tilewright.isa.formats import Buffer, Engine, Fill, Instruction, built_in_engines
from tilewright.isa.registers import COUNTED
from tilewright.isa.vector import Move
from tilewright.runtime.backend import DramTiming, Profile
from tilewright.sim.bench import Conditions

CONFIGS: Mapping[str, Config] = {
    "tiny": PRESETS["tiny"],
    "batch2": Config(batch=2),
    "oblong": Config(block_in=8, block_out=16),
    **{name: PRESETS[name] for name in ("reference", "small", "large")},
    "narrow": replace(PRESETS["tiny"], weight_bits=4, acc_bits=20),
    "luts": replace(PRESETS["tiny"], lut_rows=2, lut_taps=1, lut_lanes=1),
    # A row of weights takes all four ports, and one of parameters two and a half.
    "wide": replace(PRESETS["tiny"], block_out=8, post_lanes=2, pixels=3, dsp_chain=4, ports=4),
    "mixed": replace(
        PRESETS["tiny"],
        batch=2,
        pixels=2,
        lut_rows=2,
        dsp_chain=4,
        weight_bits=4,
        post_lanes=4,
        ports=2,
    ),
    "vector": replace(PRESETS["tiny"], vector_lanes=2, block_scales=1, act_kib=16),
    # A beat holds two rows of a weight tile, and a bank has 32 bits for every lane.
    "vector-mixed": replace(
        PRESETS["tiny"],
        block_in=8,
        bus_bits=64,
        batch=2,
        pixels=2,
        ports=2,
        vector_lanes=4,
        block_scales=1,
        act_kib=16,
    ),
    "transformer": PRESETS["transformer"],
}
_CEILINGS = None, None, None, 0.3, 0.75, 1.3, 2.6
"""In beats a cycle."""
_AHEAD = "bus: a port is free to run ahead"
_BOTH = "overlap: FILL and MOVE, both to WEIGHTS"
_WATCHDOG = 1500
"""Far less than a run, and far more than a stall, so a watchdog that fires early is seen."""


def config_named(name: str) -> Config:
    return CONFIGS.get(name) or Config.load(name)


@dataclass(frozen=True)
class Case:
    seed: int
    timing: DramTiming
    conditions: Conditions
    accident: str | None
    """What befalls a second run, after which a third must still be exact."""
    turn: int
    """How often the earlier seeds had that accident. It strikes each port in turn."""
    stray: str | None = None
    """Likewise, with the vector unit, a field that goes out of range."""

    @classmethod
    def of(cls, seed: int, config: Config) -> "Case":
        dice = random.Random(f"case {seed}")
        timing = DramTiming(dice.choice((2, 5, 32, 32, 90)), dice.choice((1, 3, 8, 8, 32)))
        conditions = Conditions(
            seed=seed,
            stalls=(0.5, 0.0, 0.9, 0.2, 0.7)[seed % 5],
            watchdog=_WATCHDOG,
            const_base=dice.choice((0, 0x7FFF_E000, 0xFF00_0000, dice.randrange(1 << 19) << 12)),
        )
        if beats := dice.choice(_CEILINGS):
            timing = replace(timing, bytes_per_cycle=beats * config.bus_bytes)
        turn, kind = divmod(seed // 3, len(ACCIDENTS))
        stray = (
            list(STRAYS)[seed // 3 % len(STRAYS)] if config.vector_lanes and seed % 3 == 1 else None
        )
        return cls(seed, timing, conditions, None if seed % 3 else ACCIDENTS[kind], turn, stray)

    def bins(
        self, stream: Sequence[Instruction], profile: Profile, config: Config
    ) -> Iterator[str]:
        """The bins of this module that a run of this case hit, but for its stray."""
        yield "bus: stalls" if self.conditions.stalls else "bus: calm"
        if ceiling := self.timing.bytes_per_cycle:
            yield f"bus: ceiling {'below' if ceiling < config.bus_bytes else 'above'} a beat"
        if self.accident:
            later = port_of(self.accident, self.turn, stream, config)
            yield f"accident: {self.accident}{' on a later port' if later else ''}"
        fills = [(n, i.beats - 1) for n, i in enumerate(stream) if isinstance(i, Fill)]
        for (first, narrow), (second, wide) in itertools.pairwise(fills):
            spare = narrow // port_share(config) < wide // port_share(config)
            if spare and profile.started[second] + self.timing.latency < profile.finished[first]:
                yield _AHEAD
        engines = built_in_engines(config)
        running = np.zeros((len(engines), profile.cycles + 1), bool)
        weights = np.zeros(profile.cycles + 1, np.int64)
        for i, start, finish in zip(stream, profile.started, profile.finished, strict=True):
            running[i.engine, start:finish] = True
            filled = isinstance(i, Fill) and i.buffer == Buffer.WEIGHTS
            weights[start:finish] |= filled + 2 * (isinstance(i, Move) and i.to_weights)
        if (weights == 3).any():
            yield _BOTH
        for a, b in itertools.combinations(engines, 2):
            if (running[a] & running[b]).any():
                yield f"overlap: {a.name} and {b.name}"
        if running[: len(Engine)].all(axis=0).any():
            yield "overlap: every engine"
        for engine, activity in itertools.product(engines, COUNTED):
            if profile.activity[engine, activity]:
                yield f"activity: {engine.name} {activity.name}"


def _engine_bins(engines: Sequence[Engine]) -> list[str]:
    overlaps = (f"overlap: {a.name} and {b.name}" for a, b in itertools.combinations(engines, 2))
    return [*overlaps, *(f"activity: {e.name} {a.name}" for e in engines for a in COUNTED)]


RUN_BINS = (
    "bus: calm",
    "bus: stalls",
    "bus: ceiling below a beat",
    "bus: ceiling above a beat",
    *(f"accident: {accident}" for accident in ACCIDENTS),
    *_engine_bins(list(Engine)),
    "overlap: every engine",
)
"""Coverage of what happened in the hardware, as opposed to what the stream asked for."""
PORT_BINS = (*(f"accident: {accident} on a later port" for accident in READ_ACCIDENTS), _AHEAD)
"""More of that, for a core with several ports."""
VECTOR_RUN_BINS = (
    *(name for name in _engine_bins(built_in_engines(CONFIGS["vector"])) if name not in RUN_BINS),
    *(f"accident: {accident}" for accident in STRAYS),
    _BOTH,
)
"""And for one with the vector unit."""
