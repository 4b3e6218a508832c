import torch

from python_tests.ops.oracle import normal
from rhkh_ext.evidence.regression import softmax_regression


def test_finds_the_weights_that_drew_the_answers():
    inputs, truth = normal(4000, 6, 3).double(), torch.tensor([2.0, -1, 0]).double()
    base = torch.tensor([0, 0, 1, 0, 0, -torch.inf]).expand(4000, 6)
    random = torch.Generator().manual_seed(0)
    answers = torch.multinomial((base + inputs @ truth).softmax(1), 1, generator=random)[:, 0]
    found = softmax_regression(base, inputs, answers, 0 * truth, 1)
    torch.testing.assert_close(found, truth, rtol=0, atol=0.12)
    assert torch.equal(softmax_regression(base[:0], inputs[:0], answers[:0], truth, 1), truth)
