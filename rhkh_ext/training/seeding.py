"""Keeps a computation apart from the host program's random state and autograd mode."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rhkh_ext.hardware import CPU

# Any model may draw from torch's global generators, so only one thread at a time can own them.
_generators = threading.RLock()


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Within the block torch's generators start from `seed`. Afterwards they are as they were."""
    gpus = [device] * (device.type == "cuda")
    with _generators, torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def with_autograd() -> Iterator[None]:
    """Undoes any `no_grad` or `inference_mode` around the block. It also serves as a decorator."""
    with torch.inference_mode(False), torch.enable_grad():
        yield
