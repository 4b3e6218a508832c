"""What the tests of the evidence ops share."""

import numpy as np
import torch
from hypothesis import strategies as st

from python_tests.ops.oracle import random_graph
from rhkh_ext import ops
from rhkh_ext.graph.queries import Queries

GRAPHS = {
    "arities": st.lists(st.sampled_from([2, 3, 4, 9]), min_size=1, max_size=3),
    "facts": st.integers(0, 80),
    "entities": st.integers(1, 60),
    "workers": st.sampled_from([1, 2]),
}


def questions_of(facts, graph, hide=False):
    return Queries.of(facts, graph, np.arange(len(facts)) if hide else None)


def many_and_one(seed):
    """An index, its own queries, and number `seed` of them alone with another answer."""
    graph = random_graph([2, 3, 5], 200, 40, seed)
    questions = questions_of(graph.facts, graph)
    alone = questions.pick(slice(seed, seed + 1))
    alone = alone._replace(entities=alone.entities.index_fill(0, alone.opens, 0))
    return graph.index, questions, alone


def assert_kernels_give(expected, call):
    for isa in ops.available_isas():
        with ops.use_backend("native"), ops.use_isa(isa):
            torch.testing.assert_close(call(), expected, rtol=0, atol=0)


def links_of(links, query):
    """[(candidate, key, strength)]"""
    some = slice(*links.offsets[query : query + 2].tolist())
    return list(zip(*(column[some].tolist() for column in links[1:]), strict=True))
