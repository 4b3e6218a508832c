from collections import Counter, defaultdict

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.evidence.walks import GRAPHS, assert_kernels_give, links_of, queries_of
from python_tests.ops.oracle import random_graph
from rhkh_ext import Facts, Hypergraph
from rhkh_ext.data import distinct
from rhkh_ext.evidence.peers import peer_evidence, reference
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.queries import pair_hashes


@given(
    **GRAPHS,
    width=st.sampled_from([0, 2, 64]),
    limit=st.sampled_from([0, 5, 2048]),
    hide=st.booleans(),
)
@example(arities=[20, 2], facts=80, entities=2, workers=2, width=64, limit=2048, hide=False)
@example(arities=[2, 3], facts=900, entities=12, workers=2, width=5, limit=20, hide=True)
def test_matches_reference_on_every_instruction_set(
    threads, arities, facts, entities, workers, width, limit, hide
):
    graph = random_graph(arities, facts, entities)
    index, queries = Indexes(graph), queries_of(graph.facts, graph, hide).pick(slice(40))
    threads(workers)
    expected = reference(index, queries, width, limit)
    assert_kernels_give(expected, lambda: peer_evidence(index, queries, width, limit))


@given(seed=st.integers(0, 99))
def test_sums_the_likeness_of_every_peer(seed):
    graph = Hypergraph(distinct(random_graph([2, 3], 120, 6, seed).facts), 6, [2, 3])
    answers = defaultdict(set)
    for row in graph.facts.padded().tolist():
        for place in range(1, 1 + graph.arities[row[0]]):
            answers[(*row[:place], None, *row[place + 1 :])].add(row[place])

    asked = random_graph([2, 3], 8, 6, seed + 1).facts  # these need not be in the graph
    found = peer_evidence(Indexes(graph), queries_of(asked, graph))
    for number, (fact, place) in enumerate(zip(asked.owners, asked.positions + 1, strict=True)):
        query = asked.padded()[fact].tolist()
        query[place], expected = None, Counter()
        own = answers.get(tuple(query), set())
        for other, theirs in answers.items():
            changed = [
                i for i, pair in enumerate(zip(query, other, strict=False)) if len({*pair}) > 1
            ]
            if len(changed) == 1 and changed[0] and other[place] is None and own & theirs:
                likeness = len(own & theirs) ** 3 / len(own) / len(theirs) ** 2
                expected.update(
                    {(answer, changed[0] - 1 - (changed[0] > place)): likeness for answer in theirs}
                )
        slot = torch.tensor(graph.slots_of(asked)[number])
        places = {int(pair_hashes(slot, torch.tensor(place)).int()): place for place in range(2)}
        got = {(c, places[key]): root**2 for c, key, _, root in links_of(found, number)}
        assert got == pytest.approx(expected)


def test_a_hidden_fact_makes_no_peer():
    graph = Hypergraph(torch.tensor([[0, 0, 1], [0, 2, 1], [0, 2, 3]]), 4)
    seen, hidden = (
        peer_evidence(Indexes(graph), queries_of(graph.facts, graph, h)) for h in (False, True)
    )
    assert {c for c, *_ in links_of(seen, 1)} == {1, 3} and not links_of(hidden, 1)


def test_a_false_match_of_keys_stays_within_the_index():
    graph = Hypergraph(torch.tensor([[1, 0, 1, 2], [0, 0, 1, -1], [0, 2, 1, -1]]), 3)
    pair = queries_of(graph.facts, graph).pick(slice(6, 7))
    longer = queries_of(Facts.from_padded([[1, 0, 1, 2]]), graph).pick(slice(2, 3))
    arguments = Indexes(graph), longer._replace(keys=pair.keys), 64, 64
    assert_kernels_give(reference(*arguments), lambda: peer_evidence(*arguments))
