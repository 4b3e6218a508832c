"""The Python side of the GPU path, on the pretend GPU of emulator/pretend_gpu.py."""

import threading

import numpy as np
import pytest
import torch

import rhkh_ext
from python_tests.emulator.pretend_gpu import GPU, Fault, pretend_gpu
from python_tests.models.cases import NAMES, recipe
from python_tests.product.small import DATA, TINY, named, same_weights
from python_tests.training.trainers import small_data
from rhkh_ext import ops
from rhkh_ext.data import synthetic
from rhkh_ext.doctor import diagnose
from rhkh_ext.errors import UserError
from rhkh_ext.evaluation import Ranker
from rhkh_ext.evidence import background
from rhkh_ext.hardware import choose_device
from rhkh_ext.models import RHKH
from rhkh_ext.presets import choose_settings
from rhkh_ext.training import Trainer
from rhkh_ext.training.optimizer import coefficients

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU to test on")

QUICK = TINY | {"epochs": 2, "precision": "float32", "evidence": "off"}
VARIANTS = {
    "evidence": {"evidence": "on", "precision": "bf16"},
    "sampled": {"loss": "sampled", "negatives": 9, "withhold": True, "entity_bias": True},
    "bilinear": {"bilinear": True},
    "sampled without layers": {"loss": "sampled", "negatives": 9, "layers": 0},
    "large graph": {"loss": "sampled", "negatives": 9, "chunk_size": 16, "fanout": 2},
    "bce": {"loss": "bce", "negatives": 2},
    "contrastive": {"loss": "contrastive", "negatives": 2, "layers": 2},
}


def use_in_every_way(folder, model="rhkh", **changes):
    """Trains, resumes, opens, evaluates, predicts, and adds facts with and without training."""
    settings = QUICK | changes
    rhkh_ext.train(DATA, model, out=folder, **settings | {"epochs": 1})
    trained = rhkh_ext.train(out=folder, resume=True, epochs=2)
    run = rhkh_ext.load_run(folder)
    assert run.model.entities.device == GPU
    assert run.evaluate()["mrr"] == trained.metrics["test"]["mrr"]
    facts = named(DATA.test[:3], DATA.vocabulary)
    relation, _, *rest = facts[0]
    assert len(run.predict(relation, [None, *rest], top=3)) == 3
    assert len(run.score(facts)) == 3
    more = [[relation, "newcomer", *rest], *named(DATA.train[:60], DATA.vocabulary)]
    assert len(run.add(more).predict(relation, ["newcomer", None, *rest[1:]], top=3)) == 3
    assert rhkh_ext.train(more, warm_start=run, epochs=1).model.entities.device == GPU


@pytest.mark.parametrize("name", NAMES)
def test_every_model_keeps_to_its_device(tmp_path, name):
    model, selection = recipe(name)
    with pretend_gpu():
        use_in_every_way(tmp_path / "run", model, **selection)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_way_of_training_keeps_to_its_device(tmp_path, monkeypatch, variant):
    monkeypatch.setattr("rhkh_ext.training.step.is_large", lambda *_: variant == "large graph")
    with pretend_gpu() as gpu:
        use_in_every_way(tmp_path / "run", **VARIANTS[variant])
    assert bool(gpu.graphs) == (variant != "large graph")


@pytest.mark.parametrize("variant", ["evidence", "bce"])
def test_sm_75_runs_the_kernels_that_need_no_tensor_cores(tmp_path, variant):
    with pretend_gpu(75) as gpu:
        use_in_every_way(tmp_path / "run", **VARIANTS[variant] | {"precision": "auto"})
    assert {"rhkh::rhnn_aggregate", "rhkh::add_rows"} <= set(gpu.graphs[0].operators)


@pytest.mark.parametrize("variant", ["sampled", "bce"])
def test_a_replayed_step_equals_the_eager_one(monkeypatch, variant):
    with pretend_gpu():
        replayed = rhkh_ext.train(DATA, **QUICK | VARIANTS[variant])
        monkeypatch.setattr("rhkh_ext.training.step.Step.__call__", lambda s, *work: s.run(*work))
        assert same_weights(replayed, rhkh_ext.train(DATA, **QUICK | VARIANTS[variant]))


def test_the_default_sampled_step_records_at_most_120_operators():
    data = synthetic(9000, 3000, relations=5)  # JF17K's settings, since it has as many entities
    settings = choose_settings(RHKH, data, changes={"dim": 16})
    with pretend_gpu() as gpu:
        trainer = Trainer(RHKH, data, settings, GPU)
        rates = coefficients(settings, torch.ones(1), 1)[0].to(GPU)
        trainer.step(next(trainer.batches(np.random.default_rng(0))), rates)
    assert (settings.loss, trainer.step.bf16) == ("sampled", True)
    assert 60 < len(gpu.graphs[0].operators) <= 120


def scrambled(facts, count, entities):
    """Many facts like these, of which some share their queries and most do not."""
    many = facts[np.arange(count) % len(facts)]
    changed = many.entities[many.offsets[2 * len(facts)] :]
    changed[:] = np.random.default_rng(0).integers(entities, size=len(changed))
    return many


def test_ranking_waits_for_the_device_at_most_twice_for_each_block():
    data = small_data()
    with pretend_gpu() as gpu:
        trainer = Trainer(RHKH, data, choose_settings(RHKH, data, changes=TINY), GPU)
        ranker = Ranker(trainer.model, trainer.graph)

        def blocks_and_waits(facts):
            gpu.waits.clear(), gpu.operators.clear()
            ranker.rank(facts, trainer.known)
            sweeps = map(gpu.operators.count, ("rhkh::rank", "rhkh::survey"))
            return np.array([sum(sweeps), len(gpu.waits)])

        many = scrambled(data.train, 8000, data.num_entities)
        blocks, waits = blocks_and_waits(many) - blocks_and_waits(data.test)
    assert 0 < waits <= 2 * blocks


@pytest.mark.parametrize("job", ["survey", "topk"])
def test_ranking_with_evidence_also_waits_at_most_twice_for_each_block(job):
    with pretend_gpu() as gpu:
        run = rhkh_ext.train(DATA, **QUICK | {"evidence": "on"})
        ranker, top = run.ranker(), [3] * (job == "topk")

        def blocks_and_waits(facts):
            gpu.waits.clear(), gpu.operators.clear()
            getattr(ranker, job)(facts, *top, run.known)
            return np.array([gpu.operators.count("rhkh::survey"), len(gpu.waits)])

        blocks_and_waits(DATA.test)  # this builds the indexes
        many = scrambled(DATA.test, 4000, DATA.num_entities)
        blocks, waits = blocks_and_waits(many) - blocks_and_waits(DATA.test)
    assert ranker.uses_evidence
    assert not {"aten::sort", "aten::topk"} & {name.split(".")[0] for name in gpu.operators}
    assert 0 < waits <= 2 * blocks


def test_a_survey_that_comes_to_the_cpu_still_refuses_a_score_that_is_not_finite():
    with pretend_gpu(), pytest.raises(FloatingPointError):
        table = torch.full((5, 3), torch.nan, device=GPU)
        ops.survey(table, table, torch.arange(5, device=GPU), to_cpu=True)


def test_evidence_is_fitted_beside_training_and_comes_out_the_same(monkeypatch):
    fitted, honest = threading.Event(), background.fit_on_graph

    def fit_on_graph(*arguments):
        try:
            return honest(*arguments)
        finally:
            fitted.set()

    def wait_for_evidence(record):
        assert fitted.wait(60)

    monkeypatch.setattr(background, "fit_on_graph", fit_on_graph)
    with pretend_gpu():
        beside = rhkh_ext.train(DATA, callback=wait_for_evidence, **QUICK | {"evidence": "on"})
    after = rhkh_ext.train(DATA, **QUICK | {"evidence": "on"})
    tables = ([source.tables for source in run.evidence.sources] for run in (beside, after))
    torch.testing.assert_close(*tables, rtol=0, atol=0)


def test_new_entities_keep_to_the_device():
    relation, *names = named(DATA.train, DATA.vocabulary)[0]
    fact = [relation, *(f"new {place}" for place in range(len(names)))]
    with pretend_gpu():
        run = rhkh_ext.train(DATA, **QUICK | {"evidence": "on"}).add([fact])
        assert len(run.predict(relation, [None, *fact[2:]], 60, include_known=True)) == 60
        assert run.evaluate([fact], graph=[[relation, *fact[:0:-1]]])["queries"] == len(names)


def host_tensor(queries):
    return queries + torch.ones(queries.shape[1])


def host_work(queries):
    return queries * torch.rand(2).sum()


PLANTED = {
    "mixes devices": host_tensor,
    "on the host during capture": host_work,
    "_local_scalar_dense.* waits": lambda queries: queries / queries.norm().item(),
    "with a mask.* waits": lambda queries: queries + queries[queries > 0].mean(),
    "a transfer waits": lambda queries: queries.cpu().to(queries.device),
    "an upload waits": lambda queries: queries * queries.new_tensor(2.0),
    r"numpy\(\) of a tensor": lambda queries: queries + queries.detach().numpy().size,
}


@pytest.mark.parametrize("report", PLANTED)
def test_the_pretend_gpu_notices_planted_faults(monkeypatch, report):
    honest = RHKH.queries
    monkeypatch.setattr(RHKH, "queries", lambda *inputs: PLANTED[report](honest(*inputs)))
    with pretend_gpu(), pytest.raises(Fault, match=report):
        rhkh_ext.train(DATA, **QUICK)


def test_gpus_are_chosen_by_number():
    with pretend_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "device_count", lambda: 2)
        chosen = [str(choose_device(name)) for name in ("auto", "cuda", "cuda:1", "cpu")]
    assert chosen == ["cuda:0", "cuda:0", "cuda:1", "cpu"]


def test_auto_says_why_torch_cannot_use_the_gpu_and_takes_the_cpu(caplog):
    attempts = []

    def no_code(*args, device=None, **kwargs):
        if str(device).startswith("cuda"):
            attempts.append(device)
            raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, ...")
        return ones(*args, device=device, **kwargs)

    with pretend_gpu(), pytest.MonkeyPatch.context() as patch:
        ones = torch.ones
        patch.setattr(torch, "ones", no_code)
        assert rhkh_ext.train(DATA, **QUICK).metrics["device"] == "cpu"
        assert len(attempts) == 1
        with pytest.raises(UserError, match=r"no kernel image is available\)"):
            rhkh_ext.train(DATA, device="cuda", **QUICK)
        assert "The CPU is used in place of cuda:0" in diagnose()["advice"][0]
    assert caplog.text.count("no kernel image") == 1


def test_kernels_that_do_not_load_give_way_to_the_references(caplog):
    with pretend_gpu(architecture=0):
        metrics = rhkh_ext.train(DATA, **QUICK).metrics
        with pytest.raises(UserError, match="driver version is insufficient"):
            rhkh_ext.train(DATA, backend="native", **QUICK)
    assert (metrics["device"], metrics["backend"]) == ("cuda:0", "torch")
    assert caplog.text.count("driver version is insufficient") == 1


def test_auto_passes_over_a_gpu_that_the_references_would_overfill(tmp_path, caplog):
    with pretend_gpu(architecture=0, memory=2e7), pytest.raises(UserError, match="needs at least"):
        rhkh_ext.train(DATA, device="cuda", **QUICK | {"dim": 2048})
    with pretend_gpu(architecture=0, memory=1e9):
        assert rhkh_ext.train(DATA, out=tmp_path / "run", **QUICK).metrics["device"] == "cpu"
        assert rhkh_ext.load_run(tmp_path / "run").model.entities.is_cpu
    assert "without CUDA kernels this job needs about 1.1 GB" in caplog.text
    with pretend_gpu(memory=1e9):
        assert rhkh_ext.load_run(tmp_path / "run").model.entities.is_cuda


@pytest.mark.parametrize("architecture", [0, 75, 90])
def test_doctor_passes_on_any_healthy_gpu(architecture):
    with pretend_gpu(architecture):
        found = diagnose()
    checked = {check["op"] for check in found["checks"] if check["device"] == "cuda:0"}
    assert found["ok"], [check for check in found["checks"] if not check["ok"]]
    assert ("rhnn_aggregate" in checked, "rank" in checked) == (architecture > 0, architecture > 75)
    assert bool(found["advice"]) == (architecture == 0)
