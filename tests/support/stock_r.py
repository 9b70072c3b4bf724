"""A stock Rscript process for reference answers. It shares no code with `r_scripts`."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from logitree.r.bridge.installer import ensure_installed
from logitree.r.bridge.runtime import managed_runtime
from tests.support.reference_packages import REFERENCE


class StockRError(Exception):
    pass


def reference_runtime():
    return managed_runtime(ensure_installed(REFERENCE))


class StockR:
    """Call it with R code, and with Python values to bind to names in that code."""

    def __init__(self, environment=None):
        runtime = reference_runtime()
        self.process = subprocess.Popen(
            [runtime.rscript, "--vanilla", Path(__file__).with_name("serve.R")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            env=runtime.environment | (environment or {}),
        )

    def __call__(self, code, /, **inputs):
        with tempfile.TemporaryDirectory() as folder:
            encoded = {name: _encode(value, folder) for name, value in inputs.items()}
            request = json.dumps({"code": code, "inputs": encoded})
            print(request, file=self.process.stdin, flush=True)
            reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise StockRError(reply["error"])
        return _decode(reply["value"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()


def _encode(value, folder):
    if isinstance(value, pd.DataFrame):
        return {"columns": {name: _encode(value[name], folder) for name in value}}
    if isinstance(value, pd.Series) and value.dtype.kind == "b":
        return value.tolist()
    if isinstance(value, pd.Series) and value.dtype.kind not in "fiu":
        factor = value.astype("category").cat
        codes = [code if code >= 0 else None for code in factor.codes.tolist()]
        return {
            "levels": list(map(str, factor.categories)),
            "codes": codes,
            "ordered": factor.ordered,
        }
    if isinstance(value, pd.Series | np.ndarray):
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(np.asarray(value, dtype=float).tobytes())
        return {"file": file.name, "size": len(value)}
    return value


def _decode(value):
    if isinstance(value, list):
        if any(isinstance(item, dict | str) for item in value):
            return [_decode(item) for item in value]
        return np.array(value, dtype=float)
    if not isinstance(value, dict):
        return value
    if "matrix" in value:
        return pd.DataFrame(
            np.array(value["matrix"], dtype=float), columns=value["columns"] or None
        )
    if "named" in value:
        return pd.Series(np.array(value["values"], dtype=float), index=value["named"])
    return {name: _decode(item) for name, item in value.items()}
