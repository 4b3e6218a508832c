"""Runs what the docs show, with one epoch and few dimensions."""

import re
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    small = re.sub(r"\b(epochs=|--epochs )\d\d+", r"\g<1>1", "\n".join(found))
    return re.sub(r"\bdim=\d+", "dim=16", small)


PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if blocks(page, "python")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_on_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(blocks(page, "python"), page.name, "exec"), {"__name__": "example"})


@pytest.mark.parametrize(
    "page", ["commands.md", "evidence.md", "growing.md", "runs.md", "tables.md", "tuning.md"]
)
def test_the_commands_on_a_page_run_from_top_to_bottom(page, rhkh):
    lines = list(filter(None, blocks(ROOT / "docs" / page, "sh").splitlines()))
    assert lines
    for line in lines:
        program, *arguments = shlex.split(line)
        if program == "rhkh":
            outcome = rhkh(*arguments)
            assert outcome.code == 0, f"{line}: {outcome.err}"
        elif program == "python":
            runpy.run_path(ROOT / arguments[0], run_name="__main__")
        else:
            subprocess.run(line, shell=True, check=True)


def test_the_own_loop_learns():
    assert runpy.run_path(ROOT / "examples/own_loop.py")["main"](epochs=3) > 0.05  # chance: 0.015
