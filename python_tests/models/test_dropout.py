import pytest
import torch

from rhkh_ext.models.dropout import dropout


@pytest.mark.parametrize("rate", [0.01, 0.2, 0.99])
def test_drops_its_share_of_every_column_and_keeps_the_mean(hardware, rate):
    ones = torch.ones(100_001, 4, device=hardware)[:, :3]
    out = dropout(ones, rate, training=True)
    assert (out == 0).float().mean(0).tolist() == pytest.approx([rate] * 3, abs=0.005)
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-3)
    assert torch.equal(dropout(ones, rate, training=False), ones)
