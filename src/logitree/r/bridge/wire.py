"""Messages between logitree and its worker: a JSON header, then raw buffers of doubles.

Both processes load this file, and the worker's Python may have nothing but the
standard library and rpy2. Nothing is pickled, as the two Pythons differ.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from io import BufferedIOBase
from typing import Any

_LENGTH = struct.Struct("<Q")
_SHAPE = "$shape"

Exporter = Callable[[Any], tuple[list[int], memoryview]]
Allocator = Callable[[list[int]], tuple[Any, memoryview]]


def send(stream: BufferedIOBase, message: Any, export: Exporter) -> None:
    """`export` gives the shape and column-major bytes of whatever JSON cannot hold."""
    buffers = []

    def stand_in(array: Any) -> dict[str, list[int]]:
        shape, buffer = export(array)
        buffers.append(buffer)
        return {_SHAPE: shape}

    header = json.dumps(message, default=stand_in).encode("ascii")
    stream.write(_LENGTH.pack(len(header)) + header)
    for buffer in buffers:
        stream.write(buffer)
    stream.flush()


def receive(stream: BufferedIOBase, allocate: Allocator) -> Any:
    """`allocate` makes an array of a shape, and the bytes are read straight into it."""

    def fill(buffer: memoryview) -> memoryview:
        if stream.readinto(buffer) != buffer.nbytes:
            raise EOFError
        return buffer

    def restore(entry: dict[str, Any]) -> Any:
        if _SHAPE not in entry:
            return entry
        array, buffer = allocate(entry[_SHAPE])
        fill(buffer)
        return array

    (length,) = _LENGTH.unpack(fill(memoryview(bytearray(_LENGTH.size))))
    return json.loads(fill(memoryview(bytearray(length))).tobytes(), object_hook=restore)
