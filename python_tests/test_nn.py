"""The modules against the paper's equations, written out with plain torch."""

import pytest
import torch
from torch.nn import functional

from python_tests.ops.oracle import normal, random_graph
from rhkh_ext import nn, ops
from rhkh_ext.graph.batch import Batch
from rhkh_ext.nn.nconve import grid_for


@pytest.mark.parametrize("spectral", [False, True])
@pytest.mark.parametrize(("width", "out"), [(12, 12), (9, 20)])
def test_rhnn_layer_is_eq_5(hardware, spectral, width, out):
    graph = random_graph([2, 4], 30, 12, device=hardware)
    layer = nn.RHNNLayer(width, out, dropout=0.5, spectral=spectral).to(hardware).eval()
    entities, roles = normal(12, width, device=hardware), normal(6, width, device=hardware)
    with ops.use_backend("torch"):
        neighbours = ops.rhnn_aggregate(entities, roles, graph) @ layer.neighbour_weight.T
        own = ops.circular_correlation(entities, layer.self_loop) @ layer.self_weight.T
    expected = functional.layer_norm(neighbours + own, (out,)).tanh()
    given = ops.fourier(entities) if spectral else entities
    torch.testing.assert_close(layer(given, roles, graph), expected)


def test_self_dropout_removes_whole_rows():
    torch.manual_seed(0)
    layer, own = nn.RHNNLayer(8, self_dropout=0.5), normal(200, 8)
    is_silent = (layer.combine(own, own * 0) == 0).all(1)
    assert 70 < is_silent.sum() < 130
    kept = layer.combine(own * 0 + own[0], own * 0)
    assert len(kept.round(decimals=3).unique(dim=0)) == 2


@pytest.mark.parametrize("dim", [64, 23])
def test_a_scorer_that_starts_as_the_identity_hands_its_context_on(dim):
    torch.manual_seed(0)
    scorer, contexts = nn.NConvE(dim, 2, filters=4), normal(50, dim) / 3
    scorer.start_as_identity()
    hidden = scorer.hidden(contexts, contexts * 0) - scorer.hidden(contexts * 0, contexts * 0)
    assert functional.cosine_similarity(hidden - hidden.mean(0), contexts).mean() > 0.8
    torch.testing.assert_close(scorer.shift_weight @ scorer.shift_weight.T, torch.eye(dim))


def test_layers_stack_and_compile(hardware):
    graph = random_graph([3], 30, 12, device=hardware)
    first, second = nn.RHNNLayer(8, 6).to(hardware), nn.RHNNLayer(6, 4).to(hardware)
    inputs = [normal(*shape, device=hardware) for shape in [(12, 8), (3, 8), (3, 6)]]

    def encode(entities, wide_roles, narrow_roles):
        return second(first(entities, wide_roles, graph), narrow_roles, graph)

    compiled = torch.compile(encode, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*inputs), encode(*inputs))


@pytest.mark.parametrize("dim", [12, 13])
def test_nconve_is_eq_8_to_10(dim):
    torch.manual_seed(0)
    graph = random_graph([2, 4], 5, 12)
    batch, scorer = Batch.of(graph.facts, graph), nn.NConvE(dim, 4, filters=2)
    entities, roles, relations = (normal(len(batch.slots), dim, seed=s) for s in range(3))
    height, width = scorer.grid

    def grid(vector):
        return functional.pad(vector, (0, height * width - dim)).view(height, width)

    shifts = scorer.position_shift[batch.positions] + scorer.shift_bias
    theta, terms, constants = (entities * roles) @ scorer.shift_weight + shifts, [], []
    for p, owner in enumerate(batch.owners):
        context = theta[batch.owners == owner].sum(0) - theta[p]
        image = torch.cat([grid(context), grid(relations[p])])
        features = functional.conv2d(image[None], scorer.filters[:, None], scorer.filter_bias)
        projected = features.tanh().flatten() @ scorer.projection + scorer.projection_bias
        hidden = functional.layer_norm(projected, (dim,)).tanh()
        terms.append(hidden @ theta[p])
        constants.append(hidden @ shifts[p])
    terms, constants = torch.stack(terms), torch.stack(constants)

    means = torch.stack([terms[batch.owners == fact].mean() for fact in range(5)])
    torch.testing.assert_close(scorer(entities, roles, relations, batch), means)
    queries = scorer.queries(entities, roles, relations, batch)
    torch.testing.assert_close((queries * entities).sum(1), terms - constants)


@pytest.mark.parametrize(
    ("dim", "size", "grid"),
    [(200, 3, (10, 20)), (64, 3, (8, 8)), (251, 3, (15, 17)), (1, 3, (2, 3)), (4, 7, (4, 7))],
)
def test_grid(dim, size, grid):
    assert grid_for(dim, size) == grid
