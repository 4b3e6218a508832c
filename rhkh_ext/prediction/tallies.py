"""Predicts a table's cell from the rows that agree with its row in one column, in two, or in more.

A ranker looks for the answer that a query still lacks, and knows each fact once. A row of a table
is a draw that may repeat other rows, so a tally counts each row as often as it occurs. It can also
leave a row out exactly, which a trained model cannot.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data.facts import Ids, ranges
from rhkh_ext.data.hashing import splitmix64
from rhkh_ext.evidence.regression import softmax_regression

MAX_CLASSES, MIN_COUNT = 256, 3  # the rarer values of a column share its class 0
BUCKETS = 4, 16  # a column of numbers or dates is also seen as this many quantiles
MAX_SINGLES, MAX_JOINED = 24, 5  # how many columns are counted alone, and how many together
PSEUDO_COUNTS = 2, 30  # each count is smoothed both lightly and heavily
MAX_FITTED, CELLS_CHUNK = 4000, 1 << 17  # in rows, and in rows times classes
PULL = 15  # of the weights towards 0, so that few rows change little

Context = tuple[int, ...]  # the views in which rows must agree


class Tally:
    """`cells` has a row of entities for each distinct row, with -1 in a gap. `numbers` has each
    entity's value, or NaN. The weights are fitted on the rows that `fits` marks.

    The prediction is a softmax over classes of values. Its first stage is naive Bayes with a weight
    for each column. The second corrects that by the rows which agree in several columns.
    """

    def __init__(
        self,
        cells: Ids,
        copies: Ids,
        fits: np.ndarray,
        numbers: np.ndarray,
        column: int,
        is_ordered: bool,
    ) -> None:
        cells, copies, fits = (x[cells[:, column] >= 0] for x in (cells, copies, fits))
        self.column, self._copies, answers = column, copies, cells[:, column]
        self._counts = np.bincount(answers, copies, minlength=answers.max() + 2)
        self.is_ordered = is_ordered and np.count_nonzero(self._counts) > BUCKETS[-1]
        if self.is_ordered:
            self._classes = _quantiles(numbers, answers, copies, BUCKETS[-1])
        else:
            usual = np.argsort(-self._counts, kind="stable")[: MAX_CLASSES - 1]
            usual = usual[self._counts[usual] >= MIN_COUNT]
            self._classes = np.zeros(len(self._counts), np.int64)
            self._classes[usual] = 1 + np.arange(len(usual))
        self.size = int(self._classes.max()) + 1
        self.members = np.bincount(self.classes(np.unique(answers)), minlength=self.size)

        # A view is a column's entities, or their quantiles.
        others = [place for place in range(cells.shape[1]) if place != column]
        self._views: list[tuple[int, Ids | None]] = [(place, None) for place in others]
        for place in others:
            distinct = np.isfinite(numbers[np.setdiff1d(cells[:, place], -1)]).sum()
            counts = (count for count in BUCKETS if distinct > 1.5 * count)
            self._views += [
                (place, _quantiles(numbers, cells[:, place], copies, n)) for n in counts
            ]
        self._rows, self._indexes = self._seen(cells), dict[Context, tuple[Ids, np.ndarray]]()
        drawn = np.random.default_rng(0).permutation(np.repeat(np.arange(len(fits)), copies * fits))
        self._fit(self._rows[drawn[: min(MAX_FITTED, 2 * CELLS_CHUNK // self.size)]])
        del self._rows  # fitting has indexed every context that is needed

    def classes(self, entities: Ids) -> Ids:
        return self._classes[entities.clip(max=len(self._classes) - 1)]

    def shares(self, entities: Ids, own: Ids) -> Tensor:
        """Gives each entity's smoothed share of the column, without `own` of its rows."""
        counts = self._counts[entities.clip(max=len(self._counts) - 1)] - own
        return torch.from_numpy((counts + 0.5) / (self._counts.sum() + self.members.sum() / 2))

    def coverage(self, cells: Ids) -> Tensor:
        """Says how much of what tells about this column lies in each row's given cells."""
        return torch.from_numpy((self._seen(cells)[:, :-1] >= 0) @ self._gains)

    def predict(self, cells: Ids, own: Ids) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yields some rows, and each class's log-probability with and without their other cells.

        `own` says how many copies of each row to leave out of the counts.
        """
        step = CELLS_CHUNK // self.size
        for rows in (slice(start, start + step) for start in range(0, len(cells), step)):
            prior, singles = self._single_inputs(seen := self._seen(cells[rows]), own[rows])
            first, inputs = self._joint_inputs(seen, own[rows], prior, singles)
            yield rows, (first + inputs @ self._joint_weights).log_softmax(1), prior

    def _fit(self, rows: Ids) -> None:
        own, answers = np.ones(len(rows), np.int64), torch.from_numpy(rows[:, -1])
        self._singles = list(range(len(self._views)))
        if len(self._singles) > MAX_SINGLES:
            prior = self._prior(rows, own)
            lifts = (self._lifts((view,), rows, own, prior)[..., -1] for view in self._singles)
            gains = [float(lift.gather(1, answers[:, None]).sum()) for lift in lifts]
            self._singles = np.argsort(gains)[-MAX_SINGLES:].tolist()
        prior, singles = self._single_inputs(rows, own)
        self._single_weights = _fit_softmax(prior, singles, answers)

        terms = (singles[torch.arange(len(rows)), answers] * self._single_weights).sum(0)
        self._gains = np.full(len(self._views), 1e-6)
        self._gains[self._singles] += terms[1:].view(len(self._singles), -1).sum(1).relu().numpy()
        self._gains /= self._gains.sum()
        best: dict[int, int] = {}  # each column's most telling view
        for view in np.argsort(-self._gains, kind="stable").tolist():
            best.setdefault(self._views[view][0], view)
        joined = tuple(best.values())[:MAX_JOINED]
        chains = (joined[:count] for count in range(3, len(joined) + 1))
        self._contexts = [*combinations(joined, 2), *chains, tuple(range(len(best)))]
        self._joint_weights = _fit_softmax(*self._joint_inputs(rows, own, prior, singles), answers)

    def _single_inputs(self, rows: Ids, own: Ids) -> tuple[Tensor, Tensor]:
        prior = self._prior(rows, own)
        lifts = (self._lifts((view,), rows, own, prior) for view in self._singles)
        return prior, torch.cat([prior[..., None], *lifts], 2)

    def _joint_inputs(
        self, rows: Ids, own: Ids, prior: Tensor, singles: Tensor
    ) -> tuple[Tensor, Tensor]:
        first = (prior + singles @ self._single_weights).log_softmax(1).clamp(min=-25)
        lifts = (self._lifts(context, rows, own, first) for context in self._contexts)
        return first, torch.cat([singles, *lifts], 2)

    def _prior(self, rows: Ids, own: Ids) -> Tensor:
        return (self._tallied((), rows, own) + 0.5).log().log_softmax(1)

    def _lifts(self, context: Context, rows: Ids, own: Ids, logs: Tensor) -> Tensor:
        """Says how the log-probabilities change once the rows that agree are counted too."""
        counts = self._tallied(context, rows, own)[..., None]
        pseudo = torch.tensor(PSEUDO_COUNTS)
        return ((counts / logs.exp()[..., None] + pseudo) / (counts.sum(1, True) + pseudo)).log()

    def _tallied(self, context: Context, rows: Ids, own: Ids) -> Tensor:
        """Counts the classes among the table's rows that agree with each of `rows`."""
        if context not in self._indexes:
            pairs = _keys(self._rows, context) + self._rows[:, -1]
            pairs, which = np.unique(pairs, return_inverse=True)
            self._indexes[context] = pairs, np.bincount(which, self._copies)
        (pairs, totals), keys = self._indexes[context], _keys(rows, context)
        starts, ends = np.searchsorted(pairs, [keys, keys + MAX_CLASSES])
        items, numbers = ranges(starts, ends - starts), np.arange(len(rows))
        counts = np.zeros((len(rows), self.size), np.float32)
        counts[numbers.repeat(ends - starts), pairs[items] % MAX_CLASSES] = totals[items]
        counts[numbers, rows[:, -1]] -= own
        return torch.from_numpy(counts * (rows[:, context] >= 0).all(1, keepdims=True))

    def _seen(self, cells: Ids) -> Ids:
        """Gives each row's views, and then its class."""
        views = (cells[:, p] if codes is None else codes[cells[:, p]] for p, codes in self._views)
        return np.stack([*views, self.classes(cells[:, self.column].clip(min=0))], 1)


def _keys(rows: Ids, context: Context) -> Ids:
    """Hashes the rows' views in `context`, and leaves room to add a class."""
    hashes = splitmix64(rows[:, context] + (np.array(context, np.int64) << 32)).sum(1)
    return (hashes >> np.uint64(10)).astype(np.int64) * MAX_CLASSES


def _quantiles(numbers: np.ndarray, entities: Ids, copies: Ids, count: int) -> Ids:
    """Gives every entity its quantile among `entities`. One more item maps a gap to -1."""
    values, which = np.unique(numbers[entities[entities >= 0]], return_inverse=True)
    weights = np.bincount(which, copies[entities >= 0])
    middles = (weights.cumsum() - weights / 2) / weights.sum()
    buckets = np.unique((middles * count).astype(int), return_inverse=True)[1]
    return np.append(buckets[np.searchsorted(values, numbers).clip(max=len(values) - 1)], -1)


def _fit_softmax(base: Tensor, inputs: Tensor, answers: Tensor) -> Tensor:
    return softmax_regression(base, inputs, answers, inputs.new_zeros(inputs.shape[2]), PULL)
