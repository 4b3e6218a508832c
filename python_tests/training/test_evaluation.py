import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from python_tests.ops.oracle import random_graph
from python_tests.training.trainers import small_data, trainer
from rhkh_ext import Facts, ops
from rhkh_ext.errors import UserError
from rhkh_ext.evaluation import KnownAnswers, Ranker, evaluate
from rhkh_ext.graph import answers as known
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.queries import query_keys


def rows_of(facts):
    return [tuple(int(x) for x in row if x >= 0) for row in facts.padded()]


def completions(row, position, everything):
    place = 1 + position
    open_row = row[:place] + row[place + 1 :]
    return {other[place] for other in everything if other[:place] + other[place + 1 :] == open_row}


@given(
    arities=st.lists(st.integers(2, 5), min_size=1, max_size=3),
    facts=st.integers(0, 60),
    most=st.sampled_from([5, 10**6]),
)
def test_known_answers_are_the_other_completions(hardware, monkeypatch, arities, facts, most):
    monkeypatch.setattr(known, "IDS_CHUNK", most)
    graph = random_graph(arities, facts, 5, device=hardware)
    keys, index, found = query_keys(graph.facts, graph), KnownAnswers(graph.facts, graph), []
    for rows in index.chunks(keys):
        offsets, ids = index.answers(keys[rows])
        assert rows.start == len(found)
        found += [set(part.tolist()) for part in ids.split(offsets.diff().tolist())]
    everything = rows_of(graph.facts)
    expected = [completions(row, p, everything) for row in everything for p in range(len(row) - 1)]
    assert found == expected


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_metrics_equal_a_plain_filtered_ranking(hardware, backend):
    data, run = small_data(), trainer(hardware)
    facts, model = data.test[:30], run.model.eval()
    everything = rows_of(data.train) + rows_of(data.valid) + rows_of(data.test)
    table = model.encode(run.graph)
    scores = iter(model.queries(table, Batch.of(facts, run.graph)) @ table.T)
    ranks = []
    for row in rows_of(facts):
        for position, answer in enumerate(row[1:]):
            score = next(scores)
            rivals = set(torch.nonzero(score > score[answer])[:, 0].tolist())
            ranks.append(1 + len(rivals - completions(row, position, everything)))
    ranks = np.array(ranks)

    with ops.use_backend(backend):
        got = evaluate(
            Ranker(model, run.graph),
            facts,
            KnownAnswers(Facts.concatenate([*data.splits.values()]), run.graph),
        )
    assert got["queries"] == len(ranks)
    assert got["mrr"] == pytest.approx((1 / ranks).mean())
    assert got["mean_rank"] == pytest.approx(ranks.mean())
    assert got["hits@10"] == pytest.approx((ranks <= 10).mean())
    groups = {
        "by_arity": facts.arities[facts.owners],
        "by_position": facts.positions,
        "by_relation": np.array(data.vocabulary.relations)[facts.relations[facts.owners]],
    }
    for name, keys in groups.items():
        expected = {str(key): ranks[keys == key].mean() for key in keys}
        assert {key: part["mean_rank"] for key, part in got[name].items()} == pytest.approx(
            expected
        )


@pytest.mark.parametrize(
    ("ties", "rank"), [("optimistic", 1), ("realistic", 128.5), ("pessimistic", 256)]
)
def test_constant_scores_rank_by_the_tie_rule(hardware, ties, rank):
    run = trainer(hardware)
    model, fact = run.model, small_data().test[:1]
    model.roles.data.zero_()
    metrics = evaluate(Ranker(model, run.graph), fact, KnownAnswers(fact, run.graph), ties=ties)
    assert metrics["mean_rank"] == rank


def test_a_nan_weight_is_an_error(hardware):
    run = trainer(hardware)
    run.model.scorer.filters.data[0, 0, 0] = torch.nan
    with pytest.raises(UserError, match="NaN"):
        evaluate(Ranker(run.model, run.graph), small_data().test, run.known)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_query_gets_the_same_answer_alone_or_among_others(hardware, backend):
    facts = small_data().train[:900]
    facts.entities[facts.offsets[1:] - 1] = -1
    with ops.use_backend(backend):
        run = trainer(hardware)
        ranker = Ranker(run.model, run.graph)
        together, alone = ranker.topk(facts, 5), ranker.topk(facts[850:851], 5)
    torch.testing.assert_close([x[850:851] for x in together], list(alone), rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("scoring", ["target", "full"])
def test_torchs_precision_switches_do_not_reach_a_score(hardware, backend, scoring):
    run = trainer(hardware, dim=64)
    model, facts = run.model, small_data().test[:2]
    vectors = model.entities.detach()

    def scores():
        with ops.use_backend(backend):
            return *Ranker(model, run.graph, scoring).topk(facts, 5), *ops.topk(vectors, vectors, 5)

    exact = scores()
    torch.set_float32_matmul_precision("medium")
    try:
        rounded_product = vectors @ vectors.T
        torch.testing.assert_close(scores(), exact, rtol=0, atol=0)
        assert torch.equal(vectors @ vectors.T, rounded_product)  # the user's choice is back
    finally:
        torch.set_float32_matmul_precision("highest")
