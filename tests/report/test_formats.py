import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from sample_reports import HOSTILE, finding, hostile, sample, study

from fusionverify.findings.finding import StoredTensor
from fusionverify.findings.run import Run, TargetRun
from fusionverify.findings.text import harmless
from fusionverify.report.html import render_html
from fusionverify.report.html_tensors import result_grids
from fusionverify.report.junit import render_junit
from fusionverify.report.model import Report
from fusionverify.report.outline import is_web_link
from fusionverify.report.summary import render_summary


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data)


def junit(report):
    return ElementTree.fromstring(render_junit(report).encode())


def markdown(report):
    return Page(MarkdownIt("commonmark").enable("table").render(render_summary(report)))


@pytest.mark.parametrize("render", [render_html, render_junit, render_summary])
def test_no_format_carries_control_characters(render):
    text = render(hostile())
    assert harmless(text) == text


@pytest.mark.parametrize("render", [render_html, render_junit, render_summary])
def test_every_format_records_the_environment(render):
    assert all(word in render(sample()) for word in ("seed", "Linux x86_64", "numpy"))
    assert "chain" in render(Report(Run(), studies={"chain": study()}))
    assert "fusionverify" in render(Report(Run()))


def test_user_text_stays_text_in_html():
    page = Page(render_html(hostile()))
    assert page.tags.count("script") == 2
    assert not {"img", "a"} & set(page.tags)
    assert not {"onerror", "src", "href"} & page.attributes
    assert harmless(HOSTILE) in page.texts


@pytest.mark.parametrize("link", ["javascript:x", " https://a", "data:text/html,x", "//a", "http://a b", ""])
def test_only_web_addresses_are_links(link):
    assert not is_web_link(link)


def test_repros_share_their_lines():
    report = sample(100)
    assert len(render_html(report)) < sum(map(len, report.repros.values())) / 3


def test_a_large_result_is_shown_around_its_difference():
    sides = (StoredTensor("r", "int32", (40, 40), [0] * 1599 + [last]) for last in (0, 1))
    _, after = result_grids(finding("t", "a", results=tuple(sides), difference=None))
    assert after.partial
    assert after.rows[-1][1][-1] == ("1", "differs")


def test_junit_maps_statuses_to_results():
    root = junit(sample())
    results = {case.get("name"): case[0].tag for case in root.iter("testcase")}
    assert [results[f"one/trait-{n}"] for n in range(4)] == ["failure", "failure", "skipped", "system-out"]
    assert [root.get(name) for name in ("tests", "failures", "skipped", "errors")] == ["10", "4", None, "0"]


def test_a_target_that_showed_nothing_is_an_error():
    report = Report(Run(targets=[TargetRun(name="idle", cases=3, verdicts={"declined": 3})]))
    assert junit(report).get("errors") == "1"
    assert "Inconclusive" in render_summary(report)


def test_user_text_stays_text_in_xml():
    root = junit(hostile())
    assert [suite.get("name") for suite in root] == [harmless(HOSTILE)] * 2
    assert [suite.get("failures") for suite in root] == ["1", "1"]


def test_user_text_stays_text_in_markdown():
    page = markdown(hostile())
    assert not {"img", "script", "a", "h1", "pre"} & set(page.tags)
    assert page.tags.count("td") == page.tags.count("th")
    assert "javascript:window.injected=1" in page.texts


def test_the_summary_links_and_is_cut_short():
    assert markdown(sample()).tags.count("a") == 2
    assert len(re.findall("And 25 more", render_summary(sample(500)))) == 4
