"""Each model's score of one fact, as the papers write it."""

import math

import torch
from torch.nn import functional

from rhkh_ext.models.r_simple import FITTING_STEPS


def product(relation, factors):
    return (relation * math.prod(factors)).sum()


def hype(model, r, vectors):
    def g(e, p):
        maps = functional.conv1d(e[None], model.filters[p, :, None], stride=model.settings.stride)
        return maps.flatten() @ model.projection + model.projection_bias

    return product(model.relations[r], [g(e, p) for p, e in enumerate(vectors)])


def hsimple(model, r, vectors):
    step = model.settings.dim / max(model.graph.arities)
    return product(model.relations[r], [e.roll(-int(p * step)) for p, e in enumerate(vectors)])


def shift1left(model, r, vectors):
    return product(model.relations[r], [e.roll(-p) for p, e in enumerate(vectors)])


def m_distmult(model, r, vectors):
    return product(model.relations[r], vectors)


def m_cp(model, r, vectors):
    dim = model.settings.dim
    return product(model.relations[r], [e.view(-1, dim)[p] for p, e in enumerate(vectors)])


def m_transh(model, r, vectors):
    n, a = model.normals[r] / model.normals[r].norm(), model.weights[model.graph.slot_starts[r] :]
    terms = [a[p] * (e - (e @ n) * n) for p, e in enumerate(vectors)]
    return -(model.relations[r] + sum(terms)).norm()


def thetas(model, r, vectors):
    roles, shift = model.roles[model.graph.slot_starts[r] :], model.theta
    return [
        (e * roles[p]) @ shift.shift_weight + shift.position_shift[p] + shift.shift_bias
        for p, e in enumerate(vectors)
    ]


def n_transe(model, r, vectors):
    return -(sum(thetas(model, r, vectors)) + model.relations[r]).norm()


def n_distmult(model, r, vectors):
    return product(model.relations[r], thetas(model, r, vectors))


def simple(head, relation, tail):
    """SimplE, twice over. An entity is its head vector, then its tail vector backwards."""
    (h_head, h_tail), (t_head, t_tail) = head.chunk(2), tail.chunk(2)
    forward, inverse = relation.chunk(2)
    return (h_head * forward * t_tail.flip(0) + t_head * inverse.flip(0) * h_tail.flip(0)).sum()


def r_simple_queries(model, r, vectors, position, candidates):
    """The scores of `candidates` at `position`, with the auxiliary entity fitted by autograd."""
    if len(vectors) == 2:
        pairs = [(c, vectors[1]) if position == 0 else (vectors[0], c) for c in candidates]
        return torch.stack([simple(h, model.relations[r], t) for h, t in pairs])
    links = model.links[model.graph.slot_starts[r] :]
    given = [(links[p], e) for p, e in enumerate(vectors) if p != position]
    rate = 4 / sum((link * e.flip(0)).square().sum() for link, e in given)
    auxiliary = torch.zeros_like(vectors[0])
    for _ in range(FITTING_STEPS):
        with torch.enable_grad():
            auxiliary.requires_grad_()
            loss = -sum(functional.logsigmoid(simple(auxiliary, *triple)) for triple in given)
        auxiliary = auxiliary - rate * torch.autograd.grad(loss, auxiliary)[0]
    return torch.stack([simple(auxiliary, links[position], c) for c in candidates])


FORMULAS = {
    formula.__name__.replace("_", "-"): formula
    for formula in (hype, hsimple, shift1left, m_distmult, m_cp, m_transh, n_transe, n_distmult)
}
DISTANCES = ("m-transh", "n-transe")
