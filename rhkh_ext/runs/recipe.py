"""A recipe is all that defines a run, apart from its facts: model, settings and warm start."""

from __future__ import annotations

import json
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rhkh_ext.errors import UserError
from rhkh_ext.models import MODELS, Model, model_named
from rhkh_ext.runs.versions import config_version, stored_settings
from rhkh_ext.settings import Settings, settings_class

Config = str | os.PathLike[str] | Mapping[str, Any]
_CUSTOM = "custom:"


@dataclass(frozen=True)
class Recipe:
    model: type[Model]
    settings: Settings
    preset: str = "default"
    warm_start: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "model": name_of(self.model),
            "preset": self.preset,
            "warm_start": self.warm_start,
            "settings": self.settings.to_json(),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], model: type[Model] | None) -> Recipe:
        """A file never names code to import, so a user's own class must be passed as `model`."""
        name = saved["model"]
        if model is None and name.startswith(_CUSTOM):
            own = name.removeprefix(_CUSTOM)
            raise UserError(f"its model is your own class: from Python, pass model={own}")
        if model is not None and name_of(model) != name:
            raise UserError(f"its model is {name}, not {name_of(model)}")
        model = model or model_named(name)
        settings = stored_settings(settings_class(model), saved["settings"])
        return cls(model, settings, saved["preset"], saved.get("warm_start"))


def name_of(model: type[Model]) -> str:
    known = (name for name, kind in MODELS.items() if kind is model)
    return next(known, _CUSTOM + model.__name__)


def model_class(model: str | type[Model]) -> type[Model]:
    if isinstance(model, str):
        return model_named(model.lower())
    if not (isinstance(model, type) and issubclass(model, Model)):
        raise UserError("model is a name or a subclass of rhkh_ext.Model, not an instance")
    return model


def read_config(config: Config | None) -> tuple[dict[str, Any], int | None]:
    """Reads a mapping or a TOML or JSON file. Also gives its version, if it has every setting."""
    if config is None or isinstance(config, Mapping):
        return dict(config or {}), config_version(config or {})
    path = Path(config).expanduser()
    parse: Any = {".toml": tomllib.loads, ".json": json.loads}.get(path.suffix.lower())
    if parse is None:
        raise UserError(f"`config` takes a .toml or .json file, not {path}")
    try:
        values = parse(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8: save it as that") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid {path.suffix[1:].upper()}: {error}") from None
    if not isinstance(values, dict):
        raise UserError(f'{path} must hold names and values, such as {{"epochs": 10}}')
    return values, config_version(values, text)
