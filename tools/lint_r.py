"""Run lintr on every R file, under the reference installation: `python -m tools.lint_r`."""

import subprocess
import sys

from tests.support.stock_r import reference_runtime

CODE = "lints <- lintr::lint_dir('.'); print(lints); quit(status = length(lints) > 0)"

if __name__ == "__main__":
    runtime = reference_runtime()
    sys.exit(subprocess.run([runtime.rscript, "-e", CODE], env=runtime.environment).returncode)
