import html
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from python_tests.product.small import AWKWARD_RELATION, DATA, TINY, interrupt_after
from rhkh_ext import UserError, load_run, train
from rhkh_ext.report.charts import HEIGHT, WIDTH, line_chart


@pytest.mark.parametrize("suffix", [".npz", ".parquet", ".tsv"])
def test_exports_are_the_encoded_vectors_by_name(demo, tmp_path, suffix):
    path, *labels = demo.export(tmp_path / f"vectors{suffix}")
    if suffix == ".npz":
        with np.load(path) as file:
            names, vectors = file["names"], file["vectors"]
    elif suffix == ".parquet":
        frame = pd.read_parquet(path)
        names, vectors = frame.name, np.stack(frame.vector)
    else:
        names, vectors = labels[0].read_text().splitlines(), np.loadtxt(path, dtype="float32")
    assert list(names) == demo.data.vocabulary.entities
    assert np.array_equal(vectors, demo.model.encode(demo.graph).numpy(force=True))
    with pytest.raises(UserError, match="overwrite=True"):
        demo.export(path)


def test_roles_are_named_by_their_columns(demo):
    names, vectors = demo.embeddings("roles")
    assert names[:2] == ["knows:person", "knows:friend"]
    assert np.array_equal(vectors, demo.model.roles.numpy(force=True))


def test_the_report_has_the_results_and_needs_no_other_file(demo, tmp_path):
    page = demo.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 2
    assert not re.search(r"<script|<link|src=|href=|url\(", page)
    for name, result in demo.metrics["test"]["by_relation"].items():
        assert re.search(f">{name}</th>.*<td>{result['mrr']:.3f}</td>", page)


def test_names_stay_text_in_the_report(awkward):
    page = load_run(awkward.path).report().read_text(encoding="utf-8")
    assert html.escape(AWKWARD_RELATION) in page
    assert "<b>" not in page


def test_an_unfinished_run_has_a_report(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(DATA, out=tmp_path, callback=interrupt_after(1), **TINY)
    assert "Kept epoch 1 of 1" in load_run(tmp_path).report().read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "values", [[0.5], [0.0, 0.0], [1.0, 1.0], [1e9, -3.0], [1e30], np.geomspace(9, 1e-7, 500)]
)
def test_curves_stay_inside_their_chart(values):
    chart = ElementTree.fromstring(line_chart("a", dict(enumerate(values, 1)), len(values), 1))
    points = [p.split(",") for p in chart.find(".//polyline").get("points").split()]
    assert len(points) == len(values)
    assert all(0 <= float(x) <= WIDTH and 0 <= float(y) <= HEIGHT for x, y in points)
