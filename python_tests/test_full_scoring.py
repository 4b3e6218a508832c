"""Full scoring against the literal way: build every candidate's fact, and apply eq. 10."""

import copy
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from python_tests.ops.oracle import activations, random_graph
from python_tests.training.trainers import PLAIN
from rhkh_ext import ops
from rhkh_ext.data import Facts
from rhkh_ext.errors import UserError
from rhkh_ext.evaluation import KnownAnswers, Ranker, evaluate, full, sweep
from rhkh_ext.graph.batch import Batch, FactTable
from rhkh_ext.models import RHKH
from rhkh_ext.ops import checks
from rhkh_ext.ops.bilinear import SCALE
from rhkh_ext.settings import Settings

ENTITIES = 130


def model_of(device, facts=12, arities=(2, 3, 5), **settings):
    torch.manual_seed(0)
    graph = random_graph(list(arities), facts, ENTITIES)
    model = RHKH(graph, Settings(**PLAIN | {"dim": 24, "filters": 2, **settings})).to(device).eval()
    model.graph = graph.to(device)  # only the tests keep it there
    if model.entity_bias is not None:
        model.entity_bias.data.normal_()
    if model.bilinear is not None:
        model.bilinear.data.normal_()
    return model


def substituted(facts, candidates):
    """Each position's fact with that position given to each of its candidates, as padded rows."""
    rows = torch.as_tensor(facts.padded())[facts.owners, None].repeat(1, candidates.shape[1], 1)
    rows[np.arange(len(rows)), :, 1 + facts.positions] = candidates.cpu()
    return rows.flatten(0, 1)


def literal_scores(model, candidates=None):
    """In float64, for every position of the model's own facts."""
    facts = model.graph.facts
    if candidates is None:
        candidates = torch.arange(ENTITIES).expand(len(facts.entities), -1)
    with ops.use_backend("torch"):
        built = Batch.of(Facts.from_padded(substituted(facts, candidates)), model.graph)
        vectors = model._vectors(model.encode(model.graph), built)
        scores = model.scorer(*vectors, built)
        if model.bilinear is not None:
            scores = scores + literal_bilinear(vectors[0], model.bilinear[built.slots], built)
    scores = scores.view(candidates.shape)
    return scores if model.entity_bias is None else scores + model.entity_bias[candidates]


def literal_bilinear(entities, weights, batch):
    """Each fact's mean of `g^p`, from one term for each ordered pair of its positions."""
    a, b = weights.chunk(2, 1)
    arities, total = batch.offsets.diff().to(entities), 0
    for p, j in itertools.permutations(range(int(arities.max())), 2):
        own, other = ((batch.offsets[:-1] + k).clamp(max=len(entities) - 1) for k in (p, j))
        term = (entities[own] * b[own] * entities[other] * (1 + a[other])).sum(1)
        total = total + term * (arities > max(p, j))
    return SCALE * total / (arities * (arities - 1).sqrt())


def in_float64(model):
    return copy.deepcopy(model).double()


def filtered(model, scores):
    """The scores with -inf wherever the candidate makes one of the model's facts."""
    facts = model.graph.facts
    rows = substituted(facts, torch.arange(ENTITIES).expand(len(scores), -1)).tolist()
    known = set(map(tuple, facts.padded().tolist()))
    is_known = torch.tensor([tuple(row) in known for row in rows]).view(scores.shape)
    return scores.detach().cpu().masked_fill(is_known, -torch.inf)


@given(
    dim=st.sampled_from([3, 4, 13, 24, 37]),
    filters=st.integers(1, 3),
    kernel_size=st.integers(1, 6),
    activation=activations,
    entity_bias=st.booleans(),
    bilinear=st.booleans(),
)
def test_candidate_scores_and_their_gradients(hardware, **settings):
    model = model_of(hardware, 5, (2, 3, 9), **settings)
    exact, batch = in_float64(model), Batch.of(model.graph.facts, model.graph)
    candidates = torch.randint(ENTITIES, (len(batch.entities), 3), device=hardware)
    got = model.candidate_scores(model.encode(model.graph), batch, candidates)
    want = literal_scores(exact, candidates)
    torch.testing.assert_close(got, want.float(), rtol=1e-4, atol=1e-4)
    grads = [
        torch.cat([g.flatten() for g in torch.autograd.grad(s.sin().sum(), [*m.parameters()])])
        for s, m in ((got, model), (want, exact))
    ]
    assert (grads[0] - grads[1]).norm() <= 1e-3 * grads[1].norm()


def test_a_fact_and_its_candidates_share_dropout(hardware):
    model = model_of(hardware, input_dropout=0.3, hidden_dropout=0.3, entity_bias=True).train()
    table, batch = model.encode(model.graph), Batch.of(model.graph.facts, model.graph)
    opened = model.open_facts(table, batch)
    torch.testing.assert_close(opened.scores_of(batch.entities[:, None]), opened.own_scores())
    assert not torch.allclose(model.open_facts(table, batch).own_scores(), opened.own_scores())


def test_the_bilinear_term_is_the_same_in_every_way_of_scoring(hardware):
    model = model_of(hardware, bilinear=True)
    table, batch = model.encode(model.graph), Batch.of(model.graph.facts, model.graph)

    def scores():
        targets = (model.queries(table, batch) * table[batch.entities]).sum(1)
        own = model.open_facts(table, batch).own_scores()[batch.offsets[:-1], 0]
        return torch.stack([model.scores(table, batch), batch.mean_by_fact(targets), own])

    want = literal_bilinear(table[batch.entities], model.bilinear[batch.slots], batch)
    with_term = scores()
    model.bilinear.data.zero_()
    torch.testing.assert_close(with_term - scores(), want.expand(3, -1), rtol=1e-4, atol=1e-4)


def test_fixed_shapes_give_the_same_scores(hardware, monkeypatch):
    model = model_of(hardware, bilinear=True)
    facts, table = model.graph.facts, model.encode(model.graph)
    size, ids = len(facts.entities), torch.arange(len(facts), device=hardware)
    candidates = torch.randint(ENTITIES, (size + 9, 2), device=hardware)
    want = model.candidate_scores(table, Batch.of(facts, model.graph), candidates[:size])
    monkeypatch.setattr(checks, "can_read", lambda _: False)
    padded = FactTable(facts, model.graph).batch(ids, size + 9, padded=True)
    assert len(model.open_facts(table, padded).contexts.images) == (size + 9) * 4
    got = model.candidate_scores(table, padded, candidates)[:size]
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), table) for x in (got, want)))


@pytest.fixture(scope="module", params=["tanh", "relu"])
def reference(request):
    settings = {"activation": request.param, "bilinear": request.param == "relu"}
    model = model_of("cpu", 30, entity_bias=True, loss="bce", **settings)
    with torch.no_grad():
        scores = literal_scores(in_float64(model))
    return model, scores, filtered(model, scores)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_ranks_top_k_and_probabilities(hardware, reference, backend, monkeypatch):
    monkeypatch.setattr(full, "MAX_SCORES", 7 * ENTITIES)
    monkeypatch.setattr(sweep, "TERMS_CHUNK", {"cpu": 1, "cuda": 1})
    model, scores, rivals = copy.deepcopy(reference[0]).to(hardware), *reference[1:]
    facts = model.graph.facts
    known, answers = KnownAnswers(facts, model.graph), torch.tensor(facts.entities)[:, None]
    with ops.use_backend(backend):
        ranker = Ranker(model, model.graph)
        assert ranker.scoring == "full"
        best, worst = ranker.rank(facts, known)
        top_scores, top_ids = ranker.topk(facts, 5, known)[:2]
        logs = ranker.survey(facts).plain.log_probability.float()
    own = scores.gather(1, answers)
    assert (best >= 1 + (rivals > own + 1e-5).sum(1)).all()
    assert (worst <= 1 + (rivals > own - 1e-5).sum(1)).all()
    torch.testing.assert_close(top_scores, rivals.topk(5).values.float())
    torch.testing.assert_close(top_scores, rivals.gather(1, top_ids).float())
    torch.testing.assert_close(logs, scores.log_softmax(1).gather(1, answers)[:, 0].float())


def test_bf16_gives_the_same_ranks_among_ties_and_near_ties(device, monkeypatch):
    monkeypatch.setattr("rhkh_ext.evaluation.ranker.has_fast_bf16", lambda _: True)
    model = model_of(device, layers=0)
    model.entities.data[60:90] = model.entities.data[:30]
    model.entities.data[90:] = model.entities.data[:40] * (1 + 1e-4)
    facts = model.graph.facts
    want = Ranker(model, model.graph, "full", bf16=False).rank(facts)
    assert (want[0] < want[1]).any()
    for cost in (0, sweep.RESCORING_COST):  # never, and sometimes, falling back to float32
        monkeypatch.setattr(sweep, "RESCORING_COST", cost)
        torch.testing.assert_close(Ranker(model, model.graph, "full").rank(facts), want)


@pytest.mark.parametrize(("scoring", "rerank"), [("target", None), ("full", None), ("full", 50)])
def test_top_k_of_given_candidates(hardware, scoring, rerank):
    model = model_of(hardware, entity_bias=True)
    facts, known = model.graph.facts, KnownAnswers(model.graph.facts, model.graph)
    allowed, ranker = torch.randint(12, (9,)), Ranker(model, model.graph, scoring, rerank=rerank)
    scores, ids = ranker.topk(facts, 9, known, candidates=allowed)[:2]
    all_scores, order = Ranker(model, model.graph, scoring).topk(facts, ENTITIES, known)[:2]
    for row in range(len(ids)):
        wanted, found = torch.isin(order[row], allowed) & (order[row] >= 0), ids[row] >= 0
        assert ids[row, found].tolist() == order[row, wanted].tolist()
        torch.testing.assert_close(scores[row, found], all_scores[row, wanted])


def test_open_positions_are_the_queries(hardware):
    model = model_of(hardware)
    facts, ranker = model.graph.facts, Ranker(model, model.graph, "full")
    rows = torch.as_tensor(facts.padded())
    entities = np.where(facts.positions == 1, -1, facts.entities)
    asked = Facts(facts.relations, facts.offsets, entities)
    want = [x[facts.positions == 1] for x in ranker.topk(facts, 3)[:2]]
    torch.testing.assert_close(list(ranker.topk(asked, 3)[:2]), want)
    assert len(want[0]) == len(rows)
    assert ranker.topk(facts[:0], 3)[1].shape == (0, 3)


def test_reranking_orders_the_shortlist_and_keeps_the_rest(hardware, reference):
    model, scores, rivals = copy.deepcopy(reference[0]).to(hardware), *reference[1:]
    facts, depth = model.graph.facts, 60
    known, answers = KnownAnswers(facts, model.graph), torch.tensor(facts.entities)[:, None]
    by_target = Ranker(model, model.graph, "target").rank(facts, known)[0]
    shortlist = Ranker(model, model.graph, "target").topk(facts, depth - 1, known)[1]
    within = 1 + (rivals.gather(1, shortlist) > scores.gather(1, answers)).sum(1)
    assert 0 < (by_target <= depth).sum() < len(by_target)
    ranker = Ranker(model, model.graph, rerank=depth)
    assert torch.equal(ranker.rank(facts, known)[0], within.where(by_target <= depth, by_target))
    assert evaluate(ranker, facts, known)["scoring"] == "target, top 60 re-ranked by full"


def test_refusals(hardware):
    model = model_of(hardware)
    facts = model.graph.facts
    with pytest.raises(UserError, match='needs `scoring="full"`'):
        Ranker(model, model.graph, "target", rerank=5)
    with pytest.raises(UserError, match="empty"):
        Ranker(model, model.graph).topk(facts, 3, candidates=torch.tensor([]))
    with pytest.raises(IndexError, match="outside"):
        Ranker(model, model.graph).topk(facts, 3, candidates=torch.tensor([ENTITIES]))
    model.scorer.projection.data[0, 0] = torch.nan
    with pytest.raises(UserError, match="NaN"):
        Ranker(model, model.graph, "full").rank(facts)
