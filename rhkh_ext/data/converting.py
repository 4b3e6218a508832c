"""`split` and `convert`: reading facts and writing them out again."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from rhkh_ext.data import paths, writing
from rhkh_ext.data.binarising import reify, star_to_clique
from rhkh_ext.data.dataset import SPLITS, Dataset
from rhkh_ext.data.facts import Facts
from rhkh_ext.data.hashing import distinct
from rhkh_ext.data.loading import carve, complete, read_dataset
from rhkh_ext.data.names import show_all
from rhkh_ext.data.options import TARGETS, Notes, ReadOptions, check_choice
from rhkh_ext.data.spelling import TableLayout, shapes_of, spell_shape
from rhkh_ext.data.splitting import HELD_OUT_SHARE, hold_out_by, unseen_in_train
from rhkh_ext.data.symmetry import with_detected_symmetry
from rhkh_ext.errors import UserError
from rhkh_ext.outputs import replacing

_BINARISERS = {"reified": reify, "clique": star_to_clique}


def split(
    source: Any,
    out: str | os.PathLike[str],
    *,
    valid: float = HELD_OUT_SHARE,
    test: float = HELD_OUT_SHARE,
    seed: int = 0,
    by: str | None = None,
    to: str | None = None,
    overwrite: bool = False,
    **options: Unpack[ReadOptions],
) -> dict[str, Any]:
    """Pools the distinct facts of `source` and writes train, valid and test into a folder.

    `valid` and `test` are shares of the facts. `by` names a column whose latest values, if it is
    ordered, or else whole groups are held out. `to` is one of `TARGETS`; by default it is the
    format that was read. Returns what `convert` does.
    """
    if not (valid > 0 and test > 0 and valid + test < 1):
        raise UserError(
            f"`valid` and `test` are shares such as 0.1: each above 0, and below 1 together; "
            f"got {valid} and {test}"
        )
    data = with_detected_symmetry(_pooled(read_dataset(source, **options)))
    if by is not None:
        data = hold_out_by(data, by, [valid, test], seed)
    else:
        data = carve(data, {"valid": valid, "test": test}, seed)
    if unseen := unseen_in_train(data)["entities"]:
        Notes(data.notes).warn(f"{unseen:,} entities occur in valid or test but not in train")
    for name in SPLITS[1:]:
        lacking = np.setdiff1d(data.train.relations, data.splits[name].relations)
        if names := [data.vocabulary.relations[relation] for relation in lacking]:
            Notes(data.notes).tell(
                f"{len(names):,} relation(s) have no fact in {name}: {show_all(names)}"
            )
    if to is None:
        to = data.read_options.get("format") or "relation-first"
        if to == "id-column" or (to == "triples" and max(data.arities) > 2):
            to = "table" if data.vocabulary.ordered else "relation-first"
        to = "table" if _needs_table(data) else to
    return _write(data, Path(out).expanduser(), to, overwrite, one_file=False)


def convert(
    source: Any,
    out: str | os.PathLike[str],
    *,
    to: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **options: Unpack[ReadOptions],
) -> dict[str, Any]:
    """Writes the facts of `source` in the format `to`, one of `TARGETS`.

    If `out` has a data file's suffix, all facts go into that one file, and the suffix suggests the
    format. Otherwise it is a folder, and missing splits are made as `load_dataset` makes them.
    Returns `format`, `splits` (name to count), `files` (name to path) and `notes`.
    """
    out = Path(out).expanduser()
    suffix = paths.suffix_of(out)
    one_file = suffix in paths.SUFFIXES and not out.is_dir()
    check_choice("`to`", to or "table", TARGETS)
    data = read_dataset(source, **options)
    if one_file and len(data.valid) + len(data.test):
        Notes(data.notes).warn(f"{out} joins all splits; give a folder to keep them apart")
    data = _pooled(data) if one_file else complete(data, seed)
    if to is None:
        formats = [f for f, own in writing.SUFFIXES.items() if own[0] == suffix or not one_file]
        if "json" in suffix and one_file:
            formats = ["role-value"]
        elif _needs_table(data):
            formats = []
        to = next(iter(formats), "table")
    return _write(data, out, to, overwrite, one_file)


def _needs_table(data: Dataset) -> bool:
    """Whether the facts have gaps or special columns, which only a header can show."""
    vocabulary, facts = data.vocabulary, Facts.concatenate(list(data.splits.values()))
    if vocabulary.symmetric or vocabulary.separate or data.read_options.get("ordered"):
        return not vocabulary.qualifiers
    if facts.explicit_roles is None:
        return False
    return any(spell_shape(vocabulary, shape).has_gaps for shape in shapes_of(facts)[0])


def _pooled(data: Dataset) -> Dataset:
    if not len(data.valid) + len(data.test):
        return data
    facts = distinct(Facts.concatenate(list(data.splits.values())))
    return replace(data, train=facts, valid=facts[:0], test=facts[:0], overlap={})


def _write(data: Dataset, out: Path, to: str, overwrite: bool, one_file: bool) -> dict[str, Any]:
    check_choice("`to`", to, TARGETS)
    format = "table" if to == "parquet" else "triples" if to in _BINARISERS else to
    suffixes = (".parquet",) if to == "parquet" else writing.SUFFIXES[format]
    if one_file and paths.suffix_of(out) not in suffixes:
        raise UserError(f"{to} writes {' or '.join(suffixes)} files, not {out.name}")
    if one_file and out.suffix.lower() != ".parquet" == paths.suffix_of(out):
        raise UserError(f"Parquet is compressed already: leave {out.suffix} off {out.name}")
    files = {"train": out} if one_file else {s: out / (s + suffixes[0]) for s in data.splits}
    if len(data.aux) and (one_file or to in _BINARISERS):
        Notes(data.notes).warn(f"the {len(data.aux):,} aux fact(s) are not written to {out}")
    elif len(data.aux):
        files["aux"] = out / f"aux{suffixes[0]}"
    _check_free(list(files.values()), overwrite, one_file)

    if to in _BINARISERS:
        data = _BINARISERS[to](data)
    parts, vocabulary = {**data.splits, "aux": data.aux}, data.vocabulary
    layout = TableLayout(vocabulary, Facts.concatenate(list(parts.values())))
    roles = {key: names for key in paths.ROLE_OPTIONS if (names := getattr(vocabulary, key))}
    has_header = format == "table" and writing.keeps_column_names(layout)
    # An older file of roles is rewritten even if it is now empty, since it would still be read.
    saves_roles = not one_file and ((has_header and roles) or (out / paths.ROLES_FILE).exists())
    if saves_roles:
        _check_free([out / paths.ROLES_FILE], overwrite, one_file=True)
    elif vocabulary.symmetric or (has_header and vocabulary.separate):
        Notes(data.notes).warn(
            f"{out} does not record which columns are symmetric or separate: say so again when "
            "you read it, or write a folder of tables"
        )
    with replacing([*files.values(), *[out / paths.ROLES_FILE] * bool(saves_roles)]) as drafts:
        for name, draft in zip(files, drafts, strict=False):
            writing.write_facts(draft, parts[name], vocabulary, format, layout)
        if saves_roles:
            drafts[-1].write_text(json.dumps(roles if has_header else {}) + "\n")
    labels = {name: "all" if one_file else name for name in files}
    return {
        "format": to,
        "splits": {label: len(parts[name]) for name, label in labels.items()},
        "files": {label: str(files[name]) for name, label in labels.items()},
        "notes": data.notes,
    }


def _check_free(files: list[Path], overwrite: bool, one_file: bool) -> None:
    folder = files[0].parent
    if not one_file and folder.is_dir():
        # Files of another format would be left beside the new ones, and are not ours to delete.
        for found in paths.split_candidates(folder).values():
            if others := [path for path in found if path not in files]:
                raise UserError(
                    f"{others[0]} is a split already: remove it or choose another folder"
                )
    if not overwrite and (taken := [path for path in files if os.path.lexists(path)]):
        raise UserError(f"{taken[0]} exists: choose another place, or pass `overwrite=True`")
