"""The training loop: losses, optimiser, step and epochs."""

from rhkh_ext.training.trainer import Trainer

__all__ = ["Trainer"]
