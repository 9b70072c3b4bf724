"""Ends a child process with its parent. Children load this file without logitree."""

from __future__ import annotations

import os
import sys
import threading
import time


def exit_with_parent(parent: int) -> None:
    """rpy2 and py-rattler release the interpreter lock as they work, so a thread can watch."""
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()


def _watch(parent: int) -> None:
    if sys.platform == "win32":
        import _winapi

        handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
        _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(0.2)
    os._exit(1)
