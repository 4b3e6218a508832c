import numpy as np
import pytest
import torch

from python_tests.ops.oracle import normal
from python_tests.training.trainers import NO_DROPOUT, dense, small_data, trainer
from rhkh_ext import Batch, Hypergraph, nn, ops
from rhkh_ext.graph.neighbours import RemovedFacts


@pytest.mark.parametrize("partner", [1, 0])
def test_a_layer_hears_only_the_other_facts(hardware, partner):
    rows = torch.tensor(
        [[0, 0, partner, -1], [0, 0, 2, -1], [1, 2, 3, 4], [1, 1, 2, 3], [0, 5, 4, -1]]
    )
    graph, rest = (Hypergraph(facts, 6, [2, 3]).to(hardware) for facts in (rows, rows[1:4]))
    entities, roles = normal(6, 8, device=hardware), normal(5, 8, device=hardware)
    layer = nn.RHNNLayer(8).to(hardware)
    withheld = RemovedFacts.of(Batch.of(graph.facts[np.array([0, 4])], graph), graph)

    # A receiver is scaled by its degree in the rest, and a sender still by that in the whole.
    senders = entities * (graph.degree_scale() / rest.degree_scale())[:, None]
    heard = ops.rhnn_aggregate(senders, roles, rest)
    expected = layer.combine(ops.fourier(entities), ops.fourier(heard))
    torch.testing.assert_close(layer(entities, roles, graph, withheld), expected)


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("fanout", [0, 10_000])
def test_a_sampled_step_withholds_as_a_full_one_does(hardware, layers, fanout):
    """With so many negatives every entity is a sampled candidate."""
    shared = {**NO_DROPOUT, "layers": layers, "withhold": True}
    sampled = {"loss": "sampled", "negatives": 20 * small_data().num_entities, "fanout": fanout}
    found = []
    for changes in shared, shared | sampled, shared | {"withhold": False}:
        run = trainer(hardware, **changes)
        _, gradients = run.step.gradients(next(run.batches(np.random.default_rng(0))))
        found.append(dense(gradients, run.optimizer.parameters))
    torch.testing.assert_close(found[0], found[1], rtol=1e-3, atol=1e-5)
    assert not torch.allclose(found[0]["entities"], found[2]["entities"], atol=1e-4)
