"""Every format is read into `Statements`: facts whose names have no ids yet."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhkh_ext.data.facts import Facts, Ids, offsets_of, per_position
from rhkh_ext.data.names import column_key, show
from rhkh_ext.data.options import Options
from rhkh_ext.data.qualifiers import unqualified
from rhkh_ext.data.rows import EMPTY, TEXT, Mask, Rows, encode, renumber
from rhkh_ext.data.spelling import Shape, canonical
from rhkh_ext.data.vocabulary import Vocabulary
from rhkh_ext.errors import UserError

GAP = -3  # the id of an empty cell, which its fact leaves out

Form = tuple[str, int, list[str] | None]  # a relation as written, a number of cells, their columns


@dataclass(frozen=True, eq=False)
class Statements:
    """Fact `i` applies `relation_names[relations[i]]` to the cells of row `i` of `entities`."""

    options: Options  # as given, and completed by what the reader found
    relation_names: list[str]  # a name may occur twice
    relations: Ids
    entities: Rows  # here a row may end in empty cells
    columns: dict[str, list[str]] = field(default_factory=dict)  # by relation

    @property
    def format(self) -> str:
        return self.options.format or "table"

    def __len__(self) -> int:
        return len(self.relations)

    def select(self, keep: Mask) -> Statements:
        if keep.all():
            return self
        return replace(self, relations=self.relations[keep], entities=self.entities.select(keep))

    @cached_property
    def forms(self) -> tuple[list[Form], Ids]:
        """The forms that occur, and each fact's index among them."""
        arities = self.entities.widths
        longest = np.zeros(len(self.relation_names), dtype=np.int64)
        np.maximum.at(longest, self.relations, arities)
        starts = offsets_of(longest + 1)
        used, index = renumber(starts[self.relations] + arities, starts[-1])
        owners = np.searchsorted(starts, used, side="right") - 1
        pairs = zip(owners.tolist(), (used - starts[owners]).tolist(), strict=True)
        named = [(self.relation_names[owner], arity) for owner, arity in pairs]
        return [(name, n, self.columns.get(name, [])[:n] or None) for name, n in named], index

    def entity_names(self, vocabulary: Vocabulary, shapes: Sequence[Shape]) -> Rows:
        """Renames the cells of separate columns, so that `1` under `user` is `user=1`."""
        rows = self.entities
        if not vocabulary.separate:
            return rows
        prefixes = ["", *{vocabulary.prefix(column) for column in vocabulary.separate}]
        kinds = [
            [prefixes.index(vocabulary.role_prefix(r, role)) if r >= 0 else 0 for role in roles]
            for r, roles in shapes
        ]
        kind = per_position(kinds, self.forms[1]) * (rows.cells != EMPTY)
        plain = rows.names.take(np.unique(rows.cells[kind == 0]))
        for prefix in prefixes[1:]:
            if len(taken := plain.filter(pc.starts_with(plain, prefix))):
                raise UserError(
                    f"{rows.origin.name}: {show(taken[0].as_py())} would pass for a name of the "
                    "separate column that it starts with: rename that column"
                )
        used, index = np.unique(kind * len(rows.names) + rows.cells, return_inverse=True)
        starts, texts = np.divmod(used, len(rows.names))
        nothing = pa.array([""], TEXT)
        parts = pa.array(prefixes, TEXT).take(starts), rows.names.take(texts)
        names, codes = encode([nothing, pc.binary_join_element_wise(*parts, nothing[0])])
        return replace(rows, names=names, cells=codes[1:][index])

    def facts(self, vocabulary: Vocabulary, shapes: Sequence[Shape], entities: Ids) -> Facts:
        """Builds the facts from the shape of each form and the id of each cell."""
        which, offsets = self.forms[1], self.entities.offsets
        relations = np.array([shape.relation for shape in shapes], dtype=np.int64)[which]
        is_gap = entities == GAP
        is_fixed = all(roles == tuple(range(vocabulary.arities[r])) for r, roles in shapes)
        if is_fixed and not is_gap.any():
            return Facts(relations, offsets, entities)
        roles = per_position([shape.roles for shape in shapes], which)
        offsets = offsets_of(self.entities.widths - self.entities.count(is_gap))
        return canonical(Facts(relations, offsets, entities[~is_gap], roles[~is_gap]), vocabulary)


@dataclass(frozen=True)
class Known:
    """What a training file or a vocabulary has shown, which settles how to read another file."""

    vocabulary: Vocabulary  # without entities where new ones are welcome
    options: Options  # how the training file was read

    @cached_property
    def relations(self) -> dict[str, int]:
        """Each relation's arity without qualifiers, under each name that a file may give it."""
        arities, is_predicate = self.vocabulary.arities, self.vocabulary.takes_qualifiers
        return {name: 2 if is_predicate(i) else arities[i] for name, i in self._ids.items()}

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        return {name: own for name, i in self._ids.items() if (own := self.vocabulary.columns[i])}

    @cached_property
    def headings(self) -> set[str]:
        return {column_key(name) for names in self.columns.values() for name in names}

    @cached_property
    def _ids(self) -> dict[str, int]:
        ids = dict(self.vocabulary.relation_ids)
        if self.options.mixed_arity == "split":  # `played` stands for the longest `played/N`.
            for name in sorted(ids, key=lambda name: self.vocabulary.arities[ids[name]]):
                ids[re.sub(r"/\d+$", "", name)] = ids[name]
        return ids

    def has(self, cell: str) -> bool:
        """Whether the cell is a known name or a query's mark, and so belongs to a fact."""
        vocabulary = self.vocabulary
        names = (prefix + cell for prefix in ["", *map(vocabulary.prefix, vocabulary.separate)])
        is_relation = cell.partition("+")[0] in self.relations or cell in self.relations
        is_entity = any(name in vocabulary.entity_ids for name in names)
        return cell == "?" or is_relation or is_entity or cell in vocabulary.qualifiers

    def fit(self, relation: str, width: int) -> int:
        """Scores 2 if the relation is known and takes that many entities, 1 if it is only known."""
        if relation not in self.relations:
            relation, width = unqualified(relation, width)[0], 2
        return (relation in self.relations) + (self.relations.get(relation) == width)
