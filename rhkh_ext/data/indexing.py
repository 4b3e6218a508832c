"""Giving names ids. Ids follow the names' sorted order, so nothing about a file changes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.data.limits import MAX_ENTITIES
from rhkh_ext.data.names import look, show, show_all
from rhkh_ext.data.options import Notes, Settings
from rhkh_ext.data.rows import TEXT, encode, map_unusual, occurring
from rhkh_ext.data.statements import Statements
from rhkh_ext.data.vocabulary import Vocabulary
from rhkh_ext.errors import UserError

Shape = tuple[str, int]  # a relation's name as written, and an arity


def with_arity(name: str, arity: int) -> str:
    """The name that `--mixed-arity split` gives a relation's facts of one arity."""
    return f"{name}/{arity}"


def index(
    parts: Sequence[Statements], settings: Settings, notes: Notes
) -> tuple[Vocabulary, list[Facts]]:
    shapes = [part.shapes() for part in parts]
    names = _name_relations(parts, shapes, settings, notes)
    ordered = sorted(names, key=names.__getitem__)
    ids = {shape: number for number, shape in enumerate(ordered)}
    columns = {name: found for part in reversed(parts) for name, found in part.columns.items()}
    entities, entity_ids = _number_entities(parts)
    _warn_of_look_alikes("entity", entities, notes)
    _warn_of_look_alikes("relation", pa.array(sorted(names.values()), TEXT), notes)
    vocabulary = Vocabulary(
        entities.to_pylist(),
        [names[shape] for shape in ordered],
        [arity for _, arity in ordered],
        [
            columns[name][:arity] if len(columns.get(name, ())) >= arity else None
            for name, arity in ordered
        ],
    )
    return vocabulary, [
        Facts(np.array([ids[shape] for shape in found])[which], part.entities.offsets, cells)
        for part, (found, which), cells in zip(parts, shapes, entity_ids, strict=True)
    ]


def _number_entities(parts: Sequence[Statements]) -> tuple[pa.Array, list[Ids]]:
    tables = [part.entities for part in parts]
    used = [np.flatnonzero(occurring(rows.cells, len(rows.names))) for rows in tables]
    names, merged = encode([rows.names.take(own) for rows, own in zip(tables, used, strict=True)])
    if len(names) > MAX_ENTITIES:
        raise UserError(f"{len(names):,} entities is over the limit of {MAX_ENTITIES:,}")
    order = pc.sort_indices(names).to_numpy()
    rank = np.empty(len(names), dtype=np.int32)
    rank[order] = np.arange(len(names))
    ids = []
    for rows, own in zip(tables, used, strict=True):
        recode = np.zeros(len(rows.names), dtype=np.int32)
        recode[own], merged = rank[merged[: len(own)]], merged[len(own) :]
        ids.append(recode[rows.cells].astype(np.int64))
    return names.take(order), ids


def _warn_of_look_alikes(kind: str, names: pa.Array, notes: Notes) -> None:
    """`Paris` and `paris.` are different names, but seldom meant to be."""
    looks = pc.ascii_rtrim(pc.ascii_lower(map_unusual(look, names)), ".")
    if looks.equals(names):
        return
    distinct, codes = encode([looks])
    if extra := len(names) - len(distinct):
        first = np.argmax(np.bincount(codes) > 1)
        example = show_all(names.filter(codes == first).to_pylist(), 3)
        notes.warn(
            f"{extra:,} {kind} name(s) differ from another only in case or punctuation, and are "
            f"kept apart: {example}"
        )


def _name_relations(
    parts: Sequence[Statements],
    shapes: Sequence[tuple[list[Shape], Ids]],
    settings: Settings,
    notes: Notes,
) -> dict[Shape, str]:
    counts: dict[str, dict[int, int]] = {}
    for found, which in shapes:
        for (name, arity), count in zip(found, np.bincount(which).tolist(), strict=True):
            by_arity = counts.setdefault(name, {})
            by_arity[arity] = by_arity.get(arity, 0) + count

    def refuse(shape: Shape, problem: str) -> NoReturn:
        part, (found, which) = next(p for p in zip(parts, shapes, strict=True) if shape in p[1][0])
        part.entities.refuse(np.argmax(which == found.index(shape)), problem)

    names: dict[Shape, str] = {}
    for name, by_arity in counts.items():
        if min(by_arity) < 2:
            refuse(
                (name, min(by_arity)),
                f"{show(name)} has {min(by_arity)} entity here, and a fact needs at least two. "
                "Complete or delete the row, or pass --empty-cells skip",
            )
        if len(by_arity) == 1:
            names[name, min(by_arity)] = name
            continue
        usual, *_, odd = sorted(by_arity, key=lambda arity: -by_arity[arity])
        split = {(name, arity): with_arity(name, arity) for arity in sorted(by_arity)}
        problem = f"{show(name)} has {odd} entities here but {usual} in {by_arity[usual]:,} row(s)"
        if settings.mixed_arity != "split":
            refuse(
                (name, odd),
                f"{problem}. Correct the row, or pass --mixed-arity split to make a relation of "
                "each arity",
            )
        if taken := [new for new in split.values() if new in counts]:
            refuse((name, odd), f"{problem}, and {show(taken[0])} is taken: rename one of them")
        notes.warn(f"{show(name)} was split by arity into {', '.join(map(show, split.values()))}")
        names |= split
    return names
