"""Chooses the settings of a run: the defaults, then the preset, then the user's own."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rhkh_ext.data import Dataset
from rhkh_ext.errors import UserError
from rhkh_ext.graph.neighbours import is_large
from rhkh_ext.models import Model
from rhkh_ext.settings import Settings, settings_class

log = logging.getLogger("rhkh_ext")

PRESETS = ("default", "paper", "best")
MAX_SOFTMAX_ENTITIES = 8000
_SAMPLING = ("negatives", "fanout", "gradient_fanout", "chunk_size")


def choose_settings(
    model: type[Model], data: Dataset, preset: str = "default", changes: Mapping[str, Any] = {}
) -> Settings:
    if preset not in PRESETS:
        raise UserError(f"unknown preset {preset!r}: choose from {', '.join(PRESETS)}")
    # A preset's entry for one benchmark, such as "paper/JF17K", refines its general one.
    names = [name for name in (preset, f"{preset}/{data.benchmark}") if name in model.presets]
    if preset != "default" and not names:
        raise UserError(
            f"{model.__name__} has no preset {preset!r} for this data: use the default preset"
        )
    defaults = ["default", *(f"default/{kind}" for kind in _kinds_of(data))]
    chosen = overridden(_sized_for(data), model_defaults(model))
    for name in dict.fromkeys(defaults + names):
        chosen = overridden(chosen, model.presets.get(name, {}))
    if 4 * int(changes.get("batch_size", chosen["batch_size"])) > len(data.train):
        chosen["withhold"] = False  # too little of the graph would be left to learn from
    settings = _completed(settings_class(model), overridden(chosen, changes), data)
    if settings.fanout and settings.layers and _is_large(data):
        log.info("large graph: a step samples up to %d facts of each entity", settings.fanout)
    return settings


def changed_settings(settings: Settings, changes: Mapping[str, Any], data: Dataset) -> Settings:
    """Like `settings.replace(changes)`, but a new loss gets its own `negatives` and `fanout`."""
    return _completed(type(settings), overridden(settings.to_json(), changes), data)


def overridden(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`values | changes`, without the values that only suit the loss that is being replaced.

    `sampled` counts `negatives` for each batch and the other losses for each position, so one
    number cannot serve both. The other sampling settings mean nothing to the other losses.
    """
    if "min_gain" in values and (changes.get("epochs") or changes.get("schedule") == "one-cycle"):
        values = {**values, "min_gain": 0.0}  # whoever chose those means every epoch to run
    if changes.get("ablation", "none") not in ("none", values.get("ablation")):
        values = {**values, "bilinear": False}  # the term would stand in for the missing part
    before, after = values.get("loss"), changes.get("loss")
    if before and after and (before == "sampled") != (after == "sampled"):
        values = {k: v for k, v in values.items() if k not in _SAMPLING}
    return {**values, **changes}


def model_defaults(model: type[Model]) -> dict[str, Any]:
    """The shared settings for which the model has another default."""
    own, shared = settings_class(model).fields(), Settings.fields()
    values = {name: own[name].default for name in shared if own[name] is not shared[name]}
    # Evidence can hide a model that has learnt nothing, so a user's own class must ask for it.
    is_built_in = model.__module__.startswith("rhkh_ext.")
    return values if is_built_in else {"evidence": "off"} | values


def _completed(kind: type[Settings], values: Mapping[str, Any], data: Dataset) -> Settings:
    """Adds the defaults that depend on the loss."""
    if values["loss"] == "sampled":
        sampling = {"negatives": 1024}
        if _is_large(data):
            sampling = {"negatives": 2048, "fanout": 128, "gradient_fanout": 8, "chunk_size": 256}
        elif values.get("layers", kind.layers):
            sampling["fanout"] = 128
        values = {**sampling, **values}
    return kind(**kind.checked(values))


def _sized_for(data: Dataset) -> dict[str, Any]:
    """The defaults that follow the size of the training set."""
    facts = max(len(data.train), 1)
    batch_size = min(max(2 ** round(math.log2(2.7 * math.sqrt(facts))), 32), 2048)
    steps = math.ceil(facts / batch_size)
    # A run takes enough epochs for 1,500 steps and for meeting the average entity 250 times, but
    # from 6 to 20. Small data gets more, to reach 500 steps, and millions of facts get fewer.
    enough = max(1500 / steps, 250 * data.num_entities / max(len(data.train.entities), 1), 6)
    usual = math.ceil(min(enough, 20, 20e6 / facts))
    is_sampled = _is_large(data) or data.num_entities > MAX_SOFTMAX_ENTITIES
    return {
        "batch_size": batch_size,
        "epochs": max(usual, min(500 // steps, 100), 2),
        "min_gain": 0.01 if len(data.valid) >= 1000 else 0.0,  # a smaller valid is too noisy
        "valid_facts": 1000 if _is_large(data) else 5000,
        "loss": "sampled" if is_sampled else "softmax",
        "role_dropout": 0.3 if _expects_gaps(data) else 0.0,
    }


def _expects_gaps(data: Dataset) -> bool:
    """Whether the facts have gaps, or come from a table so wide that queries will have some."""
    if data.vocabulary.qualifiers:
        return False
    is_wide = data.read_options.get("format") == "table" and max(data.arities) >= 5
    return is_wide or _has_gaps(data)


def _has_gaps(data: Dataset) -> bool:
    return bool((data.train.arities < np.take(data.arities, data.train.relations)).any())


def _kinds_of(data: Dataset) -> list[str]:
    """The kinds of data for which a model may refine its default preset, as "default/KIND"."""
    entities, positions = data.num_entities, len(data.train.entities)
    is_binary = max(data.arities) == 2
    is_medium = entities > 2000 and not _is_large(data)
    is_dense = positions > max(64 * entities, 500_000)
    is_plain = not (data.vocabulary.qualifiers or data.vocabulary.ordered or _expects_gaps(data))
    kinds = {
        "large": _is_large(data) and not is_dense,
        "binary": is_binary,
        "medium": is_medium and entities <= MAX_SOFTMAX_ENTITIES,
        "sparse": is_medium and is_plain and not is_binary and positions <= 16 * entities,
        "dense": is_dense and not is_binary and entities > 2000,
        "crowded": is_binary and entities <= 2000 and positions > 64 * entities,
        "qualified": bool(data.vocabulary.qualifiers) and positions > 200_000,
        "ordered": bool(data.vocabulary.ordered) and entities > 2000 and positions > 200_000,
    }
    return [kind for kind, holds in kinds.items() if holds]


def _is_large(data: Dataset) -> bool:
    return is_large(data.num_entities, len(data.train.entities))
