"""The keys that every version of a run's JSON files has, so that damage is found on reading."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_NUMBER = int | float
_FIGURES = dict.fromkeys(("mrr", "mean_rank", "hits@1", "hits@3", "hits@10", "queries"), _NUMBER)
_ABOUT = {"evidence": bool, "scoring": str, "ties": str}
_COUNTS = {"facts": int, "facts_with_unseen_entities": int}
_BREAKDOWNS = ("by_arity", "by_position", "by_relation")


def check_manifest(manifest: Any) -> None:
    _check(manifest, {"id": str, "model": str, "preset": str, "settings": dict})
    _check(manifest, {"warm_start": str | None, "data": dict})
    _check(manifest["data"], {"vocabulary_crc32": int, "notes": list, "read_options": dict})
    _check({"drawn": []} | manifest["data"], {"drawn": list})  # from version 3
    options = manifest["data"]["read_options"]
    _check(options, dict.fromkeys(options, str | list | bool | None))


def check_history(history: list[Any]) -> None:
    for record in history:
        _check(record, {"epoch": int, "loss": _NUMBER, "seconds": _NUMBER})
        _check({"valid_mrr": 0} | record, {"valid_mrr": _NUMBER})
    if not history or [record["epoch"] for record in history] != [*range(1, len(history) + 1)]:
        raise ValueError("epochs are missing")


def check_metrics(metrics: Any) -> None:
    _check(metrics, {"epochs": int, "best_epoch": int})
    if not 1 <= metrics["best_epoch"] <= metrics["epochs"]:
        raise ValueError("its best epoch is not one of its epochs")
    for result in metrics.get("valid"), metrics.get("test"):
        if result is None:  # the split is empty, or the run was saved unfinished
            continue
        _check(result, {**_FIGURES, **_ABOUT, **_COUNTS, **dict.fromkeys(_BREAKDOWNS, dict)})
        if "most_frequent" in result:  # from version 3
            _check(result, {"calibration_error": _NUMBER, "by_column": dict, "by_threshold": dict})
            _check(result, {"calibration": list, "most_frequent": _NUMBER})
            _check(result["by_threshold"], {"0.9": dict})
            for part in result["by_column"].values():
                _check(part, _FIGURES | {"most_frequent": _NUMBER})
            for part in result["calibration"]:
                _check(part, dict.fromkeys(("probability", "right", "queries"), _NUMBER))
            for part in result["by_threshold"].values():
                _check(part, {"precision": _NUMBER | None, "coverage": _NUMBER})
        parts = [part for key in _BREAKDOWNS for part in result[key].values()]
        for part in [*parts, result["without_evidence"]] if result["evidence"] else parts:
            _check(part, _FIGURES)


def _check(value: Any, types: Mapping[str, Any]) -> None:
    """Raises KeyError or ValueError, which `files.reading` turns into a message."""
    if not isinstance(value, dict):
        raise ValueError(f"it has a {type(value).__name__} in place of an object")
    for key, kind in types.items():
        if not isinstance(value[key], kind):
            raise ValueError(f"its {key!r} has the wrong type")
