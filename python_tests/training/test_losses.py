"""Each loss against its textbook form, fact by fact."""

import pytest
import torch
from torch.nn import functional

from python_tests.test_full_scoring import ENTITIES, literal_scores, model_of
from python_tests.training.test_trainer import HostReads
from rhkh_ext.graph.batch import Batch, FactTable
from rhkh_ext.ops import checks
from rhkh_ext.training import negatives
from rhkh_ext.training.losses import LOSSES


def bce(scores):
    labels = (torch.arange(len(scores), device=scores.device) == 0).float()
    return functional.binary_cross_entropy_with_logits(scores, labels)


def contrastive(scores):
    return -scores.log_softmax(0)[0]


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize("textbook", [bce, contrastive])
def test_losses_of_whole_facts(hardware, textbook, scale):
    model = model_of(hardware, negatives=3)
    model.scorer.position_shift.data *= scale
    batch = Batch.of(model.graph.facts, model.graph)
    torch.manual_seed(1)
    got = LOSSES[textbook.__name__](model, model.encode(model.graph), batch)
    torch.manual_seed(1)
    scores = literal_scores(model, negatives.answer_and_negatives(batch.entities, ENTITIES, 3))
    by_fact = scores.split(batch.offsets.diff().tolist())
    want = torch.stack(
        [textbook(torch.cat([s[0, :1], s[:, 1:].flatten()])) for s in by_fact]
    ).mean()
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
    grads = [torch.autograd.grad(loss, model.scorer.gain) for loss in (got, want)]
    torch.testing.assert_close(*grads, rtol=1e-3, atol=1e-4 * scale)


@pytest.mark.parametrize("name", ["bce", "contrastive"])
def test_padding_changes_nothing(hardware, monkeypatch, name):
    def counting(*bounds_and_shape, device):
        shape = torch.Size(bounds_and_shape[-1])
        return 1 + torch.arange(shape.numel(), device=device).view(shape) % 7

    model = model_of(hardware, negatives=3)
    facts, table = model.graph.facts, model.encode(model.graph)
    stored, ids = FactTable(facts, model.graph), torch.arange(len(facts) + 1, device=hardware)
    batches = Batch.of(facts, model.graph), stored.batch(ids, len(facts.entities) + 5, padded=True)
    monkeypatch.setattr(torch, "randint", counting)
    losses = [LOSSES[name](model, table, batch) for batch in batches]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(x, table) for x in losses))


def test_negatives_are_uniform_over_the_wrong_answers(hardware):
    drawn = negatives.answer_and_negatives(torch.arange(4, device=hardware), 4, 6000).cpu()
    assert drawn[:, 0].tolist() == [0, 1, 2, 3]
    shares = functional.one_hot(drawn[:, 1:]).float().mean(1)
    assert shares.trace() == 0
    torch.testing.assert_close(shares, (1 - torch.eye(4)) / 3, rtol=0.1, atol=0)


@pytest.mark.parametrize("name", ["bce", "contrastive"])
def test_a_recorded_loss_never_waits_for_the_device(monkeypatch, name):
    model = model_of("cpu", hidden_dropout=0.1).train()
    table, batch = model.encode(model.graph), Batch.of(model.graph.facts, model.graph)
    monkeypatch.setattr(checks, "can_read", lambda _: False)
    with HostReads() as reads:
        LOSSES[name](model, table, batch).backward()
    assert reads.found == []
