"""What a data set holds."""

from __future__ import annotations

from contextlib import suppress
from itertools import combinations
from typing import Any, Unpack

import numpy as np

from rhkh_ext.data.dataset import Dataset
from rhkh_ext.data.facts import Facts
from rhkh_ext.data.hashing import first_occurrences
from rhkh_ext.data.loading import complete, read_dataset
from rhkh_ext.data.options import ReadOptions
from rhkh_ext.data.paths import ROLE_OPTIONS
from rhkh_ext.data.splitting import unseen_in_train
from rhkh_ext.errors import UserError

_HUBS = 5


def inspect(source: Any, *, seed: int = 0, **options: Unpack[ReadOptions]) -> dict[str, Any]:
    """Counts and checks of anything `load_dataset` takes, as a dictionary that JSON can hold."""
    data = read_dataset(source, **options)
    with suppress(UserError):  # what cannot be split can still be described
        data = complete(data, seed)
    vocabulary, splits = data.vocabulary, data.splits
    facts = Facts.concatenate(list(splits.values()))
    is_first = first_occurrences(facts) == np.arange(len(facts))
    pairs = map("_".join, combinations(splits, 2))
    by_arity = np.bincount(facts.arities[is_first]).tolist()
    by_relation = np.bincount(facts.relations[is_first], minlength=data.num_relations).tolist()
    return {
        "entities": data.num_entities,
        "relations": data.num_relations,
        "facts": int(is_first.sum()),
        "splits": {split: len(part) for split, part in splits.items()},
        "queries": {split: len(part.entities) for split, part in splits.items()},
        "arities": {str(arity): count for arity, count in enumerate(by_arity) if count},
        "degrees": _degrees(data),
        "duplicates": {split: data.duplicates.get(split, 0) for split in splits},
        "overlap": {pair: data.overlap.get(pair, 0) for pair in pairs},
        "unseen": unseen_in_train(data),
        "aux": len(data.aux),
        **{key: getattr(vocabulary, key) for key in ("qualifiers", *ROLE_OPTIONS)},
        "benchmark": data.benchmark,
        "fingerprint": data.fingerprint,
        "format": data.read_options.get("format") or ("table" if data.read_options else None),
        "notes": data.notes,
        "by_relation": {
            name: {"arity": arity, "columns": columns, "facts": count}
            for name, arity, columns, count in zip(
                vocabulary.relations,
                vocabulary.arities,
                vocabulary.columns,
                by_relation,
                strict=True,
            )
        },
    }


def _degrees(data: Dataset) -> dict[str, Any]:
    """Of the entities in train: how many positions of training facts each one fills."""
    degrees = np.bincount(data.train.entities)
    seen = degrees[degrees > 0]
    hubs = np.argsort(-degrees, kind="stable")[: min(_HUBS, len(seen))]
    return {
        "min": int(seen.min()),
        "median": float(np.median(seen)),
        "mean": float(seen.mean()),
        "max": int(seen.max()),
        "once": int((seen == 1).sum()),
        "hubs": {data.vocabulary.entities[hub]: int(degrees[hub]) for hub in hubs},
    }
