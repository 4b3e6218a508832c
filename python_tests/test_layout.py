"""Imports point one way."""

import ast
from pathlib import Path

import rhkh_ext

PACKAGE = Path(rhkh_ext.__file__).parent
# A part may import only those that come before it.
ORDER = [
    *("errors", "outputs", "workers", "data", "settings", "distributed", "ops", "hardware"),
    *("graph", "nn", "models", "presets", "evaluation", "training", "evidence", "prediction"),
    *("report", "runs", "tuning", "doctor", "cli", "__main__"),
]


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, _, rest = (prefix + alias.name).partition(".")
                if package == "rhkh_ext" and rest:
                    yield rest.partition(".")[0]


def test_no_part_imports_a_later_one():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in PACKAGE.rglob("*.py")
        if (own := path.relative_to(PACKAGE).parts[0].removesuffix(".py")) != "__init__"
        for part in imported_parts(path)
        if ORDER.index(part) > ORDER.index(own)
    ]
    assert upward == []
