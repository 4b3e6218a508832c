"""Takes the relation and the entities out of rows, in the layout that the options give."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rhkh_ext.data.facts import Ids
from rhkh_ext.data.names import unique_keys
from rhkh_ext.data.options import LAST, Options
from rhkh_ext.data.qualifiers import from_roles, qualified
from rhkh_ext.data.rows import Rows, renumber
from rhkh_ext.data.statements import Statements

RELATION_PLACES = {"relation-first": 0, "triples": 1, "id-column": 1, "qualifiers": 1}
KEYED_FORMATS = ("qualifiers", "role-value", "gran")  # Their rows alternate values and keys.


def find_columns(
    header: Sequence[str], wanted: Sequence[str], taken: int | None = None
) -> list[int]:
    """Finds each column by its heading or else its number. An absent heading is past the end."""
    others = [place for place in range(len(header)) if place != taken]
    places = dict(zip(unique_keys([header[place] for place in others]), others, strict=True))
    numbers = {name: int(name) - 1 for name in wanted if name.isdecimal()} | {LAST: len(header) - 1}
    keys = zip(wanted, unique_keys(wanted), strict=True)
    return [places.get(key, numbers.get(name, len(header))) for name, key in keys]


def relation_place(header: Sequence[str], options: Options) -> int | None:
    if options.relation_column:
        return find_columns(header, [options.relation_column])[0]
    return RELATION_PLACES.get(options.format or "")


def entity_places(
    header: Sequence[str], options: Options, relation: int | None, width: int
) -> list[int]:
    if options.columns:  # The list may include the column of relations.
        not_entities = (relation, len(header)) if header else (relation,)
        return [p for p in find_columns(header, options.columns, relation) if p not in not_entities]
    left_out = {relation, *find_columns(header, options.drop_columns or ())}
    first = int(options.format == "id-column")
    return [place for place in range(first, width) if place not in left_out]


def relations_of(rows: Rows, place: int | None, options: Options) -> tuple[list[str], Ids]:
    """Gives the distinct relations, and each row's index among them."""
    if place is None:
        return [options.relation or ""], np.zeros(len(rows), dtype=np.int64)
    used, index = renumber(rows.column(place), len(rows.names))
    return rows.spell(used), index


def arrange(rows: Rows, options: Options) -> Statements:
    """Reads rows that have no header. This checks nothing, so any layout can be tried."""
    if LAST in (options.drop_columns or ()):
        rows = rows.pick_by_width(lambda width: range(width - 1))
    if options.format in KEYED_FORMATS:
        return _arrange_by_keys(rows, options)
    relation = relation_place((), options)
    names, relations = relations_of(rows, relation, options)
    widest = entity_places((), options, relation, rows.widths.max())
    if relation is None and (options.columns or np.ptp(rows.written) == 0):
        entities = rows.pick(relations, [widest])  # As in a table, empty last cells are gaps.
    else:
        entities = rows.pick_by_width(lambda width: entity_places((), options, relation, width))
        entities = entities.trimmed() if options.columns else entities
    columns = [f"column_{place + 1}" for place in widest]
    named = dict.fromkeys(names, columns) if options.described else {}
    return Statements(options, names, relations, entities, named)


def _arrange_by_keys(rows: Rows, options: Options) -> Statements:
    """Every second cell is a key: a predicate and its qualifiers, or else the values' roles."""
    has_roles = options.format == "role-value"  # Then each value is followed by its key.
    keys = rows.pick_by_width(lambda width: range(1, max(width + has_roles, 2), 2))
    examples, groups = renumber(keys.first_copies(), len(rows))
    signatures, columns = [], {}
    for line, names in keys.take(examples):
        signature = from_roles(names) if has_roles else qualified(names)
        if signature is None:
            rows.origin.refuse(line, "a key that ends in _h or _t lacks its partner")
        # A fact with an empty key is treated as one that lacks its relation.
        signatures.append(signature if all(names) else signature._replace(relation=""))
        if len(signature.columns) > 2 or options.format != "qualifiers":
            columns[signature.relation] = signature.columns
    entities = rows.pick(groups, [[2 * i for i in signature.order] for signature in signatures])
    return Statements(options, [s.relation for s in signatures], groups, entities, columns)
