"""Every setting of a model and its training, with the values that each may take."""

from __future__ import annotations

import dataclasses
import difflib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rhkh_ext.errors import UserError

# These score and average whole facts. The other losses do so for each position.
WHOLE_FACT_LOSSES = ("bce", "contrastive")


def _number(default: float, low: float, high: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def _choice(*choices: str) -> Any:
    return dataclasses.field(default=choices[0], metadata={"choices": choices})


@dataclass(frozen=True)
class Settings:
    """docs/settings.md explains each. `presets.choose_settings` fits them to a model and data."""

    dim: int = _number(200, 1, 8192)
    ablation: str = _choice("none", "multi", "shift", "r", "n-transe", "n-distmult")
    entity_bias: bool = False
    start: str = _choice("random", "distmult")

    # The RHNN encoder.
    layers: int = _number(1, 0, 16)
    inner_dropout: float = _number(0.0, 0, 0.99)
    self_dropout: float = _number(0.0, 0, 0.99)
    dropout: float = _number(0.3, 0, 0.99)
    withhold: bool = False  # whether a step's facts are kept out of its graph

    # The scorer.
    filters: int = _number(8, 1, 1024)
    kernel_size: int = _number(3, 1, 64)
    stride: int = _number(2, 1, 8192)  # HypE's
    activation: str = _choice("tanh", "relu")
    input_dropout: float = _number(0.0, 0, 0.99)
    feature_dropout: float = _number(0.3, 0, 0.99)
    hidden_dropout: float = _number(0.0, 0, 0.99)

    # The loss.
    loss: str = _choice("softmax", "sampled", "bce", "contrastive")
    negatives: int = _number(0, 0, 1 << 16)  # per position, or per batch if sampled; 0 is automatic
    label_smoothing: float = _number(0.1, 0, 1)
    norm_penalty: float = _number(0.0, 0)
    fanout: int = _number(0, 0)  # facts that an entity hears from, if sampled; 0 is all

    # The optimiser.
    optimizer: str = _choice("adam", "adagrad")
    learning_rate: float = _number(0.003, 0)
    schedule: str = _choice("one-cycle", "constant")
    entity_rate: float = _number(1.0, 0)  # times learning_rate
    entity_momentum: float = _number(0.9, 0, 0.999)
    role_rate: float = _number(1.0, 0)  # times learning_rate, for roles and relations
    weight_decay: float = _number(0.0, 0)
    averaging: float = _number(0.0, 0, 1)  # the share of the steps that the average remembers
    batch_size: int = _number(256, 1)
    epochs: int = _number(25, 1, 100_000)

    # Choosing the best epoch.
    validate_every: int = _number(1, 1)
    valid_facts: int = _number(5000, 1)
    patience: int = _number(15, 1)

    evidence: str = _choice("auto", "on", "off")  # fitted after the last epoch

    seed: int = _number(0, 0, 2**63 - 1)
    precision: str = _choice("auto", "float32", "bf16")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field, getattr(self, field.name)))
        if self.fanout and self.loss != "sampled":
            raise UserError(f"loss {self.loss!r} needs the whole graph: set fanout=0")

    def replace(self, changes: Mapping[str, Any]) -> Settings:
        """These settings with `changes`, whose values may be text as typed on a command line."""
        names = [field.name for field in dataclasses.fields(self)]
        for name in changes:
            if name not in names:
                near = difflib.get_close_matches(name, names) or names
                raise UserError(f"there is no setting {name!r}: try {', '.join(near)}")
        return dataclasses.replace(self, **changes)

    @classmethod
    def checked(cls, changes: Mapping[str, Any]) -> dict[str, Any]:
        """`changes` as typed values, before the data has chosen the other settings."""
        settings = cls(loss="sampled").replace(changes)  # a loss that any `fanout` suits
        return {name: getattr(settings, name) for name in changes}

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def _checked(field: dataclasses.Field[Any], given: Any) -> Any:
    kind: Any = type(field.default)
    if kind is str:
        choices = field.metadata["choices"]
        if given not in choices:
            raise UserError(f"{field.name} is {given!r}: choose from {', '.join(choices)}")
        return given
    try:
        value = given.item() if hasattr(given, "item") else given  # NumPy's numbers
        if isinstance(value, str):
            value = json.loads(value.lower()) if kind is bool else kind(value)
        if kind(value) != value or isinstance(value, bool) != (kind is bool) or math.isinf(value):
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise UserError(f"{field.name} is {given!r}: it must be {wanted}") from None
    low, high = field.metadata.get("range", (False, True))
    if not low <= value <= high:
        limits = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise UserError(f"{field.name} is {given!r}: it must be {limits}")
    return kind(value)
