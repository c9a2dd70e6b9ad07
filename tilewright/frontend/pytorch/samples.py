"""Calibration data as PyTorch's users have it, and how its samples lie in its batches.

Nothing in a module says which axis counts samples, so it is tried on the data.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from tilewright.errors import InputError
from tilewright.frontend.pytorch import trees
from tilewright.frontend.pytorch.calls import LABELS, Call, Forward, Reading
from tilewright.frontend.pytorch.convention import Join
from tilewright.frontend.pytorch.export import cause
from tilewright.frontend.pytorch.trees import Tensors
from tilewright.ops.ir import Array
from tilewright.support import progress

MOST_SAMPLES, MOST_BYTES = 1024, 1 << 30
"""Taken from a series of batches, which may have no end."""

Run = Callable[[Call, Tensors], Any]
"""Calls the module with these tensors in place of the call's own."""

_FORMS = (
    "pass a tensor of samples, a tuple or a dict with one for each input, "
    "or a DataLoader or a list of such batches"
)


@dataclass(frozen=True)
class Calibration:
    call: Call
    example: Tensors
    """The inputs of one inference."""
    result: Any
    """What the module returns for them."""
    arrays: dict[str, Array]
    joins: list[Join] | None
    """For each output, unless the module mixes the samples of a batch."""


class _Failure(Exception):
    """The module does not run on the data when it is read in this way."""


def read(
    given: Any, forward: Forward, run: Run, rows: int, fit: Callable[[Tensors], Tensors]
) -> Calibration:
    """`rows` is the number of samples that one inference takes. `fit` sizes the open axes."""
    is_series = _is_series(given, forward)
    batches, has_more = _collect(given) if is_series else ([given], False)
    if not batches or not trees.tensors(batches[0]):
        found = f"starts with {batches[0]!r:.60}, which holds no tensor" if batches else "is empty"
        raise InputError(f"the calibration data {found}; {_FORMS}")
    failures = []
    for recut in _as_given, _unbound, _with_batch_axis:
        for reading in forward.readings(batches[0], labelled=is_series):
            call = reading(batches[0])
            trial = _Trial(call, run, map(fit, recut(_inputs(batches, reading))))
            try:
                settled = trial.settle(rows)
            except _Failure as failure:
                failures.append(str(failure))
            else:
                return _finished(settled, is_series, has_more)
    keys = f"has {', '.join(trees.tensors(batches[0]))}"
    why = (
        failures[0]
        if failures
        else f"it takes ({', '.join(forward.parameters)}), and a batch {keys}"
    )
    raise InputError(
        f"the module does not run on the calibration data: {why}\nTo mend it, {_FORMS}"
    )


def _is_series(given: Any, forward: Forward) -> bool:
    """Whether it is several batches, and not the inputs of one."""
    if not isinstance(given, tuple | list):
        is_one = trees.is_tensor(given) or isinstance(given, Mapping)
        return not is_one and isinstance(given, Iterable | Dataset)
    if not all(map(trees.is_tensor, given)):
        return len({type(each) for each in given}) == 1
    if len({(each.ndim, each.dtype) for each in given}) > 1:
        return False
    if isinstance(given, tuple):
        return not forward.takes(len(given)) and len({each.shape[1:] for each in given}) == 1
    return len(given) != len(forward.required)


def _collect(series: Iterable[Any]) -> tuple[list[Any], bool]:
    """The first batches, and whether there are more."""
    batches, size = list[Any](), 0
    for batch in DataLoader(series) if isinstance(series, Dataset) else series:
        if len(batches) == MOST_SAMPLES or size >= MOST_BYTES:
            return batches, True
        batches.append(batch)
        size += sum(each.nbytes for each in trees.leaves(batch).values() if trees.is_tensor(each))
    return batches, False


def _inputs(batches: Sequence[Any], reading: Reading) -> Iterator[Tensors]:
    names = list(trees.tensors(reading(batches[0]).arguments))
    for index, batch in enumerate(batches):
        try:
            tensors = trees.tensors(reading(batch).arguments)
        except (LookupError, TypeError):
            tensors = {}
        if index and list(tensors) != names:
            raise InputError(
                f"calibration batch {index} is unlike the first; each needs {', '.join(names)}"
            )
        yield tensors


def _rows(batch: Tensors) -> int:
    """The first axis, or 0 unless all the tensors have the same."""
    firsts = {len(each) if each.ndim else 0 for each in batch.values()}
    return firsts.pop() if len(firsts) == 1 else 0


def _picked(batch: Tensors, index: Any) -> Tensors:
    return {name: each[index] for name, each in batch.items()}


def _as_given(batches: Iterable[Tensors]) -> Iterator[Tensors]:
    return iter(batches)


def _unbound(batches: Iterable[Tensors]) -> Iterator[Tensors]:
    """For samples that each have a batch axis of their own."""
    return (_picked(batch, row) for batch in batches for row in range(_rows(batch)))


def _with_batch_axis(batches: Iterable[Tensors]) -> Iterator[Tensors]:
    return (_picked(batch, None) for batch in batches)


class _Trial:
    """Tries the module on one reading of the data."""

    def __init__(self, call: Call, run: Run, batches: Iterable[Tensors]) -> None:
        self._call, self._runner, self._batches = call, run, list(batches)

    def settle(self, rows: int) -> Calibration:
        if not self._batches or not self._batches[0]:
            raise _Failure("a batch holds no tensor for it")
        first = self._batches[0]
        if _rows(first) and (joins := self._joins(rows)) is not None:
            pool = _pooled(self._batches, torch.cat, skip=1)
            example = _picked(pool, torch.arange(rows) % _rows(pool))
            arrays = {name: trees.to_array(each) for name, each in pool.items()}
            return Calibration(self._call, example, self._run(example), arrays, joins)
        result = self._run(first)
        # Each batch is then one inference, but for a loader's last, which may be short.
        *whole, last = self._batches
        whole += [last] * (trees.describe(last) == trees.describe(first))
        arrays = {n: trees.to_array(each) for n, each in _pooled(whole, torch.stack).items()}
        return Calibration(self._call, first, result, arrays, None)

    def _joins(self, rows: int) -> list[Join] | None:
        """How two inferences' outputs make those of both together, if they do."""
        first = self._batches[0]
        alike = (each for each in self._batches if _shapes(each, 1) == _shapes(first, 1))
        pool = _pooled([each for each in alike if _rows(each)], torch.cat, skip=1)
        # Two copies of one sample would hide that the module mixes them.
        other = next((row for row in range(rows, _rows(pool)) if _differs(pool, row)), rows)
        order = torch.cat([torch.arange(rows), other + torch.arange(rows)]) % _rows(pool)
        try:
            halves = [trees.tensors(self._run(_picked(pool, each))) for each in order.chunk(2)]
        except _Failure:
            return None
        try:
            both = trees.tensors(self._run(_picked(pool, order)))
        except _Failure:  # Its batch size is written into it.
            return [Join(0)] * len(halves[0])
        if not list(both) == list(halves[0]) == list(halves[1]):
            return None
        joins = [Join.between([half[name] for half in halves], both[name]) for name in both]
        return None if None in joins else [each for each in joins if each]

    def _run(self, inputs: Tensors) -> Any:
        try:
            return self._runner(self._call, inputs)
        except Exception as error:  # It is the user's own code.
            raise _Failure(f"{trees.describe(inputs)} gives {cause(error)}") from error


def _differs(batch: Tensors, row: int) -> bool:
    """From the first."""
    return not all(torch.equal(each[row], each[0]) for each in batch.values())


def _shapes(batch: Tensors, skip: int) -> list[tuple[int, ...]]:
    return [each.shape[skip:] for each in batch.values()]


def _pooled(batches: Sequence[Tensors], join: Callable[..., Any], skip: int = 0) -> Tensors:
    """Their shapes must agree, but for the first `skip` axes."""
    first = batches[0]
    for batch in batches:
        if _shapes(batch, skip) != _shapes(first, skip) or (skip and not _rows(batch)):
            raise InputError(
                f"the calibration data has batches of two shapes: ({trees.describe(first)}) and "
                f"({trees.describe(batch)}); pad or resize the samples to the size they will have"
            )
    return {name: join([batch[name] for batch in batches]) for name in first}


def _finished(found: Calibration, is_series: bool, has_more: bool) -> Calibration:
    """Say what of the data is left out."""
    if unused := [repr(key) for key in found.call.unused if key not in LABELS]:
        progress.warn(f"the module does not take the calibration data's {', '.join(unused)}")
    count = len(next(iter(found.arrays.values())))
    if has_more or (is_series and count > MOST_SAMPLES):
        progress.warn(
            f"only the first {min(count, MOST_SAMPLES)} samples calibrate the model; "
            "if the data is in order of class, shuffle it"
        )
        found.arrays.update({name: each[:MOST_SAMPLES] for name, each in found.arrays.items()})
    return found
