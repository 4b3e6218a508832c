"""Shows a model's own figures beside those with evidence."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any


def beside_own(results: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """A table's labelled rows: one for each result, or two if it used evidence."""
    for label, result in results.items():
        if result.get("evidence"):
            yield f"{label}, with evidence", result
            yield f"{label}, model alone", result["without_evidence"]
        else:
            yield label, result
