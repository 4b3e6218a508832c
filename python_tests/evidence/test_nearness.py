import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.evidence.walks import GRAPHS, assert_kernels_give, queries_of
from python_tests.ops.oracle import normal, random_graph
from rhkh_ext import Facts, Hypergraph, ops
from rhkh_ext.data import Vocabulary
from rhkh_ext.evidence.nearness import (
    Nearness,
    inputs_reference,
    nearness_evidence,
    nearness_inputs,
    reference,
    sightings,
)
from rhkh_ext.evidence.value_index import MAX_VALUES
from rhkh_ext.graph.indexes import Indexes


def ordered_graph(arities, facts, entities, ordered=("c1", "c2")):
    """Four of five entities are numbers, in another order than their ids."""
    plain = random_graph(arities, facts, entities)
    names = [f"{i * 37 % 101 - 50}.5" if i % 5 != 4 else f"name {i}" for i in range(entities)]
    columns = [[f"c{(place + r) % n}" for place in range(n)] for r, n in enumerate(arities)]
    relations = [f"r{r}" for r in range(len(arities))]
    vocabulary = Vocabulary(names, relations, arities, columns, ordered=list(ordered))
    return Hypergraph(plain.facts, entities, arities, vocabulary=vocabulary, lazy=True)


@given(
    **GRAPHS,
    limit=st.sampled_from([0, 9, 256]),
    ordered=st.sampled_from([1, 2, MAX_VALUES + 1]),
    hide=st.booleans(),
)
@example(arities=[3, 3], facts=600, entities=40, workers=2, limit=32, ordered=1, hide=True)
@example(arities=[12], facts=30, entities=60, workers=1, limit=2048, ordered=12, hide=False)
def test_matches_reference_on_every_instruction_set(
    threads, arities, facts, entities, workers, limit, ordered, hide
):
    graph = ordered_graph(arities, facts, entities, [f"c{i}" for i in range(ordered)])
    # Other facts than the graph's own also have values that it lacks.
    asked = graph.facts if hide else random_graph(arities, 20, entities, seed=1).facts
    indexes, queries = Indexes(graph), queries_of(asked[:60], graph, hide)
    ids = normal(queries.size, entities + 1).argsort(1)[:, :7].contiguous() - 1
    threads(1)
    links = reference(indexes, queries, limit)
    inputs = inputs_reference(indexes, queries, ids, limit)
    threads(workers)
    assert_kernels_give(links, lambda: nearness_evidence(indexes, queries, limit))
    for isa in ops.available_isas():
        with ops.use_backend("native"), ops.use_isa(isa):
            found = nearness_inputs(indexes, queries, ids, limit)
        torch.testing.assert_close(found, inputs)


def visits(values, ordered=("at",)):
    """Entity 0 visits entity i + 1 at `values[i]`, except at the last value, which no fact has."""
    count = len(values) - 1
    names = [f"e{i}" for i in range(count + 1)] + [str(value) for value in values]
    vocabulary = Vocabulary(names, ["visits"], [3], [["who", "whom", "at"]], ordered=list(ordered))
    rows = torch.tensor([[0, 0, 1 + i, count + 1 + i] for i in range(count)])
    graph = Hypergraph(rows, len(names), vocabulary=vocabulary, lazy=True)
    return Indexes(graph), queries_of(
        Facts(*map(np.array, ([0], [0, 3], [0, -1, len(names) - 1]))), graph
    )


def test_a_hub_is_read_only_near_the_value():
    seen = sightings(*visits([*range(1000), 500.5]), limit=8)
    found = dict(zip(seen.candidates.tolist(), seen.distances.tolist(), strict=True))
    assert found == {500: -2, 501: -1, 502: 1, 503: 2}


def test_the_unit_of_the_values_does_not_matter():
    days, dollars = (
        nearness_evidence(*visits([value**power for value in [*range(50), 20.5]])).unpacked()
        for power in (1, 5)
    )
    assert len(days.queries) > 100
    torch.testing.assert_close(days, dollars, rtol=0, atol=0)


def test_a_query_sees_neither_its_hidden_fact_nor_its_answer():
    graph = ordered_graph([3, 4], 200, 30)
    indexes, queries = Indexes(graph), queries_of(graph.facts, graph, hide=True)
    seen = sightings(indexes, queries, 256)
    assert len(seen.facts) and (seen.facts != queries.hidden[seen.queries]).all()
    for number in range(12):
        own = queries.pick(slice(number, number + 1))
        opened = own._replace(entities=own.entities.index_fill(0, own.opens, -1))
        links = (nearness_evidence(indexes, q).unpacked() for q in (own, opened))
        torch.testing.assert_close(*links, rtol=0, atol=0)


def test_reasons_add_up_to_the_score():
    indexes, query = visits([*range(30), 10.5])
    source = Nearness([normal(64, 2), normal(16, 2)], {"limit": 64})
    links, totals = source.links(indexes, query).unpacked(), np.zeros(indexes.graph.num_entities)
    for candidate, term, facts, _ in source.reasons(indexes, query):
        assert facts == [candidate - 1]
        totals[candidate] += term
    assert totals == pytest.approx(
        np.bincount(links.candidates, source.terms(links), len(totals)), abs=1e-4
    )


def test_data_without_ordered_columns_has_no_such_source():
    assert Nearness.unfitted(visits(range(9), ordered=())[0]) is None
    assert Nearness.unfitted(Indexes(random_graph([3], 50, 9))) is None
