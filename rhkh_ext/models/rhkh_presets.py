"""RHKH's changes to the default settings. All but the paper's were chosen on valid."""

from typing import Any

# Binary facts seldom overlap, so a model that sees its target facts in the graph only learns to
# copy them.
BINARY = {
    "self_dropout": 0.3,
    "dropout": 0.1,
    "withhold": True,
    "label_smoothing": 0.0,
    "weight_decay": 0.02,
}

# With few facts for each entity, a small model learns as much as a large one, and sooner.
SMALL_MODEL = {
    "dim": 128,
    "filters": 1,
    "dropout": 0.1,
    "feature_dropout": 0.0,
    "label_smoothing": 0.0,
}

# With so many facts for each entity the model cannot memorise them, and regularising only slows it.
DENSE = {
    "self_dropout": 0.0,
    "dropout": 0.03,
    "activation": "relu",
    "feature_dropout": 0.0,
    "label_smoothing": 0.0,
    "norm_penalty": 0.0,
}

# One relation serves every mix of qualifiers, so the scorer has more to learn.
QUALIFIED = {
    "self_dropout": 0.1,
    "dropout": 0.1,
    "activation": "relu",
    "feature_dropout": 0.0,
    "label_smoothing": 0.0,
    "norm_penalty": 0.1,
    "learning_rate": 0.002,
    "entity_rate": 6.0,
}

# Dated events recur, and so do the pairs of a small and crowded graph. There is more to gain from
# remembering them than from regularising.
RECURRING = {
    "self_dropout": 0.0,
    "dropout": 0.1,
    "feature_dropout": 0.0,
    "label_smoothing": 0.0,
    "norm_penalty": 0.01,
}

# The best presets spend time on accuracy, so their steps take no shortcuts.
UNSAMPLED = {"fanout": 0, "chunk_size": 0}

JF17K = {
    **UNSAMPLED,
    "dim": 200,
    "filters": 2,
    "negatives": 1024,
    "self_dropout": 0.25,
    "feature_dropout": 0.1,
    "norm_penalty": 0.08,
    "epochs": 16,
    "evidence_effort": 2,
}

# The paper's section 5.1.4. It does not give the filters or the negatives: see docs/model.md.
PAPER = {
    "dim": 200,
    "entity_bias": False,
    "layers": 1,
    "start": "random",
    "inner_dropout": 0.0,
    "self_dropout": 0.0,
    "withhold": False,
    "dropout": 0.2,
    "filters": 8,
    "kernel_size": 3,
    "activation": "tanh",
    "bilinear": False,
    "input_dropout": 0.0,
    "feature_dropout": 0.3,
    "hidden_dropout": 0.0,
    "role_dropout": 0.0,
    "loss": "bce",
    "negatives": 2,
    "label_smoothing": 0.1,
    "norm_penalty": 0.0,
    "optimizer": "adam",
    "learning_rate": 0.001,
    "entity_rate": 1.0,
    "entity_momentum": 0.9,
    "role_rate": 1.0,
    "schedule": "constant",
    "weight_decay": 0.0,
    "averaging": 0.0,
    "batch_size": 256,
    "epochs": 500,
    "validate_every": 50,  # by full scoring, which is slow
    "valid_facts": 200,
    "evidence": "off",
}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {"bilinear": True},
    "default/large": SMALL_MODEL,
    "default/binary": BINARY,
    # Encoding every entity would cost more than the rest of a step.
    "default/medium": {"loss": "sampled", "negatives": 512, "entity_rate": 6.0},
    "default/sparse": {**SMALL_MODEL, "negatives": 256},
    "default/dense": {**DENSE, "chunk_size": 256},
    "default/qualified": QUALIFIED,
    "default/ordered": RECURRING,
    "default/crowded": RECURRING,
    "best/WD50K": {"epochs": 20, "evidence_effort": 2},
    "best/ICEWS14": {"dim": 400, "filters": 1, "epochs": 20, "evidence_effort": 2},
    "best/FB-AUTO": {"dim": 200, "dropout": 0.2, "epochs": 30, "evidence_effort": 2},
    "best/JF17K": JF17K,
    "best/JF17K-RAM": JF17K,
    "best/M-FB15K": {
        **DENSE,
        **UNSAMPLED,
        "dim": 400,
        "filters": 4,
        "negatives": 128,
        "learning_rate": 0.0025,
        "averaging": 0.15,
        "epochs": 20,
        "evidence_effort": 2,
    },
    "best/WN18RR": {
        **UNSAMPLED,
        "self_dropout": 0.4,
        "dropout": 0.0,
        "filters": 1,
        "feature_dropout": 0.0,
        "negatives": 1,  # the batch's own entities also serve as negatives
        "norm_penalty": 0.08,
        "weight_decay": 0.07,
        "batch_size": 512,
        "epochs": 16,
        "evidence_effort": 6,
    },
    "best/FB15k-237": {**UNSAMPLED, "epochs": 14, "evidence_effort": 12},
    "paper": PAPER,
    "paper/JF17K": {"feature_dropout": 0.2},
}
