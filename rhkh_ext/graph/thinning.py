"""Role dropout: facts lose some of their positions, as the rows of a table with gaps do."""

from __future__ import annotations

import numpy as np

from rhkh_ext.data.facts import Facts
from rhkh_ext.graph.hypergraph import Hypergraph


def thinned(facts: Facts, graph: Hypergraph, share: float, random: np.random.Generator) -> Facts:
    """Shortens a `share` of the facts, each to between two positions and all but one.

    A fact with qualifiers keeps its subject and its object.
    """
    arities, owners = facts.arities, facts.owners
    sizes = random.integers(2, np.maximum(arities, 3))
    sizes = np.where(random.random(len(facts)) < share, sizes, arities)
    draws = random.random(len(owners))
    if graph.num_qualifiers:
        draws *= facts.roles >= 2
    is_kept = np.empty(len(owners), dtype=bool)
    is_kept[np.argsort(2 * owners + draws)] = facts.positions < sizes[owners]
    return facts.keeping(is_kept)
