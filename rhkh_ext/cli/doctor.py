"""`doctor`."""

import itertools
from typing import Any

import typer

from rhkh_ext.cli import options
from rhkh_ext.cli.terminal import print_json, print_table


def doctor(as_json: options.Json = False) -> None:
    """Describe the build, and check each kernel against its reference."""
    from rhkh_ext.doctor import diagnose

    found = diagnose()
    (print_json if as_json else _print_findings)(found)
    if not found["ok"]:
        raise typer.Exit(1)


def _print_findings(found: dict[str, Any]) -> None:
    rows = [
        ("Python", found["python"]),
        ("torch", found["torch"]),
        ("CPU", f"{found['cpu_isa']}, {found['threads']} thread(s)"),
        ("OpenMP", "built" if found["openmp_compiled"] else "not built"),
        ("CUDA kernels", "built" if found["cuda_compiled"] else "not built"),
        ("GPUs", ", ".join(found["gpus"]) or "none"),
    ]
    for device, group in itertools.groupby(found["checks"], lambda check: check["device"]):
        checks = list(group)
        failed = [check for check in checks if not check["ok"]]
        rows.append((device, f"{len(checks) - len(failed)} of {len(checks)} checks passed"))
        for check in failed:
            cause = check.get("failure") or f"relative error {check['error']}"
            rows.append(("", f"FAILED {check['op']} in {check['precision']}: {cause}"))
    print_table(rows, "<<")
    print(*found["advice"] or ["All is well."], sep="\n")
