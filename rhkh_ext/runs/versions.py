"""The version of the format that runs, studies and `best.toml` share, and reading older ones.

Version 2 added settings. Version 3 added the facts' roles and more lists to the vocabulary, all of
which are optional, and stores evidence by source. A missing setting gets its value from the `off`
and `since` of its declaration.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rhkh_ext.errors import UserError
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.settings import Settings

VERSION = 3
CONFIG_HEADER = "# rhkh_ext settings, format version "


def check_version(version: Any, what: object) -> None:
    if version not in range(1, VERSION + 1):
        raise UserError(
            f"{what} has format version {version}, and this rhkh_ext reads up to version "
            f"{VERSION}: use the release that wrote it"
        )


def stored_settings(kind: type[Settings], saved: Mapping[str, Any]) -> Settings:
    """Reads the settings of a run or study. Settings added since it was saved are switched off."""
    return kind(**kind.checked(migrated(kind, saved, version=0)))


def migrated(kind: type[Settings], saved: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Completes `saved` with the off value of each setting that was added after `version`."""
    return {**{k: off for k, (since, off) in _additions(kind).items() if since > version}, **saved}


def config_version(values: Mapping[str, Any], text: str = "") -> int | None:
    """Gives the version that wrote a full config, or None for a user's own partial config.

    `text` is the file's text. A config with no header is full if it has every setting of a version.
    """
    if header := re.match(rf"{CONFIG_HEADER}(\d{{1,9}})", text):
        check_version(int(header[1]), "the config")
        return int(header[1])
    missing = Settings.fields().keys() - values.keys()
    additions = _additions(Settings)
    for version in range(VERSION, 0, -1):
        if missing == {name for name, (since, _) in additions.items() if since > version}:
            return version
    return None


def migrated_evidence(old: dict[str, Tensor], version: int, graph: Hypergraph) -> dict[str, Tensor]:
    """Restates the evidence of a run in version 3's terms, so that it gives the same scores."""
    if version >= 3:
        return old

    def table(size: Tensor, rows: Tensor, weights: Tensor) -> dict[str, Tensor]:
        return {"size": size, "rows": rows, "weights": weights.float()}

    def constant(first: float) -> dict[str, Tensor]:
        return table(torch.tensor(1), torch.tensor([0]), torch.tensor([[first, 0]]))

    overlaps = table(old["size"], old["rows"], old["weights"])
    sources = {"overlaps": (old["beta"], overlaps, overlaps)}
    state = {}
    if old.get("path_beta"):
        paths = table(old["size"], old["path_rows"], old["path_weights"])
        sources["paths"] = old["path_beta"], paths, constant(0)
        is_sparse = graph.degrees.square().sum() <= 32 * graph.degrees.sum()
        state["paths/options/hops"] = torch.tensor(4 if is_sparse else 3)
        state["paths/options/limit"] = torch.tensor(512)
        state["paths/options/pooled"] = torch.tensor(0)
    if old.get("peer_beta"):
        sources["peers"] = old["peer_beta"], constant(0), constant(1)
    for name, (beta, *tables) in sources.items():
        state[f"{name}/beta"] = beta
        state |= {f"{name}/{i}/{k}": v for i, parts in enumerate(tables) for k, v in parts.items()}
    return state


def _additions(kind: type[Settings]) -> dict[str, tuple[float, Any]]:
    """Maps each setting added after version 1 to its first version and its off value."""
    rules = {name: kind.rules(name) for name in kind.fields()}
    return {name: (r["since"], r["off"]) for name, r in rules.items() if r["off"] is not None}
