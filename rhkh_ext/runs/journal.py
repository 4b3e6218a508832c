"""Follows a training, and keeps its record: log lines, history, checkpoints and TensorBoard."""

from __future__ import annotations

import itertools
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rhkh_ext.errors import UserError
from rhkh_ext.outputs import writing_to
from rhkh_ext.runs.folder import CHECKPOINT, RunFolder
from rhkh_ext.training import Trainer
from rhkh_ext.training.trainer import Record

log = logging.getLogger("rhkh_ext")

CHECKPOINT_SHARE = 0.02  # checkpoints may take at most this share of the training time


class Journal:
    def __init__(self, trainer: Trainer, folder: RunFolder | None, writer: Any) -> None:
        self.trainer, self.folder, self.writer = trainer, folder, writer
        self.saved_epochs = len(trainer.history) if folder and folder.has(CHECKPOINT) else 0
        self._due = 0.0

    def follow(
        self,
        callback: Callable[[Record], object] | None,
        on_step: Callable[[int, int], object] | None,
    ) -> None:
        """Trains to the end, or until `callback` returns True."""
        trainer = self.trainer
        if self.folder:
            self._checkpoint()
            self.folder.write_history(trainer.history)  # drops epochs that no checkpoint held
        steps = itertools.count(len(trainer.history) * trainer.steps_per_epoch + 1)
        total = trainer.settings.epochs * trainer.steps_per_epoch
        for record in trainer.fit((lambda: on_step(next(steps), total)) if on_step else None):
            if time.monotonic() >= self._due:
                self._checkpoint()
            try:
                self._tell(record)
                if trainer.group.broadcast(callback is not None and callback(dict(record)) is True):
                    break
            except BaseException:
                self._checkpoint()  # the state is consistent between epochs
                raise
        if trainer.has_converged and len(trainer.history) < trainer.settings.epochs:
            log.info("stopping, since valid MRR has levelled off: to train longer, give `epochs`")
        self._checkpoint()

    def _checkpoint(self) -> None:
        trainer, start = self.trainer, time.monotonic()
        if self.folder is None or self.saved_epochs == len(trainer.history):
            return
        self.folder.write_tensors(
            CHECKPOINT, trainer.state(), history=trainer.history, best_epoch=trainer.best_epoch
        )
        self.saved_epochs = len(trainer.history)
        self._due = start + (time.monotonic() - start) / CHECKPOINT_SHARE

    def _tell(self, record: Record) -> None:
        epoch, epochs = record["epoch"], self.trainer.settings.epochs
        valid = f"  valid MRR {record['valid_mrr']:.4f}" if "valid_mrr" in record else ""
        if self.folder:
            self.folder.append_history(record)
        log.info(
            "epoch %*d/%d  loss %.4f%s  %.2f s",
            *(len(str(epochs)), epoch, epochs, record["loss"], valid, record["seconds"]),
        )
        if self.writer:
            for name in record.keys() - {"epoch"}:
                self.writer.add_scalar(name, record[name], epoch)
            self.writer.flush()


def tensorboard_writer(folder: bool | str | os.PathLike[str], trainer: Trainer) -> Any:
    if isinstance(folder, bool):
        return None
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise UserError("`tensorboard` needs its package: pip install tensorboard") from None
    path = Path(folder).expanduser()
    with writing_to(path):  # the purge hides epochs that are about to be trained again
        return SummaryWriter(path, purge_step=len(trainer.history) + 1)
