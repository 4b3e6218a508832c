import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from python_tests.training.trainers import NO_DROPOUT, dense, fitted, small_data, trainer
from rhkh_ext import ops
from rhkh_ext.distributed import ProcessGroup
from rhkh_ext.errors import UserError
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.queries import query_keys
from rhkh_ext.models import RHKH
from rhkh_ext.models.base import Targets
from rhkh_ext.ops import checks
from rhkh_ext.presets import choose_settings
from rhkh_ext.settings import Settings
from rhkh_ext.training import memory
from rhkh_ext.training import trainer as trainer_module
from rhkh_ext.training.optimizer import Optimizer, SparseRows, coefficients


def data_like(**changes):
    data = small_data()
    known = {"train": data.train, "num_entities": 256, "arities": data.arities, "benchmark": None}
    rest = {name: getattr(data, name) for name in ("valid", "vocabulary", "read_options")}
    return SimpleNamespace(**rest | known | changes)


def first_batch(of):
    return next(of.batches(np.random.default_rng(0)))


def assert_same_weights(a, b):
    torch.testing.assert_close(a.model.state_dict(), b.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("loss", ["softmax", "sampled"])
def test_learns(hardware, loss):
    history = fitted(hardware, epochs=12, learning_rate=0.02, loss=loss, negatives=32).history
    assert history[-1]["valid_mrr"] > 0.15  # chance is 0.02
    assert history[-1]["loss"] < history[0]["loss"]


@pytest.mark.parametrize("loss", ["softmax", "sampled"])
def test_a_seed_repeats_a_run_and_leaves_torchs_generator_alone(hardware, threads, loss):
    threads(2)
    before = torch.get_rng_state()
    first, second, other = (fitted(hardware, seed=s, loss=loss) for s in (5, 5, 6))
    assert torch.equal(torch.get_rng_state(), before)
    assert_same_weights(first, second)
    assert not torch.equal(first.model.entities, other.model.entities)


def test_valid_and_test_facts_do_not_reach_the_weights():
    data = small_data()
    swapped = dataclasses.replace(data, valid=data.test[:10], test=data.valid[:10])
    assert_same_weights(fitted(), fitted(data=swapped))


def test_stops_early_and_restores_the_best_weights(monkeypatch):
    curve = iter([0.1, 0.5, 0.5, 0.2, 0.9])
    monkeypatch.setattr(trainer_module, "mean_reciprocal_rank", lambda *_: next(curve))
    run = trainer(epochs=9, patience=2)
    tables = [run.model.entities.detach().clone() for _ in run.fit()]
    run.restore_best()
    assert (len(tables), run.best_epoch) == (4, 2)
    assert torch.equal(run.model.entities, tables[1])


def test_divergence_is_an_error_and_never_the_best(hardware):
    run = trainer(hardware)
    epochs = run.fit()
    next(epochs)
    run.model.entities.data[3] = torch.nan
    with pytest.raises(UserError, match="diverged in epoch 2"):
        next(epochs)
    assert all(weight.isfinite().all() for weight in run.best_weights.values())


@pytest.mark.parametrize("changes", [{}, {"layers": 2, "dim": 23, "entity_bias": True}])
def test_both_backends_give_the_same_gradients(hardware, changes):
    run = trainer(hardware, **NO_DROPOUT, **changes)
    native = run.step.gradients(first_batch(run))
    with ops.use_backend("torch"), torch.backends.cudnn.flags(allow_tf32=False):
        torch.testing.assert_close(run.step.gradients(first_batch(run)), native)


@pytest.mark.parametrize(
    "changes", [{}, {"withhold": True, "norm_penalty": 0.1}, {"layers": 0, "entity_bias": True}]
)
@pytest.mark.parametrize("loss", ["softmax", "sampled"])
def test_padding_changes_nothing(loss, changes):
    def epoch(padded):
        run = trainer(**NO_DROPOUT, batch_size=70, loss=loss, negatives=30, **changes)
        run.step.padded = padded
        works = list(run.batches(np.random.default_rng(0)))
        assert not padded or len({(len(work.ids), work.size) for work in works}) == 1
        torch.manual_seed(0)
        rates = coefficients(run.settings, torch.ones(1), 2)[0]
        losses = [run.step(work, rates) for work in (works[0], works[-1])]
        return losses, run.optimizer.means

    torch.testing.assert_close(epoch(padded=True), epoch(padded=False), rtol=1e-4, atol=1e-6)


class HostReads(TorchDispatchMode):
    """Lists the operators that would make a GPU's host wait for a value."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags)
        if op is torch.ops.aten.index.Tensor:  # tagged because of masks
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        if waits or op is torch.ops.aten.lift_fresh.default:  # a copy from the host waits too
            self.found.append(op)
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("loss", ["softmax", "sampled"])
def test_a_padded_step_never_waits_for_the_device(monkeypatch, loss):
    run = trainer(loss=loss, withhold=True, self_dropout=0.5, norm_penalty=0.1)
    run.step.padded = True
    work, schedule = first_batch(run), coefficients(run.settings, torch.ones(1), 9)[0]
    with HostReads() as building_plans:
        run.step.run(work, schedule)
    monkeypatch.setattr(checks, "can_read", lambda _: False)  # as while a graph is recorded
    with HostReads() as reads:
        run.step.run(work, schedule)
    assert building_plans.found
    assert reads.found == []


@pytest.mark.parametrize("name", ["adam", "adagrad"])
def test_the_optimiser_is_torchs(name):
    ours, theirs = torch.nn.Linear(3, 2, bias=False), torch.nn.Linear(3, 2, bias=False)
    theirs.load_state_dict(ours.state_dict())
    reference = {"adam": torch.optim.Adam, "adagrad": torch.optim.Adagrad}[name]
    optimizers = Optimizer(ours, {}), reference(theirs.parameters(), lr=0.1)
    settings = Settings(optimizer=name, schedule="constant", learning_rate=0.1, weight_decay=0)
    for row in coefficients(settings, torch.arange(1, 5), 4):
        theirs.weight.grad = torch.randn(2, 3)
        optimizers[0].step({"weight": SparseRows(theirs.weight.grad)}, row)
        optimizers[1].step()
    torch.testing.assert_close(ours.weight, theirs.weight)


def test_entities_and_roles_have_rates_of_their_own():
    run = trainer(schedule="constant", entity_rate=3, role_rate=5, learning_rate=0.01)
    parameters = run.optimizer.parameters
    before = {name: p.detach().clone() for name, p in parameters.items()}
    ones = {name: SparseRows(torch.ones_like(p)) for name, p in parameters.items()}
    run.optimizer.step(ones, coefficients(run.settings, torch.ones(1), 1)[0])
    for name, parameter in parameters.items():  # Adam's first step is its rate
        rate = {"entities": 0.03, "roles": 0.05, "relations": 0.05}.get(name, 0.01)
        torch.testing.assert_close(before[name] - parameter, torch.full_like(parameter, rate))


def test_the_penalty_bounds_the_trace_norm_of_the_batchs_scores():
    plain, penalised = (trainer(**NO_DROPOUT, norm_penalty=penalty) for penalty in (0, 0.5))
    work, model = first_batch(plain), plain.model
    added = penalised.step.gradients(work)[0] - plain.step.gradients(work)[0]
    batch, table = (
        work.facts.batch(work.ids, work.size, padded=False),
        model.encode(plain.graph),
    )
    queries, answers = model.queries(table, batch), table[batch.answers]
    torch.testing.assert_close(added, 0.5 * queries.norm(dim=0) @ answers.norm(dim=0) / work.size)
    assert added >= 0.5 * torch.linalg.matrix_norm(queries @ answers.T, "nuc") / work.size


def test_one_cycle_warms_up_then_falls_to_nothing():
    settings = Settings(optimizer="adagrad", schedule="one-cycle", learning_rate=1, role_rate=1)
    rates = coefficients(settings, torch.arange(1, 1001), 1000)[:, 1, 0]
    assert rates.argmax() == 50
    assert rates.max() == pytest.approx(1, abs=1e-4)
    assert 0 < rates[0] < 0.02
    assert 0 < rates[-1] < 1e-4


@pytest.mark.parametrize("layers", [0, 1, 2])
@pytest.mark.parametrize("fanout", [0, 10**6])
def test_a_subgraph_that_holds_everything_gives_the_full_gradients(hardware, layers, fanout):
    shared = {**NO_DROPOUT, "layers": layers, "entity_bias": True}
    full = trainer(hardware, **shared)
    sampled = trainer(hardware, **shared, loss="sampled", negatives=20_000, fanout=fanout)
    (want_loss, want), (loss, got) = (t.step.gradients(first_batch(t)) for t in (full, sampled))
    parameters = full.optimizer.parameters
    torch.testing.assert_close((loss, dense(got, parameters)), (want_loss, dense(want, parameters)))


@pytest.mark.parametrize("chunk_size", [0, 10])
def test_the_log_q_correction_is_the_chance_of_being_in_a_chunk(chunk_size):
    torch.manual_seed(0)
    run = trainer(loss="sampled", negatives=40, batch_size=40, chunk_size=chunk_size)
    seen, stated, chunks = torch.zeros(256), torch.zeros(256), 0
    for seed in range(8):
        for work in list(run.batches(np.random.default_rng(seed)))[:-1]:
            batch = work.facts.batch(work.ids, work.size, padded=False)
            candidates, _, (correction, parts) = run.step.subgraph._draw(batch)
            stated[candidates] = (-correction).exp()
            seen += (candidates[parts.members] if parts else candidates).bincount(minlength=256)
            chunks += len(parts.sizes) if parts else 1
    torch.testing.assert_close(seen / chunks, stated, rtol=0, atol=0.1)
    torch.testing.assert_close((seen / chunks).mean(), stated.mean(), rtol=0.03, atol=0)


@pytest.mark.parametrize("rows", [slice(None), torch.tensor([9, 0, 5, 1])])
def test_a_query_meets_only_its_own_chunks_candidates(rows):
    run = trainer(loss="sampled", negatives=6, batch_size=9, chunk_size=3)
    batch = Batch.of(run.graph.facts[:9], run.graph)
    candidates, local, chunks = run.step.subgraph._draw(batch)
    positions = torch.arange(len(local))[rows]
    targets = Targets(rows, positions.float()[:, None], candidates.float()[:, None], None)
    met = []
    for (_, queries, table, _), answers in chunks.split(targets, local[rows]):
        own, ids = queries[:, 0].long(), table[:, 0].long()
        assert torch.equal(ids[answers], batch.entities[own])
        in_chunk = set(batch.entities[batch.owners // 3 == batch.owners[own[0]] // 3].tolist())
        assert in_chunk <= set(ids.tolist())
        assert len(ids) <= len(in_chunk) + 2
        met += own.tolist()
    assert sorted(met) == sorted(positions.tolist())


def test_the_log_q_correction_counts_one_process_share_of_the_batch():
    shared = trainer(loss="sampled", batch_size=200, group=ProcessGroup(0, 2)).step.subgraph
    alone = trainer(loss="sampled", batch_size=100).step.subgraph
    torch.testing.assert_close(shared._log_q(), alone._log_q())


def test_a_large_graph_filters_valid_alike_with_fewer_facts(monkeypatch):
    whole = trainer()
    monkeypatch.setattr("rhkh_ext.graph.answers.is_large", lambda *_: True)
    fewer, keys = trainer().known, query_keys(small_data().valid, whole.graph)
    torch.testing.assert_close(fewer.answers(keys), whole.known.answers(keys))
    assert len(small_data().valid) < len(fewer.facts) < len(whole.known.facts)


def test_a_valid_split_that_is_too_small_chooses_no_epoch(monkeypatch):
    curve = iter([0.9, 0.1, 0.1, 0.1])
    monkeypatch.setattr(trainer_module, "mean_reciprocal_rank", lambda *_: next(curve))
    data = dataclasses.replace(small_data(), valid=small_data().valid[:1])
    run = fitted(data=data, epochs=4, patience=1)
    assert (len(run.history), run.best_epoch) == (4, 4)


def test_a_job_that_cannot_fit_is_refused_before_it_starts(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda _: 10**7)
    with pytest.raises(UserError, match=r"at least 0.1 GB.*lower dim"):
        trainer(dim=8192)
    assert trainer(dim=8).history == []


def test_a_subgraph_step_updates_only_the_rows_it_read(hardware):
    run = trainer(hardware, loss="sampled", negatives=2, fanout=1, batch_size=2)
    before = run.model.entities.detach().clone()
    work = first_batch(run)
    run.step(work, coefficients(run.settings, torch.ones(1), 1)[0].to(hardware))
    changed = (run.model.entities != before).any(1)
    assert changed[small_data().train[work.ids.cpu().numpy()].entities].all()
    assert changed.sum() <= 4 * (work.size + 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dimm": 3}, "try dim"),
        ({"dim": "2.5"}, "whole number"),
        ({"dim": 2.5}, "whole number"),
        ({"dim": True}, "whole number"),
        ({"dim": 0}, "between 1 and"),
        ({"dropout": "nan"}, "a number"),
        ({"learning_rate": "inf"}, "a number"),
        ({"entity_bias": "maybe"}, "true or false"),
        ({"activation": "gelu"}, "choose from"),
        ({"fanout": 8, "loss": "bce"}, "fanout=0"),
    ],
)
def test_a_bad_setting_is_named(changes, message):
    with pytest.raises(UserError, match=message):
        Settings().replace(changes)


def test_settings_take_text():
    settings = Settings().replace({"dim": "64", "dropout": "1e-1", "entity_bias": "True"})
    assert (settings.dim, settings.dropout, settings.entity_bias) == (64, 0.1, True)


@pytest.mark.parametrize(
    ("entities", "changes", "expected"),
    [
        (256, {}, ("softmax", 0, 0)),
        (9000, {}, ("sampled", 256, 128)),
        (9000, {"layers": 0}, ("sampled", 256, 0)),
        (200_001, {}, ("sampled", 2048, 128)),
        (200_001, {"loss": "bce"}, ("bce", 0, 0)),
        (200_001, {"fanout": 7, "negatives": 9}, ("sampled", 9, 7)),
    ],
)
def test_the_default_loss_follows_the_size_of_the_graph(entities, changes, expected):
    settings = choose_settings(RHKH, data_like(num_entities=entities), "default", changes)
    assert (settings.loss, settings.negatives, settings.fanout) == expected


def test_binary_facts_have_their_own_default_which_the_papers_preset_ignores():
    binary, mixed = data_like(arities=[2] * 4), data_like(arities=[2, 3] * 2)
    assert choose_settings(RHKH, binary).withhold and not choose_settings(RHKH, mixed).withhold
    assert choose_settings(RHKH, binary, "paper") == choose_settings(RHKH, mixed, "paper")
    assert not choose_settings(RHKH, binary, changes={"withhold": False}).withhold
    assert not choose_settings(RHKH, binary, changes={"batch_size": 1000}).withhold


def test_the_best_preset_belongs_to_its_benchmark():
    def epochs(benchmark):
        return choose_settings(RHKH, data_like(benchmark=benchmark), "best").epochs

    assert epochs("FB-AUTO") == 30
    with pytest.raises(UserError, match="no preset 'best' for this data"):
        epochs(None)
