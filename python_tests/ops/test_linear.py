import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.ops.oracle import assert_matches_reference, normal, widths
from rhkh_ext import ops


@given(
    rows=st.integers(0, 120),
    depth=widths | st.just(0),
    cols=widths,
    bias=st.sampled_from([None, "row", "matrix"]),
    bf16=st.booleans(),
)
@example(rows=1300, depth=40, cols=30, bias="row", bf16=False)
@example(rows=9, depth=601, cols=530, bias="matrix", bf16=True)
def test_matches_reference(device, threads, rows, depth, cols, bias, bf16):
    threads(2)
    shapes = {None: [], "row": [(cols,)], "matrix": [(rows, cols)]}[bias]
    shapes = [(rows, depth), (depth, cols), *shapes]
    inputs = [normal(*shape, seed=i, device=device) for i, shape in enumerate(shapes)]
    assert_matches_reference(ops.linear, *inputs, bf16=bf16)


def test_a_row_does_not_depend_on_the_batch():
    x, weight = normal(50, 700), normal(700, 40)
    assert torch.equal(ops.linear(x, weight)[17:18], ops.linear(x[17:18], weight))
