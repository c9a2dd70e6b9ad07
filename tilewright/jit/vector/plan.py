"""From expressions to a sequence of steps, each of which one micro-op can do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.isa.vector import Term
from tilewright.jit.vector.values import (
    Constant,
    Input,
    Step,
    Total,
    Value,
    is_small,
    looked_up_at,
)

_FREE = {0: Term.ZERO, 1: Term.ONE}
_TERMS = "a", "b", "factor", "shift"


@dataclass
class Slot:
    """A step's place in the program. One that varies has a place in every loop that needs it."""

    step: Step
    loop: int | None
    total: Total | None = None
    """The reduction of its results."""
    output: int | None = None
    saves: Total | None = None
    """The total that its result stands in for from here on."""


def in_order(roots: Sequence[Value], enters: Callable[[Value], bool]) -> Iterator[Value]:
    """Each value after its terms. The deepest term goes first, which keeps few registers busy."""
    seen: set[Value] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        value, ready = stack.pop()
        if ready:
            yield value
        elif value not in seen and enters(value):
            seen.add(value)
            stack.append((value, True))
            stack += ((term, False) for term in sorted(value.terms, key=lambda each: each.depth))


def spelling(roots: Sequence[Value]) -> tuple[object, ...]:
    """The same for expressions that were built in the same way."""
    numbers = {value: number for number, value in enumerate(in_order(roots, lambda _: True))}
    values = tuple((type(value), *_parts(value, numbers).values()) for value in numbers)
    return values, tuple(map(numbers.get, roots))


def _parts(value: Value, new: Mapping[Value, object]) -> dict[str, Any]:
    return {name: new[x] if isinstance(x, Value) else x for name, x in vars(value).items()}


def with_terms(value: Value, new: Mapping[Value, Value]) -> Value:
    return type(value)(**_parts(value, new))


def merged(roots: Sequence[Value]) -> list[Value]:
    """Equal values become one."""
    return _rewritten(roots, lambda value: value)


def _rewritten(roots: Sequence[Value], change: Callable[[Value], Value]) -> list[Value]:
    """Each value with new terms, and then changed. Equal values become one."""
    new: dict[Value, Value] = {}
    unique: dict[tuple[object, ...], Value] = {}
    for value in in_order(roots, lambda _: True):
        parts = _parts(value, new)
        key = type(value), *parts.values()
        if key not in unique:
            unique[key] = change(type(value)(**parts))
        new[value] = unique[key]
    return [new[root] for root in roots]


def one_table(outputs: Sequence[Value]) -> tuple[list[Value], tuple[int, ...]]:
    """The outputs, with all their look-ups in one table."""
    starts: dict[tuple[int, ...], int] = {}

    def moved(value: Value) -> Value:
        if not isinstance(value, Step) or not value.table:
            return value
        start = starts.setdefault(value.table, sum(map(len, starts)))
        return looked_up_at(value, start)

    return _rewritten(outputs, moved), tuple(entry for table in starts for entry in table)


def immediates(step: Step) -> dict[int, Term]:
    """The terms that hold a step's constants, for as many as there are terms."""
    numbers = {each.number for each in step.terms[:3] if isinstance(each, Constant)} - {*_FREE}
    ordered = sorted(numbers, key=lambda number: (not is_small(number), number))
    terms = [Term.SMALL] * any(map(is_small, numbers)) + [Term.CONSTANT]
    return _FREE | dict(zip(ordered, terms))


def _fitted(value: Value) -> Value:
    """What a micro-op cannot read directly goes through a register."""
    if isinstance(value, Total) and not (isinstance(value.of, Step) and value.of.varies):
        return replace(value, of=Step(value.of))
    if not isinstance(value, Step):
        return value
    inputs = [each for each in value.terms[:3] if isinstance(each, Input)]
    direct = max(inputs, key=lambda each: each.varies, default=None)
    held = immediates(value)

    def fits(name: str, term: Value) -> bool:
        if name == "shift":
            return isinstance(term, Step | Constant)
        if isinstance(term, Constant):
            return term.number in held
        return not isinstance(term, Input) or term is direct

    terms = dict(zip(_TERMS, value.terms, strict=True))
    copies = {name: Step(term) for name, term in terms.items() if not fits(name, term)}
    return replace(value, **copies)  # type: ignore[arg-type]


def plan(outputs: Sequence[Value], hoist: bool) -> list[Slot]:
    """A loop for each reduction, and one for the outputs that those leave.

    With `hoist`, a step that is the same along a row runs before the loop that needs it. Without,
    copies of constants and inputs run inside, which takes more cycles and fewer registers.
    """
    outputs = [each if isinstance(each, Step) else Step(each) for each in outputs]
    outputs = merged(_rewritten(outputs, _fitted))
    # A micro-op stores to one output.
    outputs = [Step(each) if each in outputs[:n] else each for n, each in enumerate(outputs)]
    unstored = {each: number for number, each in enumerate(outputs)}
    slots: list[Slot] = []
    done: set[Value] = set()

    def inside(value: Value) -> bool:
        leaves = all(isinstance(term, Constant | Input) for term in value.terms)
        return isinstance(value, Step) and (value.varies or (leaves and not hoist))

    def add(step: Value, loop: int | None) -> None:
        assert isinstance(step, Step)
        stores = step.varies == (loop is not None)
        slots.append(Slot(step, loop, output=unstored.pop(step, None) if stores else None))

    def body(roots: Sequence[Value]) -> list[Value]:
        return list(in_order(roots, lambda value: value in roots or inside(value)))

    def prepare(roots: Sequence[Value]) -> None:
        for value in in_order(roots, lambda each: each not in done and not each.varies):
            if isinstance(value, Step):
                add(value, None)
                done.add(value)

    def add_loop(roots: Sequence[Value]) -> None:
        steps = body(roots)
        prepare([term for step in steps for term in step.terms if term not in steps])
        loop = len(slots)
        for step in steps:
            add(step, loop)

    for total in in_order(outputs, lambda _: True):
        if isinstance(total, Total):
            add_loop([total.of])
            slots[-1].total = total
            done.add(total)
    prepare([each for each in unstored if not each.varies])
    add_loop(list(unstored))
    return slots
