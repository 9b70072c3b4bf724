"""The worker process: R, embedded by rpy2, answering calls to the functions in `r_scripts`.

Run as a script by the runtime's own Python, so it imports nothing from logitree.
"""

from __future__ import annotations

import math
import os
import runpy
import sys
from pathlib import Path
from typing import Any

wire = runpy.run_path(str(Path(__file__).with_name("wire.py")))
lifetime = runpy.run_path(str(Path(__file__).with_name("lifetime.py")))


class Session:
    """An embedded R with the scripts loaded, and the conversions to and from it."""

    def __init__(self, scripts: Path) -> None:
        from rpy2 import rinterface
        from rpy2.rinterface_lib import embedded

        embedded.set_initoptions(("logitree", "--vanilla", "--no-echo"))
        rinterface.initr()
        self.r = rinterface
        base = rinterface.baseenv
        self.new_vector = base["double"]
        self.new_list = base["list"]
        self.functions = base["new.env"](parent=base["asNamespace"]("stats"))
        for script in sorted(scripts.glob("*.R")):
            base["sys.source"](str(script), envir=self.functions)
        self.functions["prepare_session"]()
        self.guarded_call = self.functions["guarded_call"]

    def allocate(self, shape: list[int]) -> tuple[Any, memoryview]:
        vector = self.new_vector(float(math.prod(shape)))
        buffer = self._bytes(vector)
        if len(shape) > 1:
            vector.do_slot_assign("dim", self.r.IntSexpVector(shape))
        return vector, buffer

    def export(self, vector: Any) -> tuple[list[int], memoryview]:
        # R hands over plain vectors, with any dimensions under another name.
        shaped = "shape" in vector.list_attrs()
        return list(vector.do_slot("shape")) if shaped else [len(vector)], self._bytes(vector)

    def _bytes(self, vector: Any) -> memoryview:
        return vector.memoryview().cast("B") if len(vector) else memoryview(bytearray())

    def to_r(self, value: Any) -> Any:
        if isinstance(value, dict):
            return self.new_list(**{name: self.to_r(item) for name, item in value.items()})
        if isinstance(value, list):
            if all(isinstance(item, str) for item in value):
                return self.r.StrSexpVector(value)
            return self.new_list(*map(self.to_r, value))
        return self.r.NULL if value is None else value

    def from_r(self, value: Any) -> Any:
        if isinstance(value, self.r.ListSexpVector):
            items = [self.from_r(item) for item in value]
            names = value.names
            return items if names is self.r.NULL else dict(zip(names, items, strict=True))
        if isinstance(value, self.r.StrSexpVector):
            return list(value)
        return None if value is self.r.NULL else value

    def answer(self, request: dict[str, Any]) -> Any:
        return self.from_r(self.guarded_call(request["function"], self.to_r(request["arguments"])))


def main() -> None:
    parent, scripts, *dll_folders = sys.argv[1:]
    lifetime["exit_with_parent"](int(parent))
    if sys.platform == "win32":
        for folder in dll_folders:
            os.add_dll_directory(folder)
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    # Whatever R prints or asks must stay off the wire.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    session = Session(Path(scripts))
    wire["send"](replies, "ready", session.export)
    try:
        while True:
            reply = session.answer(wire["receive"](requests, session.allocate))
            wire["send"](replies, reply, session.export)
            del reply
    except (EOFError, BrokenPipeError):
        os._exit(0)


if __name__ == "__main__":
    main()
