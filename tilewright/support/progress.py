"""Progress and warnings. The library shows no progress until the command line calls `enable`."""

import sys
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeVar

from tilewright.errors import TilewrightWarning

if TYPE_CHECKING:
    from rich.progress import Progress

PLAIN_LINE_SECONDS = 10
"""The least time between two lines of one bar, when standard error is not a terminal."""

Advance = Callable[[float], None]
_T = TypeVar("_T")

_enabled = False
_display: "Progress | None" = None
_printed: set[str] | None = None
"""The warnings of the command that is running."""
_collectors: ContextVar[tuple[list[str], ...]] = ContextVar("collectors", default=())


def enable(on: bool = True) -> None:
    """Act as a command: print warnings, and show progress unless this is a board without rich."""
    global _enabled, _printed
    _enabled, _printed = on and find_spec("rich") is not None, set() if on else None


def warn(text: str) -> None:
    """A command prints each warning once. A program gets it through `warnings`, at its own line."""
    for collected in _collectors.get():
        collected.append(text)
    if _printed is None:
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("tilewright."):
            frame, level = frame.f_back, level + 1
        warnings.warn(text, TilewrightWarning, stacklevel=level)
    elif text not in _printed:
        _printed.add(text)
        notice(f"tilewright: warning: {text}")


@contextmanager
def collecting() -> Iterator[list[str]]:
    """A list that meanwhile gains each warning of this thread."""
    collected: list[str] = []
    token = _collectors.set((*_collectors.get(), collected))
    try:
        yield collected
    finally:
        _collectors.reset(token)


def notice(text: str) -> None:
    """Something that the user must know, such as a download. It always shows."""
    print(text, file=sys.stderr, flush=True)


def status(text: str) -> AbstractContextManager[object]:
    """Work of unknown length."""
    return bar(text, None)


@contextmanager
def bar(text: str, total: float | None) -> Iterator[Advance]:
    """Work of `total` steps. Call what it yields with the number of steps just done."""
    if not _enabled:
        yield lambda steps: None
    elif sys.stderr.isatty():
        with _shared_display() as display:
            task = display.add_task(text, total=total)
            try:
                yield lambda steps: display.advance(task, steps)
            finally:
                display.remove_task(task)
    else:
        yield _plain_bar(text, total)


@contextmanager
def alone(text: str, total: float | None = None) -> Iterator[Advance]:
    """As `bar`, for work whose parts show nothing of their own."""
    global _enabled
    was_enabled = _enabled
    with bar(text, total) as advance:
        try:
            _enabled = False
            yield advance
        finally:
            _enabled = was_enabled


def track(items: Collection[_T], text: str) -> Iterator[_T]:
    """The items, with a bar that follows them. Work on each item shows nothing of its own."""
    with alone(text, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


def _plain_bar(text: str, total: float | None) -> Advance:
    notice(f"{text}...")
    done, shown = 0.0, time.monotonic()

    def advance(steps: float) -> None:
        nonlocal done, shown
        done += steps
        if total and time.monotonic() - shown >= PLAIN_LINE_SECONDS:
            notice(f"{text}: {min(done / total, 1):.0%}")
            shown = time.monotonic()

    return advance


@contextmanager
def _shared_display() -> Iterator["Progress"]:
    """Nested bars are rows of one display."""
    global _display
    if _display is not None:
        yield _display
        return
    # Imported late, so that a quiet program does not pay for it.
    from rich import console, progress

    _display = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    try:
        with _display:
            yield _display
    finally:
        _display = None
