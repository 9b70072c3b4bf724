"""Running Python in a process of its own."""

import os
import subprocess
import sys
import textwrap

PRELUDE = "import logitree as lt\nfrom tests.support import data\n"


def start_python(code, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_python(code, **environment):
    with start_python(code, **environment) as process:
        out, error = process.communicate(timeout=240)
    assert process.returncode == 0, error
    return out
