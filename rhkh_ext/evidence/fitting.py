"""Fits evidence to a model: the sources' weights on train, and their combination on valid."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from threading import Event
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.evaluation import KnownAnswers, Ranker
from rhkh_ext.evidence.combiner import Combiner
from rhkh_ext.evidence.evidence import SOURCES, Evidence
from rhkh_ext.evidence.inductive import GraphRanker
from rhkh_ext.evidence.network import FOLDS
from rhkh_ext.evidence.ranker import HUB_FACTOR, EvidenceRanker
from rhkh_ext.evidence.regression import softmax_regression
from rhkh_ext.evidence.shortlist import Examples, candidate_width, role_count_input, source_scores
from rhkh_ext.evidence.source import Source, can_read_less
from rhkh_ext.evidence.weights import Preview, fit_weights
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import numbered
from rhkh_ext.graph.queries import Queries, query_keys
from rhkh_ext.graph.thinning import thinned
from rhkh_ext.settings import Settings

log = logging.getLogger("rhkh_ext")

FittedOnGraph = tuple[list[Source], Examples | None]

LENGTH, NARROW_LENGTH = 48, 32  # of the shortlist
MAX_QUERIES, MAX_POSITIONS = 40_000, 500_000  # of valid; a query's work grows with its arity
BETA_QUERIES = 2048
MIN_GRAPH_QUERIES = 100  # with fewer, the graph's combiner is not fitted
MAX_HUBS = 4000  # distinct queries; their long shortlists then take about 250 MB
MIN_HUB_QUERIES = 250  # with fewer in a fold of valid, hubs get no combiner of their own
MIN_VALID = 100  # with fewer queries in valid, nothing is fitted on it
ROLE_COUNT_WEIGHT = 0.5  # without valid facts, this alone demotes the wrong kind of entity


def shortlist_length(indexes: Indexes, effort: int = 1) -> int:
    if effort > 1:
        return 2 * LENGTH
    return NARROW_LENGTH if can_read_less(indexes) else LENGTH


def fit_sources(
    indexes: Indexes,
    seed: int,
    stop: Event | None = None,
    effort: int = 1,
    preview: Preview | None = None,
) -> list[Source]:
    """Gives each source that suits the graph, with its weights fitted. It needs no model."""
    sources = [source for kind in SOURCES if (source := kind.unfitted(indexes, effort))]
    fit_weights(indexes, sources, seed, stop, effort, preview)
    return sources


def fit_on_graph(indexes: Indexes, settings: Settings, stop: Event | None = None) -> FittedOnGraph:
    """Gives the fitted sources, and any shortlists that the graph's combiner can learn from."""
    examples: list[Examples] = []

    def collect(sources: Sequence[Source], queries: Queries) -> None:
        # An answer that is in no other fact would be missing from a user's graph.
        queries = queries.pick(indexes.degrees[queries.answers] > 1)
        if queries.size >= MIN_GRAPH_QUERIES:
            ranker = GraphRanker(sources, None, indexes)
            examples.append(ranker.own_examples(queries, shortlist_length(indexes)))

    sources = fit_sources(indexes, settings.seed, stop, settings.evidence_effort, collect)
    return sources, next(iter(examples), None)


def fit_graph_combiner(
    sources: Sequence[Source], examples: Examples | None, slots: int, seed: int
) -> Combiner:
    """Fits the combiner for queries that go without the model. See inductive.py."""
    if examples is None:
        return Combiner.unfitted(candidate_width(sources), LENGTH)
    return Combiner.fitted(examples, slots, seed)


def fit_evidence(
    ranker: Ranker,
    indexes: Indexes,
    valid: Facts,
    known: KnownAnswers,
    started: Future[FittedOnGraph] | None = None,
) -> tuple[Evidence | None, dict[str, Any]]:
    """Gives evidence for the ranker's model unless its settings turn that off, and a record.

    `known` must hold no test fact. `started` is a call of `fit_on_graph` that is under way.
    """
    settings, start = ranker.model.settings, time.perf_counter()
    if settings.evidence == "off":
        return None, {"beta": 0.0, "path_beta": 0.0, "peer_beta": 0.0}
    sources, examples = started.result() if started else fit_on_graph(indexes, settings)
    evidence = Evidence(sources, torch.tensor([s.beta for s in sources], dtype=torch.float64))
    combined = EvidenceRanker(ranker, evidence, indexes, valid)
    fit_combiners(combined, valid, known, settings.seed)
    evidence.graph_combiner = fit_graph_combiner(
        sources, examples, ranker.graph.num_slots, settings.seed
    )
    betas = dict(zip((source.name for source in sources), evidence.betas.tolist(), strict=True))
    seconds, is_fitted = time.perf_counter() - start, _is_enough(valid)
    log.info("evidence: %s  %.2f s", ", ".join(f"{k} × {v:.2f}" for k, v in betas.items()), seconds)
    if not is_fitted:
        log.warning(
            "valid has %d fact(s), too few to fit the combiner: "
            "evidence has fixed weights, and probabilities are not calibrated",
            len(valid),
        )
    named = {"beta": "overlaps", "path_beta": "paths", "peer_beta": "peers"}
    record = {key: betas.get(name, 0.0) for key, name in named.items()}
    return evidence, record | {"betas": betas, "calibrated": is_fitted, "seconds": seconds}


def fit_combiners(ranker: EvidenceRanker, valid: Facts, known: KnownAnswers, seed: int) -> None:
    """Chooses the betas of the ranker's evidence, and then fits the networks to its shortlists."""
    evidence, effort = ranker.evidence, ranker.model.settings.evidence_effort
    length = shortlist_length(ranker.indexes, effort)
    if not _is_enough(valid):
        combiner = Combiner.unfitted(candidate_width(evidence.sources), LENGTH)
        for weights in combiner.networks.weights:
            linear = combiner.networks.parts(weights)["linear"]
            linear[role_count_input(len(evidence.sources))] = ROLE_COUNT_WEIGHT
        evidence.combiner = combiner
        return

    random = np.random.default_rng(seed)
    order = random.permutation(len(valid))
    arities = valid.arities[order]
    is_used = (arities.cumsum() <= MAX_QUERIES) & ((arities**2).cumsum() <= MAX_POSITIONS)
    is_used[np.unique(order % FOLDS, return_index=True)[1]] = True  # no fold may be empty
    order = order[is_used]

    def examples(places: Ids, length: int) -> Examples:
        collect = partial(ranker.examples, length=length, folds=folds[places])
        return Examples.joined(ranker.map(collect, facts, known, places))

    facts = valid[order]
    if share := ranker.model.settings.role_dropout:  # the combiner must also see rows with gaps
        again = order[: math.ceil(2 * share * len(order))]
        facts = Facts.concatenate([facts, thinned(valid[again], ranker.graph, 1, random)])
        order = np.concatenate([order, again])
    places, folds = np.arange(len(facts.entities)), torch.tensor(order[facts.owners] % FOLDS)
    evidence.betas = _best_betas(examples(places[:BETA_QUERIES], length), evidence.betas)
    slots = ranker.graph.num_slots
    evidence.combiner = Combiner.fitted(examples(places, length), slots, seed, effort)
    keys = query_keys(facts, ranker.graph)
    hubs = places[ranker.is_hub(keys).numpy()]
    hubs = hubs[numbered(keys[hubs])[0].numpy() < MAX_HUBS]
    if folds[hubs].bincount(minlength=FOLDS).min() >= MIN_HUB_QUERIES:
        length = HUB_FACTOR * shortlist_length(ranker.indexes)  # a longer one is no better
        evidence.hub_combiner = evidence.combiner._replace(length=length)
        evidence.hub_combiner = evidence.hub_combiner.tuned(examples(hubs, length), seed)


def _is_enough(valid: Facts) -> bool:
    """Each fold needs a fact of its own, however many queries one wide row gives."""
    return len(valid.entities) >= MIN_VALID and len(valid) >= FOLDS


def _best_betas(examples: Examples, start: Tensor) -> Tensor:
    """Minimises the cross-entropy of the first scores. The model's scores get a temperature of
    their own, and the betas are given relative to it."""
    labels = examples.labels.pick(examples.labels.is_answer.any(1))
    sample, is_counted = examples.shortlist.pick(labels.owners), labels.is_answer | labels.is_rival
    sums = source_scores(sample.candidates, len(start)).double()
    alone = (sample.scores - sums @ start).where(is_counted, 0)
    inputs = torch.cat([alone[..., None], sums], 2)
    base, answers = torch.where(is_counted, 0, -torch.inf), labels.is_answer.byte().argmax(1)
    weights = softmax_regression(base, inputs, answers, torch.cat([start.new_ones(1), start]), 10)
    return (weights[1:] / weights[0].clamp(min=0.05)).clamp(min=0)
