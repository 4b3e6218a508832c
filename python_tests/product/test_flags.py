"""The library's messages name keywords, and the command shows them as flags."""

import ast
import re
from pathlib import Path

import pytest

import rhkh_ext
from python_tests.product.small import TINY_OPTIONS
from rhkh_ext.cli.app import all_flags
from rhkh_ext.cli.flags import with_flags

PACKAGE = Path(rhkh_ext.__file__).parent


@pytest.mark.parametrize(
    ("library", "command"),
    [
        ("pass `overwrite=True`.", "pass --overwrite."),
        ("(`evidence=False`)", "(--no-evidence)"),
        ("`include_known=True`", "--include-known"),
        ("`relation` or `relation_column`", "--relation or --relation-column"),
        ('`empty_cells="skip"`', "--empty-cells skip"),
        ("`relation=NAME`", "--relation NAME"),
        ("`columns=['a', 'b c']`", "--columns 'a,b c'"),
        ("`warm_start='my run'`", "--warm-start 'my run'"),
        ("`epochs=300`, `dim=64`", "--epochs 300, --set dim=64"),
        ('`evidence="off"`, `withhold=False`', "--set evidence=off, --set withhold=false"),
        ("the run's `out` and the files' `to`", "the run's --out and the files' --to"),
        ("no entity 'a `top` b': give `top`", "no entity 'a `top` b': give --top"),
        ("""no entity "it's `top` now" """, None),
        ("runs/`out`/a exists", None),
        ("lower `dim`, or run `pip install .`", None),
    ],
)
def test_keywords_become_flags(library, command):
    assert with_flags(library, all_flags()) == (command or library)


def test_an_error_names_what_its_reader_would_type(rhkh):
    assert rhkh("train", "demo", "--out", "run", *TINY_OPTIONS, "--epochs", 1).code == 0
    assert "pass --resume to continue it or --overwrite" in rhkh("train", "demo", "--out=run").err
    with pytest.raises(rhkh_ext.UserError, match=r"`resume=True` .* `overwrite=True`"):
        rhkh_ext.train("demo", out="run")


def test_only_the_command_line_names_flags():
    found = []
    for path in PACKAGE.rglob("*.py"):
        name = path.relative_to(PACKAGE).as_posix()
        if name.startswith("cli/"):
            continue
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                flags = set(re.findall(r"--[a-z][a-z-]*", node.value)) & all_flags()
                found += [f"{name}:{node.lineno} {flag}" for flag in flags]
    assert not found
