"""Turns the user's choice of device and backend into torch's terms."""

from __future__ import annotations

import functools
import logging
import os
import re
from contextlib import AbstractContextManager, nullcontext

import torch

from rhkh_ext import ops
from rhkh_ext.errors import UserError

log = logging.getLogger("rhkh_ext")
CPU = torch.device("cpu")


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is the current GPU, or this process's under `torchrun`. If there is no GPU that torch
    can use, it is the CPU."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", str(name).strip().lower())
    if not match:
        raise UserError(f"unknown device {str(name)!r}: choose auto, cpu, cuda or cuda:N")
    if match[0] == "cpu" or (is_auto(name) and not torch.cuda.is_available()):
        return CPU
    if not torch.cuda.is_available():
        cause = "no GPU is visible, or its driver is too old for this torch"
        cause = cause if torch.version.cuda else "this torch was built without CUDA"
        raise UserError(f'cannot use {match[0]}: {cause}. Pass `device="cpu"`')
    number, count = match[1] or os.environ.get("LOCAL_RANK"), torch.cuda.device_count()
    if number and int(number) >= count:
        raise UserError(f"cannot use {match[0]}: the GPUs are cuda:0 to cuda:{count - 1}")
    if obstacle := torch_obstacle(int(number) if number else None):
        if not is_auto(name):
            raise UserError(f'{obstacle} Or pass `device="cpu"`')
        use_cpu_because(obstacle)
        return CPU
    return torch.device("cuda", int(number or torch.cuda.current_device()))


def is_auto(name: str | torch.device) -> bool:
    return str(name).strip().lower() == "auto"


@functools.cache
def torch_obstacle(index: int | None) -> str | None:
    """Runs one of torch's own kernels on a GPU, once. Says why that failed, if it did."""
    try:
        torch.ones(1, device=torch.device("cuda", index)).add_(1).item()  # type: ignore[arg-type]
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        return f"torch cannot run on the GPU ({cause}). Install a torch and a driver that suit it."
    return None


@functools.cache  # so that each warning is logged once
def use_cpu_because(reason: str) -> None:
    log.warning("Using the CPU: %s", reason)


def on_backend(name: str | None) -> AbstractContextManager[None]:
    """`ops.use_backend`, where None leaves the caller's choice in force."""
    return nullcontext() if name is None else ops.use_backend(name)
