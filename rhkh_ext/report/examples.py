"""A few held-out queries with the run's answers, since a mean can hide absurd ones."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rhkh_ext.data import Dataset, spell

if TYPE_CHECKING:  # `rhkh --help` imports this package, and must not import torch
    from rhkh_ext.evaluation import KnownAnswers, Ranker

COUNT = 12


class Example(NamedTuple):
    query: str
    answer: str
    predicted: str
    probability: float  # of the predicted answer
    rank: int  # of the right one


def draw_examples(ranker: Ranker, data: Dataset, known: KnownAnswers) -> list[Example]:
    random, held_out = np.random.default_rng(0), data.test if len(data.test) else data.valid
    facts, names = held_out[random.permutation(len(held_out))[:COUNT]], data.vocabulary
    if not len(facts):
        return []
    places = facts.offsets[:-1] + random.integers(facts.arities)
    standing = ranker.survey(facts, known, places=places).shifted
    rivals = ranker.topk(facts, 1, known, places=places).ids[:, 0].numpy()
    answers, entities = facts.entities[places], facts.entities.copy()
    entities[places] = -1
    columns = (
        [query.text(labelled=True) for query in spell(replace(facts, entities=entities), names)],
        [names.cells[i] for i in answers],
        [names.cells[i] for i in np.where(standing.worst.numpy() == 1, answers, rivals)],
        standing.confidence.tolist(),
        standing.worst.tolist(),
    )
    return list(map(Example._make, zip(*columns, strict=True)))
