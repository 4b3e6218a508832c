"""Answers a mix of queries a group at a time, when separate columns give them other candidates."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from rhkh_ext.data import Facts, Vocabulary
from rhkh_ext.graph.lists import offsets_from, take_lists
from rhkh_ext.prediction.answers import Answers


def by_open_column(
    answer: Callable[[Facts], Answers], vocabulary: Vocabulary, queries: Facts
) -> Answers:
    """Calls `answer` on each group of queries whose open columns hold the same entities."""
    if not vocabulary.separate:
        return answer(queries)
    opens = np.stack([queries.relations, queries.roles[queries.entities < 0]], 1)
    slots, which = np.unique(opens, axis=0, return_inverse=True)
    prefixes = np.array([vocabulary.role_prefix(*slot) for slot in slots.tolist()])
    groups = [np.flatnonzero((prefixes == prefix)[which]) for prefix in np.unique(prefixes)]
    parts = [answer(queries[rows]) for rows in groups]

    order, width = np.concatenate(groups).argsort(), max(part.ids.shape[1] for part in parts)

    def joined(field: int, filler: float) -> np.ndarray:
        tables = (np.asarray(part[field]) for part in parts)
        padded = [
            np.pad(t, [(0, 0), (0, width - t.shape[1])], constant_values=filler) for t in tables
        ]
        return np.concatenate(padded)[order]

    lengths = torch.cat([part.known[0].diff() for part in parts])
    known = offsets_from(lengths), torch.cat([part.known[1] for part in parts])
    offsets, ids = take_lists(known, torch.from_numpy(order))
    unseen = {
        int(rows[query]): names
        for rows, part in zip(groups, parts, strict=True)
        for query, names in part.unseen.items()
    }
    counts = np.concatenate([part.known_counts for part in parts])[order]
    columns = joined(0, -1), joined(1, -np.inf), joined(2, 0), joined(3, False)
    return Answers(*columns, counts, (offsets, ids), unseen)
