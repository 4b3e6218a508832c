"""What this installation can do, and whether each kernel agrees with its reference here."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rhkh_ext import ops
from rhkh_ext.evidence.evidence import SOURCES
from rhkh_ext.evidence.scoring import describe_candidates, sum_links
from rhkh_ext.evidence.weights import fit_links, initial_states
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.queries import Queries
from rhkh_ext.hardware import torch_obstacle
from rhkh_ext.ops import backend
from rhkh_ext.ops.backend import gpu_architecture, gpu_obstacle, has_fast_bf16

# The largest relative error that passes. Rounding stays well below it, and a wrong kernel is far
# above it.
TOLERANCES = {"float32": 1e-4, "bf16": 3e-2}
_WIDTH, _ROWS, _ENTITIES = 37, 21, 300  # not multiples of any SIMD width

Case = tuple[Callable[..., Any], list[tuple[int, ...]]]  # an op's call, and its inputs' shapes
_NARROWED = ("linear", "softmax_loss")  # the ops whose products autocast turns to bf16
_NEED_SM80 = ("nconve_scores", "rank", "softmax_loss", "survey", "topk")
_NO_OPENMP = (
    "The CPU kernels were built without OpenMP, so each runs on one thread. On Linux, install GCC, "
    "which has the library libgomp, and run `pip install --force-reinstall --no-deps .` in the "
    "checkout."
)


def diagnose() -> dict[str, Any]:
    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    obstacles = {index: _obstacle(index) for index in gpus}
    checks = [
        {"device": label, **check}
        for label, device, selected in _targets([i for i in gpus if not obstacles[i]])
        for check in _check_all(device, selected)
    ]
    advice = list(dict.fromkeys(filter(None, obstacles.values())))
    if not backend.native.openmp_compiled:
        advice.append(_NO_OPENMP)
    if not all(check["ok"] for check in checks):
        advice.append("A kernel failed. Reinstall; until then, pass `backend='torch'`.")
    return {
        "ok": all(check["ok"] for check in checks),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "threads": torch.get_num_threads(),
        "cpu_isa": ops.active_isa(),
        "cpu_bf16": has_fast_bf16(torch.device("cpu")),
        "openmp_compiled": backend.native.openmp_compiled,
        "cuda_compiled": backend.CUDA_COMPILED,
        "cuda_available": bool(gpus),
        "torch_cuda": torch.version.cuda,
        "gpus": [_name_of(index) for index in gpus],
        "checks": checks,
        "advice": advice,
    }


def _obstacle(index: int) -> str | None:
    """Says what takes the place of a GPU's kernels and why, or gives None if they run."""
    if cause := torch_obstacle(index):
        return f"The CPU is used in place of cuda:{index}, because {cause}"
    if cause := gpu_obstacle(torch.device("cuda", index)):
        return f"The GPU takes the slower PyTorch path, because {cause}"
    return None


def _name_of(index: int) -> str:
    return f"cuda:{index}" if torch_obstacle(index) else torch.cuda.get_device_name(index)


def _targets(gpus: list[int]) -> Iterator[tuple[str, torch.device, AbstractContextManager[None]]]:
    for isa in ops.available_isas():
        yield f"cpu ({isa})", torch.device("cpu"), ops.use_isa(isa)
    for index in gpus:
        yield f"cuda:{index}", torch.device("cuda", index), nullcontext()


def _check_all(device: torch.device, selected: AbstractContextManager[None]) -> list[dict]:
    with selected:
        cases = _cases(device)
        if device.type == "cuda" and gpu_architecture(device) < 80:
            cases = {name: case for name, case in cases.items() if name not in _NEED_SM80}
        checks = [_check(name, case, device, "float32") for name, case in cases.items()]
        if has_fast_bf16(device):
            checks += [
                _check(name, cases[name], device, "bf16") for name in _NARROWED if name in cases
            ]
    return checks


def _check(name: str, case: Case, device: torch.device, precision: str) -> dict[str, Any]:
    result = {"op": name, "precision": precision}
    try:
        with ops.use_backend("torch"):
            expected = _outputs(case, device, torch.float64, bf16=False)
        with ops.use_backend("native"):
            got = _outputs(case, device, torch.float32, bf16=precision == "bf16")
        errors = [(a - b).norm() / b.norm() for a, b in zip(got, expected, strict=True)]
        error = float(torch.stack(errors).max().nan_to_num(nan=1.0, posinf=1.0))
    except Exception as failure:  # a kernel that raises has failed its check too
        return result | {"ok": False, "error": None, "failure": str(failure)}
    return result | {"ok": error <= TOLERANCES[precision], "error": error}


def _outputs(case: Case, device: torch.device, dtype: torch.dtype, bf16: bool) -> list[Tensor]:
    """Gives the op's results and, if it is differentiable, its gradients."""
    function, shapes = case
    random = torch.Generator().manual_seed(0)

    def normal(shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, generator=random).to(device, dtype)

    inputs = [normal(shape).requires_grad_() for shape in shapes]
    with torch.enable_grad():
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            results = function(*inputs)
        if isinstance(results, Tensor):
            results = [results, *torch.autograd.grad(results, inputs, normal(results.shape))]
    return [result.detach().double() for result in results]


def _cases(device: torch.device) -> dict[str, Case]:
    random = torch.Generator().manual_seed(0)
    arities = [2, 3, 11]  # the longest takes the kernel's other path
    facts = torch.randint(_ENTITIES, (200, 1 + max(arities)), generator=random)
    facts[:, 0] %= len(arities)
    facts[:, 1:][torch.arange(max(arities)) >= torch.tensor(arities)[facts[:, :1]]] = -1
    graph = Hypergraph(facts, _ENTITIES, arities).to(device)
    answers = torch.randint(_ENTITIES, (_ROWS,), generator=random).to(device)
    exclude = torch.arange(_ROWS + 1, device=device), answers.flip(0)
    segments = torch.tensor([0, 2, 5, _ROWS], device=device)
    rows, table, vector = (_ROWS, _WIDTH), (_ENTITIES, _WIDTH), (_WIDTH,)

    def adam(*state: Tensor) -> list[Tensor]:
        parameter, grad, mean, square = (tensor.detach() for tensor in state)
        coefficients = grad.new_tensor([0.1, 0.9, 0.999, 0.001, 1, 1e-8, 0.99])
        ops.adaptive_step(parameter, grad, mean, square.abs_(), coefficients)
        return [parameter, mean, square]

    asked, indexes = Queries.of(graph.facts[:9], graph, hidden=np.arange(9)), Indexes(graph)

    def evidence() -> list[Tensor]:
        """Runs every source's kernel, and those that fit, sum and describe their links."""
        sources = [source for kind in SOURCES if (source := kind.unfitted(indexes))]
        links = [source.links(indexes, asked) for source in sources]
        fit_links(indexes, asked, sources, links, initial_states(sources))
        links = [source.links(indexes, asked) for source in sources]
        ids = torch.arange(_ENTITIES).expand(asked.size, -1)
        described = describe_candidates(indexes, asked, sources, links, ids)
        return [*sum_links(sources, links, torch.ones(len(sources))), described]

    def surveyed(queries: Tensor, table: Tensor) -> list[Tensor]:
        return list(ops.survey(queries.round(), table.round(), answers, 5, exclude=exclude))

    def full_scores(images: Tensor, base: Tensor, readers: Tensor, *rest: Tensor) -> Tensor:
        shifts, filters, bias, projection, gain, offset = rest
        weights = ops.NConvEWeights(filters / 3, bias, projection / 8, gain, offset)
        return ops.nconve_scores(ops.Contexts(images, base, readers, segments), shifts, weights)

    # Whole numbers multiply exactly, so that both sides find the same order and the same ties.
    return {
        "adaptive_step": (adam, [rows] * 4),
        "add_rows": (lambda table: ops.gather(table, answers % 7), [table]),
        "bilinear": (
            lambda x, w: ops.bilinear(x, w, answers % 3, segments),
            [rows, (3, 2 * _WIDTH)],
        ),
        "circular_correlation": (ops.circular_correlation, [rows, rows]),
        "conv_features": (ops.conv_features, [(_ROWS, 9, 19), (3, 3, 3), (3,)]),
        "evidence": (evidence, []),
        "fourier": (ops.fourier, [rows]),
        "leave_one_out": (lambda x: ops.leave_one_out(x, segments), [rows]),
        "linear": (ops.linear, [table, (_WIDTH, _WIDTH), vector]),
        "nconve_scores": (
            full_scores,
            [
                (_ROWS, 6, 7),
                rows,
                rows,
                (3, 5, _WIDTH),
                (3, 3, 3),
                (3,),
                (60, _WIDTH),
                vector,
                vector,
            ],
        ),
        "norm_activate": (ops.norm_activate, [rows, vector, vector]),
        "rank": (
            lambda q, t: ops.rank(q.round(), t.round(), answers, exclude=exclude),
            [rows, table],
        ),
        "rhnn_aggregate": (
            lambda entities, roles: ops.rhnn_aggregate(entities, roles, graph),
            [table, (graph.num_slots, _WIDTH)],
        ),
        "softmax_loss": (
            lambda q, t: ops.softmax_loss(q / 4, t, answers, label_smoothing=0.1),
            [rows, table],
        ),
        "survey": (surveyed, [rows, table]),
        "topk": (lambda q, t: ops.topk(q.round(), t.round(), 5, exclude=exclude), [rows, table]),
        "trace_bound": (lambda q, t: ops.trace_bound(q, t, answers), [rows, table]),
    }
