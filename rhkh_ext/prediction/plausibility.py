"""How plausible whole facts are, on a scale that compares across relations and arities.

A fact is weighed against the chance that one of its cells was replaced at random. The odds of that
are the mean over cells of `q / p`, where `p` is the cell's probability given the others and `q` is
its chance as a random value of its column. So a cell that is always hard to guess, such as a date,
counts for little. In a table, a tally gives a second opinion on those odds. If other relations
exclude the fact's own, its probability among those is also a factor.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data import Dataset, Facts
from rhkh_ext.data.facts import Ids
from rhkh_ext.graph.queries import Queries
from rhkh_ext.prediction.cells import Cells
from rhkh_ext.prediction.judge import Judge, log_sums_by
from rhkh_ext.prediction.listing import Listing
from rhkh_ext.prediction.relations import Relations, best_of
from rhkh_ext.prediction.tallies import Tally

UNIFORM = 0.5  # this share of wrong values ignores how frequent each value is
MAX_LIFT = 10  # but a mistake gives no value more than this many times its share
TYPOS = 0.03  # the share of wrong cells that hold a name which their column hardly ever has
RARE, FLOOR = 1e-3, 0.5  # a value with a share below the first gets the second times that share


def plausibility(relations: Relations, facts: Facts, rows: Ids, data: Dataset) -> Listing:
    judge, starts = relations.judge, facts.offsets[:-1]
    indexes, owners = judge.indexes, torch.from_numpy(facts.owners)
    near = indexes.graph.with_stand_ins(facts)
    asked, logs, ranks, _ = judge.positions(near, rival_answers=True)
    cells, odds = Cells(judge, data), _error_odds(judge, asked, logs)
    for some, tally, _, given, own in cells.tallied(near, asked):
        odds[some] += tally.coverage(given) / 2 * (_tally_odds(tally, given, own) - odds[some])
    relation_logs, likeliest = relations.among_rivals(near)
    total = log_sums_by(owners, odds, len(facts)) - torch.from_numpy(np.log(facts.arities))
    score = torch.nn.functional.logsigmoid(-total) + relation_logs

    worst = best_of(facts.owners, odds.numpy())
    ids = cells.likeliest(near, worst)[0].numpy()
    is_unseen = indexes.degrees.numpy()[facts.entities] == 0
    is_unseen |= ~np.isin(facts.relations, indexes.graph.facts.relations)[facts.owners]
    values = {
        "score": score.float().numpy(),
        "worst_rank": np.maximum.reduceat(ranks.numpy(), starts),
        "worst_position": worst - starts,
        "worst_entity": facts.entities[worst],
        "suggestion": np.where(ids[:, 0] == facts.entities[worst], ids[:, 1], ids[:, 0]),
        "likelier_relation": np.where(likeliest == facts.relations, -1, likeliest),
        "known_in": data.split_of(facts),
        "row": rows,
        "unseen": np.logical_or.reduceat(is_unseen, starts),
    }
    return Listing(data.vocabulary, facts, values, np.arange(len(facts)))


def _error_odds(judge: Judge, asked: Queries, logs: Tensor) -> Tensor:
    """Gives `log(q / p)` for each cell.

    A ranker gives the rarest values of a column far too little probability, and they would crowd
    out the real mistakes. So they get a floor, unless they are known only from other roles.
    A name that no other fact has gets at most its share, since the model only remembers this fact.
    """
    indexes, shares, own = judge.indexes, judge.shares(asked), (asked.hidden >= 0).long()
    uniform = 1 / indexes.roles.distinct[asked.slots].clamp(min=2)
    is_new = indexes.degrees[asked.answers] <= own
    suits = is_new | (indexes.roles.count(asked.answers, asked.slots) > own)
    floors = FLOOR * shares / (1 + (shares / RARE) ** 2) * suits
    logs = logs.where(~is_new, logs.minimum(shares.log()))
    typos = TYPOS * is_new / indexes.roles.singletons[asked.slots].clamp(min=1)
    return (_at_random(uniform, shares) + typos).log() - logs.logaddexp(floors.log())


def _tally_odds(tally: Tally, cells: Ids, own: Ids) -> Tensor:
    """Gives `log(q / p)` for the class of each cell, and more where a rival is nearly certain.

    A tally learns a column's mistakes too, so `p` alone cannot tell a broken rule from a rarity.
    """
    classes, parts = torch.from_numpy(tally.classes(cells[:, [tally.column]])), []
    uniform = torch.from_numpy(tally.members / tally.members.sum())
    for rows, logs, prior in tally.predict(cells, own):
        chances = _at_random(uniform, prior.exp())
        chances[:, 0] += TYPOS * (not tally.is_ordered)
        rival = logs.scatter(1, classes[rows], -torch.inf).amax(1).exp()
        odds = (chances.log() - logs).gather(1, classes[rows])[:, 0]
        parts.append(odds - (1 - rival).clamp(min=1e-3).log() / 2)
    return torch.cat(parts)


def _at_random(uniform: Tensor, shares: Tensor) -> Tensor:
    return UNIFORM * uniform.minimum(MAX_LIFT * shares) + (1 - UNIFORM) * shares
