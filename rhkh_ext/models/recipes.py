"""The settings that HypE and its baselines share. Each model's presets add its own."""

from typing import Any

DEFAULT: dict[str, Any] = {
    "dim": 200,
    "entity_bias": False,
    "layers": 0,
    "dropout": 0.2,
    "input_dropout": 0.2,
    "hidden_dropout": 0.2,
    "loss": "softmax",
    "subgraph": True,
    "negatives": 0,
    "label_smoothing": 0.1,
    "optimizer": "adam",
    "learning_rate": 0.05,
    "schedule": "one-cycle",
    "weight_decay": 0.0,
    "epochs": 15,
    "validate_every": 5,
}

PAPER: dict[str, Any] = {
    "dim": 200,
    "input_dropout": 0.0,
    "hidden_dropout": 0.2,
    "loss": "contrastive",
    "subgraph": False,
    "negatives": 10,
    "label_smoothing": 0.0,
    "optimizer": "adagrad",
    "schedule": "constant",
    "weight_decay": 0.0,
    "batch_size": 128,
    "epochs": 1000,
    "validate_every": 100,
}
