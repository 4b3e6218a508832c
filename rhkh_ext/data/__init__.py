"""Reading, generating and writing n-ary facts. Nothing here imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rhkh_ext.data.dataset import SPLITS, Dataset
from rhkh_ext.data.facts import Facts
from rhkh_ext.data.generated import synthetic
from rhkh_ext.data.hashing import distinct
from rhkh_ext.data.merging import id_maps, merge, merge_vocabularies, restate
from rhkh_ext.data.options import EMPTY_CELLS, FORMATS, MIXED_ARITY, TARGETS, ReadOptions
from rhkh_ext.data.spelling import NamedFact, spell
from rhkh_ext.data.spreadsheets import RowWriter, as_text
from rhkh_ext.data.vocabulary import Vocabulary

if TYPE_CHECKING:
    from rhkh_ext.data.converting import convert, split
    from rhkh_ext.data.inspection import inspect
    from rhkh_ext.data.loading import load_dataset
    from rhkh_ext.data.lookup import read_facts, read_new_facts, read_queries

# These need pyarrow, whose import a single prediction should not wait for.
_MODULES = {
    "convert": "converting",
    "split": "converting",
    "inspect": "inspection",
    "load_dataset": "loading",
    "read_facts": "lookup",
    "read_new_facts": "lookup",
    "read_queries": "lookup",
}

__all__ = [
    "EMPTY_CELLS",
    "FORMATS",
    "MIXED_ARITY",
    "SPLITS",
    "TARGETS",
    "Dataset",
    "Facts",
    "NamedFact",
    "ReadOptions",
    "RowWriter",
    "Vocabulary",
    "as_text",
    "convert",
    "distinct",
    "id_maps",
    "inspect",
    "load_dataset",
    "merge",
    "merge_vocabularies",
    "read_facts",
    "read_new_facts",
    "read_queries",
    "restate",
    "spell",
    "split",
    "synthetic",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
