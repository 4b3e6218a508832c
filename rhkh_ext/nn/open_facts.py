"""Eq. 10 for many candidates at once, without building their facts.

With a candidate at position q, the fact's score is the mean of

    h_q · θ(candidate)   where h_q does not see the candidate, and, for each other position p,
    h_p · θ_p            where h_p convolves context + θ(candidate), and context = Σ θ_j, j ∉ {p, q}

The feature rows that see only the relation do not depend on the candidate, so they are projected
once.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from rhkh_ext import ops
from rhkh_ext.graph.batch import Batch, with_single_rows
from rhkh_ext.nn.bilinear import LinearScores
from rhkh_ext.nn.nconve import NConvE
from rhkh_ext.ops import checks


class OpenFacts:
    """Holds the part of a batch's full scores that does not depend on the candidates.

    Dropout is drawn once for each position, so a fact and its candidates share their masks.
    """

    def __init__(
        self,
        scorer: NConvE,
        table: Tensor,  # (N, d)
        roles: Tensor,  # (positions, d)
        relations: Tensor,  # (positions, d)
        batch: Batch,
        bias: Tensor | None = None,  # (N,): added for the entity at the query's position
        linear: LinearScores | None = None,  # also added
    ) -> None:
        self.scorer, self.table, self.batch, self.bias = scorer, table, batch, bias
        self._linear = linear
        self._roles, self._relations = batch.pick(roles), relations
        self._mask = scorer.channel_mask(len(roles))
        self._arities = batch.offsets.diff()[batch.owners]
        share = functional.dropout(
            (1 / self._arities.to(table.dtype))[:, None].expand_as(roles),
            scorer.hidden_dropout,
            scorer.training,
        )
        self._shifted = scorer.shift(ops.gather(table, batch.entities), roles, batch.positions)
        images = scorer.stack(ops.leave_one_out(self._shifted, batch.offsets), relations)
        self._split_projection(images)
        projected = self._project(
            images[:, : self._image_rows], self.weights.projection, self._base
        )
        self._hidden = share * ops.norm_activate(
            projected, scorer.gain, scorer.offset, scorer.activation
        )
        self.hidden = batch.pick(self._hidden)  # h_q, divided by the arity
        self._pair_up(self._shifted * share)

    def own_scores(self) -> Tensor:
        """Gives the score of each query's own fact, with no entity replaced."""
        terms = (self._hidden * self._shifted).sum(1, keepdim=True)
        totals = self.batch.pick(terms + ops.leave_one_out(terms, self.batch.offsets))
        return self._completed(totals, self.batch.pick(self.batch.entities)[:, None])

    def scores_of(self, ids: Tensor) -> Tensor:
        """Scores a list of candidates for each query. `ids` and the result are `(queries, K)`."""
        shifts = self.shifts_of(ids)
        terms = ops.nconve_scores(self.contexts, shifts, self.weights)
        totals = functional.pad(terms + ops.leave_one_out(terms, self._segments), (0, 0, 0, 1))
        others = ops.gather(totals, self.contexts.list_offsets[:-1])
        return self._completed((shifts * self.hidden[:, None]).sum(2) + others, ids)

    def shifts_of(self, ids: Tensor) -> Tensor:
        """Gives `θ` of eq. 8 for the candidates `ids[q]` of each query q, `(len(ids), K, d)`."""
        count, length = ids.shape
        positions = self.batch.pick(self.batch.positions)[:count].repeat_interleave(length)
        roles = self._roles[:count, None].expand(-1, length, -1).flatten(0, 1)
        shifts = self.scorer.shift(ops.gather(self.table, ids.flatten()), roles, positions)
        return shifts.view(count, length, self.table.shape[1])

    def linear_scores(self, ids: Tensor, shifts: Tensor) -> Tensor:
        """Gives the part of the scores that needs no convolution, `(queries, len(ids))`.

        All the queries share the candidates `ids`, whose `θ` is `shifts`.
        """
        scores = ops.linear(self.hidden, shifts.T, None if self.bias is None else self.bias[ids])
        if self._linear is None:
            return scores
        vectors, constants = self._linear
        return ops.linear(vectors, self.table[ids].T, scores) + constants

    def _completed(self, scores: Tensor, ids: Tensor) -> Tensor:
        if self._linear is not None:
            vectors, constants = self._linear
            scores = scores + (ops.gather(self.table, ids) * vectors[:, None]).sum(2) + constants
        return scores if self.bias is None else scores + ops.gather(self.bias, ids)

    def _split_projection(self, images: Tensor) -> None:
        scorer, d = self.scorer, self.table.shape[1]
        (height, width), (channels, size, _) = scorer.grid, scorer.filters.shape
        by_row = scorer.projection.view(channels, -1, (width - size + 1) * d)
        varying, constant = by_row[:, :height], by_row[:, height:]
        self._image_rows = varying.shape[1] + size - 1
        self.weights = ops.NConvEWeights(
            scorer.filters,
            scorer.filter_bias,
            varying.reshape(-1, d),
            scorer.gain,
            scorer.offset,
            scorer.activation,
        )
        self._base = scorer.projection_bias.expand(len(images), d)
        if constant.numel():
            self._base = self._project(images[:, height:], constant.reshape(-1, d), self._base)

    def _project(self, images: Tensor, projection: Tensor, bias: Tensor) -> Tensor:
        filters, filter_bias, *_, activation = self.weights
        features = ops.conv_features(images, filters, filter_bias, self._mask, activation)
        return ops.linear(features, projection, bias)

    def _pair_up(self, readers: Tensor) -> None:
        """Builds one context for each pair of a query and another position of its fact."""
        batch, device = self.batch, readers.device
        offsets = functional.pad((batch.pick(self._arities) - 1).cumsum(0), (1, 0))
        queries, self._segments = len(offsets) - 1, offsets
        if checks.can_read(offsets):
            index = torch.arange(int(offsets[-1]), device=device)
        else:  # make room for the longest facts, and give each spare pair a segment of its own
            index = torch.arange(queries * (self.scorer.max_arity - 1), device=device)
            self._segments = with_single_rows(offsets, len(index))
        query = (torch.searchsorted(offsets, index, right=True) - 1).clamp(max=queries - 1)
        nth, start = index - offsets[query], batch.pick(batch.offsets[batch.owners])[query]
        others = start + nth + (nth >= batch.pick(batch.places)[query])
        self.others = others = torch.where(index < offsets[-1], others, index % len(readers))

        sums = ops.leave_one_out(ops.gather(self._shifted, others), self._segments)
        images = self.scorer.stack(sums, ops.gather(self._relations, others))
        self.contexts = ops.Contexts(
            images[:, : self._image_rows].contiguous(),
            ops.gather(self._base, others),
            ops.gather(readers, others),
            offsets,
            channel_scale=None if self._mask is None else self._mask[others],
        )
