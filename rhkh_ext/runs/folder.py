"""A run's folder, which holds one whole run whenever the process dies. docs/runs.md has the format.

A single file changes by a rename. A new run is put together in `_NEXT`, beside any old one.
Renaming that to `_READY` is the moment when it takes over: readers look there first, so its files
can then move up one by one.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rhkh_ext.data import SPLITS, Dataset, Facts, Vocabulary
from rhkh_ext.errors import UserError
from rhkh_ext.evidence.evidence import Evidence
from rhkh_ext.models import Model
from rhkh_ext.runs import files
from rhkh_ext.runs.recipe import Recipe
from rhkh_ext.runs.versions import VERSION, check_version
from rhkh_ext.training.trainer import Record

FORMAT = "rhkh_ext run"
MANIFEST, VOCABULARY, FACTS = "run.json", "vocabulary.json", "facts.safetensors"
WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
METRICS, HISTORY, EVIDENCE = "metrics.json", "history.jsonl", "evidence.safetensors"
FILES = (MANIFEST, VOCABULARY, FACTS, WEIGHTS, CHECKPOINT, METRICS, HISTORY, EVIDENCE)
_NEXT, _READY = ".rhkh-next", ".rhkh-ready"
_PARTS = ("relations", "offsets", "entities")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path):
            raise UserError("the run folder's name is empty")
        self.path = Path(path).expanduser()

    def file(self, name: str) -> Path:
        ready = self.path / _READY / name
        return ready if os.path.lexists(ready) else self.path / name

    def has(self, name: str) -> bool:
        return os.path.lexists(self.file(name))

    @property
    def has_model(self) -> bool:
        return self.has(WEIGHTS) or self.has(CHECKPOINT)

    @property
    def successor(self) -> RunFolder:
        """Where a run that is to replace this one is put together."""
        return RunFolder(self.path / _NEXT)

    # Reading

    def manifest(self) -> dict[str, Any]:
        if not self.has(MANIFEST):
            raise UserError(f"{self.path} is not a run: {self._instead()}")
        path = self.file(MANIFEST)
        manifest = files.read_json(path)
        if manifest.get("format") != FORMAT:
            raise UserError(f"{self.path} is not a run: another program wrote its {MANIFEST}")
        check_version(manifest.get("version"), self.path)
        with files.reading(path):
            kinds = {"id": str, "model": str, "preset": str, "settings": dict, "data": dict}
            for key, kind in kinds.items():
                if not isinstance(manifest[key], kind):
                    raise ValueError(f"its {key!r} is no {kind.__name__}")
        return manifest

    def _instead(self) -> str:
        try:
            next(self.path.iterdir(), None)
        except NotADirectoryError:
            return "it is a file. Give the folder that was the `out` of a training"
        except FileNotFoundError:
            return "there is no such folder. Training with `out` makes one"
        except OSError as error:
            return str(error.strerror)
        return f"it has no {MANIFEST}. Give the folder that was the `out` of a training"

    def recipe(self, model: type[Model] | None = None) -> Recipe:
        manifest = self.manifest()
        try:
            return Recipe.from_json(manifest, model)
        except UserError as error:
            raise UserError(f"cannot use {self.path}: {error}") from None

    def data(self) -> Dataset:
        manifest = self.manifest()
        with files.reading(self.file(MANIFEST)):
            about = manifest["data"]
            checksum, notes = about["vocabulary_crc32"], list(about["notes"])
            read_options = dict(about["read_options"])
        with files.reading(self.file(VOCABULARY)):
            names = json.loads(self.file(VOCABULARY).read_bytes())
            if _checksum(names) != checksum:
                raise ValueError("its checksum is wrong")
        arrays, _ = files.read_arrays(self.file(FACTS), manifest["id"])
        with files.reading(self.file(FACTS)):
            train, valid, test = (
                Facts(*(arrays[f"{s}/{p}"] for p in _PARTS), arrays.get(f"{s}/roles"))  # type: ignore[call-arg,arg-type]
                for s in SPLITS
            )
        return Dataset(Vocabulary.from_json(names), train, valid, test, notes, read_options)

    def tensors(self, name: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors of `WEIGHTS` or `CHECKPOINT`, and the notes that were written with them."""
        arrays, notes = files.read_arrays(self.file(name), self.manifest()["id"])
        return {key: torch.from_numpy(array) for key, array in arrays.items()}, notes

    def history(self) -> list[Record]:
        with files.reading(self.file(HISTORY)):
            history = [json.loads(line) for line in self.file(HISTORY).read_bytes().splitlines()]
            if not history or [r["epoch"] for r in history] != [*range(1, len(history) + 1)]:
                raise ValueError("epochs are missing")
            return history

    def metrics(self) -> dict[str, Any]:
        metrics = files.read_json(self.file(METRICS))
        with files.reading(self.file(METRICS)):
            if not 1 <= metrics["best_epoch"] <= metrics["epochs"]:
                raise ValueError("its best epoch is none of its epochs")
        return metrics

    # Writing

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder and keeps other writers out. If nothing gets written, it goes again."""
        with files.writing_to(self.path):
            if self.path.exists() and not self.path.is_dir():
                raise UserError(f"{self.path} is a file: a run needs a folder")
            made = [path for path in (self.path, *self.path.parents) if not path.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"another process is writing to {self.path}") from None
            except OSError:
                pass  # a network file system that has no locks
            self._move_up()
            yield
        finally:
            os.close(descriptor)
            with suppress(OSError):
                for path in made:
                    path.rmdir()

    def check_free(self, overwrite: bool, advice: str) -> None:
        """Refuses to replace a model unasked, and another program's files at all."""
        if (taken := list(filter(self.has, FILES))) and not self._is_ours():
            raise UserError(
                f"{self.path / taken[0]} is not a run's file, and would be lost: "
                "choose another folder"
            )
        if (self.has_model or self.successor.has_model) and not overwrite:
            raise UserError(f"{self.path} already holds a run: {advice}")

    def _is_ours(self) -> bool:
        with suppress(UserError):
            return files.read_json(self.file(MANIFEST)).get("format") == FORMAT
        return self.has(VOCABULARY) and self.has(FACTS)  # a damaged run

    def begin(self, recipe: Recipe, data: Dataset) -> RunFolder:
        """Starts the successor, with everything that is known before training."""
        names, draft = data.vocabulary.to_json(), self.successor
        manifest: dict[str, Any] = {
            **recipe.to_json(),
            "data": {
                "fingerprint": data.fingerprint,
                "vocabulary_crc32": _checksum(names),
                "read_options": data.read_options,
                "notes": data.notes,
            },
        }
        # Ties the tensor files to this run. It is no random number, so that a seed repeats them.
        identity = json.dumps([manifest["model"], manifest["settings"], data.fingerprint])
        run_id = hashlib.sha256(identity.encode()).hexdigest()[:16]
        facts = {f"{s}/{p}": getattr(data.splits[s], p) for s in SPLITS for p in _PARTS}
        facts |= {
            f"{s}/roles": f.roles for s, f in data.splits.items() if f.explicit_roles is not None
        }
        with files.writing_to(self.path):
            (draft.path / MANIFEST).unlink(missing_ok=True)
            shutil.rmtree(draft.path, ignore_errors=True)
            draft.path.mkdir()
        try:
            files.write_text(draft.path / VOCABULARY, json.dumps(names, ensure_ascii=False))
            files.write_arrays(draft.path / FACTS, facts, run_id)
            draft.write_history([])
            header = {"format": FORMAT, "version": VERSION, "id": run_id}
            files.write_json(draft.path / MANIFEST, header | manifest)
        except BaseException:
            shutil.rmtree(draft.path, ignore_errors=True)
            raise
        return draft

    def amend(self, recipe: Recipe) -> None:
        files.write_json(
            self.path / MANIFEST, self.manifest() | recipe.to_json() | {"version": VERSION}
        )

    def take_over(self) -> None:
        """Makes the successor this folder's run."""
        outdated = [name for name in FILES if not self.successor.has(name)]
        with files.writing_to(self.path):
            files.sync(self.successor.path)
            self.successor.path.rename(self.path / _READY)
            files.sync(self.path)
            for name in outdated:
                (self.path / name).unlink(missing_ok=True)
        self._move_up()

    def _move_up(self) -> None:
        ready = self.path / _READY
        with files.writing_to(self.path):
            if ready.exists():
                for name in FILES:
                    if (ready / name).exists():
                        (ready / name).replace(self.path / name)
                shutil.rmtree(ready)

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor], **notes: Any) -> None:
        arrays = {key: tensor.numpy(force=True) for key, tensor in tensors.items()}
        files.write_arrays(self.path / name, arrays, self.manifest()["id"], **notes)

    def write_history(self, history: Sequence[Record]) -> None:
        files.write_text(self.path / HISTORY, "".join(json.dumps(r) + "\n" for r in history))

    def append_history(self, record: Record) -> None:
        with files.writing_to(self.path / HISTORY), (self.path / HISTORY).open("a") as file:
            file.write(json.dumps(record) + "\n")

    def finish(
        self,
        model: Model,
        history: Sequence[Record],
        metrics: Mapping[str, Any],
        evidence: Evidence | None,
    ) -> None:
        """The weights come last, and mark the run as finished."""
        self.write_history(history)
        files.write_json(self.path / METRICS, metrics)
        if evidence is not None:
            self.write_tensors(EVIDENCE, evidence.state())
        self.write_tensors(WEIGHTS, model.state_dict(), evidence=evidence is not None)


def _checksum(names: Any) -> int:
    """Of the content, so that a change of line ends or indentation does no harm."""
    return zlib.crc32(json.dumps(names, sort_keys=True).encode())
