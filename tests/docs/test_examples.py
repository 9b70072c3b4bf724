"""Every example in the README, the docs and examples/ runs."""

import re
import runpy
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from click.testing import CliRunner

import logitree as lt
from logitree.cli import main
from tests.support import data

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
@pytest.mark.r
def test_page(page):
    names = {}
    exec(compile("".join(blocks(page)), page.name, "exec"), names)
    assert names["lt"] is lt


@pytest.mark.r
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda p: p.name)
def test_script(script, capsys):
    runpy.run_path(str(script))
    assert capsys.readouterr().out


@pytest.mark.r
def test_commands():
    data.women().to_csv("women.csv", index=False)
    text = (ROOT / "docs/command-line.md").read_text("utf-8")
    commands = re.findall(r"^\$ logitree (.*)", text, re.MULTILINE)
    assert commands
    for command in commands:
        result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == 0, result.output


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"^::: logitree\.(\w+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert all(name.endswith(("Error", "Warning", "__")) for name in {*lt.__all__} - {*listed})
