"""A coarse estimate in Python, for machines with no C++ compiler.

Each instruction takes a fixed latency plus what `isa/rates.py` says. Engines that share a port,
or a ceiling that one of them can reach, share its speed. Nothing else is modelled: not bank
conflicts, nor the cost of fetch.
"""

from collections import deque

import numpy as np

from tilewright.config import Config
from tilewright.isa import buffers, formats, rates
from tilewright.isa.formats import Buffer, Engine, Fill, Gemm, Instruction, Transfer, Uop
from tilewright.isa.layout import decode, layout
from tilewright.isa.registers import Activity
from tilewright.isa.vector import Move, Vector, VectorUop
from tilewright.runtime.backend import DramTiming, Job, Profile
from tilewright.sim.spec import token_order
from tilewright.sim.spec_numbers import Ints, wrap

PIPELINE_CYCLES = 12
_READERS = (Engine.LOAD, Engine.FILL)
_MOVERS = (*_READERS, Engine.STORE)


def profile(job: Job, config: Config, timing: DramTiming) -> Profile:
    stream = list(decode(job.stream, config))
    steps, bursts, beats, bubbles = _demands(job, len(stream), config)
    in_flight = min(config.bursts_in_flight, timing.bursts_in_flight)
    durations = rates.bus_cycles(steps, bursts, timing.latency, in_flight).astype(np.int64)
    durations += bubbles
    if timing.bytes_per_cycle:
        least = beats * config.bus_bytes / timing.bytes_per_cycle
        durations = np.maximum(durations, least.astype(np.int64))
    started, finished = _schedule(stream, durations.tolist(), config, timing)
    engines = np.array([i.engine for i in stream], np.int64)
    cycles = int(finished.max(initial=timing.latency))

    activity = np.zeros((len(formats.engines(config)), len(Activity)), np.int64)
    gemm_activity = np.zeros((len(stream), len(Activity)), np.int64)
    for engine in formats.engines(config):
        # Time is cut at each start: so much of it busy, and the rest waiting for the next start.
        times, totals = [0], [np.zeros(len(Activity))]
        for index in np.flatnonzero(engines == engine):
            wait = stream[index].wait
            for_memory = any(wait >> mover & 1 for mover in _MOVERS)
            waiting = Activity.MEMORY if for_memory else Activity.TOKEN if wait else Activity.IDLE
            for until, doing in (
                (started[index], waiting),
                (started[index] + steps[index], Activity.BUSY),
            ):
                totals.append(totals[-1].copy())
                totals[-1][doing] += until - times[-1]
                times.append(until)
        activity[engine] = totals[-1]
        if engine == Engine.GEMM:
            gemm_activity[:] = np.transpose(
                [np.interp(finished, times, t) for t in np.transpose(totals)]
            )
    activity[:, Activity.IDLE] += cycles - activity.sum(axis=1)

    fetched = -(-job.stream_bytes // config.bus_bytes)
    read = (fetched + int(beats[np.isin(engines, _READERS)].sum())) * config.bus_bytes
    written = int(beats[engines == Engine.STORE].sum()) * config.bus_bytes
    return Profile(cycles, read, written, activity, started, finished, gemm_activity, 0.0)


def _demands(job: Job, count: int, config: Config) -> Ints:
    """Each instruction's busy cycles, bursts, beats and bubbles, by its addresses and micro-ops."""
    bus = config.bus_bytes
    shapes = {buffer: buffers.shape(buffer, config) for buffer in (Buffer.UOPS, Buffer.PROGRAM)}
    held = {buffer: np.zeros((s.depth, s.beats * bus), np.uint8) for buffer, s in shapes.items()}
    found = np.zeros((4, count), np.int64)
    for index, i in token_order(job, config):
        found[:2, index] = rates.demand(i, config)
        found[2, index] = i.rows * i.beats if isinstance(i, Fill) else 0
        if isinstance(i, Transfer):
            y, x = np.indices((i.rows, i.cols), np.int64)
            beats, bursts = rates.run_at(i.dram + y * i.dram_y + x * i.dram_x, i.length, config)
            found[:3, index] = beats.sum(), bursts.sum(), beats.sum()
        elif isinstance(i, Fill) and i.buffer in held:
            rows = (job.constants, job.data)[i.segment][i.beat * bus :][: i.rows * i.beats * bus]
            held[i.buffer][i.row : i.row + i.rows, : i.beats * bus] = rows.reshape(i.rows, -1)
        elif isinstance(i, Vector):
            rows = held[Buffer.PROGRAM][i.uop :][: i.uops]
            program = [layout(VectorUop, config).decode(row.tobytes()) for row in rows]
            found[0, index] = busy = rates.vector_steps(program, i.rows, i.length, config, i)
            found[3, index] = rates.vector_cycles(program, i.rows, i.length, config, i) - busy
        elif isinstance(i, Move):
            found[0, index] = busy = rates.move_steps(i, config)
            found[3, index] = rates.move_cycles(i, config) - busy
        elif isinstance(i, Gemm):
            rows = held[Buffer.UOPS][i.uop :][: i.uops]
            kernel = [layout(Uop, config).decode(row.tobytes()) for row in rows]
            inside = round(found[0, index] * _share_inside(i, kernel, config))
            leaving = rates.gemm_cycles(i.rows * i.cols, 0, config, i.scaled)
            found[0, index] = max(inside, i.blocks * leaving)
    return found


def _share_inside(i: Gemm, kernel: list[Uop], config: Config) -> float:
    """Of the vectors that it would read. One that lies wholly in padding is skipped."""
    dy, dx = np.array([(uop.dy, uop.dx) for uop in kernel]).T[:, :, None]
    columns = np.add.outer(np.arange(i.blocks) * i.block_step, np.arange(i.cols) * i.x_step)
    y = wrap(i.y + dy + np.arange(i.rows) * i.y_step, formats.coordinate_bits(config))
    x = wrap(i.x + dx + columns.ravel(), formats.coordinate_bits(config))
    first, last = np.maximum(-x, 0), np.minimum(i.width - x, i.run) - 1
    tiles = np.where(first <= last, last // config.block_in - first // config.block_in + 1, 0)
    steps = ((y >= 0) & (y < i.height)).sum(axis=1) @ tiles.sum(axis=1)
    taps = i.blocks * i.rows * i.cols * i.uops
    return max(int(steps), taps) / (taps * -(-i.run // config.block_in))


def _schedule(
    stream: list[Instruction], durations: list[int], config: Config, timing: DramTiming
) -> tuple[Ints, Ints]:
    """When each instruction starts and finishes. Time jumps from one event to the next."""
    started, finished = np.zeros((2, len(stream)), np.int64)
    engines = formats.engines(config)
    queues: list[deque[int]] = [deque() for _ in engines]
    tokens = [[0] * len(engines) for _ in engines]
    running: dict[Engine, tuple[int, int]] = {}
    draining: list[tuple[int, int]] = []
    now, fetched = timing.latency + PIPELINE_CYCLES, 0
    low = timing.bytes_per_cycle and timing.bytes_per_cycle <= config.bus_bytes
    rivals = _MOVERS if low else _READERS if config.core_ports == 1 else ()
    while True:
        while fetched < len(stream) and len(queues[stream[fetched].engine]) < config.queue_depth:
            queues[stream[fetched].engine].append(fetched)
            fetched += 1
        for engine, queue in zip(engines, queues, strict=True):
            if queue and engine not in running:
                givers = [giver for giver in engines if stream[queue[0]].wait >> giver & 1]
                if all(tokens[giver][engine] for giver in givers):
                    for giver in givers:
                        tokens[giver][engine] -= 1
                    started[queue[0]] = now
                    running[engine] = queue[0], durations[queue.popleft()]
        if not running and not draining:
            return started, finished

        sharing = [engine for engine in rivals if engine in running]
        pace = {engine: len(sharing) if engine in sharing else 1 for engine in running}
        events = [left * pace[engine] for engine, (_, left) in running.items()]
        step = min(events + [end - now for end, _ in draining])
        now += step
        for engine, (index, left) in list(running.items()):
            running[engine] = index, left - step // pace[engine]
            if not running[engine][1]:
                del running[engine]
                finished[index] = now + PIPELINE_CYCLES + timing.latency * (engine in _MOVERS)
                draining.append((int(finished[index]), index))
        for _, index in [entry for entry in draining if entry[0] == now]:
            draining.remove((now, index))
            for taker in engines:
                tokens[stream[index].engine][taker] += stream[index].signal >> taker & 1
