import contextlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

import rhkh_ext
from python_tests.product.small import DATA, TINY, curve, interrupt_after, named, same_weights
from rhkh_ext import UserError, load_run, ops, train
from rhkh_ext.models import MODELS, RHKH
from rhkh_ext.training import Trainer

ROWS = named(DATA.train, DATA.vocabulary)


def test_the_demo_is_learnt_and_its_metrics_are_kept(demo):
    metrics = json.loads((demo.path / "metrics.json").read_text())
    assert metrics == demo.metrics
    assert metrics["test"]["mrr"] > 0.4
    assert (metrics["epochs"], metrics["backend"]) == (6, "native")
    lines = (demo.path / "history.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == demo.history
    assert load_run(demo.path).evaluate()["mrr"] == metrics["test"]["mrr"]


@pytest.mark.parametrize("model", MODELS)
def test_every_model_is_saved_asked_exported_and_warm_started(model, tmp_path):
    run = train(DATA, model, out=tmp_path, **TINY | {"epochs": 1})
    loaded = load_run(tmp_path)
    assert same_weights(run, loaded)
    relation, _, *rest = ROWS[0]
    assert loaded.predict(relation, [None, *rest]) == run.predict(relation, [None, *rest])
    assert np.isfinite(loaded.score(ROWS[:3])["score"]).all()
    assert len(loaded.embeddings().vectors) == DATA.num_entities
    longer = {"train": [*ROWS, ["long", *DATA.vocabulary.entities[:6], "new"]]}
    assert type(train(longer, warm_start=tmp_path).model) is MODELS[model]


def test_a_seed_repeats_a_run_and_torchs_generator_is_left_alone(tmp_path):
    before = torch.get_rng_state()
    first, second = (train(DATA, out=tmp_path / name, **TINY) for name in "ab")
    load_run(first.path).evaluate()
    assert torch.equal(torch.get_rng_state(), before)
    files = [(run.path / "weights.safetensors").read_bytes() for run in (first, second)]
    assert files[0] == files[1]
    assert not same_weights(first, train(DATA, seed=1, **TINY))


def test_an_early_peak_is_what_is_tested_asked_and_exported(tmp_path, monkeypatch):
    settings = TINY | {"schedule": "constant", "learning_rate": 0.05}
    peak = train(DATA, **settings | {"epochs": 2}, validate_every=2)
    monkeypatch.setattr("rhkh_ext.training.trainer.MIN_FACTS", 1)
    results = iter([0.1, 0.9, 0.2, 0.3, 0.4])
    monkeypatch.setattr("rhkh_ext.training.trainer.mean_reciprocal_rank", lambda *_: next(results))
    run = train(DATA, out=tmp_path, **settings | {"epochs": 9}, patience=3)
    assert (run.metrics["epochs"], run.metrics["best_epoch"]) == (5, 2)
    assert run.metrics["test"]["mean_rank"] == peak.metrics["test"]["mean_rank"]
    loaded, (relation, _, *rest) = load_run(tmp_path), ROWS[0]
    assert loaded.predict(relation, [None, *rest]) == peak.predict(relation, [None, *rest])
    assert np.array_equal(loaded.embeddings().vectors, peak.embeddings().vectors)


def test_a_diverging_run_is_an_error_and_keeps_its_last_sound_model(tmp_path, monkeypatch):
    honest = Trainer.train_epoch

    def train_epoch(trainer, epoch, *rest):
        if epoch == 2:
            trainer.model.entities.data[:] = torch.nan
        return honest(trainer, epoch, *rest)

    monkeypatch.setattr(Trainer, "train_epoch", train_epoch)
    with pytest.raises(UserError, match="diverged in epoch 2"):
        train(DATA, out=tmp_path, **TINY)
    assert not (tmp_path / "metrics.json").exists()
    assert 0 < load_run(tmp_path).evaluate()["mrr"] < 1


def test_a_run_that_failed_at_once_does_not_block_its_folder(tmp_path):
    with pytest.raises(UserError, match=r"diverged|NaN"):
        train(DATA, out=tmp_path, **TINY, learning_rate=1e38)
    with pytest.raises(UserError, match="no weights yet"):
        load_run(tmp_path)
    assert train(DATA, out=tmp_path, **TINY).metrics["epochs"] == 3


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_nan_weight_is_an_error_in_every_use(demo, tmp_path, value):
    damaged = load_run(demo.path)
    damaged.model.scorer.filter_bias.data[0] = value
    for use in (
        damaged.evaluate,
        lambda: damaged.predict("knows", ["ada_berg", None]),
        lambda: damaged.score([["knows", "ada_berg", "ada_chen"]]),
        lambda: damaged.export(tmp_path / "vectors.npz"),
        lambda: damaged.save(tmp_path / "run"),
    ):
        with pytest.raises(UserError, match="NaN"):
            use()


class Flat(RHKH):
    def queries(self, table, batch):
        return super().queries(table, batch) * 0


@pytest.mark.parametrize(
    ("ties", "rank"), [("optimistic", 1), ("realistic", 4.5), ("pessimistic", 8)]
)
def test_constant_scores_rank_by_the_tie_rule(ties, rank):
    splits = {"train": ["ab", "cd"], "valid": ["ef"], "test": ["gh"]}
    rows = {split: [["r", *pair] for pair in pairs] for split, pairs in splits.items()}
    run = train(rows, Flat, format="relation-first", evidence="off", **TINY)
    result = run.evaluate(ties=ties)
    assert (result["mean_rank"], result["facts_with_unseen_entities"]) == (rank, 1)


def test_an_own_model_is_never_imported_by_a_file(tmp_path):
    run = train(DATA, Flat, out=tmp_path, **TINY)
    with pytest.raises(UserError, match="pass model=Flat"):
        load_run(tmp_path)
    with pytest.raises(UserError, match="not rhkh"):
        load_run(tmp_path, model="rhkh")
    assert same_weights(load_run(tmp_path, model=Flat), run)


def test_long_facts_hubs_and_repeated_entities():
    names = [f"e{i}" for i in range(67)]
    rows = [["long", *names[i:], *names[:i]] for i in range(20)]
    rows += [["twice", name, name, "hub"] for name in names]
    run = train(rows, **TINY)
    assert "67" in run.evaluate(split="train")["by_arity"]
    assert len(run.predict("long", [*names[:66], None], top=5)) == 5
    assert run.score(rows).num_rows == len(rows)


def test_a_frame_without_a_relation_column():
    frame = pd.DataFrame([row[1:] for row in ROWS if len(row) == 3], columns=["Score", "rank"])
    run = train(frame, relation="likes", **TINY)
    queries = frame.head(2).assign(rank=None)
    result = run.predict_many(queries, top=1)
    assert list(result)[:7] == ["query", "relation", "Score", "rank_", "rank", "entity", "score"]
    assert result.entity[0] == run.predict("likes", {"score": frame.Score[0]})[0].entity
    assert run.predict("likes", queries.iloc[0].replace({None: np.nan}))[0][0] == result.entity[0]


def test_a_config_file_gives_way_to_keywords(tmp_path):
    toml = tmp_path / "settings.toml"
    toml.write_text('model = "rhkh"\r\ndim = 6\r\nepochs = 9\r\n', encoding="utf-8-sig")
    settings = train(DATA, config=toml, epochs=1).settings
    assert (settings.dim, settings.epochs) == (6, 1)


def test_callbacks_see_every_step_and_epoch_and_can_stop():
    steps, records = [], []

    def callback(record):
        records.append(record)
        return record["epoch"] == 2

    run = train(DATA, callback=callback, on_step=lambda *step: steps.append(step), **TINY)
    assert records == run.history
    assert steps == [(1, 6), (2, 6), (3, 6), (4, 6)]


def test_the_callers_backend_holds_unless_another_is_named():
    with ops.use_backend("torch"):
        assert train(DATA, **TINY).metrics["backend"] == "torch"
        assert train(DATA, backend="native", **TINY).metrics["backend"] == "native"


def test_tensorboard_holds_each_epoch_once_across_a_resume(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with pytest.raises(KeyboardInterrupt):
        train(DATA, out=tmp_path, tensorboard=True, callback=interrupt_after(2), **TINY)
    run = train(out=tmp_path, resume=True, tensorboard=True)
    losses = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [event.step for event in losses] == [1, 2, 3]
    assert [event.value for event in losses] == pytest.approx([loss for _, loss, _ in curve(run)])


def test_tensorboard_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    with pytest.raises(UserError, match="pip install tensorboard"):
        train(DATA, out=tmp_path, tensorboard=True, **TINY)


def test_every_public_name_resolves():
    assert all(getattr(rhkh_ext, name) for name in rhkh_ext.__all__)
    assert not hasattr(rhkh_ext, "nothing")


def test_fanout_alone_is_enough_where_the_loss_is_sampled(rhkh, tmp_path):
    rows, options = [f"r\ta{i}\tb{i}\n" for i in range(4100)], ["--set=dim=4", "--set=fanout=2"]
    for name, count in ("many.txt", len(rows)), ("few.txt", 100):
        (tmp_path / name).write_text("".join(rows[:count]))
    assert rhkh("train", tmp_path / "many.txt", "--out", "a", "--epochs", 1, *options).code == 0
    assert "fanout=0" in rhkh("train", tmp_path / "few.txt", "--out", "b", *options).err


@contextlib.contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("mode", [float64_by_default, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("loss", ["softmax", "sampled", "bce"])
def test_trains_and_answers_in_any_mode_of_the_host(mode, loss, tmp_path):
    with mode():
        run = train(DATA, out=tmp_path, evidence="on", withhold=True, loss=loss, **TINY)
        loaded, (relation, _, *rest) = load_run(tmp_path), ROWS[0]
        assert loaded.predict(relation, [None, *rest]) == run.predict(relation, [None, *rest])
        assert len(loaded.score(ROWS[:3])) == 3
    assert run.model.entities.dtype == torch.float32
    assert run.history[-1]["loss"] < run.history[0]["loss"]
    assert run.evaluate()["mrr"] == run.metrics["test"]["mrr"]


def test_two_trainings_in_threads_leave_each_other_and_the_host_alone():
    alone = [train(DATA, seed=seed, **TINY) for seed in range(2)]
    state = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        together = pool.map(lambda seed: train(DATA, seed=seed, **TINY), range(2))
        assert all(map(same_weights, alone, together))
    assert torch.equal(torch.get_rng_state(), state)


def test_the_lean_indexes_of_a_large_graph_change_no_result(monkeypatch):
    run = rhkh_ext.train(DATA, **TINY | {"epochs": 1})
    expected = run.evaluate(evidence=False)
    for module in "graph.answers", "runs.evaluating":
        monkeypatch.setattr(f"rhkh_ext.{module}.is_large", lambda *_: True)
    monkeypatch.setattr("rhkh_ext.graph.answers.FACTS_CHUNK", 7)
    monkeypatch.setattr("rhkh_ext.evaluation.guessing._PAIRS_CHUNK", 7)
    assert run.evaluate(evidence=False) | {"seconds": 0} == expected | {"seconds": 0}
