"""Standard output that is UTF-8 when redirected, and is written whole or fails."""

from __future__ import annotations

import errno
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from logitree.errors import FileError
from logitree.r.bridge.host import is_dead_pipe


class _WholeWrites(io.RawIOBase):
    """A binary stream that goes on until every byte is written.

    A nearly full disk takes only part of a write, which unbuffered Python overlooks.
    Nothing is buffered here, so nothing is left to fail a second time at exit.
    """

    def __init__(self, destination: Any) -> None:
        self.destination = destination

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        remaining = memoryview(content)
        try:
            while remaining:
                # A pipe that is not ready takes nothing, and says None.
                remaining = remaining[self.destination.write(remaining) or 0 :]
        except OSError as error:
            if is_dead_pipe(error):
                raise BrokenPipeError(errno.EPIPE, "Broken pipe") from error
            raise FileError(f"Cannot write the output: {error.strerror or error}.") from error
        return len(content)


@contextmanager
def dependable_output() -> Iterator[None]:
    """Within the block, redirected output is UTF-8, where Windows would choose cp1252."""
    if isinstance(sys.stderr, io.TextIOWrapper) and not sys.stderr.isatty():
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
    output = sys.stdout
    if isinstance(output, io.TextIOWrapper) and output.isatty():
        output.reconfigure(errors="backslashreplace")
    elif isinstance(output, io.TextIOWrapper):
        output.flush()
        output = io.TextIOWrapper(
            _WholeWrites(getattr(output.buffer, "raw", output.buffer)),
            encoding="utf-8",
            errors="backslashreplace",
            newline="\n",
            write_through=True,
        )
    with redirect_stdout(output):
        yield
