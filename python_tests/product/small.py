"""Data and settings that train in a few hundredths of a second."""

from dataclasses import replace

import torch

from rhkh_ext.data import synthetic

TINY = {"dim": 8, "filters": 2, "epochs": 3, "batch_size": 128}
TINY_OPTIONS = [f"--set={name}={value}" for name, value in TINY.items()]
DATA = synthetic(64, 240, relations=4)

FORMULAS = ["=SUM(A1)", "@cmd", "+a", "-a"]
AWKWARD = [
    *["nan", "NA", "null", "007", "7", "1e3", "a#b", '"Paris, TX"', "São Paulo", '12" single'],
    *["<script>alert(1)</script>", "[red]", "[/]", ":smile:", "\x1b[2Jx", *FORMULAS],
]
AWKWARD_RELATION = "=<b>[bold]"
AWKWARD_ROWS = [
    [AWKWARD_RELATION, name, AWKWARD[(i + step) % len(AWKWARD)], AWKWARD[i - step]]
    for i, name in enumerate(AWKWARD)
    for step in (1, 2, 3)
]


def write_rows(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return path


def named(facts, vocabulary):
    return [
        [vocabulary.relations[relation], *(vocabulary.entities[i] for i in ids if i >= 0)]
        for relation, *ids in facts.padded().tolist()
    ]


def on_train(run):
    """The run as if its split had been supplied, so that it predicts from train alone."""
    return replace(run, data=replace(run.data, drawn=()))


def same_weights(a, b):
    first, second = a.model.state_dict(), b.model.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def curve(run):
    return [(record["epoch"], record["loss"], record["valid_mrr"]) for record in run.history]


def interrupt_after(epoch):
    def callback(record):
        if record["epoch"] == epoch:
            raise KeyboardInterrupt

    return callback
