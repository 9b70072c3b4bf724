"""What differs between operating systems when logitree starts another program."""

from __future__ import annotations

import ctypes
import errno
import os
import subprocess
import sys
from pathlib import Path

WINDOWS = sys.platform == "win32"
# With `start_new_session` elsewhere, this keeps Ctrl-C at a prompt from reaching a child.
NEW_PROCESS_GROUP: int = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


def windows_folder() -> Path:
    return Path(os.environ.get("SYSTEMROOT", r"C:\Windows"))


def has_space(path: Path) -> bool:
    return any(character.isspace() for character in str(path))


def short_path(path: Path) -> Path:
    """Windows's other name for a folder with a space in it, such as C:/Users/USERNA~1.

    The path comes back unchanged on other systems, and on disks that keep no such names.
    """
    if sys.platform == "win32" and has_space(path):
        name = ctypes.create_unicode_buffer(32_768)
        if ctypes.windll.kernel32.GetShortPathNameW(str(path), name, len(name)):
            return Path(name.value)
    return path


def is_dead_pipe(error: OSError) -> bool:
    """Whether a pipe's reader has gone, which Windows reports as an invalid argument."""
    return error.errno in (errno.EPIPE, errno.EINVAL)
