"""Fills, checks and labels real tables, beside rivals from scikit-learn.

It reads birdstrikes.csv and oneil.csv from `$RHKH_DATA/tables`. Every method gets the same rows,
chooses its settings on a tenth of them, and is tested on another tenth that it never sees.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

import rhkh_ext

Result = tuple[str, str, float]  # the measure, the method, the value

# The other columns say much about these five, and little about the remaining three.
PREDICTABLE = [
    *("Airport Name", "Aircraft Airline Operator", "Origin State"),
    *("Wildlife Size", "Wildlife Species"),
]
COLUMNS = [*PREDICTABLE, "Aircraft Make Model", "Phase of flight", "Time of day"]
ERRORS, FOLDS = 100, 4


def split(count: int) -> tuple[np.ndarray, ...]:
    """Marks the rows of train, valid and test."""
    tenths = np.random.default_rng(0).permutation(count) % 10
    return tenths >= 2, tenths == 1, tenths == 0


def logistic(strength: float) -> LogisticRegression:
    return LogisticRegression(C=strength, solver="newton-cg", tol=3e-4)


def boosting(leaves: int, columns: int) -> HistGradientBoostingClassifier:
    """Without a strong penalty, boosting diverges on rare classes."""
    return HistGradientBoostingClassifier(
        learning_rate=0.15,
        max_iter=40,
        max_leaf_nodes=leaves,
        l2_regularization=3,
        categorical_features=list(range(columns)),
        early_stopping=False,
    )


def tuned(models: list[Any], inputs: Any, labels: np.ndarray) -> Any:
    """Chooses the model that is most accurate on valid, and fits it again on train and valid."""
    train, valid, test = split(len(labels))
    fitted = [model.fit(inputs[train], labels[train]) for model in models]
    best = max(fitted, key=lambda model: model.score(inputs[valid], labels[valid]))
    return best.fit(inputs[~test], labels[~test])


def birdstrikes(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "birdstrikes.csv", dtype=str, keep_default_na=False)[COLUMNS]


def filling(folder: Path, rivals: list[str]) -> Iterator[Result]:
    table = birdstrikes(folder)
    test = split(len(table))[2]
    if "rhkh" in rivals:
        run, held = rhkh_ext.train(table[~test], relation="strike"), table[test]
        for method, evidence in ("rhkh", True), ("rhkh, model alone", False):
            filled = {c: run.fill(held.assign(**{c: None}), evidence=evidence) for c in COLUMNS}
            right = np.concatenate([rows[c] == held[c] for c, rows in filled.items()])
            sure = np.concatenate([rows[f"{c}_probability"] > 0.9 for c, rows in filled.items()])
            yield "accuracy", method, right.mean()
            yield "accuracy above 0.9", method, right[sure].mean()
            yield "share above 0.9", method, sure.mean()
    choices: dict[str, tuple[Any, Callable[[], list[Any]]]] = {
        "logistic": (OneHotEncoder(), lambda: [logistic(c) for c in (0.3, 1, 3)]),
        "boosting": (OrdinalEncoder(), lambda: [boosting(n, len(COLUMNS) - 1) for n in (4, 12)]),
    }
    for method in (name for name in choices if name in rivals):
        (encoder, models), accuracies = choices[method], []
        for column in COLUMNS:
            inputs = encoder.fit_transform(table.drop(columns=column))
            labels = pd.factorize(table[column])[0]
            accuracies.append(tuned(models(), inputs, labels).score(inputs[test], labels[test]))
        yield "accuracy", method, float(np.mean(accuracies))
    yield "accuracy", "most frequent", (table[test] == table[~test].mode().iloc[0]).mean(axis=None)


def errors(folder: Path, rivals: list[str]) -> Iterator[Result]:
    """An error is another of its column's values, each as likely as the next."""
    for label, columns in ("five columns", PREDICTABLE), ("eight columns", COLUMNS):
        table, random = birdstrikes(folder), np.random.default_rng(0)
        rows = random.choice(len(table), ERRORS, replace=False)
        for row, column in zip(rows, random.choice(columns, ERRORS), strict=True):
            table.loc[row, column] = random.choice(sorted({*table[column]} - {table[column][row]}))
        scores = {}
        if "rhkh" in rivals:
            run = rhkh_ext.train(table, relation="strike")
            scores["rhkh"] = run.score(table).score
            scores["rhkh, model alone"] = run.score(table, evidence=False).score
        if "logistic" in rivals:
            logs = np.stack([held_out_logs(table, column) for column in COLUMNS], 1)
            odds = -np.log(table.nunique().to_numpy()) - logs
            scores["logistic, mean log-probability"] = logs.mean(1)
            scores["logistic, rhkh's formula"] = -np.logaddexp.reduce(odds, 1)
        for method, own in scores.items():
            lowest = np.argsort(np.asarray(own), kind="stable")[:ERRORS]
            yield f"errors found, in {label}", method, np.isin(lowest, rows).sum()


def held_out_logs(table: pd.DataFrame, column: str) -> np.ndarray:
    """Gives each cell's log-probability, from a regression that has not seen its row."""
    inputs = OneHotEncoder().fit_transform(table.drop(columns=column))
    labels, folds = pd.factorize(table[column])[0], np.arange(len(table)) % FOLDS
    chances = np.zeros(len(table))
    for held in (folds == fold for fold in range(FOLDS)):
        model = logistic(1).fit(inputs[~held], labels[~held])
        is_own = model.classes_ == labels[held, None]
        chances[held] = (model.predict_proba(inputs[held]) * is_own).sum(1)
    return np.log(np.where(chances > 0, chances, 1 / len(table)))  # its fold may have all its rows


def synergy(folder: Path, rivals: list[str]) -> Iterator[Result]:
    table = pd.read_csv(folder / "oneil.csv", dtype={"drug_a": str, "drug_b": str})
    table = table.drop_duplicates(["drug_a", "drug_b", "cell_line"])  # so test has no known row
    kinds = [table.synergy >= 30, table.synergy < 0]
    labels = np.select(kinds, ["synergistic", "antagonistic"], "additive")
    table, test = table.drop(columns="synergy").assign(relation=labels), split(len(table))[2]
    held, is_synergy = table[test], labels[test] == "synergistic"
    if "rhkh" in rivals:
        run = rhkh_ext.train(table[~test], symmetric="drug_a,drug_b")
        for method, evidence in ("rhkh", True), ("rhkh, model alone", False):
            scores = run.score(held.assign(relation="synergistic"), evidence=evidence).score
            filled = run.fill(held.assign(relation=None), evidence=evidence).relation
            yield "AUC", method, roc_auc_score(is_synergy, scores)
            yield "accuracy of the relation", method, (filled == held.relation).mean()
    pairs = pd.Series([" ".join(sorted(pair)) for pair in table[["drug_a", "drug_b"]].to_numpy()])
    usual = pd.Series(labels)[~test].groupby(pairs[~test]).agg(lambda own: own.mode()[0])
    right = pairs[test].map(usual) == labels[test]
    yield "accuracy of the relation", "the pair's most frequent", right.mean()
    if "logistic" in rivals:
        rows = zip(table.drug_a, table.drug_b, table.cell_line, pairs, strict=True)
        inputs = DictVectorizer().fit_transform(
            dict.fromkeys([a, b, c, pair, f"{a} {c}", f"{b} {c}"], 1) for a, b, c, pair in rows
        )
        inputs.indices, inputs.indptr = inputs.indices.astype("i4"), inputs.indptr.astype("i4")
        model = tuned([logistic(c) for c in (0.1, 0.3, 1, 3)], inputs, labels)
        chances = model.predict_proba(inputs[test])[:, list(model.classes_).index("synergistic")]
        yield "AUC", "logistic, on pairs of cells", roc_auc_score(is_synergy, chances)
        accuracy = model.score(inputs[test], labels[test])
        yield "accuracy of the relation", "logistic, on pairs of cells", accuracy


def main() -> None:
    jobs = {job.__name__: job for job in (filling, errors, synergy)}
    methods = ["rhkh", "logistic", "boosting"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=list(jobs), default=list(jobs))
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    options, folder = parser.parse_args(), Path(os.environ["RHKH_DATA"], "tables")
    for job in options.jobs:
        for measure, method, value in jobs[job](folder, options.methods):
            print(f"{job:8} {measure:32} {method:32} {value:.4g}", flush=True)


if __name__ == "__main__":
    main()
