"""Neighbouring groups that run side by side, one on the array and one on the vector unit.

Rows of 32-bit sums are too large for the rings of one group, so they go through DRAM. The group
after them can still follow band by band, if each leaves the other half of the scratchpad.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.compiler.schedule.cost import Load
from tilewright.compiler.schedule.unit import Unit
from tilewright.isa.vector import STRIP

_SUM_BYTES = 4
_ACHIEVED = 0.8
"""The rest is lost to the queues' order and to the bus."""


class Lopsided(NamedTuple):
    """Cycles in which a group keeps one `engine` busy and leaves the other idle."""

    engine: str = ""
    cycles: float = 0
    steps: int = 1

    def hidden_by(self, other: "Lopsided") -> float:
        """The first band of one has nothing to run beside."""
        if self.engine == other.engine:
            return 0
        return _ACHIEVED * min(self.cycles, other.cycles) * (1 - 1 / min(self.steps, other.steps))

    def less(self, hidden: float) -> "Lopsided":
        return self._replace(cycles=self.cycles - hidden)


def is_spilling(unit: Unit) -> bool:
    """Whether it has strips of 32-bit sums of constant weights."""
    sums = unit.engine == "gemm" and unit.writes[0].itemsize == _SUM_BYTES
    return sums and not unit.wholes and unit.rows > STRIP


def lopsided(units: Sequence[Unit], load: Load, steps: int | None) -> Lopsided:
    """Without `steps` it is streamed, which a vector layer is strip by strip."""
    if load.vector > load.gemm:
        found = Lopsided("vector", load.vector - load.gemm, steps or units[0].rows // STRIP)
    else:
        found = Lopsided("gemm", load.gemm - load.vector, steps or 1)
    counts = found.engine == "vector" or any(map(is_spilling, units))
    return found if counts and found.steps > 1 else Lopsided()
