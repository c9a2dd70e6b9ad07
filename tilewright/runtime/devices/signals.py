"""Making sure that a signal cannot end the process while the accelerator still writes memory."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

_FATAL = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))


@contextmanager
def unwinding() -> Iterator[None]:
    """A signal that would kill the process at once raises SystemExit, so that cleanup runs."""

    def leave(number: int, frame: object) -> NoReturn:
        raise SystemExit(128 + number)

    with _handling([each for each in _FATAL if signal.getsignal(each) == signal.SIG_DFL], leave):
        yield


@contextmanager
def postponed() -> Iterator[None]:
    """Ctrl-C and its like take effect only when the block is over."""
    arrived: list[int] = []
    ours = [each for each in (signal.SIGINT, *_FATAL) if signal.getsignal(each) is not None]
    try:
        with _handling(ours, lambda number, frame: arrived.append(number)):
            yield
    finally:
        for number in arrived[:1]:
            signal.raise_signal(number)


@contextmanager
def _handling(numbers: Sequence[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Only the main thread can set handlers, and only it is interrupted by them."""
    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if main}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
