"""Turns the user's choice of device and backend into torch's terms."""

from __future__ import annotations

import os
import re
from contextlib import AbstractContextManager, nullcontext

import torch

from rhkh_ext import ops
from rhkh_ext.errors import UserError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is the current GPU, or this process's under `torchrun`; without one, the CPU."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", str(name).strip().lower())
    if not match:
        raise UserError(f"unknown device {str(name)!r}: choose auto, cpu, cuda or cuda:N")
    if match[0] == "cpu" or (match[0] == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "no GPU is visible" if torch.version.cuda else "this torch was built without CUDA"
        raise UserError(f'cannot use {match[0]}: {cause}. Pass `device="cpu"`')
    index = int(match[1] or os.environ.get("LOCAL_RANK") or torch.cuda.current_device())
    count = torch.cuda.device_count()
    if index >= count:
        raise UserError(f"cannot use {match[0]}: the GPUs are cuda:0 to cuda:{count - 1}")
    return torch.device("cuda", index)


def on_backend(name: str | None) -> AbstractContextManager[None]:
    """`ops.use_backend`, where None leaves the caller's choice in force."""
    return nullcontext() if name is None else ops.use_backend(name)
