"""The baseline that knows nothing but how often each entity fills each role."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.graph.answers import KnownAnswers
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.lists import by_priority, running_totals, sums_by
from rhkh_ext.graph.queries import Queries

MAX_RANK = 64  # an answer that is less frequent than this many others counts as missed
_PAIRS_CHUNK = 1 << 20


def frequent_is_right(
    graph: Hypergraph, facts: Facts, places: Ids, known: KnownAnswers, candidates: Tensor | None
) -> np.ndarray:
    """Says whether each answer is its role's most frequent entity. The query's other known answers
    are filtered out, as they are for the model."""
    keys, ranks = _most_frequent(graph, candidates)
    if not len(keys):
        return np.zeros(len(places), dtype=bool)

    def ranks_of(slots: Tensor, entities: Tensor) -> Tensor:
        found = torch.searchsorted(keys, wanted := slots << 32 | entities).clamp(max=len(keys) - 1)
        return ranks[found].where(keys[found] == wanted, MAX_RANK)

    asked = Queries.of(facts, graph, places=places)
    own = ranks_of(asked.slots, asked.answers)
    is_right = own == 0
    # Any other answer is right if all the more frequent ones are known.
    is_possible = (own > 0) & (own < known.counts(known.find(asked.keys)).clamp(max=MAX_RANK))
    rows = torch.nonzero(is_possible)[:, 0]
    for some in (rows[part] for part in known.chunks(asked.keys[rows])):
        offsets, answers = known.answers(asked.keys[some])
        owners = torch.repeat_interleave(offsets.diff())
        others = ranks_of(asked.slots[some][owners], answers)
        ahead = (owners * MAX_RANK + others)[others < own[some][owners]].unique() // MAX_RANK
        is_right[some] = sums_by(ahead, torch.ones_like(ahead), len(some)) == own[some]
    return is_right.numpy()


def _most_frequent(graph: Hypergraph, candidates: Tensor | None) -> tuple[Tensor, Tensor]:
    """Lists each slot's most frequent entities as sorted `slot << 32 | entity`, and their ranks."""
    pairs = (graph.slots << 32).add_(graph.entities).cpu().numpy()
    pairs.sort()
    # Taking a few whole slots at a time keeps the temporaries of a large graph small.
    cuts = np.searchsorted(pairs, pairs[_PAIRS_CHUNK::_PAIRS_CHUNK] >> 32 << 32)
    found = []
    for some in np.split(pairs, cuts):
        keys, counts = torch.from_numpy(some).unique_consecutive(return_counts=True)
        if candidates is not None:
            counts *= torch.isin(keys % 2**32, candidates)
        order, ranks = by_priority(keys >> 32, counts), torch.empty_like(keys)
        ranks[order] = running_totals(keys[order] >> 32, torch.ones_like(keys)) - 1
        found.append(torch.stack([keys, ranks])[:, ranks < MAX_RANK])
    keys, ranks = torch.cat(found, 1)
    return keys, ranks
