"""An answer's likeliest rivals, from which its rank follows under any strengths of evidence."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from rhkh_ext.evaluation.queries import ScoredQueries
from rhkh_ext.evaluation.shifted import rows_of, score_blocks
from rhkh_ext.ops.target_scores import Exclusions, Shifts, without

# Of those with evidence, and of the rest. More would hardly move a reciprocal rank.
LISTED, UNLISTED = 96, 48


def margins(
    plain: ScoredQueries, answers: Tensor, exclude: Exclusions | None, shifts: Shifts
) -> Tensor:
    """By how much each rival leads the answer: in the model's score, then in each of the columns
    of `shifts`. `(queries, rivals, 1 + columns)`; a missing rival has -inf in the first."""
    blocks = []
    for rows, scores in score_blocks(plain):
        some, own = Shifts(*rows_of(shifts, rows)), answers[rows, None]
        owners, ids, values = some.owners, some.ids, some.values
        own_values = values.new_zeros(len(scores), values.shape[1])
        is_own = ids == own[owners, 0]
        own_values[owners[is_own]] = values[is_own]
        bars = torch.cat([scores.gather(1, own), own_values], 1)

        offsets, excluded = rows_of(exclude or (), rows) or (None, None)
        scores = without(scores, offsets, excluded).scatter_(1, own, -torch.inf)
        listed = _strongest(some, torch.cat([scores[owners, ids, None], values], 1))
        scores[owners, ids] = -torch.inf
        rest = scores.topk(min(UNLISTED, scores.shape[1]), sorted=False).values
        rest = functional.pad(rest[:, :, None], (0, values.shape[1]))
        blocks.append(torch.cat([listed, rest], 1) - bars[:, None])
    return torch.cat(blocks)


def _strongest(shifts: Shifts, scores: Tensor) -> Tensor:
    """Each query's `LISTED` best rows of `scores`: a third by the model's score alone, and the
    others by that plus all the evidence in their favour."""
    counts, starts = shifts.offsets.diff(), shifts.offsets[:-1, None]
    columns = torch.arange(max([LISTED, *counts.tolist()]), device=scores.device)
    places = torch.where(columns < counts[:, None], starts + columns, len(scores))
    scores = functional.pad(scores, (0, 0, 0, 1))
    scores[-1, 0] = -torch.inf
    by_model = scores[:, 0][places].topk(LISTED // 3, sorted=False).indices
    hopes = (scores[:, 0] + scores[:, 1:].clamp(min=0).sum(1))[places]
    chosen = hopes.scatter_(1, by_model, torch.inf).topk(LISTED, sorted=False).indices
    return scores[places.gather(1, chosen)]
