"""A module's arguments by name, and the ways in which a batch of data may stand for them."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter
from typing import Any

from tilewright.errors import ArgumentError
from tilewright.frontend.pytorch import trees

LABELS = "label", "labels", "target", "targets"
"""Keys of a batch that are for training, unless the module has such a parameter."""
_FOR_LOSS = "labels"
"""Given this optional parameter, Hugging Face's modules also compute a loss."""


@dataclass(frozen=True)
class Call:
    arguments: Mapping[str, Any]
    positional: int
    """So many of the first go by position."""
    unused: tuple[str, ...] = ()
    """The keys of a batch that are no argument."""

    def apply(self, function: Callable[..., Any]) -> Any:
        pairs = list(self.arguments.items())
        first = (value for _, value in pairs[: self.positional])
        return function(*first, **dict(pairs[self.positional :]))

    def filled(self, tensors: Sequence[Any]) -> "Call":
        return replace(self, arguments=trees.filled(self.arguments, tensors))


Reading = Callable[[Any], Call]
"""Makes a call of a batch."""


class Forward:
    """The signature of a module's `forward`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.parameters = inspect.signature(function).parameters
        kinds = {name: each.kind for name, each in self.parameters.items()}
        self._positional = [n for n, kind in kinds.items() if kind < Parameter.VAR_POSITIONAL]
        self._rest = [n for n, kind in kinds.items() if kind == Parameter.VAR_POSITIONAL]
        self._takes_any_name = Parameter.VAR_KEYWORD in kinds.values()
        self.required = [n for n in self._positional if self.default(n) is Parameter.empty]

    def default(self, name: str) -> Any:
        return self.parameters[name].default if name in self.parameters else None

    def takes(self, count: int) -> bool:
        """Whether it may be called with so many arguments by position."""
        return len(self.required) <= count and (count <= len(self._positional) or bool(self._rest))

    def call(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Call:
        """In the order of the signature."""
        names = self._positional + [
            f"{rest}.{n}" for rest in self._rest for n in range(len(inputs))
        ]
        if len(inputs) > len(names):
            raise ArgumentError(
                f"the module takes ({', '.join(names)}), but got {len(inputs)} arguments"
            )
        arguments = dict(zip(names, inputs))
        for name in arguments.keys() & named.keys():
            raise ArgumentError(f"the module's argument {name!r} was given twice; pass it once")
        ordered = {name: named[name] for name in self.parameters if name in named}
        return Call(arguments | ordered | dict(named), len(inputs))

    def readings(self, batch: Any, labelled: bool) -> Iterator[Reading]:
        """The likeliest first. A `labelled` batch is a loader's, so it may end in its labels."""
        if isinstance(batch, Mapping):
            yield from self._of_mapping(batch)
        elif isinstance(batch, tuple | list) and batch:
            for count in self._counts(batch, labelled):
                yield partial(self._of_leading, count)
            if isinstance(batch[0], Mapping | tuple | list):
                for inner in self.readings(batch[0], labelled=False):
                    yield partial(_of_first, inner)
        if self.takes(1) and not isinstance(batch, Mapping):
            yield lambda each: self.call([each], {})

    def _counts(self, batch: Sequence[Any], labelled: bool) -> list[int]:
        """How many of its items may be arguments: with, and without, what looks like labels."""
        least, most = max(len(self.required), 1), len(batch)
        while most > least and (not self.takes(most) or _FOR_LOSS in self._positional[least:most]):
            most -= 1
        fewer = most
        while fewer > least and _is_label(batch[fewer - 1]):
            fewer -= 1
        return sorted({fewer, most}, reverse=not labelled)

    def _of_leading(self, count: int, batch: Sequence[Any]) -> Call:
        return self.call(batch[:count], {})

    def _of_mapping(self, batch: Mapping[str, Any]) -> Iterator[Reading]:
        def reading(keys: list[str], make: Callable[[dict[str, Any]], Call]) -> Reading:
            unused = tuple(key for key in batch if key not in keys)
            return lambda each: replace(make({key: each[key] for key in keys}), unused=unused)

        wanted = {*self.parameters.keys() - {_FOR_LOSS}, *self.required}
        keys = [key for key in batch if key not in LABELS or key in wanted]
        data = [key for key in keys if trees.tensors(batch[key])]
        # A loader gathers what is no tensor, such as the names of files, into lists.
        others = [key for key in keys if key in data or not isinstance(batch[key], list)]
        named = [k for k in keys if k in self.parameters or (self._takes_any_name and k in others)]
        if not set(named).isdisjoint(data):
            yield reading(named, lambda each: self.call((), each))
        if len(data) == 1 and self.takes(1):
            yield reading(data, lambda each: self.call([*each.values()], {}))
        if self.takes(1):
            yield reading(others, lambda each: self.call([each], {}))


def _of_first(reading: Reading, batch: Sequence[Any]) -> Call:
    return reading(batch[0])


def _is_label(value: Any) -> bool:
    """One number, or one name, for each sample."""
    return all(each.ndim <= 1 for each in trees.tensors(value).values())
