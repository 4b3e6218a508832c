"""Which settings are searched, and over what values."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from rhkh_ext.errors import UserError
from rhkh_ext.models import RHKH
from rhkh_ext.runs.recipe import Recipe
from rhkh_ext.settings import Settings

# A list holds choices. A tuple is (low, high) or (low, high, "log"). Text is "A,B,C" or "LOW:HIGH".
Values = list[Any] | tuple[Any, ...]

# `seed` and `valid_facts` decide which facts are ranked, so trials that differ in them cannot be
# compared. No trial fits evidence.
_NOT_SEARCHABLE = ("seed", "valid_facts", "evidence", "evidence_effort")


def default_space(recipe: Recipe, fixed: Collection[str]) -> dict[str, Values]:
    """Gives ranges around the recipe's values, for the main settings that are not `fixed`."""
    base = recipe.settings
    rate = base.learning_rate or Settings.learning_rate
    space: dict[str, Values] = {
        "learning_rate": (rate / 4, rate * 4, "log"),
        "batch_size": sorted({max(base.batch_size // 2, 1), base.batch_size, base.batch_size * 2}),
        "input_dropout": (0.0, max(base.input_dropout, 0.5)),
        "hidden_dropout": (0.0, max(base.hidden_dropout, 0.5)),
    }
    if base.layers:
        space["dropout"] = (0.0, max(base.dropout, 0.7))
        space["self_dropout"] = (0.0, max(base.self_dropout, 0.5))
    if base.loss in ("softmax", "sampled"):
        space["label_smoothing"] = (0.0, max(base.label_smoothing, 0.5))
        space["norm_penalty"] = (0.0, max(base.norm_penalty, 0.15))
    if issubclass(recipe.model, RHKH):
        space["feature_dropout"] = (0.0, max(base.feature_dropout, 0.6))
        space["activation"] = ["tanh", "relu"]
    return {name: values for name, values in space.items() if name not in fixed}


def checked_space(
    kind: type[Settings], search: Mapping[str, Any], fixed: Collection[str]
) -> dict[str, Values]:
    for name in search:
        if name in fixed:
            raise UserError(f"{name} is both set and searched: leave one out")
        if name in _NOT_SEARCHABLE:
            raise UserError(f"{name} cannot be searched: give it one value")
    return {name: _checked(kind, name, values) for name, values in search.items()}


def _checked(kind: type[Settings], name: str, values: Any) -> Values:
    def typed(value: Any) -> Any:
        value = value.strip() if isinstance(value, str) else value
        return kind.checked({name: value})[name]

    if isinstance(values, str):
        values = tuple(values.split(":")) if ":" in values else values.split(",")
    if isinstance(values, list) and values:
        return list(dict.fromkeys(map(typed, values)))
    if not isinstance(values, tuple) or len(values) < 2 or values[2:] not in ((), ("log",)):
        raise UserError(f"search {name} over choices, A,B,C, or a range, LOW:HIGH or LOW:HIGH:log")
    low, high = map(typed, values[:2])
    if isinstance(low, str | bool):
        raise UserError(f"{name} is no number: list its choices, as {name}=A,B")
    if low > high or (values[2:] and low <= 0):
        raise UserError(f"{name}'s range must rise, and start above 0 if it is logarithmic")
    return low, high, *values[2:]


def suggest(trial: Any, name: str, values: Values) -> Any:
    if isinstance(values, list):
        return trial.suggest_categorical(name, values)
    draw = trial.suggest_int if isinstance(values[0], int) else trial.suggest_float
    return draw(name, *values[:2], log=len(values) == 3)


def holds(values: Values, value: Any) -> bool:
    return value in values if isinstance(values, list) else values[0] <= value <= values[1]
