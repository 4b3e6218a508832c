"""The training facts behind a candidate's evidence."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rhkh_ext.data import Facts, Vocabulary
from rhkh_ext.data.spelling import spell
from rhkh_ext.evidence.evidence import Evidence
from rhkh_ext.evidence.overlaps import Overlaps
from rhkh_ext.evidence.source import empty_table
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.queries import Queries


class Explanation(NamedTuple):
    evidence: float  # this much of the score is evidence, and the rest is the model's
    fact_count: int  # how many facts were found in the candidate's favour
    facts: list[list[str | None]]  # the strongest of them, each as its relation and entities


def explain(
    evidence: Evidence | None,
    indexes: Indexes,
    vocabulary: Vocabulary,
    query: Facts,
    gains: Sequence[tuple[int, float]],
    most: int,
) -> Iterator[Explanation]:
    """Explains each of `gains`, which is a candidate and what evidence adds to its score.

    The facts that add most come first. Without evidence, those that share most with the query do.
    """
    sources = evidence.sources if evidence else [Overlaps([empty_table(1)] * 2, {})]
    betas = evidence.betas.tolist() if evidence else [0.0]
    asked, found = Queries.of(query, indexes.graph), defaultdict(list)
    for source, beta in zip(sources, betas, strict=True):
        for candidate, term, facts in source.reasons(indexes, asked):
            if beta * term >= 0:
                found[candidate].append((beta * term, facts))
    for candidate, gain in gains:
        reasons = sorted(found[candidate], key=lambda reason: -reason[0])
        ids = list(dict.fromkeys(fact for _, facts in reasons for fact in facts))
        named = spell(indexes.graph.facts[np.array(ids[:most], dtype=np.int64)], vocabulary)
        yield Explanation(gain, len(ids), [[fact.relation, *fact.cells] for fact in named])
