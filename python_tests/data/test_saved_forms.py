"""A file as people save or type it gives the clean file's facts, or a message with the cause."""

import bz2
import csv
import gzip
import lzma
import unicodedata

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from python_tests.data.samples import PLAYED, RAGGED, delimited, rows_of, tabbed
from rhkh_ext.data import delimited as delimited_module
from rhkh_ext.data import load_dataset
from rhkh_ext.data.limits import MAX_ARITY, MAX_LINE_LENGTH
from rhkh_ext.data.loading import read_dataset
from rhkh_ext.data.names import normalise
from rhkh_ext.errors import UserError

TABLE = [["relation", "actor", "role", "film"], *PLAYED]
AWKWARD = ["nan", "NA", "null", "007", "7", "1e3", "a#b", '"Paris, TX"', "São Paulo", '12" single']
AWKWARD += ["=SUM(A1)", "<script>", "[red]", "#tag", "None", "-"]

FORMS = {
    "bom": lambda text, mark: "\ufeff" + text,
    "crlf": lambda text, mark: text.replace("\n", "\r\n"),
    "cr": lambda text, mark: text.replace("\n", "\r"),
    "blank rows": lambda text, mark: "\n" + text.replace("\n", f"\n \n{mark * 3}\n"),
    "trailing cells": lambda text, mark: text.replace("\n", f"{mark}{mark}\n"),
    "left margin": lambda text, mark: mark + text.replace("\n", f"\n{mark}"),
    "padding": lambda text, mark: text.replace("\n", " \n ").replace(mark + "o", f" {mark} o"),
    "no final newline": lambda text, mark: text[:-1],
    "title": lambda text, mark: f"Facts, as of May{mark}{mark}\nsep={mark}\n\n{text}",
    "two-cell title": lambda text, mark: f"Exported:{mark}2024-05-01\n{text}",
    "comment": lambda text, mark: f"# one{mark} two{mark} three{mark} four{mark} five\n{text}",
    "footer": lambda text, mark: f"{text}\nEnd of report\n",
    "joined copies": lambda text, mark: text + text,
    "decomposed": lambda text, mark: unicodedata.normalize("NFD", text),
    "no-break space": lambda text, mark: text.replace("Ada ", "Ada\xa0"),
    "header case": lambda text, mark: text.replace("relation", "RELATION").replace("role", "Role"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("mark", "\t,;")
@pytest.mark.parametrize(("rows", "facts"), [(RAGGED, RAGGED), (TABLE, PLAYED)], ids=["", "table"])
def test_same_facts_as_the_clean_file(save, form, mark, rows, facts):
    assert rows_of(save(FORMS[form](delimited(rows, mark), mark))) == facts


@pytest.mark.parametrize("mark", "\t,; ")
def test_every_cell_quoted(save, mark):
    assert rows_of(save("\ufeff" + delimited(TABLE, mark, quoting=csv.QUOTE_ALL))) == PLAYED


@pytest.mark.parametrize("last", ["Total,,137", "Grand total:,12,1.5", ",SUM,3"])
def test_a_row_of_totals_is_no_fact(save, last):
    rows = [[f"shop{i}", f"item{i % 3}", str(i % 4)] for i in range(8)]
    text = delimited([["shop", "item", "count"], *rows]) + last
    assert rows_of(save(text), relation="sold") == [["sold", *row] for row in rows]


def test_total_can_be_a_name(save):
    text = "firm,year\nTotal,2023\nShell,2023\nTotal,2024\n"
    assert rows_of(save(text), relation="listed")[-1] == ["listed", "Total", "2024"]


def test_a_wide_title_and_a_two_row_header(save):
    above = [["Cast", "Q3", "2024"], ["", "Who", "", "What"]]
    assert rows_of(save(delimited(above + TABLE))) == PLAYED


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed(save, suffix, module):
    packed = module.compress(tabbed(RAGGED).encode())
    assert rows_of(save(packed, f"facts.tsv.{suffix}")) == RAGGED
    with pytest.raises(UserError, match="cannot read"):
        rows_of(save(packed[:-20], f"facts.tsv.{suffix}"))


def test_awkward_names_stay_distinct_and_unchanged(save):
    facts = [["r", a, b] for a in AWKWARD for b in AWKWARD[:2]]
    assert rows_of(save(tabbed(facts), "facts.tsv")) == facts
    assert rows_of(save(delimited(facts), "facts.csv")) == facts
    assert rows_of(save(delimited(facts, "\t"), "facts.tsv")) == facts


@pytest.mark.parametrize("train", ['"12"" single"', '12" single'])
def test_quotes_mean_the_same_in_every_split(save, train):
    save(f'r\t{train}\ta\nr\t"Paris, TX"\tb\n', "train.tsv")
    data = read_dataset(save('r\t"Paris, TX"\ta\n', "test.tsv").parent)
    assert data.num_entities == 4


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-32", "mac_roman"])
def test_another_encoding_is_never_garbled(save, encoding):
    path = save(tabbed(RAGGED).encode(encoding))
    with pytest.raises(UserError, match="`encoding`"):
        rows_of(path)
    assert rows_of(path, encoding=encoding) == RAGGED


def test_utf16_that_happens_to_be_valid_utf8(save):
    with pytest.raises(UserError, match=r"NUL.*`encoding`"):
        rows_of(save("r\ta\tb\n".encode("utf-16-le")))


def test_a_bare_relation_is_skipped_and_reported(save, caplog):
    data = read_dataset(save(tabbed(RAGGED) + "studied"))
    assert len(data.train) == len(RAGGED)
    (note,) = (note for note in data.notes if "skipped" in note)
    assert f"facts.txt, line {len(RAGGED) + 1}: skipped 'studied'" in note
    assert note in caplog.text


@pytest.mark.parametrize("place", [0, 5, len(RAGGED)])
def test_a_row_typed_with_another_separator_is_not_dropped(save, place):
    rows = [*RAGGED[:place], ["born_in bob rome"], *RAGGED[place:]]
    with pytest.raises(UserError, match=f"line {place + 1}: 'born_in bob rome' is a single cell"):
        rows_of(save(tabbed(rows)))


@pytest.mark.parametrize("above", [[], [["relation", "a", "b", "c"]]], ids=["", "table"])
def test_an_empty_cell_inside_a_fact(save, above):
    path = save(delimited([*above, *PLAYED, ["played", "bob", "", "Up"]]))
    line = len(above) + len(PLAYED) + 1
    with pytest.raises(UserError, match=rf"facts.txt, line {line}: an empty cell.*empty.cells"):
        rows_of(path, empty_cells="error")
    assert rows_of(path) == [*PLAYED, ["played", "bob", "Up"]]
    assert rows_of(path, empty_cells="skip") == PLAYED
    assert any(f"line {line}: skipped" in n for n in read_dataset(path, empty_cells="skip").notes)
    assert rows_of(path, empty_cells="keep") == [*PLAYED, ["played", "bob", "(empty)", "Up"]]


def test_the_placeholder_for_an_empty_cell_may_be_a_name_already():
    rows = [["r", "a", "", "b"], ["r", "a", "(empty)", "b"]]
    assert rows_of(rows, format="relation-first", empty_cells="keep") == rows[1:]


@pytest.mark.parametrize("row", [["", "bob", "lead", "Up"], ["played", "bob"]])
def test_a_row_that_lacks_its_relation_or_second_entity(save, row):
    path = save(delimited([*PLAYED, row]))
    with pytest.raises(UserError, match=rf"line {len(PLAYED) + 1}: .*empty.cells.*skip"):
        rows_of(path)
    assert rows_of(path, empty_cells="skip") == PLAYED


@pytest.mark.parametrize("above", [[], [["relation", "a", "b", "c"]]], ids=["", "table"])
def test_one_relation_with_two_arities(save, above):
    path = save(delimited([*above, *PLAYED, ["played", "bob", "Up"]]))
    line = len(above) + len(PLAYED) + 1
    with pytest.raises(UserError, match=rf"facts.txt, line {line}: .*mixed_arity=.split"):
        rows_of(path)
    vocabulary = read_dataset(path, mixed_arity="split").vocabulary
    assert (vocabulary.relations, vocabulary.arities) == (["played/2", "played/3"], [2, 3])


def test_two_arities_across_files(save):
    save(tabbed(PLAYED), "train.txt")
    with pytest.raises(UserError, match=r"test.txt, line 1: 'played' has 2 entities here but 3"):
        load_dataset(save("played\tbob\tUp\n", "test.txt").parent)


@pytest.mark.parametrize(
    ("row", "problem"),
    [('played,"bob,lead,Up', "quoted cell does not end"), ("played,Doe, J,lead,Up", "5 cells")],
)
def test_faulty_quoting_names_its_line(save, row, problem):
    with pytest.raises(UserError, match=f"line 5: .*{problem}"):
        rows_of(save(f'relation,a,b,c\nplayed,"two\nlines",lead,Up\n\n{row}\n' + delimited(PLAYED)))


@pytest.mark.parametrize("block", [40, 97, 256])
def test_blocks_and_threads_change_neither_facts_nor_line_numbers(save, monkeypatch, block):
    monkeypatch.setattr(delimited_module, "BLOCK", block)
    monkeypatch.setattr("rhkh_ext.data.rows._CELLS_PER_THREAD", block)
    monkeypatch.setattr("pyarrow.cpu_count", lambda: 3)
    facts = [*PLAYED, *(["played", f"a\n\nb{i}", "x", "y"] for i in range(20)), *RAGGED]
    text = delimited(facts).replace("Up\n", "Up\n\n")
    assert rows_of(save(text)) == facts
    with pytest.raises(UserError, match=f"line {text.count(chr(10)) + 1}: an empty cell"):
        rows_of(save(text + "played,a,,b"), empty_cells="error")


@pytest.mark.parametrize("text", ["", "\n\n", "\ufeff", ",,\n", "relation,a,b\n", "[]"])
def test_an_empty_file(save, text):
    with pytest.raises(UserError, match=r"facts\.txt is empty"):
        load_dataset(save(text))


@pytest.mark.parametrize(
    ("name", "problem"),
    [("a.xlsx", "cannot read|install"), ("a.zip", "unpack"), ("a.parquet", "cannot read")],
)
def test_files_of_other_kinds(save, name, problem):
    with pytest.raises(UserError, match=problem):
        load_dataset(save(b"PK\x03\x04\x00", name))


def test_comments_and_names_that_start_like_one(save):
    text = "# my, own, facts\na,r,b\n# a,r,c\n# note\n# 1,r,b\nc,r,a\n"
    assert rows_of(save(text)) == [["r", "a", "b"], ["r", "# 1", "b"], ["r", "c", "a"]]


def test_an_unusual_separator(save):
    path = save("r~a~b\nr~b~c\n")
    with pytest.raises(UserError, match="`separator`"):
        rows_of(path)
    assert rows_of(path, separator="~") == [["r", "a", "b"], ["r", "b", "c"]]


def test_names_that_look_alike_stay_apart_with_a_warning():
    rows = [["r", "O'Neil", "Paris"], ["r", "O’Neil", "paris."], ["R", "a", "b"]]
    data = read_dataset(rows, format="relation-first")
    assert (data.num_entities, data.num_relations) == (6, 2)
    assert [note[:10] for note in data.notes if "only in case" in note] == [
        "2 entity n",
        "1 relation",
    ]


def test_long_facts_and_repeated_entities(save):
    facts = [["long", *(f"e{i % 50}" for i in range(arity))] for arity in (67, MAX_ARITY)]
    facts[1][0] = "longest"
    facts += [["same", "e1", "e1"], ["same", "e2", "e2"]]
    assert rows_of(save(tabbed(facts))) == facts


@pytest.mark.parametrize(
    ("line", "problem"),
    [("r" + "\te" * (MAX_ARITY + 1), "limit is 1,000"), ("x" * 3 * MAX_LINE_LENGTH, "1,000,000")],
    ids=["arity", "line"],
)
def test_limits(save, line, problem):
    with pytest.raises(UserError, match=f"line {len(RAGGED) + 1}: .*{problem}"):
        rows_of(save(tabbed(RAGGED) + line))


names = st.text("ae\u0301é \xa0\t\n\x85\u2028\ufeff,;|\"'#?=\\{[日🙂", max_size=5)


@settings(max_examples=60)
@given(st.lists(st.tuples(names, names), min_size=1, max_size=6))
def test_any_names_survive_csv(save, pairs):
    rows = [["r", f"{a}x", f"x{b}"] for a, b in pairs]
    assume(not any("\n" in a + b and "," in a + b for a, b in pairs))  # may pass for a stray quote
    expected = dict.fromkeys(tuple(map(normalise, row)) for row in rows)
    found = rows_of(save(delimited([["relation", "first", "second"], *rows])))
    assert found == [list(row) for row in expected]


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from([*'ab\t\t,, "\n\n\n?#{[', "relation", "# ", "1"]), max_size=30),
    st.sampled_from([{}, {"relation": "a"}, {"format": "qualifiers"}, {"format": "id-column"}]),
    st.sampled_from([{}, {"empty_cells": "skip", "mixed_arity": "split"}]),
)
def test_any_text_gives_sound_facts_or_a_message(save, pieces, layout, repairs):
    try:
        data = read_dataset(save("".join(pieces)), **layout, **repairs)
    except UserError:
        return
    assert data.train.arities.tolist() == [data.arities[r] for r in data.train.relations]
    assert min(data.arities) >= 2
    assert all(data.vocabulary.entities + data.vocabulary.relations)
