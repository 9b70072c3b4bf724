"""`pytest --without-r`: the tests that need no R, on a machine that has none.

A test needs R if it is marked `r`, uses the `r` fixture, or has "r" as its `engine`. Those are
left out. The rest run with LOGITREE_ENGINE=numpy, and any of them that reaches for R fails.
"""

import tempfile

import pytest

from logitree.r.bridge import pool, runtime
from tests.support import stock_r

UNMARKED = "This test reaches R. Mark it with @pytest.mark.r, or make it do without."


def pytest_addoption(parser):
    parser.addoption("--without-r", action="store_true", help="Run the tests that need no R.")


def pytest_configure(config):
    if not config.getoption("--without-r"):
        return
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    empty = tempfile.TemporaryDirectory()
    config.add_cleanup(empty.cleanup)
    # The processes that tests start look for R in an empty folder.
    patch.setenv("LOGITREE_R", "system")
    patch.setenv("R_HOME", empty.name)
    patch.setenv("LOGITREE_ENGINE", "numpy")
    # In this process, the failure is one that neither logitree nor `pytest.raises` catches.
    patch.setattr(pool, "current_runtime", _refuse)
    patch.setattr(runtime, "_find_system_r", _refuse)
    patch.setattr(stock_r, "ensure_installed", _refuse)


def _refuse(*_):
    pytest.fail(UNMARKED)


def _needs_r(test):
    parameters = test.callspec.params if hasattr(test, "callspec") else {}
    return "r" in test.fixturenames or parameters.get("engine") == "r"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for test in filter(_needs_r, items):
        test.add_marker(pytest.mark.r)
    if config.getoption("--without-r"):
        config.hook.pytest_deselected(items=[t for t in items if t.get_closest_marker("r")])
        items[:] = [test for test in items if not test.get_closest_marker("r")]
