"""Standard output and error that may be full, closed, or no longer read."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast


class OutputLost(Exception):
    """Not an OSError, which a command would blame on the file that it has in hand."""

    def __init__(self, cause: OSError) -> None:
        super().__init__(
            f"cannot write to standard output: {cause.strerror}; send it somewhere else"
        )
        self.unread = isinstance(cause, BrokenPipeError)


class _Forgiving:
    """After a failure it drops what it is given, so that the command still writes its files."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def isatty(self) -> bool:
        return bool(self._stream and self._stream.isatty())

    def write(self, text: str) -> int:
        with self._watched():
            if self._stream is None:
                raise OSError(errno.EBADF, "it is closed")
            try:
                self._stream.write(text)
            except UnicodeEncodeError:
                self._stream.write(text.encode("ascii", "backslashreplace").decode())
        return len(text)

    def flush(self) -> None:
        with self._watched():
            if self._stream:
                self._stream.flush()

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error
            # What is buffered would fail again when the interpreter exits.
            with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                if self._stream:
                    os.dup2(nowhere.fileno(), self._stream.fileno())


class _Results(_Forgiving):
    def flush(self) -> None:
        """Whoever flushes needs the text to have arrived."""
        super().flush()
        if self.failure:
            raise OutputLost(self.failure)


@contextmanager
def guarded() -> Iterator[None]:
    """Within it, flushing standard output raises `OutputLost` if any of it was lost."""
    results, remarks = _Results(sys.stdout), _Forgiving(sys.stderr)
    with redirect_stdout(cast(TextIO, results)), redirect_stderr(cast(TextIO, remarks)):
        try:
            yield
        finally:
            with suppress(OutputLost):
                results.flush()
