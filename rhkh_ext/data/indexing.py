"""Gives each name an id. Ids follow the sorted names, so the order of rows does not matter."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.data.limits import MAX_ENTITIES
from rhkh_ext.data.names import ISO_DATE, column_key, look, show, show_all, to_number, unknown
from rhkh_ext.data.options import Notes, Options
from rhkh_ext.data.qualifiers import MAIN_COLUMNS, numbered_columns, unqualified
from rhkh_ext.data.rows import EMPTY, TEXT, Rows, encode, map_unusual, matching, occurring
from rhkh_ext.data.spelling import column_ids, find_shape, with_arity
from rhkh_ext.data.statements import GAP, Statements
from rhkh_ext.data.vocabulary import Vocabulary
from rhkh_ext.errors import UserError

# These columns are meant to share their entities.
_ENDS_OF_EDGES = {"head", "tail", "subject", "object", "source", "target", "node1", "node2"}
_PAIR = numbered_columns(2)


def index(
    parts: Sequence[Statements], options: Options, notes: Notes, whole: Container[str] = ()
) -> tuple[Vocabulary, list[Facts]]:
    """Gives the vocabulary of all the parts, and each part's facts. See `name_relations`."""
    vocabulary = _with_column_options(name_relations(parts, options, notes, whole), options)
    shapes = [[find_shape(vocabulary, *form) for form in part.forms[0]] for part in parts]
    cells = [part.entity_names(vocabulary, own) for part, own in zip(parts, shapes, strict=True)]
    entities, entity_ids = _number_entities(cells)
    _warn_of_look_alikes("entity", entities, notes)
    _warn_of_look_alikes("relation", pa.array(vocabulary.relations, TEXT), notes)
    vocabulary = replace(vocabulary, entities=entities.to_pylist())
    facts = [p.facts(vocabulary, s, e) for p, s, e in zip(parts, shapes, entity_ids, strict=True)]
    return _with_ordered_columns(vocabulary, entities, facts), facts


def name_relations(
    parts: Sequence[Statements], options: Options, notes: Notes, whole: Container[str] = ()
) -> Vocabulary:
    """Gives a vocabulary without entities. A name in `whole` is not split at its `+` signs."""
    counts: defaultdict[str, Counter[int]] = defaultdict(Counter)  # by relation and arity
    headings: dict[tuple[str, int], list[str] | None] = {}
    qualifiers: defaultdict[str, set[str]] = defaultdict(set)
    for part in parts:
        forms, which = part.forms
        for (name, width, columns), count in zip(forms, np.bincount(which).tolist(), strict=True):
            predicate, own = unqualified(name, width, columns)
            if own and name not in whole:
                qualifiers[predicate].update(own)
                name, width, columns = predicate, 2, None
            counts[name][width] += count
            headings[name, width] = headings.get((name, width)) or columns

    def refuse(name: str, width: int, problem: str) -> NoReturn:
        for part in parts:
            forms, which = part.forms
            if found := [i for i, form in enumerate(forms) if form[:2] == (name, width)]:
                part.entities.refuse(np.argmax(which == found[0]), f"{show(name)} has {problem}")
        raise UserError(f"{show(name)} has {problem}")

    relations: dict[str, tuple[int, list[str] | None]] = {}  # each one's arity and columns
    for name, arities in counts.items():
        shortest, longest = min(arities), max(arities)
        columns, splits = headings[name, longest], options.mixed_arity == "split"
        if shortest < 2:
            advice = 'Complete or delete the row, or pass `empty_cells="skip"`'
            refuse(
                name, shortest, f"{shortest} entity here, and a fact needs at least two. {advice}"
            )
        if name in qualifiers and longest > 2:
            refuse(name, longest, "qualifiers elsewhere: name them here too")
        if name in qualifiers or (qualifiers and longest == 2 and columns in (None, _PAIR)):
            columns = [*MAIN_COLUMNS, *sorted(qualifiers.get(name, ()))]
            relations[name] = len(columns), columns
        # A later table may add columns after those of an earlier one.
        elif shortest == longest or (
            columns and not splits and all(headings[name, n] == columns[:n] for n in arities)
        ):
            relations[name] = longest, columns
        else:
            (usual, count), *_, (odd, _) = arities.most_common()
            problem = f"{odd} entities here but {usual} in {count:,} row(s)"
            split = {with_arity(name, n): (n, columns and columns[:n]) for n in sorted(arities)}
            if not splits:
                advice = 'pass `mixed_arity="split"` to make a relation of each arity'
                refuse(name, odd, f"{problem}. Correct the row, or {advice}")
            if taken := [new for new in split if new in counts]:
                refuse(name, odd, f"{problem}, and {show(taken[0])} is taken: rename one of them")
            notes.warn(f"{show(name)} was split by arity into {show_all(list(split))}")
            relations |= split
    names, shared = sorted(relations), sorted(set().union(*qualifiers.values()))
    found = [relations[name] for name in names]
    return Vocabulary([], names, [n for n, _ in found], [own for _, own in found], shared)


def _with_column_options(vocabulary: Vocabulary, options: Options) -> Vocabulary:
    """Records which columns the user made symmetric, separate or ordered."""
    known = {column_key(n): n for names in vocabulary.columns for n in names or ()}
    # Columns without a header are called `column_1` and so on, and are given by number.
    known |= {key[7:]: name for key, name in known.items() if key.startswith("column_")}
    chosen: dict[str, list[str]] = {}
    for option in "symmetric", "separate", "ordered":
        for name in getattr(options, option) or ():
            if column_key(name) not in known:
                raise UserError(
                    f"`{option}`: {unknown('column', name, [*dict.fromkeys(known.values())], 20)}"
                )
        wanted = set(map(column_key, getattr(options, option) or ()))
        chosen[option] = list(dict.fromkeys(n for key, n in known.items() if key in wanted))
    symmetric = set(chosen["symmetric"])
    if symmetric and not any(
        len(symmetric & {*names}) > 1 for names in vocabulary.columns if names
    ):
        raise UserError("`symmetric` needs two or more columns of one relation")
    if vocabulary.qualifiers and (symmetric or chosen["separate"]):
        raise UserError("`symmetric` and `separate` are not for facts with qualifiers")
    if symmetric & {*chosen["separate"]}:
        chosen["separate"] = list(dict.fromkeys(chosen["separate"] + chosen["symmetric"]))
    return replace(vocabulary, **chosen)  # type: ignore[arg-type]


def _number_entities(tables: Sequence[Rows]) -> tuple[pa.Array, list[Ids]]:
    """Gives the sorted names, and for each table the id of every cell."""
    used = [1 + np.flatnonzero(occurring(rows.cells, len(rows.names))[1:]) for rows in tables]
    names, merged = encode([rows.names.take(own) for rows, own in zip(tables, used, strict=True)])
    if len(names) > MAX_ENTITIES:
        raise UserError(f"{len(names):,} entities is over the limit of {MAX_ENTITIES:,}")
    order = pc.sort_indices(names).to_numpy()
    rank = np.empty(len(names), dtype=np.int32)
    rank[order] = np.arange(len(names))
    ids = []
    for rows, own in zip(tables, used, strict=True):
        recode = np.empty(len(rows.names), dtype=np.int32)
        recode[EMPTY], recode[own], merged = GAP, rank[merged[: len(own)]], merged[len(own) :]
        ids.append(recode.take(rows.cells).astype(np.int64))
    return names.take(order), ids


def _warn_of_look_alikes(kind: str, names: pa.Array, notes: Notes) -> None:
    """`Paris` and `paris.` are different names, but are seldom meant to be."""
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


def note_shared_numbers(vocabulary: Vocabulary, facts: Facts, notes: Notes) -> None:
    """User 1 and movie 1 are one entity unless the user says otherwise."""
    entities = pa.array(vocabulary.entities, TEXT)
    if not (is_number := matching(entities, r"^\d+$")).any():
        return
    names, columns = column_ids(vocabulary, facts)
    is_numeric = ~occurring(columns[~is_number[facts.entities]], len(names))[columns]
    columns, numbers = columns[is_numeric], facts.entities[is_numeric]
    last_column = np.empty(len(entities), dtype=np.int64)
    last_column[numbers] = columns
    is_shared = occurring(numbers[last_column[numbers] != columns], len(entities))
    sharing = [names[i] for i in np.unique(columns[is_shared[numbers]])]
    if not set(map(column_key, sharing)) <= _ENDS_OF_EDGES:
        advice = (
            f'`separate="{",".join(sharing)}"`'
            if any(vocabulary.columns)
            else "their numbers as `separate`"
        )
        notes.tell(
            f"the columns {show_all(sharing)} hold bare numbers, and {is_shared.sum():,} of them "
            "occur in several and count as one entity each. If they are different things, pass "
            f"{advice}"
        )


def _with_ordered_columns(
    vocabulary: Vocabulary, entities: pa.Array, parts: list[Facts]
) -> Vocabulary:
    """Adds the columns that hold only ISO dates to the ordered ones, and checks the named ones."""
    is_date = matching(entities, f"(^|=){ISO_DATE}$")
    if not vocabulary.ordered and not is_date.any():
        return vocabulary
    facts = Facts.concatenate(parts)
    names, columns = column_ids(vocabulary, facts)
    for name in vocabulary.ordered:
        own = np.unique(facts.entities[columns == names.index(name)])
        cells = [vocabulary.cells[entity] for entity in own.tolist()]
        if cells and np.isnan([to_number(cell) for cell in cells]).mean() > 0.5:
            raise UserError(
                f"`ordered` is for numbers or dates, but {show(name)} holds {show_all(cells, 3)}"
            )
    has_others = occurring(columns[~is_date[facts.entities]], len(names))
    dates = {names[i] for i in np.flatnonzero(occurring(columns, len(names)) & ~has_others)}
    labels = [
        own or (numbered if dates & {*(numbered := numbered_columns(arity))} else None)
        for own, arity in zip(vocabulary.columns, vocabulary.arities, strict=True)
    ]
    ordered = [name for name in names if name in dates or name in vocabulary.ordered]
    return replace(vocabulary, columns=labels, ordered=ordered)
