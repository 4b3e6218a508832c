"""An index from a query to the facts that answer it. It is kept on the CPU."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts
from rhkh_ext.graph.hashing import shuffled_places
from rhkh_ext.graph.hypergraph import Hypergraph, as_tensor
from rhkh_ext.graph.lists import expand_ranges, offsets_from
from rhkh_ext.graph.neighbours import is_large
from rhkh_ext.graph.queries import FACTS_CHUNK, query_keys
from rhkh_ext.hardware import CPU
from rhkh_ext.ops.target_scores import Exclusions

IDS_CHUNK = 1 << 24


class KnownAnswers:
    """Each position of `facts` answers one query. This index numbers the distinct queries.

    Query `q` has the key `keys[q]`, and is answered at the positions
    `places[offsets[q]:offsets[q + 1]]`. Those are sorted by a hash of the answer, so the first few
    answers of two queries are a comparable sample.
    """

    def __init__(self, facts: Facts, graph: Hypergraph) -> None:
        self.facts, self.entities, self._graph = facts, as_tensor(facts.entities, CPU), graph
        self.keys, self.asked, counts = query_keys(facts, graph).unique(
            return_inverse=True, return_counts=True
        )
        total = graph.num_entities if len(facts) else 1
        self._shuffled = shuffled_places(total)
        self._pairs, self.places = (self.asked << 32 | self._shuffled[self.entities]).sort(
            stable=True
        )
        self.offsets = offsets_from(counts)

    @classmethod
    def for_ranking(cls, ranked: Facts, parts: Iterable[Facts], graph: Hypergraph) -> KnownAnswers:
        """Indexes `parts`. A large graph keeps only the facts that answer `ranked`'s queries."""
        if is_large(graph.num_entities, len(graph.entities)):
            asked = cls(ranked, graph)
            pieces = (p[i : i + FACTS_CHUNK] for p in parts for i in range(0, len(p), FACTS_CHUNK))
            parts = [ranked[:0], *map(asked._sharing_a_query, pieces)]
        return cls(Facts.concatenate(list(parts)), graph)

    def _sharing_a_query(self, facts: Facts) -> Facts:
        is_asked = self.find(query_keys(facts, self._graph)) >= 0
        return facts[np.unique(facts.owners[is_asked.numpy()])]

    @cached_property
    def positions(self) -> Tensor:
        """Where each position stands within its fact."""
        return torch.from_numpy(self.facts.positions)

    def find(self, keys: Tensor) -> Tensor:
        """Gives the number of the query with each key, or -1 if no fact answers it."""
        if len(self.keys) == 0:
            return torch.full_like(keys, -1)
        numbers = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        return torch.where(self.keys[numbers] == keys, numbers, -1)

    def counts(self, numbers: Tensor) -> Tensor:
        """Counts each query's answers. The query -1 has none."""
        return (self.offsets[numbers + 1] - self.offsets[numbers]).clamp(min=0)

    def answers(self, keys: Tensor, limit: int | None = None) -> Exclusions:
        """Lists the answers of the queries with these keys, as `exclude=` takes them."""
        numbers = self.find(keys)
        counts = self.counts(numbers).clamp(min=0, max=limit)
        items, _ = expand_ranges(self.offsets[numbers], counts)
        return offsets_from(counts), self.entities[self.places[items]]

    def exclude(self, facts: Facts) -> Exclusions:
        """Lists the answers of the query at each position of `facts`, on the graph's device."""
        offsets, ids = self.answers(query_keys(facts, self._graph))
        return offsets.to(self._graph.device), ids.to(self._graph.device)

    def contains(self, keys: Tensor, ids: Tensor) -> Tensor:
        """Says which of each query's candidates, `(queries, K)`, are among its answers."""
        numbers, found = self.find(keys), torch.zeros_like(ids, dtype=torch.bool)
        rows = torch.nonzero(numbers >= 0)[:, 0]
        is_indexed = (ids >= 0) & (ids < len(self._shuffled))  # the graph may have grown since
        wanted = numbers[rows, None] << 32 | self._shuffled[ids.where(is_indexed, 0)[rows]]
        places = torch.searchsorted(self._pairs, wanted).clamp(max=len(self._pairs) - 1)
        found[rows] = self._pairs[places] == wanted
        return found & is_indexed

    def chunks(self, keys: Tensor, most: int = 1 << 14) -> Iterator[slice]:
        """Cuts the queries into stretches of at most `most`, whose answers fit in memory."""
        chunk = self.counts(self.find(keys)).cumsum(0) // IDS_CHUNK
        chunk += torch.arange(len(keys)) // most
        start = 0
        for size in chunk.unique_consecutive(return_counts=True)[1].tolist() or [0]:
            yield slice(start, start := start + size)
