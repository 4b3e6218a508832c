import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from python_tests.ops.oracle import activations, assert_matches_reference, normal, widths
from rhkh_ext import ops


def inputs(rows, d, device):
    return [normal(*s, seed=i, device=device) for i, s in enumerate([(rows, d), (d,), (d,)])]


@given(rows=st.integers(0, 200), d=widths.filter(lambda d: d > 3), activation=activations)
def test_matches_reference(device, rows, d, activation):
    assert_matches_reference(lambda *x: ops.norm_activate(*x, activation), *inputs(rows, d, device))


def test_tanh_is_accurate_from_tiny_to_huge(device):
    shift = torch.logspace(-30, 30, 600, device=device)
    shift = torch.cat([shift, -shift, torch.linspace(-10, 10, 800, device=device)])
    got = ops.norm_activate(torch.zeros_like(shift)[None], shift, shift)[0]
    torch.testing.assert_close(got.double(), shift.double().tanh(), rtol=4e-7, atol=0)


def test_dropout_uses_one_fair_mask_forward_and_backward(device):
    leaves = [x.requires_grad_() for x in inputs(300, 70, device)]
    dropped = ops.norm_activate(*leaves, dropout=0.25)
    kept = dropped != 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.015)
    for neighbours in (kept[1:] & kept[:-1], kept[:, 1:] & kept[:, :-1]):
        assert neighbours.float().mean().item() == pytest.approx(0.75**2, abs=0.02)
    expected = ops.norm_activate(*leaves) * kept / 0.75
    grad = normal(300, 70, seed=5, device=device)
    torch.testing.assert_close(dropped, expected)
    torch.testing.assert_close(
        torch.autograd.grad(dropped, leaves, grad), torch.autograd.grad(expected, leaves, grad)
    )


def test_the_mask_follows_the_seed(device):
    def draw():
        return ops.norm_activate(*inputs(9, 20, device), dropout=0.5)

    torch.manual_seed(3)
    first, second = draw(), draw()
    torch.manual_seed(3)
    assert torch.equal(draw(), first)
    assert not torch.equal(second, first)
