import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.ops.oracle import assert_matches_reference, normal, widths
from rhkh_ext import ops


def test_follows_the_definition(device):
    a, b = torch.tensor([[1.0, 2, 3], [4, 5, 7]], device=device)
    expected = [1 * 4 + 2 * 5 + 3 * 7, 1 * 5 + 2 * 7 + 3 * 4, 1 * 7 + 2 * 4 + 3 * 5]
    assert ops.circular_correlation(a, b).tolist() == pytest.approx(expected)


@given(rows=st.integers(0, 20), d=widths)
@example(rows=3, d=512)
def test_matches_reference(device, rows, d):
    a, b = normal(rows, d, device=device), normal(rows, d, seed=1, device=device)
    assert_matches_reference(ops.circular_correlation, a, b)


def test_auto_takes_rows_that_are_too_wide_for_the_kernel(hardware):
    a, b = normal(2, 3, 513, device=hardware)
    assert_matches_reference(ops.circular_correlation, a, b)


def test_broadcasts(device):
    a, b = normal(3, 1, 9, device=device), normal(4, 9, device=device)
    assert_matches_reference(ops.circular_correlation, a, b)


def test_refuses_unequal_widths(device):
    with pytest.raises(ValueError, match="last dimensions"):
        ops.circular_correlation(normal(2, 4, device=device), normal(2, 1, device=device))
