"""Every format gives the same named facts, with no flag where the data settles it."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from python_tests.data.samples import CAST, PAIRS, PLAYED, RAGGED, delimited, rows_of, tabbed
from rhkh_ext.data import load_dataset
from rhkh_ext.data.loading import read_dataset
from rhkh_ext.errors import UserError

HEADER = ["actor", "role", "film"]
TRIPLES = [[head, relation, tail] for relation, head, tail in PAIRS]
QUALIFIED = [
    ["P1+P2+P7+P7", "Q3", "Q4", "Q9", "Q5", "Q6"],
    ["P1+P2+P7+P7", "Q4", "Q3", "Q8", "Q5", "Q6"],
    ["P1", "Q5", "Q3"],
]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("separator", "\t,;| ")
def test_relation_first(save, separator):
    assert rows_of(save(delimited(RAGGED, separator))) == RAGGED


def test_runs_of_spaces_separate_once(save):
    assert rows_of(save("  r  a b \nr b   c\n")) == [["r", "a", "b"], ["r", "b", "c"]]


@pytest.mark.parametrize("prefix", ["instance", "", "fact_"])
@pytest.mark.parametrize("facts", [RAGGED, PAIRS, PLAYED])
def test_id_column(save, prefix, facts):
    assert rows_of(save(tabbed([f"{prefix}{i}", *row] for i, row in enumerate(facts)))) == facts


@pytest.mark.parametrize("format", [None, "relation-first", "id-column"])
def test_id_column_in_the_test_file_alone(save, format):
    save(tabbed(RAGGED[1:]), "train.txt")
    data = read_dataset(save(tabbed([["x9", *RAGGED[0]]]), "test.txt").parent, format=format)
    assert data.vocabulary.relations == ["born_in", "studied"]
    assert data.test.arities.tolist() == [3]


def test_triples_and_binary_rows_are_told_apart(save):
    assert rows_of(save(tabbed(TRIPLES))) == rows_of(save(tabbed(PAIRS))) == PAIRS


def test_triples_that_the_data_cannot_settle_ask_for_the_format(save):
    path = save("a\tx\tm\nb\ty\tn\n")
    with pytest.raises(UserError, match=r"(?s)line 1: .*`format"):
        rows_of(path)
    assert rows_of(path, format="triples") == [["x", "a", "m"], ["y", "b", "n"]]
    assert rows_of(path, format="relation-first") == [["a", "x", "m"], ["b", "y", "n"]]


@pytest.mark.parametrize(
    "rows",
    [
        [[f"p{i}", f"c{i % 9}", "born_in"] for i in range(40)],  # the relation is last
        [[f"p{i}", f"p{i * 7 % 40}", f"p{i * 3 % 40}", f"p{39 - i}"] for i in range(40)],
        [[f"p{i % 20}", "visited", f"c{i % 7}", f"y{i % 11}"] for i in range(40)],
        [[f"r{i % 3}", "hub", f"e{i}"] for i in range(400)],
    ],
)
def test_an_unlikely_layout_is_not_guessed(save, rows):
    with pytest.raises(UserError, match="`format"):
        rows_of(save(tabbed(rows)))


def test_a_hub_in_every_fact(save):
    facts = [[f"r{i % 3}", "hub", f"e{i}", f"e{i + 1}"] for i in range(400)]
    assert rows_of(save(tabbed(facts)), format="relation-first") == facts


@pytest.mark.parametrize("format", [None, "id-column"])
def test_a_repeated_row_does_not_hide_the_id_column(save, format):
    rows = [[f"instance{i}", *row] for i, row in enumerate(RAGGED)]
    assert rows_of(save(tabbed(rows + rows[:1])), format=format) == RAGGED


def test_one_long_row_among_triples_is_no_qualifier(save):
    rows = [*TRIPLES * 3, ["bob", "born_in", "Rio", "de", "Janeiro"]]
    with pytest.raises(UserError, match=f"line {len(rows)}: 'born_in' has 4 entities"):
        rows_of(save(tabbed(rows)))


def test_a_small_test_file_follows_the_training_file(save):
    save(tabbed(TRIPLES), "train.txt")
    data = read_dataset(save("new\tunheard_of\tnovel\n", "test.txt").parent)
    assert data.vocabulary.relations[data.test.relations[0]] == "unheard_of"


@pytest.mark.parametrize("name", ["relation", "Relation", " PREDICATE ", "Relation Type"])
@pytest.mark.parametrize("place", [0, 1, 3])
def test_table_with_a_relation_column(save, name, place):
    rows = [[*row[1 : place + 1], row[0], *row[place + 1 :]] for row in [[name, *HEADER], *PLAYED]]
    path = save(delimited(rows), "cast.csv")
    assert rows_of(path) == PLAYED
    assert read_dataset(path).vocabulary.columns == [HEADER]


@pytest.mark.parametrize("size", [3, len(CAST)])
def test_table_without_a_relation_names_the_flag(save, size):
    path = save(delimited([HEADER, *CAST[:size]]), "cast.csv")
    with pytest.raises(UserError, match=r"'actor', 'role', 'film'.*`relation=NAME`"):
        rows_of(path)
    assert rows_of(path, relation="played") == PLAYED[:size]


def test_one_relation_needs_no_header(save):
    assert rows_of(save(delimited(CAST)), relation="played") == PLAYED


def test_pairs_under_a_header(save):
    pairs = [row[::2] for row in CAST if row[1] == "lead"]
    path = save(delimited([["Cast list"], ["actor", "film"], *pairs]))
    with pytest.raises(UserError, match="`relation=NAME`"):
        rows_of(path)
    assert rows_of(path, relation="in") == [["in", *pair] for pair in pairs]


def test_columns_choose_and_order_the_positions(save):
    path = save(delimited([["verb", *HEADER], *PLAYED[:3]]))
    found = rows_of(path, relation_column="Verb", columns="film, actor")
    assert found == [["played", film, actor] for actor, _, film in CAST[:3]]
    with pytest.raises(UserError, match=r"needs a column 'flim'.*'film'"):
        rows_of(path, relation_column="verb", columns=["actor", "flim"])
    with pytest.raises(UserError, match="unknown column 'vreb'; did you mean 'verb'"):
        rows_of(path, relation_column="vreb")


@pytest.mark.parametrize("name", ["", "id", "#"])
def test_row_numbers_are_not_entities(save, name):
    rows = [[name, *HEADER], *([str(i), *row] for i, row in enumerate(CAST))]
    assert rows_of(save(delimited(rows)), relation="played") == PLAYED


@pytest.mark.parametrize("name", ["", "id", "row"])
def test_a_row_pasted_twice_does_not_make_its_number_an_entity(save, name):
    rows = [[name, *HEADER], *([str(i), *CAST[i]] for i in [*range(len(CAST)), 3])]
    assert rows_of(save(delimited(rows)), relation="played") == PLAYED


def test_the_index_of_joined_frames_is_no_entity(save):
    joined = pd.concat(pd.DataFrame(part, columns=HEADER) for part in (CAST[:20], CAST[20:]))
    assert rows_of(save(joined.to_csv()), relation="played") == PLAYED


def test_ids_that_other_rows_refer_to_are_entities(save):
    path = save("id,manager,team\n1,2,red\n2,3,red\n3,3,blue\n")
    assert rows_of(path, relation="reports")[0] == ["reports", "1", "2", "red"]


def test_a_column_of_unique_values_is_pointed_out(save):
    rows = [["order", "buyer", "item"], *([f"o{i}", f"b{i % 7}", f"i{i % 5}"] for i in range(100))]
    notes = read_dataset(save(delimited(rows)), relation="bought").notes
    assert any("no value in 'order' occurs twice" in note for note in notes)


def test_each_relation_has_the_columns_it_fills(save):
    rows = [[r, p, *(rest if r == "studied" else ["", *rest])] for r, p, *rest in RAGGED]
    path = save(delimited([["relation", "person", "subject", "city"], *rows]))
    assert rows_of(path) == RAGGED
    columns = read_dataset(path).vocabulary.columns
    assert columns == [["person", "city"], ["person", "subject", "city"]]


def test_split_files_are_matched_by_column_name(save):
    save(delimited([HEADER, *CAST[1:]]), "train.csv")
    test = save(delimited([["FILM", "Role", "actor", "note"], [*CAST[0][::-1], "x"]]), "test.csv")
    data = read_dataset(test.parent, relation="played")
    assert [data.vocabulary.entities[e] for e in data.test.entities] == CAST[0]


def test_qualifiers_are_sorted_and_may_repeat(save):
    path = save("Q3,P1,Q4,P7,Q5,P7,Q6,P2,Q9\nQ4,P1,Q3,P2,Q8,P7,Q6,P7,Q5\nQ5,P1,Q3\n")
    assert rows_of(path) == QUALIFIED
    assert read_dataset(path).vocabulary.columns == [["subject", "object", "P2", "P7"]]


def test_a_qualifier_without_a_value(save):
    with pytest.raises(UserError, match=r"line 2: .*qualifier-value pairs"):
        rows_of(save("Q3,P1,Q4,P7,Q5\nQ4,P1,Q3,P7\n"), format="qualifiers")


def test_role_value_keys_come_in_any_order(save):
    records = [
        {"P1_h": "Q3", "P1_t": "Q4", "N": 5, "P7": ["Q5", "Q6"], "P2": ["Q9"]},
        {"P2": "Q8", "P7": ["Q6", "Q5"], "P1_t": "Q3", "N": 5, "P1_h": "Q4"},
        {"P1_t": "Q3", "P1_h": "Q5", "N": 2},
    ]
    assert rows_of(save(json_lines(records), "facts.json")) == QUALIFIED


def test_numbered_and_named_roles(save):
    numbered = {f"tour{i}": f"e{i}" for i in reversed(range(12))}
    path = save(json_lines([numbered, {"wife": "a", "husband": "b"}]), "facts.jsonl")
    assert rows_of(path) == [["tour", *(f"e{i}" for i in range(12))], ["husband+wife", "b", "a"]]


def test_gran(save):
    records = [
        {"N": 3, "relation": "studied", "subject": "ada", "object": "maths", "studied_0": ["uni"]},
        {"P7": ["Q5", "Q6"], "P2": ["Q9"], "object": "Q4", "subject": "Q3", "relation": "P1"},
    ]
    assert rows_of(save(json_lines(records))) == [["studied", "ada", "maths", "uni"], QUALIFIED[0]]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RAGGED, indent=1),
        json_lines(RAGGED),
        json_lines([relation, entities] for relation, *entities in RAGGED),
        json.dumps([{"relation": relation, "entities": rest} for relation, *rest in RAGGED]),
    ],
    ids=["array", "lines", "nested", "objects"],
)
def test_plain_json(save, text):
    assert rows_of(save(text, "facts.json")) == RAGGED


def test_json_numbers_keep_their_spelling(save):
    path = save('["r", 1e3, 1000]\n["r", 1.50, true]\n', "facts.jsonl")
    assert rows_of(path) == [["r", "1e3", "1000"], ["r", "1.50", "true"]]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('{"P1_h": "a", "P1_t": }', "not valid JSON"),
        ('{"P1_h": "a", "P7": "b"}', "lacks its partner"),
        ('{"P1_h": "a", "P1_t": null}', "an empty cell in column 'object'"),
        ('{"P1_h": "a", "P1_t": {"id": 1}}', "expected a name"),
        ('{"P1_h": "a", "P1_t": "b", "": "c"}', "is empty"),
        ('{"N": 0}', "not 0"),
        ('["r", "a", "b"]', "expected an object"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_faulty_json_names_its_line(save, line, problem):
    with pytest.raises(UserError, match=rf"facts.jsonl, line 3: .*{problem}"):
        rows_of(save('{"P1_h": "a", "P1_t": "b"}\n\n' + line, "facts.jsonl"))


def test_frames_lists_and_parquet(tmp_path):
    frame = pd.DataFrame(PLAYED, columns=["relation", *HEADER])
    frame.iloc[::-1].iloc[::-1].astype("category").to_parquet(tmp_path / "a.parquet", index=True)
    lists = pd.DataFrame({"relation": frame["relation"], "entities": CAST})
    sources = [frame, frame.set_index("relation"), pa.table(frame), tmp_path / "a.parquet", lists]
    sources += [PLAYED, np.array(PLAYED), pd.DataFrame(PLAYED), frame.to_dict("records")]
    for source in sources:
        assert rows_of(source) == PLAYED
    with pytest.raises(UserError, match="`relation=NAME`"):
        rows_of(frame[HEADER])


def test_frame_values_become_their_usual_text():
    frame = pd.DataFrame({"a": [7, "x", 8], "year": [1999.0, 2001.0, np.nan]})
    found = rows_of(frame, relation="r", empty_cells="skip")
    assert found == [["r", "7", "1999"], ["r", "x", "2001"]]


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (12345678901.0, "12345678901"),
        (0.1, "0.1"),
        (np.float32(0.1), "0.1"),
        (True, "true"),
        (pd.Timestamp("2024-01-31"), "2024-01-31"),
        (np.datetime64("2024-01-31T08:30:00"), "2024-01-31 08:30:00"),
    ],
)
def test_a_value_has_one_name_however_it_comes(value, name):
    frame = pd.DataFrame({"a": ["x", "y"], "b": pd.Series([value]).reindex([0, 1]), "c": "z"})
    for source in frame, frame.astype("category"), frame.astype(object), frame.to_dict("records"):
        if isinstance(value, np.float32) and source is not frame:
            continue  # pandas itself widens it
        assert rows_of(source, relation="r", empty_cells="skip") == [["r", "x", name, "z"]]
    vocabulary = read_dataset([["r", "x", name]], format="relation-first").vocabulary
    assert vocabulary.entities[vocabulary.entity_id(value)] == name


def test_padding_is_no_entity():
    rows = rows_of(np.array([[0, 5, 6, -1], [1, 5, 6, 7]]), format="relation-first")
    assert rows == [["0", "5", "6"], ["1", "5", "6", "7"]]


def test_a_mapping_of_splits(save):
    data = load_dataset(
        {"test": [RAGGED[0]], "dev": save(tabbed(RAGGED[1:3])), "train": RAGGED[3:]}
    )
    assert [len(facts) for facts in data.splits.values()] == [len(RAGGED) - 3, 2, 1]
    with pytest.raises(UserError, match="unknown split 'trian'; did you mean 'train'"):
        load_dataset({"trian": RAGGED})


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"format": "tripels"}, "did you mean 'triples'"),
        ({"format": "gran"}, "does not hold JSON"),
        ({"separator": 3}, "must be text"),
        ({"columns": 3}, "must be text"),
        ({"fromat": "triples"}, "did you mean 'format'"),
        ({"format": "triples", "relation": "r"}, "leave out `format"),
        ({"encoding": "klingon"}, "unknown `encoding`"),
        ({"separator": "::"}, "unknown `separator`"),
    ],
)
def test_bad_options(save, options, problem):
    with pytest.raises(UserError, match=problem):
        rows_of(save(tabbed(RAGGED)), **options)
