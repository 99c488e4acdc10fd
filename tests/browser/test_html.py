import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from sample_reports import hostile, repro, sample, study

from fusionverify.findings.bugs import Bug
from fusionverify.findings.run import Run
from fusionverify.linear.records import CheckRecord, FoundChain, Survey
from fusionverify.report.html import render_html
from fusionverify.report.junit import render_junit
from fusionverify.report.model import Report
from fusionverify.report.summary import render_summary

NAMES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
OPEN_ALL = "() => document.querySelectorAll('details').forEach(each => each.open = true)"


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, NAMES)), None)
    if path is None:
        pytest.fail(f"these tests need Chromium, and none of {', '.join(NAMES)} is on PATH", pytrace=False)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. Any request for something else, script error or policy violation fails the test."""
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    page, path, problems = context.new_page(), tmp_path / "report.html", []
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))

    def open_report(report):
        path.write_text(render_html(report), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield open_report
    context.close()
    assert not problems


def test_a_model_has_a_tile_and_a_row_for_each_chain(show):
    chains = [
        FoundChain("x", f"<b>{k}", [8, 2, 8], 2, rank=2, singular_values=[2, 1], checks=[check])
        for k, check in enumerate(
            CheckRecord("null-space", passed, "why", ()) for passed in (True, False, None)
        )
    ]
    report = Report(Run(), survey=Survey("model", None, [*chains, FoundChain("x", "y", [8, 8], 8)], []))
    page, outcome = show(report), "Failed: 1 of 2 checks passed, 1 undecided"
    expect(page.locator("figure.chains polygon")).to_have_count(3)
    expect(page.locator("figure.chains g.unpassed")).to_have_count(1)
    expect(page.locator("table.chains tbody tr")).to_contain_text(["<b>0", "<b>1", "<b>2"])
    expect(page.locator(".outcome")).to_have_text(outcome)
    assert outcome in render_summary(report) and 'tests="3" failures="1"' in render_junit(report)


def test_filters_combine(show):
    page = show(sample())
    visible = page.locator(".finding:visible")
    expect(visible).to_have_count(8)
    page.select_option("#target", "two")
    expect(visible).to_have_count(4)
    page.select_option("#status", "known")
    expect(visible).to_have_attribute("data-id", "two/trait-6")
    expect(page.locator(".group:visible")).to_have_count(1)
    page.fill("#search", "trait-0")
    expect(page.locator("#none")).to_be_visible()


def test_a_bug_shows_one_finding_and_folds_the_others(show):
    report = sample()
    report.run.bugs = [Bug("one bug", ("one/trait-0", "one/trait-1", "one/trait-2"), evidence="proved for 2")]
    page = show(report)
    page.select_option("#class", "wrong values")
    expect(page.locator(".finding:visible")).to_have_count(1)
    expect(page.locator(".group:visible")).to_contain_text("Proved for 2.")
    assert "trait" not in page.locator(".group:visible").inner_text()
    page.select_option("#status", "known")
    expect(page.locator(".finding:visible")).to_have_attribute("data-id", "one/trait-2")


@pytest.mark.parametrize("clipboard_api", [True, False])
def test_the_button_copies_the_whole_repro(show, clipboard_api):
    page = show(sample())
    if not clipboard_api:
        page.evaluate("() => { navigator.clipboard.writeText = undefined }")
    card = page.locator('[data-id="two/trait-4"]')
    card.locator("> summary").click()
    card.locator("button").click()
    expect(card.locator("button")).to_have_text("Copied")
    assert page.evaluate("() => navigator.clipboard.readText()").rstrip() == repro(4).rstrip()


def test_differences_are_marked(show):
    card = show(sample()).locator('[data-id="one/trait-0"]')
    expect(card.locator(".differs")).to_have_text(["2", "4", "5", "6"])
    expect(card.locator(".named")).to_have_text(["2", "5"])
    expect(card.locator(".diff mark")).to_have_text(["+", "-"])


def test_traits_show_how_far_they_got(show):
    coverage = show(sample()).locator(".coverage").first
    expect(coverage).to_contain_text("2 reached, 1 fired. Pairs: 1 reached, 0 fired")
    expect(coverage.locator(".unreached").last).to_have_text("c 0/0")


def test_a_study_shows_its_bottleneck_and_lost_singular_values(show):
    page = show(Report(Run(), studies={"chain": study()}))
    expect(page.locator(".widths rect.marked")).to_have_text(["2"])
    expect(page.locator(".spectrum rect.marked")).to_have_text(["1e-17", "0"])
    expect(page.locator(".facts .tag")).to_have_text(["guaranteed", "observed", "observed"])


def test_user_text_does_not_run(show):
    page = show(hostile())
    page.evaluate(OPEN_ALL)
    expect(page.locator(".repro pre")).to_contain_text("</script><img")
    expect(page.locator("img, a")).to_have_count(0)
    assert page.evaluate("() => window.injected") is None
    page.select_option("#target", index=1)
    expect(page.locator(".finding:visible")).to_have_count(1)


@pytest.mark.parametrize("report", [sample, hostile])
def test_nothing_overflows_on_a_phone(show, report):
    page = show(report())
    page.set_viewport_size({"width": 375, "height": 700})
    page.evaluate(OPEN_ALL)
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 375


@pytest.mark.parametrize(("scheme", "colour"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(15, 19, 24)")])
def test_the_page_follows_the_colour_scheme(show, scheme, colour):
    page = show(sample())
    page.emulate_media(color_scheme=scheme)
    expect(page.locator("body")).to_have_css("background-color", colour)


def test_500_findings_stay_usable(show):
    page = show(sample(500))
    expect(page.locator("#shown")).to_have_text("500 of 500")
    expect(page.locator(".finding[open]")).to_have_count(0)
    page.fill("#search", "TRAIT-498")
    page.locator(".finding:visible > summary").click()
    page.locator(".finding:visible .repro summary").click()
    expect(page.locator("pre:visible")).to_contain_text("NUMBER = 498")
