"""Qualifiers, gaps, and symmetric, separate and ordered columns, from files to names again."""

from itertools import combinations, product

import numpy as np
import pytest

from python_tests.data.samples import CAST, delimited, rows_of, spelt, split_rows
from rhkh_ext.data import (
    Facts,
    Vocabulary,
    convert,
    id_maps,
    inspect,
    load_dataset,
    merge,
    read_facts,
    read_new_facts,
    read_queries,
    restate,
    spell,
    split,
)
from rhkh_ext.data.hashing import same_facts
from rhkh_ext.data.loading import complete, read_dataset
from rhkh_ext.errors import UserError
from rhkh_ext.prediction import candidate_ids, query_with_values

STATEMENTS = [
    ["Q1", "P1", "Q2"],
    ["Q3", "P1", "Q4", "P7", "Q6", "P7", "Q5"],
    ["Q1", "P2", "Q3", "P8", "Q2"],
    ["Q2", "P3", "Q4"],
]
QUALIFIED = read_dataset(STATEMENTS, format="qualifiers")
HEADER = ["actor", "role", "film"]
GAPS = [HEADER, *CAST, ["bob", "", "Up"], ["Zoë", "lead", ""], ["", "extra", "Heat"]]
DRUGS = [f"d{i}" for i in range(12)]
COMBINED = [[a, b, f"c{i % 5}"] for i, (a, b) in enumerate(combinations(DRUGS, 2))]
BOTH_ORDERS = [["a", "b", "cell"], *COMBINED, *([b, a, cell] for a, b, cell in COMBINED)]
RATINGS = [["user", "movie", "stars"]]
RATINGS += [[str(u), str(m), str(u * m % 3 + 1)] for u, m in product(range(1, 7), range(1, 9))]


def named_query(*arguments):
    return query_with_values(*arguments)[1]


def texts(facts, vocabulary):
    return [fact.text() for fact in spell(facts, vocabulary)]


def asked(data, source, **options):
    chunks = read_queries(source, data.vocabulary, like=data.read_options, **options)
    return Facts.concatenate(list(chunks))


def test_fixed_roles_stay_implicit():
    data = load_dataset([HEADER, *CAST], relation="played")
    assert all(facts.explicit_roles is None for facts in data.splits.values())
    assert named_query(data.vocabulary, "played", ["bob", None, "Up"]).explicit_roles is None
    assert load_dataset("demo").fingerprint == "0e5a8bbebb45e059fe4268c1c1e862d1"


def test_a_predicate_is_one_relation():
    vocabulary = QUALIFIED.vocabulary
    assert (vocabulary.relations, vocabulary.qualifiers) == (["P1", "P2", "P3"], ["P7", "P8"])
    assert vocabulary.columns == [["subject", "object", *rest] for rest in (["P7"], ["P8"], [])]
    assert QUALIFIED.train.roles.tolist() == [0, 1, 0, 1, 2, 2, 0, 1, 2, 0, 1]
    assert texts(QUALIFIED.train, vocabulary)[:2] == ["P1(Q1, Q2)", "P1+P7+P7(Q3, Q4, Q5, Q6)"]


@pytest.mark.parametrize(
    ("relation", "entities"),
    [
        ("P1+P7+P8", ["Q3", "?", "Q5", "Q2"]),
        ("P1+P8+P7", ["Q3", None, "Q2", "Q5"]),
        ("P1", ["Q3", "?", "P8=Q2", "P7=Q5"]),
        ("P1", {"P8": "Q2", "subject": "Q3", "P7": ["Q5"]}),
        ("P1", {"subject": "Q3", "object": None, "P7": "Q5", "P8": "Q2"}),
    ],
)
def test_a_new_mix_of_qualifiers_in_each_spelling(save, relation, entities):
    query = named_query(QUALIFIED.vocabulary, relation, entities)
    assert query.roles.tolist() == [0, 1, 2, 4]
    assert texts(query, QUALIFIED.vocabulary) == ["P1+P7+P8(Q3, ?, Q5, Q2)"]


@pytest.mark.parametrize(
    "text",
    [
        "Q3,P1,?,P8,Q2,P7,Q5\nQ3,P2,?\n",
        "P1+P7+P8,Q3,?,Q5,Q2\nP2,Q3,?\n",
        "relation,P8,subject,object,P7\nP1,Q2,Q3,?,Q5\nP2,,Q3,?,\n",
        '{"P1_h": "Q3", "P1_t": "?", "P8": "Q2", "P7": "Q5"}\n{"P2_h": "Q3", "P2_t": "?"}',
    ],
)
def test_files_of_queries_with_qualifiers(save, text):
    found = texts(asked(QUALIFIED, save(text)), QUALIFIED.vocabulary)
    assert found == ["P1+P7+P8(Q3, ?, Q5, Q2)", "P2(Q3, ?)"]


@pytest.mark.parametrize(
    ("relation", "entities", "problem"),
    [
        ("P1+P77", ["Q3", "?", "Q5"], "unknown qualifier 'P77'; did you mean 'P7'"),
        ("P1+P7", ["Q3", "?"], "takes 3 entities, not 2"),
        ("P9+P7", ["Q3", "?", "Q5"], "unknown relation 'P9'"),
        ("P1", ["Q3", "?", "Q5", "Q6"], "a subject and an object, not 4"),
        ("P1", {"subject": "Q3", "P7": "?"}, "needs a subject and an object"),
    ],
)
def test_faulty_queries_with_qualifiers(relation, entities, problem):
    with pytest.raises(UserError, match=problem):
        named_query(QUALIFIED.vocabulary, relation, entities)


def test_a_qualifier_may_have_one_value_throughout():
    rows = [[f"Q{i}", "P1", f"Q{i + 1}", "P7", "A"] for i in range(60)]
    assert set(load_dataset(rows, format="qualifiers").train.arities) == {3}


def test_a_name_that_the_vocabulary_has_whole_keeps_its_fixed_roles():
    columns = [None, ["subject", "object", "P7", "P7"]]
    whole = Vocabulary(QUALIFIED.vocabulary.entities, ["P1", "P1+P7+P7"], [2, 4], columns)
    facts = read_facts(STATEMENTS[:2], whole, like={"format": "qualifiers"})
    assert facts.explicit_roles is None
    assert texts(facts, whole)[1] == "P1+P7+P7(Q3, Q4, Q6, Q5)"
    restated, kept = restate(facts, whole, QUALIFIED.vocabulary)
    assert kept.all()
    assert same_facts(restated, QUALIFIED.train[:2])


@pytest.mark.parametrize("header", [True, False])
def test_a_row_with_empty_cells_is_a_shorter_fact(save, header):
    data = read_dataset(save(delimited(GAPS[1 - header :])), relation="played")
    assert "(empty)" not in data.vocabulary.entities
    assert data.arities == [3]
    assert data.train[len(CAST) :].roles.tolist() == [0, 2, 0, 1, 1, 2]


def test_a_row_with_one_entity_is_skipped_with_a_note(save):
    path = save(delimited([HEADER, ["Zoë", "", ""], *CAST]))
    data = read_dataset(path, relation="played")
    assert len(data.train) == len(CAST)
    assert any("line 2: skipped" in note for note in data.notes)


def test_other_empty_cells_of_a_query_are_left_out(save):
    data = read_dataset(GAPS, relation="played")
    found = asked(data, save("actor,role,film\nbob,,?\nbob,,Up\n"))
    assert texts(found, data.vocabulary) == ["played(actor=bob, film=?)", "played(bob, ?, Up)"]
    for entities in ["bob", None, "?"], {"actor": "bob", "film": None}, ["bob", "film=?"]:
        assert same_facts(named_query(data.vocabulary, "played", entities), found[:1])
    assert same_facts(asked(data, save("actor,film\nbob,?\n")), found[:1])
    wide = read_dataset([[*HEADER, "year"], *([*row, row[0][0]] for row in CAST)], relation="r")
    assert texts(asked(wide, save("actor,film\nbob,?\n")), wide.vocabulary) == [
        "r(actor=bob, film=?)"
    ]
    with pytest.raises(UserError, match="one open position, not 2"):
        named_query(data.vocabulary, "played", {"actor": "bob"})


@pytest.mark.parametrize("symmetric", [None, "a,b"])
def test_mirror_images_are_one_fact(symmetric):
    data = load_dataset(BOTH_ORDERS, relation="mix", symmetric=symmetric)
    assert data.vocabulary.symmetric == ["a", "b"]
    rows = [row for part in split_rows(data).values() for row in part]
    assert sorted(rows) == sorted(["mix", *sorted(row[:2]), row[2]] for row in COMBINED)
    assert any("mirror image" in note for note in data.notes) == (symmetric is None)
    one_order = load_dataset(BOTH_ORDERS[: 1 + len(COMBINED)], relation="mix", symmetric="b,a")
    assert one_order.fingerprint == data.fingerprint
    facts = read_facts(
        [["d0", "d1", "c0"], ["d1", "d0", "c0"]], data.vocabulary, like=data.read_options
    )
    assert same_facts(facts[:1], facts[1:])
    assert facts.roles.tolist() == [0, 0, 2] * 2


def test_symmetric_columns_by_number():
    data = read_dataset(BOTH_ORDERS[1:], relation="mix", symmetric="1,2")
    assert len(data.train) == len(COMBINED)


def test_symmetry_is_not_assumed_without_cause():
    assert not load_dataset(BOTH_ORDERS, relation="mix", symmetric="none").vocabulary.symmetric
    partly = load_dataset(BOTH_ORDERS[:-20], relation="mix")
    assert not partly.vocabulary.symmetric
    assert any('`symmetric="a,b"`' in note for note in partly.notes)
    given = {"train": BOTH_ORDERS, "valid": COMBINED[:1], "test": COMBINED[1:2]}
    assert not load_dataset(given, relation="mix").vocabulary.symmetric
    cube = [list("abcde"), *map(list, product(["yes", "no"], repeat=5))]
    assert not load_dataset(cube, relation="row").vocabulary.symmetric

    triples = [[a, "knows", b] for a, b, _ in BOTH_ORDERS[1:]] + [["d0", "parent_of", "d1"]]
    data = load_dataset(triples, format="triples")
    assert data.train.explicit_roles is None
    assert any("'knows' has its mirror image" in note for note in data.notes)


def test_user_1_is_not_movie_1(save):
    joined = load_dataset(RATINGS, relation="rated")
    assert joined.num_entities == 8
    assert any('`separate="user,movie,stars"`' in note for note in joined.notes)

    data = read_dataset(RATINGS, relation="rated", separate="user,movie")
    vocabulary = data.vocabulary
    assert data.num_entities == 6 + 8 + 3
    assert not any("bare numbers" in note for note in complete(data, 0).notes)
    assert spelt(data.train, vocabulary) == [["rated", *row] for row in RATINGS[1:]]
    query = named_query(vocabulary, "rated", [1, None, 2])
    assert [vocabulary.entities[e] for e in query.entities[::2]] == ["user=1", "2"]
    assert same_facts(asked(data, save("1,?,2\n")), query)
    assert candidate_ids(vocabulary, ["1"], query).tolist() == [vocabulary.entity_ids["movie=1"]]
    assert len(candidate_ids(vocabulary, None, query)) == 8
    with pytest.raises(UserError, match="unknown entity 'user=8'"):
        named_query(vocabulary, "rated", [8, None, 2])


def test_ordered_columns():
    rows = [
        ["who", "day", "speed"],
        *([f"p{i % 3}", f"1970-01-{i + 1:02}", f"{i}.5"] for i in range(9)),
    ]
    assert read_dataset(rows, relation="ran").vocabulary.slot_axes() == [-1, 0, -1]
    vocabulary = read_dataset(rows, relation="ran", ordered="Speed").vocabulary
    assert vocabulary.ordered == ["day", "speed"]
    values = dict(zip(vocabulary.entities, vocabulary.entity_values(), strict=True))
    assert (values["1970-01-03"], values["2.5"], np.isnan(values["p0"])) == (2, 2.5, True)
    with pytest.raises(UserError, match="'who' holds 'p0'"):
        read_dataset(rows, relation="ran", ordered="who")


@pytest.mark.parametrize("command", [split, convert])
@pytest.mark.parametrize(
    ("rows", "options"),
    [(GAPS, {}), (BOTH_ORDERS, {}), (RATINGS, {"separate": "user,movie", "ordered": "stars"})],
)
def test_written_folders_keep_roles_and_gaps(tmp_path, command, rows, options):
    command(rows, tmp_path, relation="r", **options)
    data, again = load_dataset(rows, relation="r", **options), load_dataset(tmp_path)
    assert (again.vocabulary, again.fingerprint) == (data.vocabulary, data.fingerprint)
    assert inspect(tmp_path)["symmetric"] == data.vocabulary.symmetric


def test_a_format_without_a_header_refuses_gaps(tmp_path):
    with pytest.raises(UserError, match='to="table"'):
        convert(GAPS, tmp_path, relation="played", to="relation-first")


def test_triples_are_made_by_role(tmp_path):
    convert(QUALIFIED, tmp_path / "all.txt", to="clique")
    assert ["P1_0_P7", "Q3", "Q6"] in rows_of(tmp_path / "all.txt", format="triples")


def test_merging_matches_columns_by_name():
    old = read_dataset([HEADER, *CAST[:6]], relation="played")
    rows = [
        ["film", "year", "actor", "role"],
        ["Up", "2009", "al", "lead"],
        ["Up", "", CAST[2][0], "lead"],
    ]
    new = read_dataset(rows, relation="played", format="table")
    before, after = merge(old, new)
    vocabulary = after.vocabulary
    assert vocabulary.entities == [*old.vocabulary.entities, "2009", "al"]
    assert vocabulary.columns == [[*HEADER, "year"]]
    assert texts(after.train, vocabulary)[0] == "played(al, lead, Up, 2009)"
    assert same_facts(after.train[1:], before.train[2:3])
    assert id_maps(new.vocabulary, old.vocabulary)["slot"].tolist() == [2, -1, 0, 1]
    assert restate(new.train, new.vocabulary, old.vocabulary)[1].tolist() == [False, True]


@pytest.mark.parametrize(
    ("old", "rows", "expected"),
    [
        (
            QUALIFIED,
            [["Q9", "P3", "Q1", "P9", "Q2"], ["Q1", "P1", "Q9"]],
            ["P3+P9(Q9, Q1, Q2)", "P1(Q1, Q9)"],
        ),
        (read_dataset(RATINGS, relation="r", separate="user"), [[9, 1, 2]], ["r(9, 1, 2)"]),
        (load_dataset(BOTH_ORDERS, relation="r"), [["a0", "d1", "c0"]], ["r(d1, a0, c0)"]),
    ],
)
def test_new_facts_follow_the_old_choices(old, rows, expected):
    vocabulary, facts = read_new_facts(rows, old.vocabulary, like=old.read_options)
    assert texts(facts, vocabulary) == expected
    assert vocabulary.entities[:-1] == old.vocabulary.entities
    assert same_facts(restate(old.train, old.vocabulary, vocabulary)[0], old.train)
