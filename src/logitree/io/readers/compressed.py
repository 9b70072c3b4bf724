"""Compressed files, unpacked so that any reader can open them."""

from __future__ import annotations

import bz2
import gzip
import lzma
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from logitree.errors import FileError, listing
from logitree.io.readers.request import Request


def _open_zstandard(path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(str(path), compression="zstd")


_STREAMS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
}


@contextmanager
def unpacked(request: Request) -> Iterator[Path]:
    """The file itself or, if it is compressed, a scratch copy with the ending of what it holds."""
    if request.path.suffix.lower() not in (*_STREAMS, ".zip"):
        yield request.path
        return
    with tempfile.TemporaryDirectory() as folder:
        try:
            copy = _unpack(request, Path(folder))
        except FileError:
            raise
        except Exception as error:  # Each format has its own errors for a damaged file.
            raise request.refusal(f"it cannot be unpacked ({error}).") from error
        yield copy


def _unpack(request: Request, folder: Path) -> Path:
    path = request.path
    with ExitStack() as stack:
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            name = _only_member(archive, request)
            stream = stack.enter_context(archive.open(name))
        else:
            name = path.stem
            stream = stack.enter_context(_STREAMS[path.suffix.lower()](path))
        ending = PurePosixPath(name).suffix.lower()
        if ending == ".tar":
            raise request.refusal("it is a tar archive. Unpack it, and name the file to read.")
        copy = folder / f"data{ending if ending[1:].isalnum() else ''}"
        shutil.copyfileobj(stream, stack.enter_context(copy.open("wb")))
    return copy


def _only_member(archive: zipfile.ZipFile, request: Request) -> str:
    names = [n for n in archive.namelist() if not (n.endswith("/") or n.startswith("__MACOSX/"))]
    if len(names) != 1:
        raise request.refusal(
            f"it holds {listing(names) or 'no file'}. Unpack it, and name the one file to read."
        )
    return names[0]
