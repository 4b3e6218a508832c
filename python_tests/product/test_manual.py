"""The manual's links, options and headline figures agree with what they refer to."""

import re

import pytest

from python_tests.product.manual import FENCED, PAGES, ROOT, quoted
from rhkh_ext.cli.app import all_flags

each_page = pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name
)


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    titles = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub("`.*?`", "", prose(page)))


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_every_option_exists(page):
    programs = "".join(path.read_text("utf-8") for path in ROOT.glob("benchmarks/*.py"))
    known = {*all_flags(), "--help", *re.findall(r'"(--[\w-]+)"', programs)}
    spans = [span for span in quoted(page.read_text("utf-8")) if re.match("--|rhkh ", span)]
    assert set(re.findall(r"(?<!\S)--\w[\w-]*", " ".join(spans))) <= known


def test_the_readme_links_to_every_page():
    assert {ROOT / path for path, _ in links(PAGES[0])} >= set(PAGES[1:])


def test_the_results_in_the_readme_are_those_of_the_accuracy_page():
    def rows(page):
        found = re.findall(r"^\| ([^|]+) \|(.*)", prose(page), re.M)
        return [(name, set(re.findall(r"\b0\.\d{3}\b", cells))) for name, cells in found]

    headlines = [(name, figures) for name, figures in rows(PAGES[0]) if figures]
    assert headlines
    for name, figures in headlines:
        measured = rows(ROOT / "docs/accuracy.md")
        assert any(name == other and figures <= theirs for other, theirs in measured), name
