"""Files shaped like public data sets. Each is read rightly, or refused with a way out."""

import datetime
import gzip
import json
import os
import re
import sys
from itertools import chain, permutations, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from python_tests.data.samples import delimited, rows_of, spelt, tabbed
from rhkh_ext.data import Facts, convert, load_dataset, read_facts, read_queries
from rhkh_ext.data.loading import read_dataset
from rhkh_ext.errors import UserError


def graph(seed=0, heads=40, tails=None, relations=3, size=200, integers=False, starts=None):
    """Distinct rows of relation, head and tail. With `tails`, heads are never tails.

    `starts` has the first id of each column.
    """
    random = np.random.default_rng(seed)
    ids = random.integers([relations, heads, tails or heads], size=(3 * size, 3))
    ids += starts or [0, 0, heads if tails else 0]
    prefixes = [""] * 3 if integers else ["rel", "n", "n"]
    rows = dict.fromkeys(tuple(map("{}{}".format, prefixes, row)) for row in ids)
    return [list(row) for row in rows][:size]


FACTS = graph()
TRIPLES = [[head, relation, tail] for relation, head, tail in FACTS]
WEIGHTED = [[*row, f"0.{i * 37 % 997:03}1"] for i, row in enumerate(TRIPLES)]


def notes_of(source, **options):
    return "\n".join(read_dataset(source, **options).notes)


def suggestions(error):
    return [{key: value} for key, value in re.findall(r'`(\w+)="([^"]+)"` reads', str(error))]


def word(number):
    return "".join("bdgklmnprstv"[digit] + "aeiou"[digit % 5] for digit in map(int, number))


# Each naming spells the ids of a relation, a head and a tail. A one-sided graph has only heads.
NAMINGS = {
    "integers": (str, str, str),
    "one kind": ("rel{}".format, "n{}".format, "n{}".format),
    "two kinds": ("P{}".format, "user{}".format, "item{}".format),
    "opaque": ("a{}".format, "b{}".format, "c{}".format),
    "words": (lambda n: word(n) + "x", word, lambda n: word(n) + "s"),
    "phrases": (lambda n: word(n) + "_in", lambda n: word(n).title(), word),
    "camel case": (lambda n: "birth" + word(n).title(), word, lambda n: word(n) + "y"),
}


def random_files(seed, naming):
    """Yields the text of each file, and the facts that it holds."""
    random = np.random.default_rng([seed, list(NAMINGS).index(naming)])
    heads, relations, first = random.integers(25, 300), random.integers(1, 16), seed % 2
    few, many = random.integers(1, 6), random.integers(25, 90)  # `few` may be below `relations`.
    sides = [(None, 0, 0), (many, 0, heads), (many, many, 0), (few, 0, heads), (few, few, 0)]
    for tails, *starts in sides + [(few, 0, 0)] * (naming == "integers"):
        starts = [first + start for start in (0, *starts)]
        ids = graph(seed, heads, tails, relations, random.integers(60, 400), True, starts)
        relation, head, tail = NAMINGS[naming]
        facts = [[relation(r), head(h), (tail if tails else head)(t)] for r, h, t in ids]
        for order in permutations(range(3)):
            rows = [[row[place] for place in order] for row in facts]
            if random.random() < 0.3:
                rows = [[str(first + i), *row] for i, row in enumerate(rows)]
            if random.random() < 0.3:
                rows = [[*row, f"{random.random():.4f}"] for row in rows]
            expected = [[row[0], *(row[place] for place in order if place)] for row in facts]
            yield delimited(rows, random.choice([*"\t, "])), expected


@pytest.mark.parametrize("naming", NAMINGS)
def test_a_file_is_read_rightly_or_refused_with_an_option_that_reads_it(save, naming):
    read = 0
    for text, expected in chain(*(random_files(seed, naming) for seed in range(3))):
        path = save(text)
        try:
            assert rows_of(path) == expected
            read += 1
        except UserError as error:
            assert expected in (rows_of(path, **option) for option in suggestions(error))
    assert read >= 10


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize(
    ("relations", "name"), [(12, "x{}".format), (150, word), (150, "P{}".format)]
)
def test_fewer_places_than_relations(save, order, relations, name):
    ids = graph(heads=300, tails=3, relations=relations, size=1_000, integers=True)
    facts = [[name(r), f"person{h}", f"city{t}"] for r, h, t in ids]
    path = save(tabbed([row[place] for place in order] for row in facts))
    with pytest.raises(UserError, match="cannot tell which cell is the relation"):
        rows_of(path)


@pytest.mark.parametrize(
    ("relations", "heads", "tails"),
    [
        ("born_in lives_in", "ada bob cy di", "oslo lima rome kyiv"),
        ("likes", "ada bob cy", "tea rice"),
        ("buy sell", "user1 user2 user3", "Tea Rice Salt"),
    ],
)
def test_names_that_sound_like_relations_settle_a_two_sided_graph(relations, heads, tails):
    facts = [list(row) for row in product(relations.split(), heads.split(), tails.split())]
    assert rows_of(facts) == rows_of([[h, r, t] for r, h, t in facts]) == facts


@pytest.mark.parametrize("code", ["P", "R", "r"])
def test_a_few_coded_heads_are_not_taken_for_relations_beside_verbs(code):
    heads, verbs = [code + "1", code + "2"], ["eat", "buy", "sell"]
    rows = [[h, r, f"item{t}"] for h, r, t in product(heads, verbs, range(30))]
    with pytest.raises(UserError, match="cannot tell which cell is the relation"):
        rows_of(rows)


def test_a_few_words_are_not_taken_for_relations_beside_many_codes():
    rows = [[["oslo", "lima"][i % 7 % 2], f"P{i % 150}", f"user{i % 200}"] for i in range(600)]
    with pytest.raises(UserError, match="cannot tell which cell is the relation"):
        rows_of(rows)


def test_one_head_throughout_is_not_taken_for_the_relation():
    with pytest.raises(UserError, match="cannot tell which cell is the relation"):
        rows_of([["ada", r, t] for r, t in product(["eat", "sell"], ["tea", "rice", "salt"])])


@pytest.mark.parametrize("weight", ["0.{}1", "1.0", '{{"rank": {}}}'])
def test_rows_of_unequal_length_lose_the_weight_at_their_end(save, weight):
    facts = [[*row, "n0", "n1"][: 3 + int(row[0][-1])] for row in FACTS]
    rows = [[*row, weight.format(i)] for i, row in enumerate(facts)]
    save(tabbed(rows[:1]), "test.txt")
    data = read_dataset(train := save(tabbed(rows[1:]), "train.txt").parent)
    assert spelt(Facts.concatenate([data.test, data.train]), data.vocabulary) == facts
    assert "left out the last cell of each row" in data.notes[0]
    assert rows_of(train, columns="2,3,4,5,6") == rows[1:]
    assert rows_of(train, **data.read_options) == facts[1:]


def test_numbers_that_end_only_some_relations_are_entities(save):
    facts = [
        [*row, f"0.{i}1"] if row[0] == "rel0" else [*row, "a", "b"] for i, row in enumerate(FACTS)
    ]
    assert rows_of(save(tabbed(facts))) == facts


@pytest.mark.parametrize(
    ("place", "faulty"), [(0, "re l1 n1 n2"), (1, "n1 re l1 n2"), (1, "Ada King rel1 n2")]
)
def test_a_stray_tab_makes_no_new_relation(save, place, faulty):
    rows = [[h, r, t] if place else [r, h, t] for r, h, t in graph(heads=80, relations=12)]
    path = save(tabbed([*rows, faulty.split()]))
    with pytest.raises(UserError, match=r"line 201: .*stray separator"):
        rows_of(path)
    assert len(rows_of(path, relation_column=1 + place)) == 201


def test_each_suggestion_reads_the_first_row_as_it_shows(save):
    path = save(
        tabbed([f"a{i % 5}", f"b{i % 6}", f"c{i % 7}", f"d{i % 4}", f"e{i % 9}"] for i in range(60))
    )
    with pytest.raises(UserError) as caught:
        rows_of(path)
    shown = re.findall(r"reads ([^;]*)", str(caught.value))
    assert len(shown) == 5
    for option, text in zip(suggestions(caught.value), shown, strict=True):
        assert rows_of(path, **option)[0] == re.findall(r"'(.*?)'", text)


def test_integer_triples_whose_heads_are_seldom_tails(save):
    facts = graph(tails=8, integers=True, starts=[0, 8, 0])
    assert rows_of(save(tabbed([h, r, t] for r, h, t in facts))) == facts


def test_integer_triples_with_a_time_and_a_column_of_zeros(save):
    facts = [[*row, str(1000 + i % 8 * 24)] for i, row in enumerate(graph(integers=True))]
    path = save(tabbed([h, r, t, time, "0"] for r, h, t, time in facts))
    assert rows_of(path) == facts
    assert "left out the column '5', which holds one value" in notes_of(path)


def test_row_numbers_without_a_header(save):
    assert rows_of(save(pd.DataFrame(TRIPLES).to_csv(header=False))) == FACTS
    assert rows_of([[*row, i] for i, row in enumerate(TRIPLES)]) == FACTS


def test_ids_with_gaps_are_refused_with_the_option_that_drops_them():
    rows = [[7 * i, *row] for i, row in enumerate(TRIPLES)]
    with pytest.raises(UserError, match="`drop_columns`"):
        rows_of(rows)
    assert rows_of(rows, drop_columns="1") == FACTS


def test_an_id_and_a_cell_of_json(save):
    rows = [
        [f"/a/[{'/'.join(row)}]", *row, json.dumps({"weight": i})] for i, row in enumerate(FACTS)
    ]
    assert rows_of(save(tabbed(rows))) == FACTS


def test_dated_quadruples(save):
    facts = [[*row, f"2020-01-0{i % 8 + 1}"] for i, row in enumerate(FACTS)]
    data = read_dataset(save(tabbed([h, r, t, day] for r, h, t, day in facts)))
    assert spelt(data.train, data.vocabulary) == facts
    assert data.vocabulary.columns[0] == ["subject", "object", "date"]
    assert data.vocabulary.slot_axes() == [-1, -1, 0] * 3


def test_columns_by_number(save):
    path = save(tabbed([h, t, r, f"note{i % 2}"] for i, (r, h, t) in enumerate(FACTS)))
    assert rows_of(path, relation_column=3, columns="1,2") == FACTS
    assert rows_of(path, relation_column=3, columns="1,2,3") == FACTS
    assert rows_of(path, relation_column="3", drop_columns=[4]) == FACTS
    assert rows_of(path, relation="r", columns=[2, 1])[0] == ["r", *FACTS[0][:0:-1]]
    with pytest.raises(UserError, match="columns are 1 to 4, not '5'"):
        rows_of(path, relation_column=5)
    with pytest.raises(UserError, match="columns are 1 to 4, not '7'"):
        rows_of(path, relation_column=3, drop_columns="7")
    table = [["relation", "remark", "a", "b"], *([r, h + t, h, t] for r, h, t in FACTS)]
    assert rows_of(table, drop_columns="2") == FACTS
    assert rows_of(table, columns="relation,a,b") == rows_of(table, columns="1,3,4") == FACTS
    assert rows_of([[r, h, t, remark] for r, remark, h, t in table], drop_columns="-1") == FACTS


@pytest.mark.parametrize(
    ("header", "keep"), [([], "1,3,4"), ([["head", "relation", "tail", "w"]], "head,tail,w")]
)
def test_confidences_are_left_out_unless_asked_for(save, header, keep):
    path = save(delimited(header + WEIGHTED))
    assert rows_of(path) == FACTS
    assert f"column '{keep[-1]}', which holds confidences" in notes_of(path)
    assert rows_of(path, columns=keep)[0] == [*FACTS[0], WEIGHTED[0][3]]


@pytest.mark.parametrize("header", [[], [["row", "head", "relation", "tail", "w"]]])
def test_later_files_lose_the_same_columns(save, header):
    rows = [[str(i), *row] for i, row in enumerate(WEIGHTED)]
    save(delimited(header + rows[:1]), "test.csv")
    data = read_dataset(save(delimited(header + rows[1:]), "train.csv").parent)
    assert spelt(data.test, data.vocabulary) == FACTS[:1]
    for source in header + rows[:1], TRIPLES[:1], FACTS[:1]:
        found = read_facts(source, data.vocabulary, like=data.read_options)
        assert spelt(found, data.vocabulary) == FACTS[:1]


def test_integer_queries_follow_the_training_layout(save):
    data = read_dataset(save(tabbed([h, r, t] for r, h, t in graph(integers=True))))
    chunks = read_queries([[1, 2, "?"]], data.vocabulary, like=data.read_options)
    assert spelt(Facts.concatenate(list(chunks)), data.vocabulary) == [["2", "1", "?"]]
    with pytest.raises(UserError, match="unknown relation '9'"):
        read_facts([[1, 9, 5], [7, 2, 5]], data.vocabulary, like=data.read_options)


def test_columns_that_determine_each_other_are_reported(save):
    header = ["relation", "x_id", "x_type", "x_name", "y_id", "y_name"]
    path = save(delimited([header, *([r, f"D{h}", "drug", h, f"D{t}", t] for r, h, t in FACTS)]))
    assert "'x_id', 'x_name'; and 'y_id', 'y_name' determine each other" in notes_of(path)
    assert "determine each" not in notes_of(path, columns="x_name,y_name")


@pytest.mark.parametrize(
    ("header", "order"),
    [
        ("source metaedge target", "hrt"),
        (":START_ID(Node) since :END_ID(Node) :TYPE", "hxtr"),
        ("id node1 label node2 rank", "xhrtx"),
        ("t h r", "thr"),
    ],
)
def test_headers_of_edge_files(save, header, order):
    cells = [{"r": r, "h": h, "t": t, "x": f"x{i % 9}"} for i, (r, h, t) in enumerate(FACTS)]
    assert (
        rows_of(save(tabbed([header.split(), *([row[key] for key in order] for row in cells)])))
        == FACTS
    )


def test_a_sif_line_may_have_several_targets(save):
    found = rows_of(save("a pp b c\nlonely\nb pd a\n", "net.sif"))
    assert "line 2: skipped" in notes_of(save("a pp b\nb pd\nb pd a\n", "cut.sif"))
    assert found == [["pp", "a", "b"], ["pp", "a", "c"], ["pd", "b", "a"]]


def test_openke(save):
    facts = graph(integers=True)
    folder = save(
        f"{len(facts)}\n" + delimited(([h, t, r] for r, h, t in facts), " "), "train2id.txt"
    ).parent
    assert rows_of(folder) == facts
    save("40\n" + tabbed([f"n{i}", str(i)] for i in range(40)), "entity2id.txt")
    save("3\n" + tabbed([f"rel{i}", str(i)] for i in range(3)), "relation2id.txt")
    assert rows_of(folder) == FACTS
    save("1\n0 40 0\n", "test2id.txt")
    with pytest.raises(UserError, match="no name for the id '40'"):
        rows_of(folder)


@pytest.mark.parametrize(
    ("name", "end"), [("a.nt", ""), ("a.nt.gz", ""), ("a.txt", ""), ("a.nq", "<g:g> ")]
)
def test_n_triples_and_n_quads(save, name, end):
    pytest.importorskip("pyoxigraph")
    text = "".join(f"<x:{h}> <x:{r}> <x:{t}> {end}.\n" for h, r, t in TRIPLES)
    text += '_:b <x:label> "first \\"node\\" ."@en .\n'
    found = rows_of(save(gzip.compress(text.encode()) if name.endswith("gz") else text, name))
    assert found[:-1] == [[f"x:{cell}" for cell in row] for row in FACTS]
    assert found[-1] == ["x:label", "_:b", 'first "node" .@en']


def test_turtle(save):
    pytest.importorskip("pyoxigraph")
    path = save("@prefix : <x:> .\n:a :knows :b, [ :age 7 ] .\n", "a.ttl")
    expected = [["x:age", "_:a0", "7"], ["x:knows", "x:a", "_:a0"], ["x:knows", "x:a", "x:b"]]
    assert sorted(rows_of(path)) == expected
    with pytest.raises(UserError, match=r"not valid RDF.*line 2"):
        rows_of(save("@prefix : <x:> .\n:a :knows .\n", "a.ttl"))


def test_a_workbook(tmp_path):
    pytest.importorskip("python_calamine")
    book, path = pytest.importorskip("openpyxl").Workbook(), tmp_path / "a.xlsx"
    for row in ["Cast list"], [], ["relation", "actor", "year", "day"]:
        book.active.append(row)
    book.active.append(["played", "007", 1979, datetime.datetime(2024, 1, 31)])
    other = book.create_sheet("Other")
    book.save(path)
    assert rows_of(path) == [["played", "007", "1979", "2024-01-31"]]
    other.append(["remark"])
    book.save(path)
    with pytest.raises(UserError, match=r"several sheets \('Sheet', 'Other'\)"):
        rows_of(path)
    assert len(rows_of(path, sheet="Sheet")) == 1


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("a.nt", "pyoxigraph", "rdf"), ("a.xlsx", "python_calamine", "excel")],
)
def test_a_missing_extra_is_named(save, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"rhkh_ext\[{extra}\]"):
        rows_of(save("", name))


@pytest.mark.parametrize("name", ["aux.txt", "msg.txt"])
def test_facts_for_test_time_are_kept_apart(save, tmp_path, name):
    save("rel0\tnew\tn2\n", "in/test.txt")
    save("rel1\tnew\tn1\nrel0\tnew\tn2\n", f"in/{name}")
    data = load_dataset(save(tabbed(FACTS), "in/train.txt").parent)
    assert spelt(data.aux, data.vocabulary) == [["rel1", "new", "n1"]]
    assert data.vocabulary.entity_id("new") not in data.train.entities
    convert(tmp_path / "in", tmp_path / "out")
    assert load_dataset(tmp_path / "out").fingerprint == data.fingerprint


def test_facts_written_with_brackets(save):
    with pytest.raises(UserError, match="as in 'played, Al, cameo, Alien'"):
        rows_of(save("played(Al, cameo, Alien).\nplayed(Bo, cameo, Heat).\n"))


def test_a_stray_quote_does_not_swallow_rows(save):
    text = 'relation,a,b\nr,x,"Heat\nr,y,Up\nr,z,The 12"\nr,x,Up\n'
    with pytest.raises(UserError, match=r"line 2: .*runs on to line 4"):
        rows_of(save(text))


@pytest.mark.parametrize("rule", ["|---|---|---|", "| :-- | --: | :-: |"])
def test_a_markdown_table(save, rule):
    text = f"| relation | actor | film |\n{rule}\n| played | Al | Alien |\n| played | - | Heat |\n"
    assert rows_of(save(text, "a.md")) == [["played", "Al", "Alien"], ["played", "-", "Heat"]]


def test_a_period_keeps_its_name(tmp_path):
    frame = pd.DataFrame(
        {"who": ["a", "b"], "month": pd.PeriodIndex(["2024-01", "2024-02"], freq="M")}
    )
    frame.to_parquet(tmp_path / "a.parquet")
    for source in frame, frame.astype("category"), tmp_path / "a.parquet":
        assert rows_of(source, relation="r") == [["r", "a", "2024-01"], ["r", "b", "2024-02"]]


def test_a_table_with_a_sure_header_is_named_after_its_file(save):
    rows = [[h, t, str(i % 5)] for i, (_, h, t) in enumerate(FACTS)]
    data = read_dataset(save(delimited([["user", "film", "stars"], *rows]), "ratings.csv"))
    assert data.vocabulary.relations == ["ratings"]
    with pytest.raises(UserError, match="`relation_column=NAME`"):
        rows_of(save(delimited([["from", "verb", "to", "w"], *WEIGHTED])))
    with pytest.raises(UserError, match="`relation_column=NAME`"):
        rows_of(save(delimited([["src", "dst", "etype"], *rows])))


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("JF-IND", (4_785, 31, 6_167, 307)),
        ("WN18RR_v1", (2_746, 9, 5_410, 0)),
        ("fb237_v1_ind", (1_093, 142, 1_993, 0)),
        ("tables/birdstrikes.csv", (4_397, 1, 9_976, 0)),
        ("tables/oneil.csv", (70, 1, 18_656, 0)),
    ],
)
def test_real_files_need_no_flags(name, counts):
    if not (path := Path(os.environ.get("RHKH_DATA", "missing"), name)).exists():
        pytest.skip(f"{name} is not in RHKH_DATA")
    data = read_dataset(path)
    assert (data.num_entities, data.num_relations, len(data.train), len(data.aux)) == counts
