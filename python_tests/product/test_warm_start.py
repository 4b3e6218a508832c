from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import torch

from python_tests.product.small import DATA, TINY, interrupt_after, named, same_weights, write_rows
from rhkh_ext import UserError, load_dataset, load_run, train
from rhkh_ext.runs.warm_start import with_added_facts

ROWS = named(DATA.train, DATA.vocabulary)
# These names sort first, so with `forget` every old id moves. The largest arity grows too.
ADDED = [["a_link", "a_new", *ROWS[i][1:3], *ROWS[i + 1][1:3]] for i in range(40)]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return train(ROWS, out=tmp_path_factory.mktemp("old"), **TINY)


@pytest.mark.parametrize("forget", [False, True])
def test_rows_are_taken_by_name(old, forget):
    new = train(ADDED + ROWS, warm_start=old.path, forget=forget, learning_rate=0, epochs=1)
    assert new.settings.dim == old.settings.dim
    ids = [new.data.vocabulary.entity_id(name) for name in old.data.vocabulary.entities]
    assert (ids != [*range(len(ids))]) == forget
    assert torch.equal(new.model.entities[ids], old.model.entities)
    for kind in "relations", "roles":
        found = dict(zip(*new.embeddings(kind), strict=True))
        assert all((found[name] == v).all() for name, v in zip(*old.embeddings(kind), strict=True))
    before, after = old.model.scorer, new.model.scorer
    assert torch.equal(after.projection, before.projection)
    assert torch.equal(after.position_shift[:4], before.position_shift)


@pytest.mark.parametrize("prepare", [list, load_dataset], ids=["rows", "already split"])
@pytest.mark.parametrize("forget", [False, True])
def test_nothing_that_the_old_run_learnt_is_held_out(old, prepare, forget):
    new = train(prepare(ADDED + ROWS), warm_start=old, forget=forget, seed=5, epochs=1)
    was, now = splits_of(old), splits_of(new)
    assert not was["train"] & (now["valid"] | now["test"])
    assert sum(map(len, now.values())) == len(set(map(tuple, ADDED + ROWS)))
    if prepare is list:
        assert was["test"] <= now["test"]


def test_a_tables_columns_may_move():
    frame = pd.DataFrame([(f"a{i % 9}", f"b{i % 11}") for i in range(90)], columns=["x", "y"])
    old = train(frame, relation="r", **TINY)
    same = {"relation": "r", "warm_start": old, "learning_rate": 0, "seed": 1}
    assert train(frame[["y", "x"]], **same).data.fingerprint == old.data.fingerprint
    new = train(frame[["y", "x"]], forget=True, **same)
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


def test_another_preset_keeps_the_shapes_of_the_older_weights(old, caplog):
    new = train(ADDED + ROWS, warm_start=old, preset="paper", epochs=1).settings
    assert (new.loss, new.dim, new.filters) == ("bce", old.settings.dim, old.settings.filters)
    assert new.bilinear and "keeps" in caplog.text


@pytest.mark.parametrize("change", [{"dim": 9}, {"filters": 3}, {"layers": 2}])
def test_another_shape_is_refused(old, change):
    with pytest.raises(UserError, match="another shape"):
        train(ADDED + ROWS, warm_start=old, **change)


@pytest.mark.parametrize("forget", [False, True])
def test_unrelated_data_is_refused(old, forget):
    with pytest.raises(UserError, match="no entity in common"):
        train("demo", warm_start=old, forget=forget)


def splits_of(run):
    data = run.data
    return {s: set(map(tuple, named(facts, data.vocabulary))) for s, facts in data.splits.items()}


@pytest.mark.parametrize("count", [1, 3, 40, 400])
def test_only_the_new_rows_lose_nothing(old, count):
    names = old.data.vocabulary.entities
    rows = [["a_link", f"new{i % 11}", names[i % 41]] for i in range(count)]
    new = train(rows, warm_start=old.path, learning_rate=0, epochs=1)
    was, now = splits_of(old), splits_of(new)
    assert all(was[split] <= now[split] for split in was)
    added = {split: now[split] - was[split] for split in was}
    assert sum(map(len, added.values())) == count
    assert set().union(*added.values()) == set(map(tuple, rows))
    for split in "valid", "test":
        assert 20 < len(added[split]) < 60 if count == 400 else not added[split]
    assert torch.equal(new.model.entities[: len(names)], old.model.entities)


def test_a_tenth_of_many_new_rows_goes_to_each_held_out_split():
    rows = [["r", f"a{i % 61}", f"b{i % 67}"] for i in range(4000)]
    old = load_dataset(rows[:3500])
    new = with_added_facts(old, rows[3500:], {}, seed=0)
    assert 30 < len(new.valid) - len(old.valid) < 70
    assert 30 < len(new.test) - len(old.test) < 70


def test_given_splits_join_the_older_ones(old):
    was = splits_of(old)
    trained, held = sorted(was["train"])[0], sorted(was["test"])[0]
    source = {"train": [*ADDED[:30], held], "valid": ADDED[29:35], "test": [*ADDED[35:], trained]}
    now = splits_of(train(source, warm_start=old, epochs=1))
    assert now["train"] == was["train"] | {held, *map(tuple, ADDED[:29])}
    assert now["valid"] == was["valid"] | set(map(tuple, ADDED[29:35]))
    assert now["test"] == was["test"] - {held} | set(map(tuple, ADDED[35:]))


def test_facts_are_dropped_when_asked(old, rhkh, tmp_path):
    write_rows(tmp_path / "some.txt", ROWS[:100])
    outcome = rhkh("train", "some.txt", "--out=run", "--warm-start", old.path, "--forget")
    was, now = splits_of(old), splits_of(load_run("run"))
    assert f"dropped {sum(map(len, was.values())) - 100} of" in outcome.err
    assert set().union(*now.values()) == set(map(tuple, ROWS[:100]))
    assert all(now[split] <= was[split] for split in was)
    assert "--forget needs --warm-start" in rhkh("train", "demo", "--out=b", "--forget").err


def test_new_rows_are_read_as_the_older_table_was():
    frame = pd.DataFrame(
        [(i % 9, i % 11, "x") for i in range(90)], columns=["user", "film", "note"]
    )
    reading = {"relation": "saw", "columns": "user,film", "separate": "user,film"}
    old = train(frame, **reading, **TINY)
    more = pd.DataFrame({"film": [1], "note": ["y"], "user": [50]})
    for options in {}, reading:
        now = splits_of(train(more, warm_start=old, **options))
        assert now["train"] == splits_of(old)["train"] | {("saw", "user=50", "film=1")}
    with pytest.raises(UserError, match="other `symmetric` columns"):
        train(more, warm_start=old, symmetric="user,film")


def test_qualifiers_keep_their_vectors_when_others_are_added():
    rows = [[f"a{i % 9}", "P1", f"b{i % 11}", "P7", f"c{i % 4}"] for i in range(90)]
    old = train(rows, format="qualifiers", **TINY)
    new = train([["a1", "P1", "b2", "P3", "d"]], warm_start=old, learning_rate=0, epochs=1)
    assert new.data.vocabulary.qualifiers == ["P7", "P3"]
    assert torch.equal(new.model.role_vectors()[:3], old.model.role_vectors()[:3])
    assert len(new.data.train) == len(old.data.train) + 1


def test_resuming_takes_the_new_rows_again_but_no_others(old, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(ADDED, out=tmp_path, warm_start=old.path, callback=interrupt_after(1))
    with pytest.raises(UserError, match="not the facts"):
        train([[*ADDED[0][:-1], "other"]], out=tmp_path, resume=True)
    resumed = train(ADDED, out=tmp_path, warm_start=old.path, resume=True)
    assert same_weights(resumed, train(ADDED, warm_start=old))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_the_hosts_modes_do_not_change_a_warm_start(old, mode):
    expected, before = train(ROWS, warm_start=old.path), torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with mode():
            loaded = load_run(old.path)
            assert loaded.evaluate()["mrr"] == old.metrics["test"]["mrr"]
            new = train(ROWS, warm_start=loaded)
    finally:
        torch.set_default_dtype(torch.float32)
    assert same_weights(new, expected) and torch.equal(torch.get_rng_state(), before)


def test_warm_starts_in_threads_do_not_disturb_each_other(old):
    def start(seed):
        return train(ADDED, warm_start=old.path, seed=seed)

    before = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(start, [1, 2]))
    assert torch.equal(torch.get_rng_state(), before)
    assert all(map(same_weights, together, map(start, [1, 2])))
