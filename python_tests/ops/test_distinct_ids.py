import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from rhkh_ext.ops.distinct_ids import distinct_ids


@given(count=st.integers(0, 300), total=st.integers(1, 200))
@example(count=50_000, total=1_000_000)  # several tasks
def test_matches_unique(device, threads, count, total):
    threads(3)
    ids = torch.randint(total, (count,), device=device)
    torch.testing.assert_close(distinct_ids(ids, total), ids.unique(return_inverse=True))


@pytest.mark.parametrize("outside", [-1, 64])
def test_refuses_an_id_out_of_range(outside):
    with pytest.raises(IndexError, match=f"holds {outside}"):
        distinct_ids(torch.tensor([3, outside]), 64)
