"""Chooses what a random stream does next, and turns the draft into a job."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tilewright.check.random_streams import moves, posts, transfers, vectors, windows
from tilewright.check.random_streams.draft import Dice, Draft
from tilewright.config import Config
from tilewright.isa.formats import Instruction, built_in_engines
from tilewright.isa.layout import encode
from tilewright.jit.tokens import insert_tokens
from tilewright.runtime.backend import Job

STEPS: dict[Callable[[Draft], None], float] = {
    transfers.load: 3,
    transfers.store: 2,
    transfers.save: 4,
    transfers.fill: 2,
    windows.window: 7,
    windows.chain: 0.6,
    posts.post: 6,
}
"""How often each kind of step is taken. Each stream then bends these its own way."""
VECTOR_STEPS: dict[Callable[[Draft], None], float] = {
    vectors.vector: 11,
    vectors.roundings: 1.5,
    vectors.chain: 0.8,
    vectors.gather: 1,
    moves.move: 4,
    moves.to_weights: 2,
    transfers.gather: 2.2,
}
"""Those that a config with the vector unit takes too."""
SCALED_STEPS: dict[Callable[[Draft], None], float] = {windows.scaled: 5}
"""And one with block scales."""
NEEDLESS_TOKENS = 6


def random_job(config: Config, seed: int, instructions: int = 200) -> Job:
    """A legal stream of at least this many instructions, whose results all reach `data`."""
    draft = Draft(config, seed)
    dice = draft.dice
    transfers.initialise(draft)
    steps = STEPS | VECTOR_STEPS if config.vector_lanes else STEPS
    steps = steps | SCALED_STEPS if config.block_scales else steps
    weights = [weight * dice.uniform(0.4, 1.6) for weight in steps.values()]
    overflow_at = dice.randrange(instructions + 1) if dice.chance(0.2) else None
    while len(draft.instructions) < instructions:
        dice.choices(list(steps), weights)[0](draft)
        if overflow_at is not None and len(draft.instructions) >= overflow_at:
            windows.overflow(draft)
            overflow_at = None
    while not all(sums.drained for sums in draft.sums):
        posts.post(draft)
    for zone in draft.zones:
        draft.save(zone)

    ordered = insert_tokens(draft.instructions, config, draft.kernels)
    for _ in range(NEEDLESS_TOKENS):
        _add_token(ordered, dice, config)
    stream = encode(ordered, config)
    offset = draft.constant(stream)
    data = np.frombuffer(bytearray(dice.randbytes(draft.data_bytes)), np.uint8)
    return Job(np.frombuffer(draft.constants, np.uint8), data, offset, len(stream))


def _add_token(stream: list[Instruction], dice: Dice, config: Config) -> None:
    """Pass a token that no hazard needs, so that every pair of engines gets to pass one."""
    first, taker = dice.randrange(len(stream)), dice.choice(built_in_engines(config))
    giver = stream[first].engine
    last = next((n for n in range(first + 1, len(stream)) if stream[n].engine == taker), None)
    if last is None:
        return
    # Tokens are only counted, so one added among others would change who waits for whom.
    given = sum(i.signal >> taker & 1 for i in stream[: last + 1] if i.engine == giver)
    taken = sum(i.wait >> giver & 1 for i in stream[: first + 1] if i.engine == taker)
    if given == taken:
        stream[first] = dataclasses.replace(stream[first], signal=stream[first].signal | 1 << taker)
        stream[last] = dataclasses.replace(stream[last], wait=stream[last].wait | 1 << giver)
