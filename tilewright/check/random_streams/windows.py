"""Random GEMM and ALU instructions, and their micro-op kernels."""

import math
from typing import Any

import numpy as np

from tilewright.check.random_streams import posts, transfers
from tilewright.check.random_streams.draft import ZONE_ROWS, Draft, Kernel, Sums, meet
from tilewright.config import Config
from tilewright.isa import buffers
from tilewright.isa.formats import (
    BLOCK_SUM_BITS,
    SCALE_BITS,
    SCALE_SETS,
    SCALE_SHIFT,
    Alu,
    AluOp,
    Buffer,
    Gemm,
    Part,
    Source,
    Uop,
    Window,
)

MOST_STEPS = 600
"""Cycles that one ordinary window may take, roughly."""
BYTE_DEVIATION = 74
"""The standard deviation of a random byte."""


def window(draft: Draft) -> None:
    """Start new sums, or add to some that exist."""
    source = draft.dice.choice(list(Source))
    existing = [sums for sums in draft.sums if sums.source == source]
    if existing and draft.dice.chance(0.3):
        _emit(draft, draft.dice.choice(existing), accumulate=True)
    else:
        _emit(draft, _new_sums(draft, source, draft.dice.size(48)), accumulate=False)


def scaled(draft: Draft) -> None:
    """Add up scaled blocks, often for so few outputs that their rows are still being written."""
    dice = draft.dice
    existing = [sums for sums in draft.sums if sums.source == Source.GEMM and sums.blocks == 1]
    accumulate = bool(existing) and dice.chance(0.3)
    sums = dice.choice(existing) if accumulate else _new_sums(draft, Source.GEMM, dice.size(24), 1)
    _emit(draft, sums, accumulate, _scaling(draft, dice.size(ZONE_ROWS)))


def _scaling(draft: Draft, blocks: int) -> dict[str, Any]:
    rows = draft.rows[Buffer.SCALES]
    sets = draft.dice.within(range(rows.start * SCALE_SETS, rows.stop * SCALE_SETS), blocks)
    return {"scaled": True, "scale": sets.start, "blocks": blocks}


def chain(draft: Draft) -> None:
    """The shortest instructions there are, back to back into one row, or into a few groups."""
    dice = draft.dice
    sums = _new_sums(draft, dice.choice(list(Source)), 3 * draft.config.pixels - 2)
    kernel = _install(draft, [Uop()])
    gemm = sums.source == Source.GEMM
    name, lanes = ("run", draft.config.block_in) if gemm else ("tail", draft.config.block_out)
    for step in range(dice.randint(2, 5)):
        fields = _operands(draft) | {name: lanes}
        fields["src"] = dice.within(dice.choice(draft.zones), lanes).start
        fields |= {
            "height": 1,
            "width": lanes,
            "x_step": int(sums.cols > 1),
            "accumulate": step > 0,
        }
        fields["weight"] = dice.choice(_weight_rows(draft, sums))
        if gemm and sums.blocks == 1 and draft.config.block_scales and dice.chance(0.5):
            fields |= _scaling(draft, dice.size(3))
        _issue(draft, sums, kernel, fields)


def overflow(draft: Draft) -> None:
    """Add the largest products until a row wraps, or a block's sum, if that is quick enough."""
    config, dice = draft.config, draft.dice
    source = Source.ALU if dice.chance(0.1) else Source.GEMM
    largest = (1 << config.input_bits) - 1
    run = min(ZONE_ROWS // 2 * config.block_in, draft.zone_bytes)
    shape = {"run": run} if source == Source.GEMM else {"tail": 1, "taps": config.alu_taps}
    buffer = Buffer.WEIGHTS if source == Source.GEMM else Buffer.TAPS
    half = 1 << buffers.weight_bits(buffer, config) - 1
    each = largest * (half + 127) * (run if source == Source.GEMM else config.alu_taps)
    scaling = bool(config.block_scales) and source == Source.GEMM and dice.chance(0.6)
    needed = (1 << (BLOCK_SUM_BITS if scaling else config.acc_bits) - 1) // each + 1
    uops = min(config.uop_depth, needed)
    repeats = -(-needed // uops)
    if repeats > 48:
        return
    sums = _new_sums(draft, source, 1)
    rows = dice.within(draft.rows[buffer], ZONE_ROWS // 2)
    weight, zero = dice.choice(((-half, 127), (half - 1, -128)))
    bits = buffers.shape(buffer, config).bits
    weights = np.full((len(rows), bits // half.bit_length()), weight, np.int8)
    draft.fill(buffer, rows.start, buffers.pack_weights(weights, buffer, config))
    span = dice.within(dice.choice(draft.zones), run)
    transfers.place(draft, bytes([largest]) * run, span.start)
    kernel = _install(draft, [Uop()] * uops)
    fields = shape | {"src": span.start, "height": 1, "width": run, "weight": rows.start}
    fields |= {"unsigned": True, "src_zero": 0, "weight_zero": zero}
    fields |= _scaling(draft, dice.size(ZONE_ROWS)) if scaling else {}
    for step in range(repeats):
        _issue(draft, sums, kernel, fields | {"accumulate": step > 0})
    sums.magnitude = 1 << config.acc_bits - 1
    posts.drain(draft, sums)
    # Such weights would make every later sum alike.
    noise = np.frombuffer(dice.randbytes(len(rows) * bits // 8), np.int8).reshape(len(rows), -1)
    draft.fill(buffer, rows.start, buffers.pack_rows(noise, config))


def read_weights(draft: Draft, rows: range) -> None:
    """Make a sum in which every byte of these WEIGHTS rows counts."""
    sums, run = _new_sums(draft, Source.GEMM, 1), len(rows) * draft.config.block_in
    src = draft.dice.within(draft.dice.choice(draft.zones), run).start
    fields = _operands(draft) | {"src": src, "height": 1, "width": run, "run": run}
    _issue(draft, sums, _install(draft, [Uop()]), fields | {"weight": rows.start})


def _weight_rows(draft: Draft, sums: Sums) -> range:
    return draft.rows[Buffer.WEIGHTS if sums.source == Source.GEMM else Buffer.TAPS]


def _new_sums(draft: Draft, source: Source, most: int, most_blocks: int = 4) -> Sums:
    """Claim up to `most` accumulator rows, after draining whatever they hold."""
    config, dice = draft.config, draft.dice
    depth = config.acc_depth if source == Source.GEMM else config.alu_depth
    most = min(most, depth, draft.zone_bytes // config.block_out)
    blocks = dice.size(
        min(most, most_blocks, config.param_depth * config.lanes // config.block_out)
    )
    cols = dice.randint(1, min(most // blocks, 9))
    rows = dice.randint(1, most // (blocks * cols))
    span = dice.within(range(depth), blocks * rows * cols)
    for old in [each for each in draft.sums if each.source == source and meet(each.span, span)]:
        if not old.drained:
            posts.drain(draft, old)
        draft.sums.remove(old)
    draft.sums.append(Sums(source, span.start, blocks, rows, cols))
    return draft.sums[-1]


def _install(draft: Draft, uops: list[Uop], weight: int = 0) -> Kernel:
    span = draft.dice.within(range(draft.config.uop_depth), len(uops))
    draft.fill(Buffer.UOPS, span.start, buffers.pack_uops(uops, draft.config))
    draft.resident = [old for old in draft.resident if not meet(old.span, span)]
    draft.resident.append(Kernel(span.start, tuple(uops), weight))
    return draft.resident[-1]


def _kernel(draft: Draft, most: int, pitch: int, pixel: int) -> Kernel:
    """Part of a kernel in the cache, or a new one for rows and pixels of these sizes."""
    config, dice = draft.config, draft.dice
    if draft.resident and dice.chance(0.25):
        old = dice.choice(draft.resident)
        part = dice.within(range(len(old.uops)), dice.between(1, min(len(old.uops), most)))
        return Kernel(old.row + part.start, old.uops[part.start : part.stop], old.weight)
    # The instruction takes these off again, so they only exercise the adders' high bits.
    far = dice.randrange(config.act_bytes) * dice.chance(0.15)
    first = dice.between(0, min(rows.start for rows in draft.rows.values())) * dice.chance(0.3)
    height, width = dice.size(4), dice.size(3)
    return _install(
        draft,
        [
            Uop(
                dy=far + dice.randrange(height) * pitch,
                dx=far + dice.randrange(width) * pixel,
                weight=first + dice.randrange(ZONE_ROWS // 4),
            )
            for _ in range(dice.size(min(most, config.uop_depth, 24)))
        ],
        first,
    )


def _image(draft: Draft, pixel: int) -> tuple[dict[str, Any], int]:
    """An input, and its row pitch. Every coordinate inside it reads from one zone."""
    dice, zone = draft.dice, draft.dice.choice(draft.zones)
    width = min(
        dice.randint(1, 9 * pixel) if dice.chance(0.3) else pixel * dice.randint(1, 9),
        len(zone) // 3,
    )
    pitch = width + dice.randrange(4) * dice.chance(0.3)
    rows = dice.randint(1, min(len(zone) // pitch - 1, 9))
    span = dice.within(zone, rows * pitch + width)
    fields = {"src": span.start, "height": rows * pitch, "width": width}
    if dice.chance(0.3):
        fields["src"] += dice.randrange(rows) * pitch
        fields |= {"ring_end": span.start + rows * pitch, "ring_size": rows * pitch}
    elif dice.chance(0.2):
        fields["ring_end"] = draft.anything(Gemm, "ring_end")
    if dice.chance(0.02):
        fields[dice.choice(("height", "width"))] = 0
    return fields, pitch


def _operands(draft: Draft) -> dict[str, Any]:
    dice = draft.dice
    return {
        "unsigned": dice.chance(0.4),
        "src_zero": dice.choice((0, 128, draft.anything(Gemm, "src_zero"))),
        "weight_zero": draft.anything(Gemm, "weight_zero") * dice.chance(0.4),
    }


def _emit(
    draft: Draft, sums: Sums, accumulate: bool, scaling: dict[str, Any] | None = None
) -> None:
    config, dice = draft.config, draft.dice
    fields = _operands(draft) | {"accumulate": accumulate} | (scaling or {})
    blocks = fields.get("blocks", sums.blocks)
    steps, tiles = max(MOST_STEPS // (blocks * sums.rows * sums.cols), 1), 1
    # Short outputs are those that the multipliers hold up.
    steps = min(steps, 2) if scaling and dice.chance(0.5) else steps
    if sums.source == Source.GEMM:
        tiles = dice.size(min(steps, ZONE_ROWS // 2))
        fields["run"] = dice.between((tiles - 1) * config.block_in + 1, tiles * config.block_in)
        pixel = max(fields["run"] // dice.size(3), 1)
        block_step = dice.choice((0, 0, dice.size(pixel)))
        if config.block_scales:
            fields["part"] = dice.choice(list(Part))
            fields.setdefault("scale", draft.anything(Gemm, "scale"))
            block_step = dice.choice((block_step, fields["run"]))
    else:
        fields["op"] = dice.choice(list(AluOp))
        fields["taps"] = dice.randint(1, config.alu_taps)
        fields["tail"] = dice.between(1, config.block_out)
        pixel = (sums.blocks - 1) * config.block_out + fields["tail"]
        block_step = config.block_out if dice.chance(0.8) else dice.between(0, pixel)
    image, pitch = _image(draft, pixel)
    kernel = _kernel(draft, max(steps // tiles, 1), pitch, pixel)

    rows = _weight_rows(draft, sums)
    room = len(rows) - ZONE_ROWS // 4 - tiles + 1
    step = dice.between(0, room // max(blocks - 1, 1))
    first = rows.start + dice.between(0, room - step * (blocks - 1))
    fields |= image | {
        "y": dice.choice((-2, -1, -1, 0, 0, 0, 0, 1)) * pitch - min(u.dy for u in kernel.uops),
        "x": dice.choice((-2, -1, -1, 0, 0, 0, 0, 1)) * pixel - min(u.dx for u in kernel.uops),
        "y_step": dice.choice((0, 1, 1, 1, 1, 2)) * pitch,
        "x_step": dice.choice((0, 1, 1, 1, 1, 2)) * pixel,
        "block_step": block_step,
        "weight": first - kernel.weight,
        "weight_step": step,
    }
    if dice.chance(0.15):
        fields["x"] += dice.randint(-pixel, pixel)
    if dice.chance(0.08):
        name = dice.choice(("y", "x", "y_step", "x_step", "block_step"))
        fields[name] = draft.anything(Gemm, name)
    _issue(draft, sums, kernel, fields)


def _issue(draft: Draft, sums: Sums, kernel: Kernel, fields: dict[str, Any]) -> None:
    kind: type[Window] = Gemm if sums.source == Source.GEMM else Alu
    fields = {"blocks": sums.blocks, "rows": sums.rows, "cols": sums.cols} | fields
    instruction = kind(**fields, acc=sums.acc, uop=kernel.row, uops=len(kernel.uops))
    draft.kernels[len(draft.instructions)] = kernel.uops
    draft.emit(instruction)
    magnitude = math.hypot(sums.magnitude, _magnitude(instruction, draft.config))
    sums.magnitude = min(magnitude, 1 << draft.config.acc_bits - 1)
    sums.drained = False


def _magnitude(i: Window, config: Config) -> float:
    """The typical size of a sum over random bytes."""
    offset = (i.src_zero ^ (0 if i.unsigned else 128)) - 128
    value = math.hypot(BYTE_DEVIATION, offset)
    if isinstance(i, Alu) and i.op == AluOp.MAX:
        return 2 * value
    terms = i.uops * (min(i.run, i.width) if isinstance(i, Gemm) else getattr(i, "taps", 1))
    deviation = BYTE_DEVIATION >> (8 - config.weight_bits if isinstance(i, Gemm) else 0)
    spread = math.sqrt(terms) * value * math.hypot(deviation, i.weight_zero)
    size = spread + terms * abs(offset * i.weight_zero) + 1
    if isinstance(i, Gemm) and i.scaled:
        size *= math.sqrt(i.blocks) * (BYTE_DEVIATION << SCALE_BITS - 8 >> SCALE_SHIFT)
    return size
