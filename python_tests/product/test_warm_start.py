import pandas as pd
import pytest
import torch

from python_tests.product.small import DATA, TINY, interrupt_after, named, same_weights
from rhkh_ext import UserError, load_dataset, train

ROWS = named(DATA.train, DATA.vocabulary)
# These sort first, so every old id moves; and the largest arity grows.
ADDED = [["a_link", "a_new", *ROWS[i][1:3], *ROWS[i + 1][1:3]] for i in range(40)]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return train(ROWS, out=tmp_path_factory.mktemp("old"), **TINY)


def test_rows_are_taken_by_name(old):
    new = train(ADDED + ROWS, warm_start=old.path, learning_rate=0, epochs=1)
    assert new.settings.dim == old.settings.dim
    ids = [new.data.vocabulary.entity_id(name) for name in old.data.vocabulary.entities]
    assert ids != sorted(range(len(ids)))
    assert torch.equal(new.model.entities[ids], old.model.entities)
    for kind in "relations", "roles":
        found = dict(zip(*new.embeddings(kind), strict=True))
        assert all((found[name] == v).all() for name, v in zip(*old.embeddings(kind), strict=True))
    before, after = old.model.scorer, new.model.scorer
    assert torch.equal(after.projection, before.projection)
    assert torch.equal(after.position_shift[:4], before.position_shift)


@pytest.mark.parametrize("prepare", [list, load_dataset], ids=["rows", "already split"])
def test_nothing_that_the_old_run_learnt_is_held_out(old, prepare):
    new = train(prepare(ADDED + ROWS), warm_start=old, seed=5, epochs=1)
    was, now = (
        {s: set(map(tuple, named(facts, d.vocabulary))) for s, facts in d.splits.items()}
        for d in (old.data, new.data)
    )
    assert not was["train"] & (now["valid"] | now["test"])
    assert sum(map(len, now.values())) == len(set(map(tuple, ADDED + ROWS)))
    if prepare is list:
        assert was["test"] <= now["test"]


def test_a_tables_columns_may_move():
    frame = pd.DataFrame([(f"a{i % 9}", f"b{i % 11}") for i in range(90)], columns=["x", "y"])
    old = train(frame, relation="r", **TINY)
    new = train(frame[["y", "x"]], relation="r", warm_start=old, learning_rate=0, seed=1)
    assert torch.equal(new.model.roles, old.model.roles.flip(0))
    trained = {tuple(row) for row in old.data.train.padded()[:, [0, 2, 1]]}
    assert trained == {tuple(row) for row in new.data.train.padded()}


@pytest.mark.parametrize("stop", ["callback", "on_step"])
def test_a_warm_run_resumes_exactly(old, tmp_path, stop):
    def at_once(*_):
        raise KeyboardInterrupt

    stopper = {stop: interrupt_after(1) if stop == "callback" else at_once}
    with pytest.raises(KeyboardInterrupt):
        train(ADDED + ROWS, out=tmp_path, warm_start=old.path, **stopper)
    resumed = train(ADDED + ROWS, out=tmp_path, resume=True)
    assert same_weights(resumed, train(ADDED + ROWS, warm_start=old))


@pytest.mark.parametrize("change", [{"dim": 9}, {"filters": 3}, {"layers": 2}])
def test_another_shape_is_refused(old, change):
    with pytest.raises(UserError, match="another shape"):
        train(ADDED + ROWS, warm_start=old, **change)


def test_unrelated_data_is_refused(old):
    with pytest.raises(UserError, match="no entity in common"):
        train("demo", warm_start=old)
