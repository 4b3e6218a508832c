"""MRR, mean rank and hits: overall and by arity, position and relation."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.distributed import ONE_PROCESS, ProcessGroup
from rhkh_ext.errors import UserError
from rhkh_ext.evaluation.ranker import Ranker
from rhkh_ext.graph.answers import KnownAnswers

# How far a rank lies from the best among its ties towards the worst.
TIES = {"realistic": 0.5, "optimistic": 0.0, "pessimistic": 1.0}
# With fewer facts than this, the standard error of an MRR is above about 0.05.
MIN_FACTS = 50


def evaluate(
    ranker: Ranker,
    facts: Facts,
    known: KnownAnswers,
    *,
    ties: str = "realistic",
    relation_names: Sequence[str] | None = None,
    group: ProcessGroup = ONE_PROCESS,
) -> dict[str, Any]:
    """Ranks every position of `facts` against all entities, less the other `known` answers."""
    if ties not in TIES:
        raise UserError(f"unknown tie rule {ties!r}: choose from {', '.join(TIES)}")
    if len(facts) == 0:
        raise UserError("there are no facts to evaluate")
    start = time.perf_counter()
    shares = group.gather(ranker.rank(facts[group.share(len(facts))], known))
    best, worst = (np.concatenate(bounds) for bounds in zip(*shares, strict=True))
    seconds = time.perf_counter() - start
    ranks, owners = best + TIES[ties] * (worst - best), facts.owners
    unseen = ranker.graph.degrees.cpu().numpy()[facts.entities] == 0
    name_of = str if relation_names is None else relation_names.__getitem__
    result = {
        **summarise(ranks),
        "evidence": ranker.evidence is not None,
        "scoring": ranker.scoring,
        "ties": ties,
        "seconds": seconds,
        "facts": len(facts),
        "facts_with_unseen_entities": len(np.unique(owners[unseen])),
        "by_arity": _by(facts.arities[owners], ranks, str),
        "by_position": _by(facts.positions, ranks, str),
        "by_relation": _by(facts.relations[owners], ranks, name_of),
    }
    if ranker.evidence is not None:
        own = evaluate(ranker.with_evidence(None), facts, known, ties=ties, group=group)
        result["without_evidence"] = {k: own[k] for k in (*summarise(ranks), "seconds", "by_arity")}
    return result


def summarise(ranks: NDArray[np.float64]) -> dict[str, Any]:
    return {
        "mrr": float((1 / ranks).mean()),
        "mean_rank": float(ranks.mean()),
        **{f"hits@{k}": float((ranks <= k).mean()) for k in (1, 3, 10)},
        "queries": len(ranks),
    }


def _by(groups: Ids, ranks: NDArray[np.float64], name_of: Callable[[int], str]) -> dict[str, Any]:
    order = np.argsort(groups, kind="stable")
    values, starts = np.unique(groups[order], return_index=True)
    parts = np.split(ranks[order], starts[1:])
    return {name_of(int(v)): summarise(part) for v, part in zip(values, parts, strict=True)}
