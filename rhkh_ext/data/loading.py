"""Turns any source of facts into a `Dataset`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from rhkh_ext.data.catalogue import BENCHMARKS, find_benchmark
from rhkh_ext.data.dataset import SPLITS, Dataset
from rhkh_ext.data.download import fetch
from rhkh_ext.data.facts import Facts
from rhkh_ext.data.generated import DEMO_COLUMNS, demo_rows
from rhkh_ext.data.hashing import absent_from, distinct, first_occurrences, repeats_in
from rhkh_ext.data.indexing import index, name_relations, note_shared_numbers
from rhkh_ext.data.names import near_matches, show, show_all
from rhkh_ext.data.options import Notes, Options, ReadOptions, check_choice
from rhkh_ext.data.paths import SPLIT_WORDS, find_splits, saved_roles, split_candidates
from rhkh_ext.data.reader import Reader
from rhkh_ext.data.rows import Mask, occurring
from rhkh_ext.data.splitting import HELD_OUT_SHARE, hold_out, unseen_in_train
from rhkh_ext.data.statements import Known, Statements
from rhkh_ext.data.symmetry import with_detected_symmetry
from rhkh_ext.errors import UserError


def load_dataset(source: Any, *, seed: int = 0, **options: Unpack[ReadOptions]) -> Dataset:
    """Reads facts and gives their names ids.

    `source` is a folder with train, valid and test files; a single file; a benchmark's name;
    "demo"; a data frame; a list of rows; or a mapping from split name to a file, frame or list.
    A missing valid or test split is a tenth of train, chosen by `seed`.
    """
    if isinstance(source, Dataset):
        return source
    data = complete(read_dataset(source, **options), seed)
    asked = find_benchmark(source) if isinstance(source, str) else None
    if asked and asked.name != data.benchmark:
        found = f"those of {data.benchmark}" if data.benchmark else "not the published ones"
        Notes(data.notes).warn(f"the facts found for {asked.name} are {found}")
    return data


def complete(data: Dataset, seed: int) -> Dataset:
    """Keeps the splits apart, fills empty ones from train, and notes what train lacks."""
    if not (len(data.valid) and len(data.test)):
        data = with_detected_symmetry(data)
    if data.read_options.get("format") == "table" or data.read_options.get("relation"):
        note_shared_numbers(data.vocabulary, data.train, Notes(data.notes))
    if any(data.overlap.values()):
        data = separate_splits(data)
    if missing := [split for split in SPLITS[1:] if not len(data.splits[split])]:
        data = carve(data, dict.fromkeys(missing, HELD_OUT_SHARE), seed)
        data = replace(data, drawn=tuple(missing))
    notes = Notes(data.notes)
    if len(data.aux):
        aux = absent_from(Facts.concatenate([data.valid, data.test]), data.aux)
        if count := len(data.aux) - len(aux):
            notes.warn(f"left {count:,} fact(s) out of aux, since valid or test holds them out")
        data = replace(data, aux=aux)
    for split, count in unseen_in_train(data)["facts"].items():
        if count:
            notes.tell(f"{count:,} {split} fact(s) hold an entity or relation absent from train")
    return data


def separate_splits(data: Dataset) -> Dataset:
    """A fact that is in several splits stays in the last, so that what is held out is unseen."""
    notes = Notes(data.notes)
    if data.benchmark:
        notes.tell(f"{data.benchmark} keeps its splits as published, so that results compare")
        return data
    train = absent_from(Facts.concatenate([data.valid, data.test]), data.train)
    if not len(train):
        raise UserError(
            "every train fact is also in valid or test: give the train file alone, to have it split"
        )
    valid = absent_from(data.test, data.valid)
    for split, kept in ("train", train), ("valid", valid):
        if count := len(data.splits[split]) - len(kept):
            notes.tell(f"left {count:,} fact(s) out of {split}, since a later split holds them out")
    return replace(data, train=train, valid=valid)


def carve(data: Dataset, shares: Mapping[str, float], seed: int) -> Dataset:
    """Moves a share of the training facts into each of the named splits."""
    train, *parts = hold_out(data.train, list(shares.values()), seed, data.vocabulary)
    held = dict(zip(shares, parts, strict=True))
    counts = " and ".join(f"{len(part):,} for {split}" for split, part in held.items())
    note = f"of {len(data.train):,} facts, held out {counts} with seed {seed}"
    if sum(map(len, parts)) < sum(shares.values()) * len(data.train) - 1:
        Notes(data.notes).warn(f"{note}; more would have taken entities out of train")
    else:
        Notes(data.notes).tell(note)
    return replace(
        data, train=train, valid=held.get("valid", data.valid), test=held.get("test", data.test)
    )


def read_dataset(source: Any, **options: Unpack[ReadOptions]) -> Dataset:
    """As `load_dataset`, but a split that the source lacks stays empty."""
    if isinstance(source, Dataset):
        return replace(source, notes=list(source.notes))
    sources, notes = locate(source), Notes()
    given: Any = {key: value for key, value in options.items() if value is not None}
    is_path = isinstance(source, str | os.PathLike)
    if sources and is_path and not Path(source).expanduser().is_file():
        given = saved_roles(sources["train"].parent) | given
    chosen = Options.of(given)
    if sources is None:
        chosen = Options(format="relation-first")
    reader = Reader(chosen, notes)
    parts: dict[str, Statements] = {}
    for split, item in (sources or {"train": demo_rows()}).items():
        label = "demo" if not sources else "the data" if len(sources) == 1 else f"the {split} data"
        parts[split] = reader.read_facts(item, label)
        if split == "train" and len(sources or ()) > 1:
            relations = name_relations([parts[split]], chosen, Notes(silent=True))
            reader.known = Known(relations, parts[split].options)
    if sources is None:
        parts["train"] = replace(parts["train"], columns=DEMO_COLUMNS)

    vocabulary, facts = index(list(parts.values()), chosen, notes)
    aux = distinct(facts.pop()) if parts.pop("aux", None) else Facts.empty()
    if len(aux):
        notes.tell(f"{len(aux):,} aux fact(s) are given at test time, and never trained on")
    splits, duplicates, overlap = _drop_duplicates(parts, facts, notes)
    train, valid, test = (splits.get(split, facts[0][:0]) for split in SPLITS)
    read_options = asdict(parts["train"].options)
    data = Dataset(
        vocabulary, train, valid, test, notes.lines, read_options, duplicates, overlap, aux
    )
    return replace(data, repeats=repeats_in(facts[0])) if duplicates["train"] else data


def locate(source: Any) -> dict[str, Any] | None:
    """Finds the source of each split, with train first. Gives None for the demo."""
    if isinstance(source, Mapping):
        for key in source:
            check_choice("split", str(key).lower(), list(SPLIT_WORDS))
        found = {SPLIT_WORDS[key.lower()]: item for key, item in source.items()}
        if found.get("train") is None or len(found) < len(source):
            raise UserError(
                "give a 'train' split, and at most one each of 'valid', 'test' and 'aux'"
            )
    elif not isinstance(source, str | os.PathLike):
        return {"train": source}
    elif (path := _find_path(os.fspath(source))) is None:
        return None
    else:
        found = find_splits(path) if path.is_dir() else {"train": path}
    return {split: found[split] for split in (*SPLITS, "aux") if found.get(split) is not None}


def _find_path(name: str) -> Path | None:
    if not 0 < len(name) < 4096 or "\n" in name:
        raise UserError(f"{show(name)} is not a path: give a file, a folder or a data set's name")
    path, benchmark = Path(name).expanduser(), find_benchmark(name)
    # A run folder called `demo` must not hide the data set.
    hides = (name == "demo" or benchmark) and path.is_dir() and not split_candidates(path)
    if os.path.lexists(path) and not hides:
        return path
    if name == "demo":
        return None
    if root := os.environ.get("RHKH_DATA"):
        local = Path(root).expanduser() / (benchmark.name if benchmark else name)
        if os.path.lexists(local):
            return local
    if benchmark:
        return fetch(benchmark)
    names = ["demo", *(benchmark.name for benchmark in BENCHMARKS)]
    close = near_matches(name, names)
    hint = f"Did you mean {show_all(close)}?" if close else f"Those are {', '.join(names)}"
    raise UserError(f"{name!r} is not a file, a folder or a known data set. {hint}")


def _drop_duplicates(
    parts: dict[str, Statements], facts: list[Facts], notes: Notes
) -> tuple[dict[str, Facts], dict[str, int], dict[str, int]]:
    """Drops the repeats within each split. A fact in two splits is counted, and stays in both."""
    first = first_occurrences(Facts.concatenate(facts) if len(facts) > 1 else facts[0])
    ids = np.split(first, np.cumsum([len(own) for own in facts[:-1]], dtype=int))
    splits, duplicates, overlap, holds = {}, {}, {}, dict[str, Mask]()
    for (split, part), own, own_ids in zip(parts.items(), facts, ids, strict=True):
        rows, earliest = part.entities, np.full(len(first), len(own))
        np.minimum.at(earliest, own_ids, np.arange(len(own)))
        keep = occurring(earliest, len(own) + 1)[:-1]
        splits[split], duplicates[split] = own if keep.all() else own[keep], int((~keep).sum())
        if duplicates[split]:
            where = rows.origin.at(rows.lines[~keep])
            notes.warn(f"{where}: {duplicates[split]:,} duplicate fact(s), counted once")
        for other, is_there in holds.items():
            lines = rows.lines[keep & is_there[own_ids]]
            overlap[f"{other}_{split}"] = len(lines)
            if len(lines):
                where = rows.origin.at(lines)
                notes.warn(f"{where}: {len(lines):,} {split} fact(s) are also in {other}")
        holds[split] = earliest < len(own)
    return splits, duplicates, overlap
