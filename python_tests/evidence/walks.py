"""What the tests of the evidence ops share."""

import numpy as np
import torch
from hypothesis import strategies as st

from python_tests.ops.oracle import normal, random_graph
from rhkh_ext import ops
from rhkh_ext.evidence.evidence import SOURCES
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.queries import Queries

GRAPHS = {
    "arities": st.lists(st.sampled_from([2, 3, 4, 9]), min_size=1, max_size=3),
    "facts": st.integers(0, 80),
    "entities": st.integers(1, 60),
    "workers": st.sampled_from([1, 2]),
}


def queries_of(facts, graph, hide=False):
    return Queries.of(facts, graph, np.arange(len(facts)) if hide else None)


def candidates(queries, entities, width):
    """Distinct ids for each query, with -1 where the entities run out."""
    random = torch.Generator().manual_seed(0)
    ids = torch.rand(queries.size, max(entities, width), generator=random).argsort(1)[:, :width]
    return ids.where(ids < entities, -1)


def many_and_one(seed):
    """A graph's indexes, its own queries, and number `seed` of them alone with another answer."""
    graph = random_graph([2, 3, 5], 200, 40, seed)
    queries = queries_of(graph.facts, graph)
    alone = queries.pick(slice(seed, seed + 1))
    alone = alone._replace(entities=alone.entities.index_fill(0, alone.opens, 0))
    return Indexes(graph), queries, alone


def assert_kernels_give(expected, call):
    """`expected` and the result of `call` are links. Only their features may differ by rounding."""
    for isa in ops.available_isas():
        with ops.use_backend("native"), ops.use_isa(isa):
            torch.testing.assert_close(
                call().unpacked()[:3], expected.unpacked()[:3], rtol=0, atol=0
            )
            torch.testing.assert_close(call().unpacked().features, expected.unpacked().features)


def links_of(links, query):
    """[(candidate, key, first feature, second feature)]"""
    found = links.unpacked()
    columns = found.candidates, found.keys[:, 0], *found.features.T
    return list(zip(*(column[found.queries == query].tolist() for column in columns), strict=True))


def random_sources(indexes, seed=0):
    """Every source that suits the graph, with small tables of random weights."""
    sources = [source for kind in SOURCES if (source := kind.unfitted(indexes))]
    for number, source in enumerate(sources):
        source.tables = [normal(rows, 2, seed=seed + number) / 20 for rows in (4096, 256)]
    return sources
