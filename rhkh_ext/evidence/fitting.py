"""Fits evidence to a model: its weights on train, then the strength of each source on valid."""

from __future__ import annotations

import logging
import math
import time
from typing import Any

from torch import Tensor

from rhkh_ext.data.facts import Facts
from rhkh_ext.evaluation import KnownAnswers, Ranker
from rhkh_ext.evidence.evidence import Betas, Evidence
from rhkh_ext.evidence.weights import fit_weights

log = logging.getLogger("rhkh_ext")

BETAS = (
    0.0,
    0.02,
    0.05,
    0.1,
    0.15,
    0.2,
    0.3,
    0.4,
    0.5,
    0.65,
    0.8,
    1.0,
    1.4,
    2.0,
    3.0,
    4.0,
    6.0,
    9.0,
)
UNVALIDATED = Betas(0.5, 0.4, 2.0)
NOTHING = Betas(0.0, 0.0, 0.0)
MAX_POSITIONS = 500_000  # in all of valid's queries, whose work grows with their arity


def fit_evidence(
    ranker: Ranker, valid: Facts, known: KnownAnswers
) -> tuple[Evidence | None, dict[str, Any]]:
    """Evidence for the ranker's model, if its `evidence` setting keeps any, and a record."""
    settings, start = ranker.model.settings, time.perf_counter()
    forced = settings.evidence == "on"
    if settings.evidence == "off" or not (forced or len(valid)):
        return None, NOTHING._asdict()
    evidence, gain = fit_weights(ranker.graph, settings.seed), None
    if len(valid):
        evidence.betas = Betas(1.0, 1.0, 1.0)
        valid = valid[: 1 + int((valid.arities**2).cumsum().searchsorted(MAX_POSITIONS))]
        evidence.betas, gain = choose_betas(ranker.margins(valid, known, evidence), forced)
    else:
        evidence.betas = UNVALIDATED
    seconds, is_kept = time.perf_counter() - start, evidence.betas != NOTHING
    outcome = "overlaps × {}, paths × {}, peers × {}".format(*evidence.betas)
    outcome = outcome if is_kept else "no gain on valid, so it is left out"
    log.info("evidence: %s  %.2f s", outcome, seconds)
    record = evidence.betas._asdict() | {"valid_gain": gain, "seconds": seconds}
    return evidence if is_kept else None, record


def choose_betas(margins: Tensor, forced: bool) -> tuple[Betas, float]:
    """The best of `BETAS` for each source in turn, given `Ranker.margins`, and the gain in MRR.

    Paths and peers are each left out unless they gain more than one standard error. So is all
    evidence, unless it is `forced`.
    """
    model, *sources = margins.movedim(2, 0).contiguous()

    def reciprocals(betas: Betas) -> Tensor:
        totals = model.clone()
        for beta, source in zip(betas, sources, strict=True):
            totals.add_(source, alpha=beta)
        return 1 / (1 + (totals.sign_().sum(1).double() + totals.shape[1]) / 2)  # a tie is a half

    def climb(betas: Betas, names: tuple[str, ...]) -> Betas:
        for name in names * 3:
            choices = (betas._replace(**{name: b}) for b in BETAS[name == "beta" :])
            betas = max(choices, key=lambda choice: float(reciprocals(choice).sum()))
        return betas

    def is_better(betas: Betas, rival: Betas) -> bool:
        gains = reciprocals(betas) - reciprocals(rival)
        return bool(gains.mean() > gains.std(correction=0) / math.sqrt(len(gains)))

    names: tuple[str, ...] = Betas._fields
    best = climb(NOTHING, names)
    for name in Betas._fields[1:]:
        rest = tuple(other for other in names if other != name)
        rival = climb(best._replace(**{name: 0.0}), rest)
        if not is_better(best, rival):
            best, names = rival, rest
    if not (forced or is_better(best, NOTHING)):
        return NOTHING, 0.0
    return best, float((reciprocals(best) - reciprocals(NOTHING)).mean())
