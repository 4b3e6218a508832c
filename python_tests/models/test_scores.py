"""The fast paths against each model's formula, one candidate fact at a time."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from python_tests.models.cases import (
    ENTITIES,
    build,
    every_model,
    random_facts,
    shaken,
    target_scores,
)
from python_tests.models.formulas import DISTANCES, FORMULAS, r_simple_queries
from rhkh_ext import Batch, Facts, Hypergraph, Model, UserError
from rhkh_ext.evaluation import Ranker
from rhkh_ext.models.hype import HypE

CLOSE = {"rtol": 1e-3, "atol": 1e-4}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def queries_of(model, table):
    """Each query's relation, its fact's vectors and its position."""
    for relation, *row in model.graph.facts.padded().tolist():
        vectors = [table[entity] for entity in row if entity >= 0]
        for position in range(len(vectors)):
            yield relation, vectors, position


def check_against_formula(name, model, batch):
    table = shaken(model).encode(model.graph)
    expected = torch.tensor(
        [
            [FORMULAS[name](model, r, [*vectors[:p], c, *vectors[p + 1 :]]) for c in table]
            for r, vectors, p in queries_of(model, table)
        ]
    )
    everyone = torch.arange(len(table)).expand(len(expected), -1)
    assert_close(model.candidate_scores(table, batch, everyone), expected, **CLOSE)
    own = expected.gather(1, batch.entities[:, None])[batch.offsets[:-1], 0]
    assert_close(model.scores(table, batch), own, **CLOSE)

    # Ranking drops a constant for each query, and squares a distance.
    actual, expected = (
        target_scores(model, batch),
        -(expected**2) if name in DISTANCES else expected,
    )
    assert_close(actual - actual[:, :1], expected - expected[:, :1], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("layers", [0, 1])
@pytest.mark.parametrize("name", FORMULAS)
def test_all_entity_scores_equal_scoring_every_candidate_fact(name, layers):
    check_against_formula(name, *build(name, random_facts(4), layers=layers, entity_bias=False))


@pytest.mark.parametrize(("length", "stride"), [(1, 2), (3, 1), (5, 2), (2, 5), (12, 3)])
def test_hype_with_overlapping_and_spaced_windows(length, stride):
    model, batch = build("hype", random_facts(2), kernel_size=length, stride=stride, filters=3)
    check_against_formula("hype", model, batch)


def test_hype_refuses_a_filter_longer_than_its_vectors():
    with pytest.raises(UserError, match="at most dim"):
        build("hype", kernel_size=13)


def hype_as_simple(arity=2, **changes):
    graph = Hypergraph(random_facts(6, arities=[arity]), ENTITIES)
    settings = HypE.Settings(layers=0, dim=12, kernel_size=2, start="simple").replace(changes)
    return HypE(graph, settings).eval(), graph


def test_hype_can_start_as_simple():
    model, graph = hype_as_simple()
    relations, heads, tails = torch.as_tensor(graph.facts.padded()).T
    as_head, as_tail = model.entities[:, 0::2], model.entities[:, 1::2]
    forward, backward = model.relations[relations].chunk(2, 1)
    simple = forward * as_head[heads] * as_tail[tails] + backward * as_tail[heads] * as_head[tails]
    scores = model.scores(model.encode(graph), Batch.of(graph.facts, graph))
    assert_close(scores, simple.sum(1), rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize(
    "change", [{"arity": 3}, {"dim": 13}, {"filters": 3}, {"kernel_size": 1}, {"stride": 1}]
)
def test_hype_refuses_to_start_as_simple_in_another_shape(change):
    with pytest.raises(UserError, match="needs binary facts"):
        hype_as_simple(**change)


def test_m_transh_with_more_relations_than_one_group_holds():
    model, batch = build("m-transh", random_facts(9, arities=[2] * 9), dim=2)
    assert len(list(model.targets(model.encode(model.graph), batch))) == 3
    check_against_formula("m-transh", model, batch)


def test_r_simple_fits_an_auxiliary_entity_to_each_query():
    model, batch = build("r-simple", random_facts(4))
    table = shaken(model).encode(model.graph)
    expected = [r_simple_queries(model, *query, table) for query in queries_of(model, table)]
    assert_close(target_scores(model, batch), torch.stack(expected), **CLOSE)


def test_r_simple_takes_no_users_batch_for_its_training_facts():
    model, _ = build("r-simple", input_dropout=0, hidden_dropout=0)
    table, batch = shaken(model).encode(model.graph), Batch.of(model.graph.facts[5:], model.graph)
    assert_close(model.train().scores(table, batch), model.eval().scores(table, batch))


def test_a_facts_score_includes_its_entities_bias():
    model, batch = build("rhkh", entity_bias=True)
    table = shaken(model).encode(model.graph)
    assert_close(model.scores(table, batch), Model.scores(model, table, batch), **CLOSE)


def test_r_simple_trains_the_auxiliary_entities_of_the_batchs_long_facts():
    model, batch = build("r-simple")
    with torch.enable_grad():
        model.train().scores(model.encode(model.graph), batch).sum().backward()
    assert model.auxiliaries.grad[:-1].any(1).tolist() == (batch.offsets.diff() > 2).tolist()


@every_model
def test_a_query_does_not_see_its_answer(name):
    model, batch = build(name)
    expected, facts = target_scores(shaken(model), batch), model.graph.facts
    hidden = facts.entities.copy()
    asked = facts.offsets[:-1] + range(len(facts)) % facts.arities
    hidden[asked] = -1
    opened = Batch.of(Facts(facts.relations, facts.offsets, hidden), model.graph)
    asked = torch.from_numpy(asked)
    assert_close(target_scores(model, opened._replace(asked=asked)), expected[asked], **CLOSE)


@every_model
def test_no_facts_give_no_ranks(name):
    model, _ = build(name)
    assert [len(bound) for bound in Ranker(model, model.graph).rank(model.graph.facts[:0])] == [
        0,
        0,
    ]


def test_hype_separates_any_set_of_facts():
    """The construction in the appendix of the HypE paper."""
    known = random_facts(9, entities=4, arities=[2, 3, 3])
    true = sorted(set(map(tuple, known.padded().tolist())))
    count, width = len(true), 3
    sizes = {"dim": count * width, "filters": 1, "kernel_size": width, "stride": width}
    model, _ = build("hype", known, entities=4, **sizes)
    for parameter in model.parameters():
        parameter.zero_()
    for index, (relation, *entities) in enumerate(true):
        model.relations[relation, index] = 1
        for position, entity in enumerate(entities[: model.graph.arities[relation]]):
            model.entities[entity, index * width + position] = 1
    model.filters[:, 0] = torch.eye(width)
    model.projection[:, :count] = torch.eye(count)

    rows = [
        (relation, *entities, *[-1] * (width - arity))
        for relation, arity in enumerate(model.graph.arities)
        for entities in itertools.product(range(4), repeat=arity)
    ]
    scores = model.scores(model.encode(model.graph), Batch.of(Facts.from_padded(rows), model.graph))
    assert scores.tolist() == [float(row in true) for row in rows]


@pytest.mark.parametrize("name", ["hype", "m-cp", "m-transh", "r-simple", "n-transe"])
def test_entity_bias_moves_a_candidates_score(name):
    model, batch = build(name, entity_bias=True)
    before = target_scores(model, batch)
    model.entity_bias += torch.arange(ENTITIES)
    moved = target_scores(model, batch) - before
    assert_close(moved, model.entity_bias.expand_as(moved), **CLOSE)
