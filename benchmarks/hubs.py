"""Ranks generated facts with and without a two-valued relation, at two sizes.

Every query of that relation's hubs has half of all entities as known answers.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import torch

from benchmarks.timing import command_line, report, seconds_of
from rhkh_ext import Dataset, Facts, Hypergraph, Settings
from rhkh_ext.data import synthetic
from rhkh_ext.evaluation import KnownAnswers, Ranker
from rhkh_ext.models import MODELS


def with_hubs(data: Dataset) -> Dataset:
    """Ties each entity to entity 0 or 1, and holds out a twentieth of those facts."""
    ids = np.arange(data.num_entities)
    facts = Facts.from_padded(np.stack([0 * ids, ids, ids % 2], 1))
    train, test = Facts.concatenate([data.train, facts[ids % 40 > 1]]), facts[ids % 40 <= 1]
    return dataclasses.replace(data, train=train, test=test)


def measure(entities: int, device: torch.device) -> dict[str, Any]:
    plain = synthetic(entities, 4 * entities)
    hubs, row = with_hubs(plain), {"entities": float(entities)}
    plain = dataclasses.replace(plain, test=plain.test[: len(hubs.test)])
    for name, data in ("without hubs", plain), ("with hubs", hubs):
        graph = Hypergraph.of(data)
        ranker = Ranker(MODELS["m-distmult"](graph, Settings(layers=0)).to(device), graph)
        known = KnownAnswers(Facts.concatenate([*data.splits.values()]), graph)
        row[f"{name}, s"] = seconds_of(lambda: ranker.survey(data.test, known), device)  # noqa: B023
    return row


def main() -> None:
    arguments = command_line(__doc__).parse_args()
    report([measure(entities, arguments.device) for entities in (10_000, 100_000)], arguments.json)


if __name__ == "__main__":
    main()
