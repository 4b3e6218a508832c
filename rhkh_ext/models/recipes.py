"""The settings that HypE and its baselines share. Each model's presets add its own."""

from typing import Any

DEFAULT: dict[str, Any] = {
    "dim": 200,
    "entity_bias": False,
    "start": "random",
    "layers": 0,
    "self_dropout": 0.0,
    "dropout": 0.2,
    "filters": 8,
    "input_dropout": 0.2,
    "feature_dropout": 0.3,
    "hidden_dropout": 0.2,
    "negatives": 0,
    "label_smoothing": 0.1,
    "norm_penalty": 0.0,
    "optimizer": "adam",
    "learning_rate": 0.05,
    "entity_rate": 1.0,
    "entity_momentum": 0.9,
    "role_rate": 1.0,
    "schedule": "one-cycle",
    "weight_decay": 0.0,
    "averaging": 0.0,
    "epochs": 15,
    "validate_every": 5,
}

# The HypE paper's recipe, applied on top of the above.
PAPER: dict[str, Any] = {
    "input_dropout": 0.0,
    "hidden_dropout": 0.2,
    "loss": "contrastive",
    "negatives": 10,
    "label_smoothing": 0.0,
    "optimizer": "adagrad",
    "schedule": "constant",
    "batch_size": 128,
    "epochs": 1000,
    "validate_every": 100,
    "evidence": "off",
}
