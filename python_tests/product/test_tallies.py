"""A tally of a table's rows."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rhkh_ext.prediction.tallies import Tally


def chances(tally, cells, own):
    return torch.cat([logs for _, logs, _ in tally.predict(cells, np.full(len(cells), own))]).exp()


@settings(max_examples=10)
@given(width=st.sampled_from([3, 5, 30]), values=st.integers(1, 40), is_ordered=st.booleans())
def test_a_tally_counts_the_other_rows_that_agree(width, values, is_ordered):
    random = np.random.default_rng(values)
    cells, copies = random.integers(-1, values, (80, width)), random.integers(1, 4, 80)
    cells[:, 0], numbers = cells[:, 0].clip(min=0), np.arange(values, dtype=float)
    tally = Tally(cells, copies, copies > 0, numbers, 0, is_ordered)
    torch.testing.assert_close(chances(tally, cells, own=1).sum(1), torch.ones(80))

    rows = tally._seen(cells)
    for context in [(), *tally._contexts]:
        agree = ((rows[:, None, context] == rows[:, context]) & (rows[:, context] >= 0)).all(2)
        expected = (agree * (copies - np.eye(80))) @ np.eye(tally.size)[rows[:, -1]]
        assert tally._tallied(context, rows, np.ones(80)).tolist() == expected.tolist()


def test_two_columns_may_decide_a_third_that_neither_says_anything_about():
    cells = np.random.default_rng(0).integers(2, size=(500, 5))
    cells[:, 0] = cells[:, 1] ^ cells[:, 2]
    ones = np.ones(400, np.int64)
    tally = Tally(cells[:400], ones, ones > 0, np.full(2, np.nan), 0, False)
    right = chances(tally, cells[400:], own=0)[range(100), tally.classes(cells[400:, 0])]
    assert right.min() > 0.9
