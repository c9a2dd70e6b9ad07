"""The corners that only a config with block scales can reach."""

from tilewright.config import Config
from tilewright.isa.formats import SCALE_SETS, Gemm, Instruction, Part

_SCALED = (
    "scaled blocks of one short output",
    "scaled blocks of two short outputs",
    "scaled blocks of many short outputs",
    "scaled blocks of several micro-ops",
    "scaled blocks side by side",
    "scaled blocks add to what the rows hold",
    "sets in several SCALES rows",
    "last set of SCALES",
    "scaled blocks of half bytes",
)
_NEIGHBOURS = "plain just after scaled", "scaled just after plain", "scaled just after scaled"
SUM_WRAPS = "GEMM: a block's sum wraps"
CORNER_BINS = tuple(f"GEMM: {corner}" for corner in (*_SCALED, *_NEIGHBOURS))


def scaled_corners(i: Gemm, before: Instruction | None, config: Config) -> dict[str, bool]:
    """A short output takes one tile, and so has to wait for the multipliers."""
    short, corners = i.uops == 1 and i.run <= config.block_in, {}
    if isinstance(before, Gemm) and short and i.accumulate and not i.wait and i.acc == before.acc:
        pairs = (True, False), (False, True), (True, True)
        corners = {name: (before.scaled, i.scaled) == p for name, p in zip(_NEIGHBOURS, pairs)}
    hits = (
        short and i.acc_rows == 1,
        short and i.acc_rows == 2,
        short and i.acc_rows > 2 * config.pixels,
        i.uops > 1,
        i.uops == 1 and i.block_step == i.run,
        i.accumulate,
        len(i.scale_rows) > 1 and i.scale % SCALE_SETS,
        i.scale + i.blocks == config.weight_depth,
        i.part != Part.WHOLE,
    )
    several = i.scaled and i.blocks > 1
    return corners | {name: bool(several and hit) for name, hit in zip(_SCALED, hits, strict=True)}
