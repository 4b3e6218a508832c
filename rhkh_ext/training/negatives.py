"""Negatives: wrong answers that a loss sets against the right one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext import ops
from rhkh_ext.models.base import Targets

# These counts apply when `Settings.negatives` is 0.
PER_QUERY, PER_BATCH = 10, 1024


def answer_and_negatives(answers: Tensor, num_entities: int, count: int) -> Tensor:
    """Gives each answer a row: the answer, and then `count` other entities drawn uniformly."""
    steps = torch.randint(1, max(num_entities, 2), (len(answers), 1 + count), device=answers.device)
    steps[:, 0].zero_()
    return (answers[:, None] + steps) % num_entities


class ChunkParts(NamedTuple):
    members: Tensor  # each chunk's candidates in turn, as rows of the step's candidates
    sizes: list[int]  # how many members each chunk has
    of_query: Tensor  # (queries,): the chunk, in rising order
    answers: Tensor  # (queries,): the place among that chunk's members


class Chunks(NamedTuple):
    """The sampled candidates of a batch, where a query is scored against its own chunk's only.

    That makes the loss linear in the size of the batch, as in PyTorch-BigGraph.
    """

    correction: Tensor  # (candidates,): the log-Q correction, which is added to their scores
    parts: ChunkParts | None = None  # None makes the whole batch one chunk

    def split(self, targets: Targets, answers: Tensor) -> Iterator[tuple[Targets, Tensor]]:
        """Yields each chunk's part of `targets`, with its answers."""
        rows, queries, candidates, bias = targets
        bias = self.correction if bias is None else bias + self.correction
        if self.parts is None:
            yield targets._replace(bias=bias), answers
            return
        members, sizes, of_query, answers = self.parts
        of_query, answers = of_query[rows], answers[rows]
        if isinstance(rows, Tensor):  # a model may list a group's queries in any order
            of_query, order = of_query.sort(stable=True)
            queries, answers = ops.gather(queries, order), answers[order]
        counts = torch.bincount(of_query, minlength=len(sizes)).tolist()
        by_query = queries.split(counts), answers.split(counts)
        by_member = (ops.gather(x, members).split(sizes) for x in (candidates, bias))
        for some, own, *scored in zip(*by_query, *by_member, strict=True):
            if len(own):
                yield Targets(rows, some, *scored), own
