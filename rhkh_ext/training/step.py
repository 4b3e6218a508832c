"""One training step. On a GPU it is recorded once and replayed as a CUDA graph."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rhkh_ext.distributed import ProcessGroup
from rhkh_ext.graph.batch import Batch, FactTable
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.neighbours import GraphView, RemovedFacts, is_large
from rhkh_ext.models import Model
from rhkh_ext.ops.backend import has_fast_bf16, has_kernels
from rhkh_ext.training.losses import LOSSES
from rhkh_ext.training.optimizer import Optimizer, SparseRows
from rhkh_ext.training.subgraph import Subgraph

PACKED_CHUNK = 1 << 21  # how many positions are cut into batches at a time

# Takes a packed batch and the optimiser's coefficients, and gives the loss.
Recording = Callable[[Tensor, Tensor], Tensor]


class Work(NamedTuple):
    """This process's part of a batch."""

    facts: FactTable  # the epoch's training facts, which may have lost some roles
    ids: Tensor  # which of them to learn from
    size: int  # how many positions to make room for
    weight: float = 1.0  # its share of the whole batch's loss
    packed: Tensor | None = None  # for a padded step: the tensors of its `Batch`, end to end


class Step:
    def __init__(
        self, model: Model, graph: Hypergraph, optimizer: Optimizer, group: ProcessGroup
    ) -> None:
        self.model, self.graph, self.optimizer, self.group = model, graph, optimizer, group
        self.device = device = graph.device
        precision = model.settings.precision
        self.bf16 = has_fast_bf16(device) if precision == "auto" else precision == "bf16"
        # Unless the graph is large, a GPU gains more from recording the step than from sampling
        # neighbours and chunks. A CUDA graph needs fixed shapes, so its batches are padded.
        settings = model.settings
        must_sample = settings.fanout and is_large(graph.num_entities, len(graph.entities))
        is_static = model.static_shapes and not must_sample and self.group.size == 1
        self.padded = is_static and device.type == "cuda" and has_kernels(device)
        self.subgraph = None
        if settings.loss == "sampled":
            chunk_size = 0 if self.padded else settings.chunk_size
            self.subgraph = Subgraph(model, graph, group.size, chunk_size)
        self._one = torch.ones((), device=device)  # autograd would make one in every step
        self._recordings: dict[int, Recording] = {}
        self._widths: dict[int, list[int | None]] = {}  # by batch size, each packed field's width

    def __call__(self, work: Work, coefficients: Tensor) -> Tensor:
        """Learns from a batch, and gives its loss."""
        if work.packed is None or not work.packed.is_cuda:
            return self.run(work, coefficients)
        if work.size not in self._recordings:
            inputs = work.packed.clone(), coefficients.clone()
            self._recordings[work.size] = self._record(work, *inputs)
        return self._recordings[work.size](work.packed, coefficients)

    def padded_work(self, facts: FactTable, ids: Tensor, size: int) -> Iterator[Work]:
        """Yields a step for each row of `ids`.

        Cutting a batch takes twenty small operators, so this cuts many batches at once. It packs
        each into one tensor, which one copy hands to the recorded step.
        """
        for some in ids.split(max(PACKED_CHUNK // size, 1)):
            batches = facts.batch(some, size, padded=True)
            packed = torch.cat([field for field in batches if field is not None], 1)
            self._widths[size] = [None if field is None else field.shape[1] for field in batches]
            for own, row in zip(some, packed, strict=True):
                yield Work(facts, own, size, packed=row)

    def _batch(self, work: Work) -> Batch:
        if work.packed is None:
            return work.facts.batch(work.ids, work.size, padded=False)
        widths = self._widths[work.size]
        fields = iter(work.packed.split([width for width in widths if width is not None]))
        return Batch._make(width and next(fields) for width in widths)

    def run(self, work: Work, coefficients: Tensor) -> Tensor:
        loss, gradients = self.gradients(work)
        self.optimizer.step(gradients, coefficients)
        return loss

    def gradients(self, work: Work) -> tuple[Tensor, dict[str, SparseRows]]:
        """Gives the whole batch's loss and gradients, summed over the processes."""
        model, parameters = self.model, self.optimizer.parameters
        batch = self._batch(work)
        read: dict[str, SparseRows] = {}
        with torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False):
            if self.subgraph is None:
                removed = RemovedFacts.of(batch, self.graph) if model.settings.withhold else None
                table = model.encode(GraphView([self.graph] * len(model.layers), removed))
                loss = LOSSES[model.settings.loss](model, table, batch)
            else:
                loss, read = self.subgraph.loss(batch, parameters, self.padded)
        if work.weight != 1:
            loss = loss * work.weight
        leaves = [read[name].values if name in read else p for name, p in parameters.items()]
        found = torch.autograd.grad(loss, leaves, self._one.to(loss.dtype), materialize_grads=True)
        grads = dict(zip(parameters, found, strict=True))

        sparse = {}
        for name, grad in zip(parameters, found, strict=True):
            if name in read and (ids := read[name].ids) is not None:
                sparse[name] = SparseRows(*self.group.sum_rows(grads.pop(name), ids))
            elif grad.is_sparse:
                rows = grads.pop(name).coalesce()
                sparse[name] = SparseRows(*self.group.sum_rows(rows.values(), rows.indices()[0]))
        loss, *dense = self.group.sum([loss.detach(), *grads.values()])
        return loss, sparse | dict(zip(grads, map(SparseRows, dense), strict=True))

    @cached_property
    def _capture(self) -> dict[str, Any]:
        """Recordings run one at a time, so they can share a memory pool. That needs one stream."""
        return {"stream": torch.cuda.Stream(self.device), "pool": torch.cuda.graph_pool_handle()}

    def _record(self, work: Work, packed: Tensor, coefficients: Tensor) -> Recording:
        # A warm-up pass builds the plans and the libraries' workspaces. It changes no weight and
        # no random state, so a resumed run matches an uninterrupted one.
        work = work._replace(packed=packed)
        graph, stream = torch.cuda.CUDAGraph(), self._capture["stream"]
        stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.random.fork_rng([self.device]), torch.cuda.stream(stream):
            self.gradients(work)
            with _no_garbage_collection(), torch.cuda.graph(graph, **self._capture):
                loss = self.run(work, coefficients)

        def replay(new_batch: Tensor, new_coefficients: Tensor) -> Tensor:
            packed.copy_(new_batch)
            coefficients.copy_(new_coefficients)
            graph.replay()
            return loss.clone()  # the next replay overwrites it

        return replay


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Destroying an earlier run's CUDA graph would spoil the recording that is under way."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
