import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rhkh_ext import ops
from rhkh_ext.evidence.merge_lists import merge_lists

IDS = st.lists(st.sampled_from([0, 1, 2, 3, -5, 2**40]), max_size=6)


def csr(rows):
    sizes, ids = [0, *map(len, rows)], [i for row in rows for i in row]
    return torch.tensor(sizes).cumsum(0), torch.tensor(ids, dtype=torch.int64)


@pytest.mark.parametrize("backend", ["native", "torch"])
@given(rows=st.lists(st.tuples(IDS, IDS), max_size=5))
def test_gives_each_rows_distinct_ids_and_every_items_place(backend, rows):
    sources = [csr([row[i] for row in rows]) for i in (0, 1)]
    with ops.use_backend(backend):
        merged = merge_lists(sources)
    torch.testing.assert_close(merged[:2], csr([list(dict.fromkeys(a + b)) for a, b in rows]))
    for (offsets, ids), places in zip(sources, merged.places, strict=True):
        assert torch.equal(merged.ids[places], ids)
        owners = torch.searchsorted(merged.offsets, places, right=True) - 1
        assert torch.equal(owners, torch.repeat_interleave(offsets.diff()))


def test_refuses_offsets_that_would_read_out_of_bounds():
    with pytest.raises(ValueError, match="offsets"):
        merge_lists([(torch.tensor([0, 9]), torch.tensor([1]))])
