"""Finds the entities that complete a query to a known fact."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts
from rhkh_ext.graph.batch import query_keys_of
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.ops.target_scores import Exclusions

IDS_CHUNK = 1 << 24  # every query of a hub lists all of its answers


class KnownAnswers:
    """Every position of `facts`, sorted by its query's key, on the graph's device."""

    def __init__(self, facts: Facts, graph: Hypergraph) -> None:
        self._keys, order = query_keys_of(facts, graph).sort()
        self._answers = torch.tensor(facts.entities, device=graph.device)[order]

    def exclusions(self, keys: Tensor) -> Iterator[tuple[slice, Exclusions]]:
        """The known answers of the queries with these keys, for a stretch of them at a time."""
        starts = torch.searchsorted(self._keys, keys)
        counts = torch.searchsorted(self._keys, keys, right=True) - starts
        offsets = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        total = int(offsets[-1])
        if total > IDS_CHUNK and len(keys) > 1:
            middle = len(keys) // 2
            yield from self.exclusions(keys[:middle])
            for rows, exclude in self.exclusions(keys[middle:]):
                yield slice(middle + rows.start, middle + rows.stop), exclude
            return
        shifts = (starts - offsets[:-1]).repeat_interleave(counts, output_size=total)
        ids = self._answers[shifts + torch.arange(total, device=keys.device)]
        yield slice(0, len(keys)), (offsets, ids)
