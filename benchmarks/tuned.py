"""The quickest pure PyTorch that we can write for each op. The references are the literal forms."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from benchmarks.ceilings import onednn_linear
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.ops.aggregate_block import Block
from rhkh_ext.ops.bilinear import factors
from rhkh_ext.ops.fourier import fourier, spectrum_scale
from rhkh_ext.ops.transpose_plan import Plan

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]


def eager(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


class _SparseProduct(torch.autograd.Function):
    """A CSR product whose transpose is built once, not in every backward."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: Tensor, transposed: Tensor) -> Tensor:
        ctx.transposed = transposed
        return matrix @ dense

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transposed @ grad.contiguous(), None, None


class Aggregate:
    """One FFT for each entity, one message for each distinct (source, slot), one CSR product."""

    def __init__(self, graph: Hypergraph, compiler: Compiler = eager) -> None:
        total = graph.num_entities
        keys, messages = (graph.slots * total + graph.entities).unique(return_inverse=True)
        self.sources, self.slots = keys % total, keys // total
        scale = graph.degree_scale(torch.float64)[graph.entities]

        def by_fact(columns: Tensor, width: int) -> Tensor:
            places = torch.stack([graph.owners, columns])
            return torch.sparse_coo_tensor(places, scale, (len(graph.facts), width)).coalesce()

        with warnings.catch_warnings(action="ignore"):  # sparse CSR is "in beta"
            # Every position of a fact to every other: all pairs, less each one's to itself.
            pairs = by_fact(graph.entities, total).t() @ by_fact(messages, len(keys))
            own = torch.stack([graph.entities, messages])
            matrix = (pairs - torch.sparse_coo_tensor(own, scale * scale, pairs.shape)).coalesce()
            kept = matrix.values().abs() > 1e-3 * scale.min().square()  # the rest cancelled
            matrix = torch.sparse_coo_tensor(
                matrix.indices()[:, kept], matrix.values()[kept].float(), pairs.shape
            )
            self.matrices = matrix.coalesce().to_sparse_csr(), matrix.t().coalesce().to_sparse_csr()
        self.compiled = compiler is not eager
        self.interleaved, self.planar = compiler(self._interleaved), compiler(self._planar)

    def __call__(
        self, entities: Tensor, roles: Tensor, *_: object, spectral: bool = False
    ) -> Tensor:
        with torch.autocast(entities.device.type, enabled=False):
            if spectral:
                messages = self.planar(entities, fourier(roles) * spectrum_scale(roles))
                return _SparseProduct.apply(messages, *self.matrices)
            left, right = torch.fft.rfft(entities), torch.fft.rfft(roles)
            if self.compiled:  # Inductor has no complex kernels
                messages = self.interleaved(torch.view_as_real(left), torch.view_as_real(right))
            else:
                product = left.conj_physical().index_select(0, self.sources) * right.index_select(
                    0, self.slots
                )
                messages = torch.view_as_real(product)
            total = _SparseProduct.apply(messages.flatten(1), *self.matrices)
            spectra = torch.view_as_complex(total.view(len(total), -1, 2))
            return torch.fft.irfft(spectra, n=entities.shape[1])

    def _interleaved(self, left: Tensor, right: Tensor) -> Tensor:
        (a, b), (c, d) = left[self.sources].unbind(2), right[self.slots].unbind(2)
        return torch.stack([a * c + b * d, a * d - b * c], 2)

    def _planar(self, left: Tensor, right: Tensor) -> Tensor:
        return _spectral_product(left.index_select(0, self.sources), right, self.slots)


def _spectral_product(sent: Tensor, roles: Tensor, slots: Tensor) -> Tensor:
    """`conj(sent) * roles[slots]` for spectra of an even width, whose first pair is real."""
    c, d = roles.chunk(2, 1)
    first = torch.arange(c.shape[1], device=c.device) == 0
    straight = torch.cat([c, torch.where(first, d, -c)], 1).index_select(0, slots)
    crossed = torch.where(first, 0, d).repeat(1, 2).index_select(0, slots)
    return torch.addcmul(sent * straight, sent.roll(c.shape[1], 1), crossed)


class AggregateBlock:
    """Sums each receiver's senders by slot with `embedding_bag`, and multiplies each sum once."""

    def __init__(self, compiler: Compiler = eager) -> None:
        self._product = compiler(_spectral_product)

    def __call__(self, spectra: Tensor, roles: Tensor, block: Block) -> tuple[Tensor, Tensor]:
        with torch.autocast(spectra.device.type, enabled=False):
            roles, count = fourier(roles) * spectrum_scale(roles), len(block.receivers)
            senders = block.gradient_messages.indices[:, 0]
            ids, places = torch.cat([block.receivers, senders]).unique(return_inverse=True)
            rows = _SparseLookup.apply(spectra, ids)
            total = self._sum(rows, places[count:], roles, block.gradient_messages)
            if block.messages is not block.gradient_messages:
                with torch.no_grad():
                    senders = block.messages.indices[:, 0].long()
                    rest = self._sum(spectra.detach(), senders, roles, block.messages) - total
                total = total + rest
            return rows.index_select(0, places[:count]), total

    def _sum(self, table: Tensor, senders: Tensor, roles: Tensor, plan: Plan) -> Tensor:
        keys, order = (plan.rows * len(roles) + plan.indices[:, 1]).sort()
        keys, sizes = keys.unique_consecutive(return_counts=True)
        sums = torch.nn.functional.embedding_bag(
            senders[order],
            table,
            sizes.cumsum(0) - sizes,
            mode="sum",
            per_sample_weights=plan.weights[order],
        )
        products = self._product(sums, roles, keys % len(roles))
        zeros = table.new_zeros(len(plan.offsets) - 1, table.shape[1])
        return zeros.index_add_(0, keys // len(roles), products)


class _SparseLookup(torch.autograd.Function):
    """`embedding(sparse=True)` for sorted, distinct ids, whose gradient needs no coalescing."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor) -> Tensor:
        ctx.ids, ctx.shape = ids, table.shape
        return table.index_select(0, ids)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        options: Any = {"is_coalesced": True, "check_invariants": False}
        return torch.sparse_coo_tensor(ctx.ids[None], grad, ctx.shape, **options), None


def _product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T` by the quicker library."""
    suits_onednn = a.is_cpu and a.dtype == torch.float32 and len(a) > 1
    return onednn_linear(a, b) if suits_onednn else a @ b.T


class Linear(torch.autograd.Function):
    """`x @ weight + bias`, with all three products by the quicker library."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight.T).add_(bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        x, weight = ctx.saved_tensors
        return _product(grad, weight), _product(x.T.contiguous(), grad.T), grad.sum(0)


class _TiledSoftmaxLoss(torch.autograd.Function):
    """Blocks of queries, with the gradients formed in the same pass: three products, as ours."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        table: Tensor,
        answers: Tensor,
        bias: Tensor | None,
        smoothing: float,
    ) -> Tensor:
        kind, count, total = queries.device.type, len(queries), len(table)
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else table.dtype
        block = 256 if kind == "cpu" else 8192
        loss, grad_queries, grad_table = table.new_zeros(()), [], torch.zeros_like(table)
        with torch.autocast(kind, enabled=False):
            low = table.to(dtype)
            columns = low.T.contiguous()
            for some, own in zip(
                queries.to(dtype).split(block), answers[:, None].split(block), strict=True
            ):
                scores = _product(some, low)
                logs = (scores if bias is None else scores.add_(bias.to(dtype))).log_softmax(1)
                loss -= (1 - smoothing) * logs.gather(1, own).sum(dtype=torch.float32)
                loss -= smoothing * logs.mean(1).sum(dtype=torch.float32)
                grads = logs.exp_().sub_(smoothing / total)
                grads.scatter_add_(1, own, grads.new_full(own.shape, smoothing - 1))
                grad_queries.append(_product(grads, columns))
                grad_table += (
                    _product(some.T.contiguous(), grads.T).T
                    if dtype == table.dtype
                    else grads.T @ some
                )
        ctx.grads, ctx.count = (torch.cat(grad_queries).float(), grad_table), count
        return loss / count

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(unit.mul_(grad / ctx.count) for unit in ctx.grads), None, None, None


def softmax_loss(
    queries: Tensor,
    table: Tensor,
    answers: Tensor,
    *,
    bias: Tensor | None = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """`bias` is taken as a constant."""
    return _TiledSoftmaxLoss.apply(queries, table, answers, bias, label_smoothing)


def leave_one_out(x: Tensor, offsets: Tensor) -> Tensor:
    """A segment's sum less the row's own, which lets the row's rounding in where ours does not."""
    owners = torch.repeat_interleave(offsets.diff(), output_size=len(x))
    totals = x.new_zeros(len(offsets) - 1, x.shape[1]).index_add_(0, owners, x)
    return totals.index_select(0, owners) - x


def bilinear(x: Tensor, weights: Tensor, slots: Tensor, offsets: Tensor) -> Tensor:
    a, b = factors(weights, slots, offsets)
    return b * leave_one_out(x * a, offsets)


def count_rivals(
    scores: Tensor, answers: Tensor, rows: Tensor, ids: Tensor
) -> tuple[Tensor, Tensor]:
    """Ranks from a block of scores, in float arithmetic: torch sums booleans slowly."""
    scores.sub_(scores.gather(1, answers[:, None]))
    scores[rows, ids] = -1.0
    scores.scatter_(1, answers[:, None], -1.0).sign_()
    balance, unequal = scores.sum(1), torch.linalg.vector_norm(scores, dim=1).square().round()
    above = (balance + unequal) / 2
    return 1 + above.long(), 1 + (above + scores.shape[1] - unequal).long()


def rank(
    queries: Tensor,
    table: Tensor,
    answers: Tensor,
    exclude: tuple[Tensor, Tensor],
    count: Callable[..., tuple[Tensor, Tensor]] = count_rivals,
) -> tuple[Tensor, ...]:
    """Blocks of queries small enough for their scores to stay in the last-level cache."""
    (offsets, ids), block = exclude, 128 if queries.is_cpu else 8192
    rows, bounds, parts = torch.repeat_interleave(offsets.diff()), offsets.tolist(), []
    for first in range(0, len(queries), block):
        end = min(first + block, len(queries))
        some = slice(bounds[first], bounds[end])
        scores = _product(queries[first:end], table)
        parts.append(count(scores, answers[first:end], rows[some] - first, ids[some]))
    return tuple(torch.cat(column) for column in zip(*parts, strict=True))


def topk(queries: Tensor, table: Tensor, k: int) -> tuple[Tensor, ...]:
    """In blocks, as `rank`. It leaves the order of ties open, which ours may not."""
    blocks = queries.split(128 if queries.is_cpu else 8192)
    parts = [_product(block, table).topk(k) for block in blocks]
    return tuple(torch.cat(column) for column in zip(*parts, strict=True))


def adaptive_steps(steps: Sequence[tuple[Any, ...]]) -> None:
    """One call of torch's fused Adam, at a fixed rate. A sparse gradient's rows are copied out."""
    columns: list[list[Tensor]] = [[], [], [], []]
    copies = []
    for parameter, grad, mean, square, _, ids in steps:
        grad, state = grad.contiguous(), [parameter.detach(), square]
        if ids is not None:
            tables, state = state, [table.index_select(0, ids) for table in state]
            copies += [(table, ids, rows) for table, rows in zip(tables, state, strict=True)]
        mean = grad if mean is None or ids is not None else mean  # the call needs one regardless
        for column, tensor in zip(columns, (state[0], grad, mean, state[1]), strict=True):
            column.append(tensor)
    counts = [torch.full((), 1000.0, device=columns[0][0].device)] * len(steps)
    torch._fused_adam_(
        columns[0], columns[1], columns[2], columns[3], [], counts,
        lr=1e-3, beta1=0.9, beta2=0.999, weight_decay=0, eps=1e-8, amsgrad=False, maximize=False,
    )  # fmt: skip
    for table, ids, rows in copies:
        table.index_copy_(0, ids, rows)
