"""From a folder, a benchmark's name or `demo` to a `Dataset`."""

from __future__ import annotations

import logging
import os
from pathlib import Path

import numpy as np

from rhkh_ext.data.dataset import SPLITS, Dataset
from rhkh_ext.data.facts import Facts, offsets_of
from rhkh_ext.data.generated import DEMO_COLUMNS, demo_rows
from rhkh_ext.data.splitting import hold_out
from rhkh_ext.data.vocabulary import Vocabulary
from rhkh_ext.errors import UserError


def load_dataset(source: str | Path, *, seed: int = 0) -> Dataset:
    """Reads train, valid and test files in the layouts of the published benchmarks."""
    notes: list[str] = []
    if source == "demo":
        parts = [demo_rows()]
    else:
        folder = Path(source)
        if not folder.is_dir():
            folder = Path(os.environ.get("RHKH_DATA", ".")) / source
        if not folder.is_dir():
            raise UserError(f"{source} is not a folder or a benchmark in $RHKH_DATA")
        parts = [_rows(folder / f"{split}.txt", notes) for split in SPLITS]
    arities = {row[0]: len(row) - 1 for rows in parts for row in rows}
    relations = sorted(arities)
    vocabulary = Vocabulary(
        sorted({name for rows in parts for row in rows for name in row[1:]}),
        relations,
        [arities[name] for name in relations],
        [DEMO_COLUMNS[name] if source == "demo" else None for name in relations],
    )
    facts = [
        Facts(
            np.array([vocabulary.relation_ids[row[0]] for row in rows]),
            offsets_of([len(row) - 1 for row in rows]),
            np.array([vocabulary.entity_ids[name] for row in rows for name in row[1:]]),
        )
        for rows in parts
    ]
    train, valid, test = facts if len(facts) == 3 else hold_out(facts[0], [0.1, 0.1], seed)
    for note in notes:
        logging.getLogger("rhkh_ext").info(note)
    return Dataset(vocabulary, train, valid, test, notes)


def _rows(path: Path, notes: list[str]) -> list[list[str]]:
    rows = [line.replace(",", " ").split() for line in path.read_text("utf-8").splitlines()]
    notes += [f"{path}:{i}: not a fact, skipped" for i, r in enumerate(rows, 1) if len(r) == 1]
    rows = [row for row in rows if len(row) > 1]
    if all(row[0].startswith("instance") for row in rows):
        return [row[1:] for row in rows]
    if len({row[0] for row in rows}) <= len({row[1] for row in rows}):
        return rows
    for row in rows:
        pairs = sorted(zip(row[3::2], row[4::2], strict=True), key=lambda pair: pair[0])
        relation = "+".join([row[1], *(key for key, _ in pairs)])
        row[:] = [relation, row[0], row[2], *(value for _, value in pairs)]
    return rows
