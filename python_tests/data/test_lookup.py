"""Facts and queries read against an existing vocabulary."""

import json

import pandas as pd
import pytest

from python_tests.data.samples import CAST, PAIRS, PLAYED, RAGGED, delimited, spelt, tabbed
from rhkh_ext.data import Facts, load_dataset, read_facts, read_queries
from rhkh_ext.errors import UserError

DATA = load_dataset(RAGGED)
FILMS = load_dataset([["actor", "role", "film"], *CAST], relation="played")


def queries(source, data=DATA, **options):
    like = json.loads(json.dumps(data.read_options))
    chunks = list(read_queries(source, data.vocabulary, like=like, **options))
    return spelt(Facts.concatenate(chunks), data.vocabulary)


def facts(source, data=DATA, **options):
    found = read_facts(source, data.vocabulary, like=data.read_options, **options)
    return spelt(found, data.vocabulary)


@pytest.mark.parametrize(
    "text",
    [
        "born_in\tbob\t?\n",
        "born_in bob ?",
        "bob,born_in,?\n",
        "instance7;born_in;bob;?\n",
        "My questions\nborn_in,bob,?\n",
        "relation,e1,e2,e3\nborn_in,bob,,\n",
        "Head,Relation,Tail\nbob,born_in,\n",
        '{"born_in_t": "?", "born_in_h": "bob"}',
    ],
)
def test_the_vocabulary_settles_the_layout_of_one_row(save, text):
    assert queries(save(text)) == [["born_in", "bob", "?"]]


@pytest.mark.parametrize(
    "text",
    [
        "actor,role,film\nbob,,Up\n",
        "Film;Actor;Role;Remark\nUp;bob;?;urgent\n",
        "relation,film,role,actor\nplayed,Up,,bob\n",
        "bob,?,Up\n",
        "bob,,Up\n",
        "played,bob,?,Up\n",
    ],
)
def test_a_table_run_takes_queries_with_or_without_its_header(save, text):
    assert queries(save(text), FILMS) == [["played", "bob", "?", "Up"]]


def test_the_last_cell_of_a_table_may_be_the_empty_one(save):
    assert queries(save("actor,role,film\nbob,lead,\n"), FILMS) == [["played", "bob", "lead", "?"]]
    pairs = load_dataset([["who", "where"], *(row[1:] for row in PAIRS[:24])], relation="in")
    expected = [["in", "bob", "?"], ["in", "?", "oslo"]]
    assert queries(save("who,where\nbob,\n,oslo\n"), pairs) == expected
    assert queries(pd.DataFrame({"who": ["bob", None], "where": [None, "oslo"]}), pairs) == expected


def test_a_wide_table_opens_only_the_relations_own_columns(save):
    data = load_dataset("demo")
    path = save("relation,person,skill,city\nlives_in,ada_berg,,\nskilled_in,,piano,\n")
    assert queries(path, data) == [["lives_in", "ada_berg", "?"], ["skilled_in", "?", "piano"]]


@pytest.mark.parametrize("chunk_size", [1, 7, 1_000])
def test_chunks_keep_order_and_duplicates(chunk_size):
    rows = [[*row[:-1], "?"] for row in RAGGED]
    assert queries(rows, chunk_size=chunk_size) == rows
    first = next(read_queries(rows, DATA.vocabulary, chunk_size=chunk_size))
    assert len(first) == min(chunk_size, len(rows))


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("born_in\tbobb\t?", "unknown entity 'bobb'; did you mean 'bob'"),
        ("bron_in\tbob\t?", "unknown relation 'bron_in'; did you mean 'born_in'"),
        ("studied\tbob\t?", "'studied' takes 3 entities, not 2"),
        ("born_in\t?", "'born_in' takes 2 entities, not 1"),
        ("born_in\t?\t?", "one open position, not 2"),
        ("born_in\tbob\toslo", "one open position, not 0"),
        ("studied\t\tlaw\toslo", "one open position, not 0"),
    ],
)
@pytest.mark.parametrize("line", [1, 2])
def test_a_faulty_query_is_refused_before_any_is_given(save, row, problem, line):
    rows = ["born_in\tbob\t?"]
    rows.insert(line - 1, row)
    with pytest.raises(UserError, match=f"facts.txt, line {line}: .*{problem}"):
        read_queries(save("\n".join(rows)), DATA.vocabulary)


@pytest.mark.parametrize("row", ["Zoë,,", "bobb,leed,Upp"])
def test_no_row_of_a_query_table_is_passed_over(save, row):
    with pytest.raises(UserError, match="line 3"):
        queries(save(f"actor,role,film\nbob,?,Up\n{row}\n"), FILMS)


def test_columns_mean_what_they_meant_in_training():
    header = ["verb", "who", "where"]
    data = load_dataset([header, *PAIRS], relation_column="verb")
    assert queries([header, ["lives_in", "bob", ""]], data) == [["lives_in", "bob", "?"]]
    header = ["actor", "relationship", "film"]
    data = load_dataset([header, *CAST], relation="played")
    assert queries([header, ["bob", "lead", "?"]], data) == [["played", "bob", "lead", "?"]]


def test_a_missing_column_is_named(save):
    with pytest.raises(UserError, match="needs a column 'film'"):
        facts(save("actor,role,flim\nbob,lead,Up\n"), FILMS)


def test_facts_keep_their_order_and_duplicates(save):
    rows = RAGGED[::-1] + RAGGED[:1]
    assert facts(save(tabbed(rows))) == rows
    assert facts(save(delimited([["actor", "role", "film"], *CAST])), FILMS) == PLAYED


def test_unknown_names_can_be_skipped(caplog):
    rows = [["born_in", "nobody", "oslo"], RAGGED[0]]
    with pytest.raises(UserError, match="row 1: unknown entity 'nobody'"):
        facts(rows)
    assert facts(rows, skip_unknown=True) == [RAGGED[0]]
    assert "row 1: skipped" in caplog.text


def test_a_spreadsheets_quotes_in_a_tab_separated_file(save):
    assert queries(save('born_in\t?\t"Paris, TX"\n')) == [["born_in", "?", "Paris, TX"]]


def test_relations_that_were_split_by_arity_go_by_either_name():
    data = load_dataset([*PLAYED, ["played", "bob", "Up"]], mixed_arity="split")
    found = queries([["played", "?", "Up"], ["played/3", "bob", "?", "Up"]], data)
    assert found == [["played/2", "?", "Up"], ["played/3", "bob", "?", "Up"]]


def test_the_training_files_encoding_is_not_forced_on_another_file(save):
    data = load_dataset(save(tabbed(RAGGED).encode("cp1252")), encoding="cp1252")
    assert queries(save("born_in\tZoë\t?\n"), data) == [["born_in", "Zoë", "?"]]


@pytest.mark.parametrize("gap", [None, float("nan"), pd.NA])
def test_a_missing_value_opens_a_position_in_any_kind_of_row(gap):
    rows = [["born_in", gap, "oslo"], ["born_in", "bob", gap], ("born_in", ["bob", gap])]
    assert queries(rows) == [["born_in", "?", "oslo"], *[["born_in", "bob", "?"]] * 2]
    record = {"film": "Up", "actor": "bob", "role": gap}
    assert queries([record], FILMS) == [["played", "bob", "?", "Up"]]


def test_part_of_a_name_suggests_the_whole():
    with pytest.raises(UserError, match="did you mean 'Ada Lovelace'"):
        queries([["born_in", "ada", "?"]])
