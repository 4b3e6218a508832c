"""Ordered columns: near values lend evidence, and a value that train lacks is welcome."""

from datetime import date, timedelta

import numpy as np
import pytest

import rhkh_ext
from rhkh_ext import UserError

COLUMNS = ["who", "whom", "day"]


def day(number):
    return str(date(2024, 1, 1) + timedelta(number))


def partner(person, number):
    """Each person changes partner every 40 days."""
    return f"q{(person + 7 * (number // 40)) % 30}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The facts are on even days alone."""
    random = np.random.default_rng(0)
    drawn = {(int(p), 2 * int(n)) for p, n in random.integers([30, 100], size=(1500, 2))}
    rows = [COLUMNS, *([f"p{p}", partner(p, n), day(n)] for p, n in sorted(drawn))]
    path = tmp_path_factory.mktemp("ordered") / "meets.csv"
    path.write_text("".join(",".join(row) + "\n" for row in rows))
    return rhkh_ext.train(path, epochs=2, dim=16, device="cpu")


def test_the_model_reads_the_nearest_value_in_place_of_a_new_one(run):
    def scores(when):
        found = run.predict("meets", ["p3", None, when], 5, evidence=False, include_known=True)
        return found, {p.entity: pytest.approx(p.score, abs=1e-5) for p in found}

    (last, expected), (late, found) = scores(day(198)), scores(day(500))
    assert {p.entity: p.score for p in late} == expected == found
    assert (late.unseen, late.nearest, late.guessed) == ([day(500)], {day(500): day(198)}, [])
    assert (last.unseen, last.nearest) == ([], {})


def test_a_new_value_has_no_known_answers_and_keeps_its_text(run):
    (_, *cells), *_ = (
        [f.relation, *f.cells] for f in rhkh_ext.data.spell(run.data.train, run.data.vocabulary)
    )
    who, whom, noon = cells[0], cells[1], cells[2] + " 01:00"
    assert run.predict("meets", [who, None, cells[2]]).known == [whom]
    assert run.predict("meets", [who, None, noon]).known == []
    many = run.predict_many([["meets", who, "?", noon]], 1).to_pylist()
    assert [(row["day"], row["known_count"]) for row in many] == [(noon, 0)]
    old, new = run.score([["meets", *cells], ["meets", who, whom, noon]]).to_pylist()
    assert (new["day"], old["known_in"], new["known_in"]) == (noon, "train", None)
    assert new["score"] > run.score([["meets", who, who, noon]])["score"][0].as_py()
    assert new["worst_rank"] <= 100  # the new value is not ranked below all of train's
    assert run.evaluate([["meets", who, whom, noon], ["meets", *cells]])["facts"] == 2


@pytest.mark.parametrize(
    "cells", [["p3", "q3", "2024-02-30"], ["p3", "q3", "20240105"], [day(1), "q3", day(2)]]
)
def test_other_new_names_are_still_refused(run, cells):
    with pytest.raises(UserError, match="unknown entity"):
        run.predict("meets", [cells[0], None, cells[2]])
    with pytest.raises(UserError, match="unknown entity"):
        run.score([["meets", *cells]])


def test_near_days_answer_a_query_on_a_day_that_train_lacks(run, tmp_path):
    facts = [["meets", f"p{p}", partner(p, n), day(n)] for p in range(30) for n in (19, 101, 141)]
    result = rhkh_ext.load_run(run.save(tmp_path / "run")).evaluate(facts, positions="whom")
    assert result["hits@1"] >= 0.95 > 0.5 > result["without_evidence"]["hits@1"]
    (why,) = run.explain("meets", ["p3", None, day(101)], [partner(3, 101)], most=5)
    (fact,) = next(a.facts for a in why.supporting if a.source == "nearness")
    assert fact[1:3] == ["p3", partner(3, 101)]
    assert day(91) < fact[3] < day(111)


def test_an_open_day_is_near_those_of_related_facts(run):
    for person in range(5):
        best = run.predict("meets", [f"p{person}", partner(person, 100), None], 3)
        assert all(day(76) <= p.entity <= day(122) for p in best)


def test_a_query_for_the_relation_may_have_a_new_value(run):
    found = run.predict("?", ["p3", "q3", day(900)])
    assert ([p.relation for p in found], found.nearest) == (["meets"], {day(900): day(198)})
