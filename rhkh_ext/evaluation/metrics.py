"""MRR, mean rank, hits and calibration: overall, and by arity, column and relation."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.distributed import ONE_PROCESS, ProcessGroup
from rhkh_ext.errors import UserError
from rhkh_ext.evaluation.guessing import frequent_is_right
from rhkh_ext.evaluation.positions import column_names, places_at, position_numbers
from rhkh_ext.evaluation.ranker import Ranker
from rhkh_ext.graph.answers import KnownAnswers
from rhkh_ext.ops.survey import Standing, Survey

Floats = NDArray[np.float64]

# Each rule puts a tied answer this far along, from its best possible rank to its worst.
TIES = {"realistic": 0.5, "optimistic": 0.0, "pessimistic": 1.0}
# With fewer facts than this, the standard error of an MRR is above about 0.05.
MIN_FACTS = 50
BINS = 10
_SCORES_CHUNK = 1 << 22
THRESHOLDS = (0.5, 0.7, 0.9, 0.99)


def mean_reciprocal_rank(
    ranker: Ranker, facts: Facts, known: KnownAnswers, group: ProcessGroup = ONE_PROCESS
) -> float:
    """Gives `evaluate`'s MRR alone, which takes less time."""
    shares = group.gather(ranker.rank(facts[group.share(len(facts))], known))
    best, worst = (np.concatenate(bounds) for bounds in zip(*shares, strict=True))
    return float((2 / (best + worst)).mean())


def evaluate(
    ranker: Ranker,
    facts: Facts,
    known: KnownAnswers,
    *,
    ties: str = "realistic",
    positions: Sequence[int | str] | None = None,
    candidates: Tensor | None = None,
    thresholds: Sequence[float] = THRESHOLDS,
    group: ProcessGroup = ONE_PROCESS,
) -> dict[str, Any]:
    """Ranks the positions of `facts` against all entities, less the other `known` answers."""
    if ties not in TIES:
        raise UserError(f"unknown tie rule {ties!r}: choose from {', '.join(TIES)}")
    if len(facts) == 0:
        raise UserError("there are no facts to evaluate")
    graph, start = ranker.graph, time.perf_counter()
    places = places_at(positions, facts, graph)
    if candidates is not None:
        places = places[np.isin(facts.entities[places], candidates.numpy())]
        if not len(places):
            raise UserError("no position to rank holds one of the `candidates`")
    share = group.share(len(facts))
    first, end = facts.offsets[[share.start, share.stop]]
    own = places[(places >= first) & (places < end)] - first
    if candidates is None:
        found = ranker.survey(facts[share], known, places=own, rounded=True)
    else:
        found = survey_among(ranker, facts[share], known, own, candidates)
    found = Survey.joined(group.gather(found))
    seconds = time.perf_counter() - start

    owners, names = facts.owners[places], graph.vocabulary
    unseen = graph.degrees.cpu().numpy()[facts.entities] == 0
    columns, column_ids = column_names(facts, graph)
    breakdowns: dict[str, tuple[Ids, Callable[[int], str]]] = {
        "by_arity": (facts.arities[owners], str),
        "by_position": (position_numbers(facts, graph)[places], str),
        "by_column": (column_ids[places], columns.__getitem__),
        "by_relation": (facts.relations[owners], names.relations.__getitem__ if names else str),
    }
    ranked = np.unique(owners)
    guessed = frequent_is_right(graph, facts, places, known, candidates)
    about = {
        "most_frequent": float(guessed.mean()),
        "scoring": ranker.scoring,
        "ties": ties,
        "seconds": seconds,
        "facts": len(ranked),
        "too_few_facts": len(ranked) < MIN_FACTS,
        "facts_with_unseen_entities": len(np.intersect1d(facts.owners[unseen], ranked)),
    }

    def result_of(standing: Standing, evidence: bool) -> dict[str, Any]:
        ranks = (standing.best + TIES[ties] * (standing.worst - standing.best).double()).numpy()
        parts = {name: _by(groups, ranks, label) for name, (groups, label) in breakdowns.items()}
        for name, result in parts["by_column"].items():
            is_own = column_ids[places] == columns.index(name)
            result["most_frequent"] = float(guessed[is_own].mean())
        return {
            **summarise(ranks),
            **calibration(standing, thresholds),
            "evidence": evidence,
            **about,
            **parts,
        }

    result = result_of(found.shifted, ranker.uses_evidence)
    if ranker.uses_evidence:
        result["without_evidence"] = result_of(found.plain, False)
    return result


def survey_among(
    ranker: Ranker, facts: Facts, known: KnownAnswers, places: Ids, candidates: Tensor
) -> Survey:
    """Gives what `Ranker.survey` would if there were no entities but `candidates`."""
    parts, size = [], len(candidates)
    for some in np.array_split(places, 1 + len(places) * size // _SCORES_CHUNK):
        standings = []
        for each in dict.fromkeys([ranker, ranker.alone]):
            # Each answer is known, so the list holds only its rivals.
            rivals, _, _, own = each.topk(facts, size, known, candidates=candidates, places=some)
            best, worst = (1 + beats(rivals, own[:, None]).sum(1) for beats in (torch.gt, torch.ge))
            standings.append(Standing(best, worst, own, rivals[:, 0], rivals.logsumexp(1)))
        nothing = torch.empty(len(some), 0)
        parts.append(Survey.of(standings[0], standings[-1], nothing, nothing))
    return Survey.joined(parts)


def summarise(ranks: Floats) -> dict[str, Any]:
    return {
        "mrr": float((1 / ranks).mean()),
        "mean_rank": float(ranks.mean()),
        **{f"hits@{k}": float((ranks <= k).mean()) for k in (1, 3, 10)},
        "queries": len(ranks),
    }


def calibration(standing: Standing, thresholds: Sequence[float]) -> dict[str, Any]:
    """Compares the probability of each query's top answer with how often that answer is right."""
    chances = standing.confidence.numpy()
    right = torch.where(standing.best == 1, 1 / standing.worst.double(), 0).numpy()  # ties split 1
    which = np.minimum((chances * BINS).astype(int), BINS - 1)
    bins = [
        {
            "probability": float(chances[inside].mean()),
            "right": float(right[inside].mean()),
            "queries": int(inside.sum()),
        }
        for inside in (which == number for number in np.unique(which))
    ]
    error = math.fsum(abs(b["probability"] - b["right"]) * b["queries"] for b in bins) / len(right)
    at_thresholds = {
        f"{threshold:g}": {
            "precision": float(right[sure].mean()) if sure.any() else None,
            "coverage": float(sure.mean()),
        }
        for threshold in sorted(set(thresholds))
        for sure in [chances >= threshold]
    }
    return {"calibration_error": error, "calibration": bins, "by_threshold": at_thresholds}


def _by(groups: Ids, ranks: Floats, name_of: Callable[[int], str]) -> dict[str, Any]:
    order = np.argsort(groups, kind="stable")
    values, starts = np.unique(groups[order], return_index=True)
    parts = np.split(ranks[order], starts[1:])
    return {name_of(int(v)): summarise(part) for v, part in zip(values, parts, strict=True)}
