"""Random LOAD, STORE and FILL instructions."""

from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.check.random_streams.draft import NOISE_BYTES, Draft, Grid
from tilewright.isa import buffers
from tilewright.isa.formats import ADDRESS_BITS, OFFSET_DEPTH, Buffer, Fill, Load, Segment, Store
from tilewright.isa.registers import SEGMENT_ALIGNMENT


def initialise(draft: Draft) -> None:
    """Write every zone that later instructions may read."""
    config, dice = draft.config, draft.dice
    for zone in draft.zones:
        for plane in range(config.batch):
            dram = dice.randint(0, NOISE_BYTES - len(zone))
            segment = dice.choice(list(Segment))
            draft.emit(
                Load(dram=dram, sram=zone.start, length=len(zone), plane=plane, segment=segment)
            )
    for buffer, rows in draft.rows.items():
        refill(draft, buffer, rows)


def refill(draft: Draft, buffer: Buffer, rows: range) -> None:
    """Whole rows of new noise."""
    width = buffers.shape(buffer, draft.config).beats * draft.config.bus_bytes
    noise = np.frombuffer(draft.dice.randbytes(len(rows) * width), np.uint8)
    draft.fill(buffer, rows.start, noise.reshape(len(rows), width))


def place(draft: Draft, content: bytes, sram: int, plane: int = 0) -> None:
    """Put chosen bytes into the scratchpad."""
    draft.before_writing([range(sram, sram + len(content))])
    dram = draft.constant(content)
    draft.emit(Load(dram=dram, sram=sram, length=len(content), plane=plane, segment=Segment.CONST))


def _transfer(draft: Draft, most_cols: int = 6) -> tuple[dict[str, Any], Grid]:
    dice, room = draft.dice, min(draft.zone_bytes, NOISE_BYTES) // 2
    rows = dice.size(5)
    cols = dice.size(min(most_cols, max(room // rows, 6)))
    length = dice.size(max(room // (rows * cols), 1))
    if dice.chance(0.3):
        length = max(length - length % draft.config.bus_bytes, 1)
    sram = draft.grid(draft.zones, rows, cols, length, overlap=True)
    # Half stay near one page boundary, so that they cross it and meet each other.
    near = range(max(SEGMENT_ALIGNMENT - room // 2, 0), SEGMENT_ALIGNMENT + room // 2)
    zone = near if len(near) >= room and dice.chance(0.5) else range(NOISE_BYTES)
    dram = draft.grid([zone], rows, cols, length, overlap=True)
    fields = {
        "dram": dram.start,
        "dram_y": dram.y_step,
        "dram_x": dram.x_step,
        "sram": sram.start,
        "sram_y": sram.y_step,
        "sram_x": sram.x_step,
        "length": length,
        "rows": rows,
        "cols": cols,
        "plane": dice.randrange(draft.config.batch),
    }
    return fields, sram


def load(draft: Draft) -> None:
    fields, sram = _transfer(draft)
    draft.before_writing(sram.spans)
    draft.emit(Load(**fields, segment=draft.dice.choice(list(Segment))))
    draft.unsaved += sram.spans


def indexed(draft: Draft) -> Load | Store:
    """An indexed transfer that is yet to be emitted, whose `limit` keeps it within the noise."""
    dice = draft.dice
    fields, _ = _transfer(draft, OFFSET_DEPTH if dice.chance(0.3) else 6)
    fields["index"] = dice.within(range(OFFSET_DEPTH), fields["cols"]).start
    i: Load | Store = Store(**fields, indexed=True)
    if dice.chance(0.55):
        i = Load(**fields, segment=dice.choice(list(Segment)), indexed=True)
    i = replace(i, dram_x=i.dram_x * dice.chance(0.5))
    return replace(i, limit=dice.between(0, NOISE_BYTES - i.dram_stop))


def emit_indexed(draft: Draft, i: Load | Store) -> None:
    last = i.sram + (i.rows - 1) * i.sram_y + (i.cols - 1) * i.sram_x + i.length
    spans = draft.covered(i.sram, last) if isinstance(i, Load) else []
    draft.before_writing(spans)
    draft.emit(i)
    draft.unsaved += spans


def gather(draft: Draft) -> None:
    """An indexed transfer with constant offsets. The rest of their rows is noise."""
    dice, i = draft.dice, indexed(draft)
    rows = np.frombuffer(bytearray(dice.randbytes(i.cols * draft.config.bus_bytes)), np.uint8)
    rows = rows.reshape(i.cols, -1)
    rows.view("<u4")[:, 0] = offsets = [dice.between(0, i.limit) for _ in range(i.cols)]
    draft.fill(Buffer.OFFSETS, i.index, rows)
    limits = max(offsets), i.limit, dice.between(i.limit, (1 << ADDRESS_BITS) - 1)
    emit_indexed(draft, replace(i, limit=dice.choice(limits)))


def store(draft: Draft) -> None:
    draft.emit(Store(**_transfer(draft)[0]))


def save(draft: Draft) -> None:
    if draft.unsaved:
        draft.save(draft.unsaved.pop(draft.dice.randrange(len(draft.unsaved))))


def fill(draft: Draft) -> None:
    """Replace some weights or table entries, whole or in part, from either segment."""
    config, dice = draft.config, draft.dice
    buffer = dice.choice(list(draft.rows))
    whole, noise = buffers.shape(buffer, config).beats, NOISE_BYTES // config.bus_bytes
    beats = dice.randint(1, whole) if dice.chance(0.3) else whole
    rows = dice.within(draft.rows[buffer], dice.size(min(len(draft.rows[buffer]), noise // beats)))
    draft.emit(
        Fill(
            buffer=buffer,
            segment=dice.choice(list(Segment)),
            beat=dice.between(0, noise - len(rows) * beats),
            row=rows.start,
            rows=len(rows),
            beats=beats,
        )
    )
