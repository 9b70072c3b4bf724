"""Files that appear whole or not at all."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from logitree.errors import FileError


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[Path]:
    """A scratch path that takes the place of `path` if the block succeeds."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise FileError(f"Cannot write {path}: it is not a file. Give a file's name.")
    scratch = target.with_name(f".logitree-{secrets.token_hex(6)}.tmp")
    try:
        scratch.touch()
        if target.exists():
            shutil.copymode(target, scratch)
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        scratch.unlink(missing_ok=True)
