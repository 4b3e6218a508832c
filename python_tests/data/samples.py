"""Small facts, and ways to save them and to spell them out again."""

import csv
import io
from itertools import product

from rhkh_ext.data import spell
from rhkh_ext.data.loading import read_dataset

PEOPLE = ["Ada Lovelace", "José Núñez", "Zoë", "007", "NA", "bob"]
PLACES = ["São Paulo", "Paris, TX", "oslo", "lima"]
RAGGED = [
    *(["studied", p, s, c] for p, s, c in product(PEOPLE, ["maths", "law"], PLACES[:2])),
    *(["born_in", p, c] for p, c in product(PEOPLE, PLACES)),
]
PAIRS = [[r, p, c] for r, p, c in product(["born_in", "lives_in"], PEOPLE, PLACES)]
CAST = [list(row) for row in product(PEOPLE, ["lead", "extra"], ["Alien", "Heat", "Up"])]
PLAYED = [["played", *row] for row in CAST]


def delimited(rows, separator=",", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def tabbed(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def spelt(facts, vocabulary):
    """Rows of names, with ? for an open position."""
    named = spell(facts, vocabulary)
    return [[fact.relation, *(cell or "?" for cell in fact.cells)] for fact in named]


def rows_of(source, **options):
    data = read_dataset(source, **options)
    return spelt(data.train, data.vocabulary)


def split_rows(data):
    return {split: spelt(facts, data.vocabulary) for split, facts in data.splits.items()}
