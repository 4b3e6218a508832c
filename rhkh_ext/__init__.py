"""Link prediction on n-ary facts. docs/python.md is the guide."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rhkh_ext import data, nn, ops
    from rhkh_ext.data import Dataset, Facts, load_dataset
    from rhkh_ext.errors import UserError
    from rhkh_ext.graph.batch import Batch
    from rhkh_ext.graph.hypergraph import Hypergraph
    from rhkh_ext.models import Model
    from rhkh_ext.runs import Run, load_run, train
    from rhkh_ext.settings import Settings, setting
    from rhkh_ext.tuning import tune

    __version__: str

# Each name is imported at its first use: torch takes seconds, and `rhkh --help` needs none of it.
_HOMES = {
    "Batch": "graph.batch",
    "Dataset": "data",
    "Facts": "data",
    "Hypergraph": "graph.hypergraph",
    "Model": "models",
    "Run": "runs",
    "Settings": "settings",
    "UserError": "errors",
    "load_dataset": "data",
    "load_run": "runs",
    "setting": "settings",
    "train": "runs",
    "tune": "tuning",
}

__all__ = [
    "Batch",
    "Dataset",
    "Facts",
    "Hypergraph",
    "Model",
    "Run",
    "Settings",
    "UserError",
    "data",
    "load_dataset",
    "load_run",
    "nn",
    "ops",
    "setting",
    "train",
    "tune",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            installed = import_module("importlib.metadata").distributions(name=__name__)
            return next((package.version for package in installed), "(not installed)")
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        if name in __all__:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
