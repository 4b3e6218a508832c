"""Chooses the settings of a run: the defaults, then the preset, then the user's own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rhkh_ext.data import Dataset
from rhkh_ext.errors import UserError
from rhkh_ext.models import Model
from rhkh_ext.settings import Settings

PRESETS = ("default", "paper", "best")


def choose_settings(
    model: type[Model], data: Dataset, preset: str = "default", changes: Mapping[str, Any] = {}
) -> Settings:
    if preset not in PRESETS:
        raise UserError(f"unknown preset {preset!r}: choose from {', '.join(PRESETS)}")
    settings = Settings().replace(_sized_for(data)).replace(model.presets.get("default", {}))
    if preset != "default":
        # A preset's entry for one benchmark, such as "paper/JF17K", refines its general one.
        names = [name for name in (preset, f"{preset}/{data.benchmark}") if name in model.presets]
        if not names:
            raise UserError(
                f"{model.__name__} has no preset {preset!r} for this data: use the default preset"
            )
        for name in names:
            settings = settings.replace(model.presets[name])
    return settings.replace(changes)


def _sized_for(data: Dataset) -> dict[str, Any]:
    """The defaults that follow the size of the training set."""
    return {"batch_size": 256 if len(data.train) < 20_000 else 512}
