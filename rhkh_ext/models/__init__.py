"""The models, one to a file, and the interface that a new one implements."""

from rhkh_ext.errors import UserError
from rhkh_ext.models.base import Model
from rhkh_ext.models.rhkh import RHKH

MODELS: dict[str, type[Model]] = {
    "rhkh": RHKH,
}


def model_named(name: str) -> type[Model]:
    if name not in MODELS:
        raise UserError(f"unknown model {name!r}: choose from {', '.join(MODELS)}")
    return MODELS[name]


__all__ = ["MODELS", "RHKH", "Model", "model_named"]
