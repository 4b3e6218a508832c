"""Rows and sentences about results, which the commands and the report share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any


def beside_own(results: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yields a labelled row for each result, and one for the model alone if it used evidence."""
    for label, result in results.items():
        if result.get("evidence"):
            yield f"{label}, with evidence", result
            yield f"{label}, model alone", result["without_evidence"]
        else:
            yield label, result


def few_facts_warnings(results: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    for label, result in results.items():
        if result.get("too_few_facts"):
            which = f" for {label}" if len(results) > 1 else ""
            yield f"Only {result['facts']} fact(s) were ranked{which}: too few to trust."


def calibration_summary(result: Mapping[str, Any], threshold: float) -> str:
    at = result["by_threshold"][f"{threshold:g}"]
    right = "" if at["precision"] is None else f", and {at['precision']:.1%} of those are right"
    return (
        f"Calibration error {result['calibration_error']:.3f}. {at['coverage']:.1%} of top answers "
        f"have a probability of at least {threshold:g}{right}."
    )
