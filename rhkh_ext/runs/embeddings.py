"""A model's vectors with their names, for other programs."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rhkh_ext import outputs
from rhkh_ext.data import Vocabulary, as_text
from rhkh_ext.errors import UserError
from rhkh_ext.models import Model

KINDS = ("entities", "relations", "roles")
_MAX_LABEL_BYTES = 1 << 30  # unless the vectors are larger still


class Embeddings(NamedTuple):
    names: list[str]
    vectors: np.ndarray  # (names, width), float32


def parameter_rows(model: Model, vocabulary: Vocabulary, kind: str) -> Embeddings:
    """Gives the table `relations` or `roles`. A role is named `relation:column`."""
    table = model.state_dict().get(kind)
    if kind == "roles" and table is not None:
        table = model.role_vectors()[: sum(vocabulary.arities)]
    names = list(vocabulary.relations)
    if kind == "roles":
        shapes = zip(names, vocabulary.arities, vocabulary.columns, strict=True)
        names = [f"{r}:{c}" for r, arity, columns in shapes for c in columns or range(1, arity + 1)]
    if table is None or len(table) != len(names):
        raise UserError(f"{type(model).__name__} has no vector for each of its {kind}")
    return Embeddings(names, table.reshape(len(names), -1).numpy(force=True).copy())


def export(make: Callable[[], Embeddings], path: Path, overwrite: bool) -> list[Path]:
    """Writes the format that `path`'s suffix names. Gives the files."""
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise UserError(f"cannot tell what to write to {path}: end it in {', '.join(_WRITERS)}")
    paths = [path, path.with_suffix(".metadata.tsv")] if suffix == ".tsv" else [path]
    with outputs.new_files(paths, overwrite) as drafts:
        _WRITERS[suffix](make(), *drafts)
    return paths


def _write_numpy(embeddings: Embeddings, path: Path) -> None:
    names, vectors = embeddings
    # Without pickle, NumPy pads every name to the length of the longest one.
    if 4 * len(names) * max(map(len, names)) > max(_MAX_LABEL_BYTES, 4 * vectors.nbytes):
        raise UserError("some names are too long for a NumPy array: export to .parquet")
    with path.open("wb") as file:
        np.savez(file, names=np.array(names), vectors=vectors)


def _write_parquet(embeddings: Embeddings, path: Path) -> None:
    import pyarrow.parquet  # slow to import, and seldom needed

    names, vectors = embeddings
    lists = pyarrow.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1])
    pyarrow.parquet.write_table(pyarrow.table({"name": names, "vector": lists}), path)


def _write_projector(embeddings: Embeddings, path: Path, labels: Path) -> None:
    """Writes the Embedding Projector's files. They have no quoting and no header."""
    np.savetxt(path, embeddings.vectors, fmt="%.9g", delimiter="\t")
    breaks = re.compile(r"[\t\n\r]")
    lines = (as_text(breaks.sub(" ", name)) + "\n" for name in embeddings.names)
    labels.write_bytes("".join(lines).encode())


_WRITERS: dict[str, Callable[..., None]] = {
    ".npz": _write_numpy,
    ".parquet": _write_parquet,
    ".tsv": _write_projector,
}
