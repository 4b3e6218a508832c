"""On binary facts and the same weights, our filtered ranks are PyKEEN's."""

import numpy as np
import pytest
import torch

from python_tests.models.cases import build, random_facts
from rhkh_ext import Facts
from rhkh_ext.data import distinct
from rhkh_ext.evaluation import TIES, KnownAnswers, Ranker, evaluate

ENTITIES, RELATIONS, DIM = 40, 3, 6


def triples(facts):
    return torch.from_numpy(facts.padded()[:, [1, 0, 2]])


def test_ranks_and_metrics_equal_pykeens(tmp_path, monkeypatch):
    monkeypatch.setenv("PYSTOW_HOME", str(tmp_path))
    evaluator = pytest.importorskip("pykeen.evaluation").RankBasedEvaluator(clear_on_finalize=False)
    from pykeen.models import DistMult
    from pykeen.triples import CoreTriplesFactory

    facts = distinct(random_facts(600, ENTITIES, [2] * RELATIONS))
    train, valid, test = facts[:400], facts[400:450], facts[450:]
    ours, _ = build("m-distmult", train, ENTITIES, dim=DIM)
    factory = CoreTriplesFactory.create(triples(train), ENTITIES, RELATIONS)
    theirs = DistMult(triples_factory=factory, embedding_dim=DIM, random_seed=0)
    tables = [*theirs.entity_representations, *theirs.relation_representations]
    with torch.no_grad():
        for parameter, table in zip((ours.entities, ours.relations), tables, strict=True):
            parameter.copy_(torch.randint(-2, 3, parameter.shape))  # exact sums, and many ties
            next(table.parameters()).copy_(parameter)

    filters = [triples(train), triples(valid)]
    result = evaluator.evaluate(
        theirs, triples(test), len(test), additional_filter_triples=filters, use_tqdm=False
    )
    known = KnownAnswers(Facts.concatenate([train, valid, test]), ours.graph)
    best, worst = Ranker(ours, ours.graph).rank(test, known)
    assert (best < worst).any()
    for ties, ranks in ("optimistic", best), ("pessimistic", worst):
        for position, side in enumerate(["head", "tail"]):
            assert (
                ranks[position::2].tolist() == np.concatenate(evaluator.ranks[side, ties]).tolist()
            )

    keys = {"mrr": "mrr", "mean_rank": "mr", **{f"hits@{k}": f"hits@{k}" for k in (1, 3, 10)}}
    for ties in TIES:
        metrics = evaluate(Ranker(ours, ours.graph), test, known, ties=ties)
        for key, their_key in keys.items():
            assert metrics[key] == pytest.approx(result.get_metric(f"both.{ties}.{their_key}"))
