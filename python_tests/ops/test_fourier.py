import torch
from hypothesis import given
from hypothesis import strategies as st

from python_tests.ops.oracle import assert_matches_reference, normal, widths
from rhkh_ext import ops


@given(rows=st.integers(0, 100), d=widths, inverse=st.booleans())
def test_matches_reference(device, rows, d, inverse):
    assert_matches_reference(lambda x: ops.fourier(x, inverse), normal(rows, d, device=device))


@given(d=widths | st.integers(1, 512))
def test_is_orthonormal(device, d):
    identity = torch.eye(d, device=device)
    basis = ops.fourier(identity)
    torch.testing.assert_close(basis @ basis.T, identity)
    torch.testing.assert_close(ops.fourier(basis, inverse=True), identity)
