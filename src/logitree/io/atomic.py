"""Files that appear whole or not at all."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from logitree.errors import FileError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path that takes the place of `path` if the block succeeds.

    Whatever the system refuses, here or in the block, is raised as a `FileError`.
    """
    try:
        target = _target(path)
        scratch = target.with_name(f".logitree-{os.urandom(6).hex()}.tmp")
        scratch.touch()
        try:
            if target.exists():
                shutil.copymode(target, scratch)
            yield scratch
            scratch.replace(target)
        finally:
            # A failure to tidy up must not hide the failure that came first.
            with suppress(OSError):
                scratch.unlink()
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from error


def _target(path: str | os.PathLike[str]) -> Path:
    try:
        target = Path(path).expanduser().resolve()
    except (RuntimeError, ValueError) as error:  # A loop of links, an unknown ~user, a NUL.
        raise FileError(f"Cannot write {path}: {str(error).rstrip('.')}.") from error
    if target.exists() and not target.is_file():
        raise FileError(f"Cannot write {path}: it is not a file. Give a file's name.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    return target
