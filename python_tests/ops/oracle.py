"""Compares a kernel with its reference in float64, allowing for float32 PyTorch's own error."""

import torch
from hypothesis import strategies as st

from rhkh_ext import ops
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.ops.backend import full_float32

# On and either side of every vector width, and the default.
widths = st.sampled_from([1, 2, 3, 7, 8, 15, 16, 17, 31, 33, 64, 65, 200, 251])
activations = st.sampled_from(["tanh", "relu"])


def normal(*shape, seed=0, device="cpu"):
    generator = torch.Generator().manual_seed(seed + 7919 * sum(shape))
    return torch.randn(shape, generator=generator).to(device)


def with_gradients(function, inputs, dtype):
    leaves = [x.detach().to(dtype).requires_grad_() for x in inputs]
    out = function(*leaves)
    grad = normal(*out.shape, seed=99, device=out.device).to(dtype)
    return [out.detach(), *torch.autograd.grad(out, leaves, grad, materialize_grads=True)]


def assert_matches_reference(function, *inputs, bf16=False):
    """The result and every gradient are within 4x the reference's own error, or a few roundings."""
    with ops.use_backend("torch"):
        exact = with_gradients(function, inputs, torch.float64)

    def narrow(*leaves):
        with torch.autocast(inputs[0].device.type, torch.bfloat16, enabled=bf16):
            return function(*leaves)

    with ops.use_backend("torch"), full_float32(inputs[0].device):  # TF32 would loosen the test
        plain = with_gradients(narrow, inputs, torch.float32)
    native = with_gradients(narrow, inputs, torch.float32)
    epsilon = torch.finfo(torch.bfloat16 if bf16 else torch.float32).eps
    for index, (want, own, got) in enumerate(zip(exact, plain, native, strict=True)):
        assert got.shape == want.shape
        assert got.dtype == torch.float32
        # A handful of values can be right by luck, and so need a floor under the reference's error.
        floor = epsilon * (want.norm() + (4 if want.numel() < 64 else 0))
        error, allowed = (got - want).norm(), 4 * max((own - want).norm(), floor)
        assert error <= allowed, f"output {index}: error {error:.3g}, allowed {allowed:.3g}"


def random_graph(arities, facts, entities, seed=0, device="cpu"):
    """Facts with skewed degrees, so that some rows are long and some are empty."""
    generator = torch.Generator().manual_seed(seed)
    relations = torch.randint(len(arities), (facts, 1), generator=generator)
    members = (torch.rand(facts, max(arities), generator=generator) ** 3 * entities).long()
    members[torch.arange(max(arities)) >= torch.tensor(arities)[relations]] = -1
    return Hypergraph(torch.cat([relations, members], 1), entities, arities).to(device)


def random_exclusions(queries, candidates, device, seed=0):
    """Unsorted, with repeats and empty rows."""
    generator = torch.Generator().manual_seed(seed)
    counts = torch.randint(-3, candidates + 1, (queries,), generator=generator).clamp(min=0)
    ids = torch.randint(candidates, (int(counts.sum()),), generator=generator)
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)]).to(device), ids.to(device)


def small_integers(*shape, seed=0, device="cpu"):
    """Values whose products are exact in any order, and often tie."""
    return (normal(*shape, seed=seed, device=device) * 1.5).round()
