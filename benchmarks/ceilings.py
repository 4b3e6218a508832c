"""What this machine can do at best, measured: the yardstick for every kernel."""

from __future__ import annotations

import functools

import torch

from benchmarks.timing import Job, command_line, medians, report
from rhkh_ext import ops


@functools.cache
def matrix_rate(device: torch.device, precision: str = "float32") -> float:
    """FLOP/s of the quickest large product that we can find: torch's, oneDNN's or our own.

    `precision` is float32, bf16 or, on CUDA, tf32.
    """
    size = 8192 if device.type == "cuda" else 1536
    a, b = torch.randn(2, size, size, device=device)
    low_a, low_b = (a.bfloat16(), b.bfloat16()) if precision == "bf16" else (a, b)

    def ours() -> None:
        with torch.autocast("cpu", torch.bfloat16, precision == "bf16"):
            ops.linear(a, b)

    jobs: dict[str, Job] = {"torch": lambda: low_a @ low_b}
    if device.type == "cpu":
        jobs["ours"] = ours
        if torch.backends.mkldnn.is_available() and precision == "float32":
            jobs["onednn"] = lambda: onednn_linear(a, b)
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    try:
        return 2 * size**3 / min(medians(jobs, device).values())
    finally:
        torch.set_float32_matmul_precision(before)


@functools.cache
def bandwidth(device: torch.device) -> float:
    """Bytes read and written each second by a copy much larger than any cache."""
    source, target = torch.ones(2, 2**28 if device.type == "cuda" else 2**26, device=device)
    return 2 * source.nbytes / medians({"copy": lambda: target.copy_(source)}, device)["copy"]


def onednn_linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`x @ weight.T` through oneDNN, which on AMD CPUs is twice as quick as `torch.mm`."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


def main() -> None:
    arguments = command_line(__doc__).parse_args()
    device = arguments.device
    precisions = ["float32", "bf16"] + ["tf32"] * (device.type == "cuda")
    rows = [{"ceiling": f"{p} GFLOP/s", "value": matrix_rate(device, p) / 1e9} for p in precisions]
    report([*rows, {"ceiling": "copy GB/s", "value": bandwidth(device) / 1e9}], arguments.json)


if __name__ == "__main__":
    main()
