"""All that evidence has learned: the sources' weights, and the combiner."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from rhkh_ext.evidence.combiner import Combiner
from rhkh_ext.evidence.nearness import Nearness
from rhkh_ext.evidence.overlaps import Overlaps
from rhkh_ext.evidence.pairs import Pairs
from rhkh_ext.evidence.paths import Paths
from rhkh_ext.evidence.peers import Peers
from rhkh_ext.evidence.source import Source, with_prefix

# Each source's weights learn what the sources before it leave unexplained.
SOURCES: tuple[type[Source], ...] = (Pairs, Nearness, Overlaps, Paths, Peers)
_COMBINERS = ("combiner", "graph_combiner", "hub_combiner")


@dataclass(eq=False)
class Evidence:
    """A candidate's first score is the model's plus `betas` times the sources'. The combiner then
    corrects the scores of the best candidates. Runs of formats 1 and 2 have no combiner."""

    sources: list[Source]
    betas: Tensor  # (sources,), float64
    combiner: Combiner | None = None
    graph_combiner: Combiner | None = None  # it needs no model; see inductive.py
    hub_combiner: Combiner | None = None  # its shortlist is longer; see `EvidenceRanker.is_hub`

    def state(self) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for source, beta in zip(self.sources, self.betas, strict=True):
            own = source.state() | {"beta": beta}
            state |= {f"{source.name}/{key}": tensor for key, tensor in own.items()}
        for name in _COMBINERS:
            weights = combiner.state() if (combiner := getattr(self, name)) else {}
            state |= {f"{name}/{key}": tensor for key, tensor in weights.items()}
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> Evidence:
        kinds = [kind for kind in SOURCES if f"{kind.name}/beta" in state]
        sources = [kind.from_state(with_prefix(state, f"{kind.name}/")) for kind in kinds]
        betas = torch.stack([state[f"{kind.name}/beta"] for kind in kinds])
        saved = (with_prefix(state, f"{name}/") for name in _COMBINERS)
        return cls(sources, betas, *(Combiner.from_state(own) if own else None for own in saved))
