"""`otelctx demo` in a browser, checked against the report on the same store."""

import json
import re
import shlex
from contextlib import suppress
from types import SimpleNamespace

import pytest
from playwright import sync_api as playwright
from playwright.sync_api import expect

from otelctx.text import dollars, share
from tests.support.browser import CHARTS_FIT, serving
from tests.support.commands import otelctx


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with serving(folder, "demo", TMPDIR=str(folder)) as served:
        (db,) = folder.glob("*/*.db")

        def run(*arguments):
            return json.loads(otelctx(*arguments, "--json", OTELCTX_DB=str(db), HOME=str(folder)).stdout)

        yield SimpleNamespace(url=served.url, run=run, **run("report"))


def test_the_command_that_a_page_suggests_finds_the_demos_problem(tab, demo):
    tab.open(demo.url, "problems", id=demo.problems[0]["id"])
    tab.shows(".source", "Current time: {clock()}")
    store, _, *arguments = shlex.split(tab.find(".status code").inner_text())
    assert demo.problems[0]["id"][:8] in otelctx(*arguments, "--undo", OTELCTX_DB=store.partition("=")[2]).stdout


def test_the_overview_leads_with_the_ledger_and_on_to_the_top_problem_and_a_call(tab, demo):
    top, totals = demo.problems[0], demo.totals
    tab.open(demo.url)
    rates = f"Hit rate {share(totals['hit_rate'])}, where {share(totals['possible_hit_rate'])} was possible."
    tab.shows("h1", f"calls. The plan saves about {dollars(demo.plan['saving_usd'])}")
    tab.shows("h2", rates)
    tab.shows(".verdict", demo.verdict["message"])
    tab.shows(".ledger", f"Lost: {totals['ledger']['lost']:,}")
    expect(tab.tile("Lost")).to_have_text(dollars(totals["waste"]["usd"]))
    expect(tab.tile("Spent")).to_have_text(dollars(totals["cost_usd"]))
    expect(tab.tile("Saved by caching")).to_have_text(dollars(totals["saved_usd"]))
    expect(tab.find(".problem .sum")).to_have_text([dollars(one["lost_usd"]) for one in demo.problems[:5]])
    tab.shows(".advice", "saves about $")

    tab.follow(tab.find(".verdict a"))
    saves = f"Saves about {dollars(top['saving_usd'])}"
    for words in "looks like a timestamp", top["fix"].replace("`", ""), "agents.py:", saves, top["id"][:8]:
        tab.shows(".summary", words)
    tab.shows(".map .pointer", "First change: system[0]")
    tab.shows("dd", "OTELCTX_EXCERPTS=1")
    expect(tab.find(".map .different")).to_have_count(2)  # one block, in the parent and in this request

    tab.follow("Open this call")
    response = tab.find(".call dt:text-is('Response') + dd").inner_text()
    (call,) = (call for call in demo.calls if call["response_id"] == response)
    assert tab.params()["id"] == call["conversation"]
    tab.shows(".call .map", f"Paid again: {call['break']['lost_tokens']:,} tokens")

    tab.page.go_back()
    tab.shows("h1", "System prompt changed at system[0]")


def test_each_map_points_at_the_place_that_its_problem_names(tab, demo):
    changes = [one for one in demo.problems if one["cause"] in ("tools_changed", "history_changed")]
    assert len(changes) > 1
    for problem in changes:
        tab.open(demo.url, "problems", id=problem["id"][:8])
        expect(tab.find(".pointer code")).to_have_text(problem["where"])


def test_an_alert_leads_to_its_timeline_where_a_click_chooses_a_call(tab, demo):
    (alert,) = (alert for alert in demo.alerts if alert["kind"] == "compaction_thrash")
    calls = [call for call in demo.calls if call["conversation"] == alert["conversation"]]
    tab.open(demo.url)
    tab.follow(tab.find(".alert.firing h3 a"))
    for words in alert["culprit"], f"{alert['calls']} calls", dollars(alert["usd"]):
        tab.shows(".alert.firing", words)
    for label in "Alert firing", "Precompute", "Warn", "Compact":
        tab.shows(".chart .annotation", label)
    tab.shows(".lines", "comes from the window setting")

    first = next(one for one in demo.compactions if one["conversation"] == alert["conversation"])
    n = 1 + [call["id"] for call in calls].index(first["call"])
    tab.click_call(n - 1)
    tab.shows(".call", calls[n - 2]["response_id"])
    tab.follow("Next")
    for words in "Compacted", f"{first['pre_tokens']:,} to {first['post_tokens']:,}", dollars(first["cost_usd"]):
        tab.shows(".call", words)
    assert tab.column("Compactions", "Call")[0] == f"Call {n}"


def test_a_fixed_release_shows_its_status_its_saving_and_its_comparison(tab, demo):
    names = [release["name"] for release in demo.releases]
    fixed = next(one for one in demo.problems if one["status"] == "resolved")
    tab.open(demo.url)
    expect(tab.find(".chart .annotation")).to_have_text(names[::-1])
    tab.follow("Problems")
    assert tab.column("Problems", "Status") == [one["status"].capitalize() for one in demo.problems]
    assert tab.column("Problems", "Id") == [one["id"][:8] for one in demo.problems]
    saves = [dollars(one["saving_usd"]) if one["saving_usd"] else "" for one in demo.problems]
    assert tab.column("Problems", "Saving") == saves
    rows = tab.download("Problems")
    assert [row["Model"] for row in rows] == [", ".join(one["models"]) for one in demo.problems]
    assert sum(float(row["Saving ($)"] or 0) for row in rows) == pytest.approx(
        sum(one["saving_usd"] or 0 for one in demo.problems)
    )
    tab.shows("td", f"saves about {dollars(fixed['fix_saves']['usd_per_call'])} a call")

    tab.follow("Compare")
    found = demo.run("compare", *names[-2:])
    tab.shows("h1", f"That saved {dollars(found['saving_usd'])}")
    assert dollars(found["after"]["cost_per_call_usd"]) in tab.column("Figures", "After")
    expect(tab.section("Fixed")).to_contain_text(fixed["id"][:8])
    tab.follow(names[-2], "table")
    expect(tab.section("Introduced")).to_contain_text(fixed["id"][:8])
    expect(tab.section("Introduced")).not_to_contain_text("Resolved")
    tab.page.get_by_label("Before").fill("v9")
    tab.page.get_by_role("button", name="Compare").click()
    tab.shows(".unjudged", "'v9' is neither a release with calls nor a period")


def test_filters_follow_from_page_to_page_and_into_a_shared_link(tab, demo):
    (problem,) = (one for one in demo.problems if one["cause"] == "tools_changed")
    tab.open(demo.url)
    tab.choose("Agent", problem["agent"], agent=problem["agent"])
    expect(tab.tile("Lost")).to_have_text(dollars(problem["lost_usd"]))
    tab.choose("Time", "Last 24 hours", since="24h")
    tab.follow("Problems")
    tab.load(tab.page.url)
    assert tab.params() == {"agent": problem["agent"], "since": "24h"}
    expect(tab.rows("Problems")).to_have_text([re.compile("Tools changed")])


def test_conversations_can_be_ordered_searched_and_downloaded(tab, demo):
    tab.open(demo.url, "conversations")
    tab.follow("Most spent")
    rows = tab.download("Conversations")
    spent = [float(row["Spent ($)"]) for row in rows]
    assert {row["Conversation"] for row in rows} == {call["conversation"] for call in demo.calls}
    assert spent == sorted(spent, reverse=True)
    assert sum(spent) == pytest.approx(demo.totals["cost_usd"])
    assert tab.column("Conversations", "Spent")[:9] == [dollars(usd) for usd in spent[:9]]

    tab.search("triage")
    expect(tab.rows("Conversations")).to_have_text([re.compile("Firing.*log-triage")])
    assert tab.params() == {"order": "cost", "q": "triage"}


def test_context_and_compactions_agree_with_the_report(tab, demo):
    found = demo.composition
    tab.open(demo.url, "context")
    tab.shows("h1", f"about {share(found['parts'][0]['share'])} of the context")
    assert [row["Tool"] for row in tab.download("Results by tool")] == [it["name"] for it in found["tools"]]
    assert tab.column("MCP servers", "Server") == [it["name"] for it in found["servers"]]

    tab.follow("Compactions")
    expect(tab.tile("Cost")).to_have_text(dollars(sum(one["cost_usd"] for one in demo.compactions)))
    assert sorted(tab.column("Compactions", "Before")) == sorted(f"{it['pre_tokens']:,}" for it in demo.compactions)


# What is wrong with the page at this width. Tables may scroll within their frames, and the map's labels may be cut.
FAULTS = """() => {
    const page = document.querySelector("[data-testid=stMain]"), faults = [];
    if (page.scrollWidth > page.clientWidth) faults.push("the page scrolls sideways");
    for (const one of page.querySelectorAll("nav a, input, .page :is(h1, h2, h3, p, dd, .tile, .chart svg, .rows)")) {
        const { left, right } = one.getBoundingClientRect();
        if (left < 0 || right > innerWidth) faults.push(`cut off: ${one.outerHTML.slice(0, 80)}`);
    }
    const texts = document.createTreeWalker(page.querySelector(".page"), NodeFilter.SHOW_TEXT), word = new Range();
    while (texts.nextNode()) {
        for (const { index, 0: letters } of texts.currentNode.data.matchAll(/(?<!\\S)[A-Za-z]{4,14}(?!\\S)/g)) {
            word.setStart(texts.currentNode, index), word.setEnd(texts.currentNode, index + letters.length);
            if (new Set([...word.getClientRects()].map((it) => it.top)).size > 1) faults.push(`broken: ${letters}`);
        }
    }
    return faults;
}"""
BRIGHTNESS = "one => getComputedStyle(one).color.match(/\\d+/g).slice(0, 3).reduce((sum, it) => sum + +it, 0) / 3"


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_every_page_fits_a_phone_half_a_screen_and_a_laptop(tab, demo, theme):
    tab.page.emulate_media(color_scheme=theme)
    tab.load(demo.url)
    views = [(page, {}) for page in ("", "problems", "conversations", "context", "compactions", "compare", "hosts")]
    views += [
        ("problems", {"id": demo.problems[0]["id"]}),
        ("conversations", {"id": demo.compactions[0]["conversation"]}),
    ]
    for page, params in views:
        tab.open(demo.url, page, **params)
        assert (tab.find("footer").evaluate(BRIGHTNESS) > 128) == (theme == "dark")
        for width in 390, 720, 1280:
            tab.page.set_viewport_size({"width": width, "height": 800})
            tab.page.wait_for_function(CHARTS_FIT)
            with suppress(playwright.TimeoutError):  # Streamlit lays out its frame a moment after a resize
                tab.page.wait_for_function(f"!({FAULTS})().length", polling=100)
            assert tab.page.evaluate(FAULTS) == [], (page, params, width)
