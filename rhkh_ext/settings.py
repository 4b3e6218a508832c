"""Declares every shared setting of a model and its training: its default and its allowed values."""

from __future__ import annotations

import dataclasses
import difflib
import inspect
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

from rhkh_ext.errors import UserError

# These losses score and average whole facts. The other losses do so for each position.
WHOLE_FACT_LOSSES = ("bce", "contrastive")

_TYPES = {"bool": bool, "int": int, "float": float, "str": str}
_TYPE_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def setting(
    default: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    choices: Sequence[Any] = (),
    off: Any = None,
    since: float = math.inf,
) -> Any:
    """Declares a field of `Settings` that lies between `low` and `high`, or is one of `choices`.

    A setting that is added after runs have been saved needs `off`, the value that those runs get.
    `since` is the first version of the run format that has such a setting.
    """
    rules = {"range": (low, high), "choices": tuple(choices), "off": off, "since": since}
    return dataclasses.field(default=default, metadata=rules)


def _dropout(default: float, **later: Any) -> Any:
    """Declares a dropout rate."""
    return setting(default, 0, 0.99, **later)


@dataclasses.dataclass(frozen=True)
class Settings:
    """The settings that every model has. docs/settings.md explains each one.

    `presets.choose_settings` fits those marked "sized" to the data. A model adds settings of its
    own in a nested frozen dataclass, which is named `Settings` and is a subclass of this one.
    """

    dim: int = setting(200, 1, 8192)
    ablation: str = setting(
        "none", choices=("none", "multi", "shift", "r", "n-transe", "n-distmult")
    )
    entity_bias: bool = False
    start: str = setting("distmult", choices=("distmult", "random"), off="random", since=2)

    # The RHNN encoder.
    layers: int = setting(1, 0, 16)
    inner_dropout: float = _dropout(0.0)
    self_dropout: float = _dropout(0.2, off=0.0, since=2)
    dropout: float = _dropout(0.2)
    withhold: bool = setting(False, off=False, since=2)  # removes a step's facts from its graph

    # The scorer.
    filters: int = setting(2, 1, 1024)
    kernel_size: int = setting(3, 1, 64)
    stride: int = setting(2, 1, 8192)
    activation: str = setting("tanh", choices=("tanh", "relu"))
    bilinear: bool = setting(False, off=False, since=3)  # see nn/bilinear.py
    input_dropout: float = _dropout(0.0)
    feature_dropout: float = _dropout(0.1)
    hidden_dropout: float = _dropout(0.0)
    role_dropout: float = setting(0.0, 0, 1, off=0.0, since=3)  # sized; facts that lose roles

    # The loss. `sampled` draws its negatives for each batch, and the others for each position.
    loss: str = setting("softmax", choices=("softmax", "sampled", "bce", "contrastive"))  # sized
    negatives: int = setting(0, 0, 1 << 16)  # sized; 0 is the loss's usual number
    label_smoothing: float = setting(0.05, 0, 1)
    norm_penalty: float = setting(0.04, 0, off=0.0, since=2)
    fanout: int = setting(0, 0)  # sized; the facts sampled for each entity, where 0 is all
    gradient_fanout: int = setting(0, 0, off=0, since=3)  # sized; of those, the ones that learn
    chunk_size: int = setting(0, 0, off=0, since=3)  # sized; the facts that share their negatives

    # The optimiser. The entities' and roles' rates are multiples of `learning_rate`.
    optimizer: str = setting("adam", choices=("adam", "adagrad"))
    learning_rate: float = setting(0.003, 0)
    schedule: str = setting("constant", choices=("constant", "one-cycle"))
    entity_rate: float = setting(3.0, 0)
    entity_momentum: float = setting(0.0, 0, 0.999)
    role_rate: float = setting(5.0, 0, off=1.0, since=2)
    weight_decay: float = setting(0.0, 0)
    averaging: float = setting(0.2, 0, 1, off=0.0, since=2)  # the share of steps that is averaged
    batch_size: int = setting(256, 1)  # sized
    epochs: int = setting(25, 1, 100_000)  # sized

    # Choosing the best epoch.
    validate_every: int = setting(1, 1)
    valid_facts: int = setting(5000, 1)  # sized
    patience: int = setting(15, 1)
    min_gain: float = setting(0.0, 0, 1, off=0.0, since=3)  # sized; see `Trainer.has_converged`

    evidence: str = setting("auto", choices=("auto", "on", "off"))  # fitted after the last epoch
    evidence_effort: int = setting(1, 1, 16, off=1, since=3)  # multiplies the work of evidence

    seed: int = setting(0, 0, 2**63 - 1)
    precision: str = setting("auto", choices=("auto", "float32", "bf16"))

    def __post_init__(self) -> None:
        for name, value in self.checked(self.to_json()).items():
            object.__setattr__(self, name, value)
        if self.fanout and self.loss != "sampled":
            raise UserError(f"loss {self.loss!r} needs the whole graph: pass `fanout=0`")

    @classmethod
    def fields(cls) -> dict[str, dataclasses.Field[Any]]:
        return {field.name: field for field in dataclasses.fields(cls)}

    @classmethod
    def rules(cls, name: str) -> Mapping[str, Any]:
        """What `setting` declared. A subclass that only changes a default inherits the rules."""
        fields = (base.fields().get(name) for base in cls.__mro__ if issubclass(base, Settings))
        return next((f.metadata for f in fields if f and f.metadata), setting(None).metadata)

    @classmethod
    def checked(cls, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Checks each name and value by itself. Values may be text, as typed on a command line."""
        fields = cls.fields()
        for name in changes:
            if name not in fields:
                near = difflib.get_close_matches(str(name), fields) or fields
                raise UserError(f"there is no setting {name!r}: try {', '.join(near)}")
        return {k: _checked(fields[k], cls.rules(k), v) for k, v in changes.items()}

    def replace(self, changes: Mapping[str, Any]) -> Self:
        return dataclasses.replace(self, **self.checked(changes))

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.fields()}


def settings_class(model: type | None) -> type[Settings]:
    """The model's nested `Settings` class, or else the shared one."""
    declared = getattr(model, "Settings", Settings)
    is_subclass = isinstance(declared, type) and issubclass(declared, Settings)
    if not (is_subclass and "__dataclass_fields__" in vars(declared)):
        raise UserError(
            "a model's Settings must be a subclass of rhkh_ext.Settings with the decorator "
            "@dataclass(frozen=True)"
        )
    untyped = {k for k, v in vars(declared).items() if type(v) in _TYPE_WORDS and k[0] != "_"}
    untyped -= inspect.get_annotations(declared).keys()
    for name in untyped | {k for k, field in declared.fields().items() if not _type_of(field)}:
        raise UserError(f"the setting {name!r} needs a type: bool, int, float or str")
    return declared


def _type_of(field: dataclasses.Field[Any]) -> Any:
    return _TYPES.get(getattr(field.type, "__name__", str(field.type)))


def _checked(field: dataclasses.Field[Any], rules: Mapping[str, Any], given: Any) -> Any:
    kind, choices, (low, high) = _type_of(field), rules["choices"], rules["range"]
    value = _converted(given, kind)
    if choices and value not in choices:
        rule = f"choose from {', '.join(map(str, choices))}"
    elif value is None:
        rule = f"it must be {_TYPE_WORDS[kind]}"
    elif kind is str or low <= value <= high:
        return value
    elif high == math.inf:
        rule = f"it must be at least {low}"
    else:
        rule = f"it must be between {low} and {high}"
    raise UserError(f"{field.name} is {given!r}: {rule}")


def _converted(given: Any, kind: Any) -> Any:
    """The value in the type `kind`, or None if that would change its meaning."""
    try:
        value = given.item() if hasattr(given, "item") else given  # NumPy's numbers
        if kind is str:
            return value if isinstance(value, str) else None
        if isinstance(value, str):
            value = json.loads(value.lower()) if kind is bool else kind(value)
        is_exact = kind(value) == value and isinstance(value, bool) == (kind is bool)
        return kind(value) if is_exact and math.isfinite(value) else None
    except (TypeError, ValueError, OverflowError):
        return None
