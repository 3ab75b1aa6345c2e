"""`otelctx demo` in a browser, checked against the report on the same store."""

import csv
import json
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from otelctx.text import dollars
from tests.support.browser import Tab, serving
from tests.support.commands import otelctx


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with serving(folder, "demo", TMPDIR=str(folder)) as served:
        (db,) = folder.glob("*/*.db")
        report = json.loads(otelctx("report", "--json", OTELCTX_DB=str(db), HOME=str(folder)).stdout)
        yield SimpleNamespace(url=served.url, **report)


def test_the_overview_leads_to_the_top_problem_and_on_to_a_call(tab, demo):
    top, totals = demo.problems[0], demo.totals
    tab.open(demo.url)
    expect(tab.find("h1")).to_have_text(f"Biggest waste: System prompt changed in support, {dollars(top['lost_usd'])}")
    expect(tab.tile("Wasted")).to_have_text(dollars(totals["waste"]["usd"]))
    expect(tab.tile("Spent")).to_have_text(dollars(totals["cost_usd"]))
    expect(tab.tile("Saved by caching")).to_have_text(dollars(totals["saved_usd"]))
    expect(tab.tile("Hit rate")).to_have_text(f"{totals['hit_rate']:.0%}")
    expect(tab.find(".problem .sum")).to_have_text([dollars(one["lost_usd"]) for one in demo.problems[:5]])
    tab.shows(".advice", "saves about $")

    tab.follow(tab.find("h1 a"), "h1", "System prompt changed at system[0]")
    for words in "looks like a timestamp", top["fix"].replace("`", ""), "agents.py:":
        tab.shows(".summary", words)
    tab.shows(".map .pointer", "First change: system[0]")
    expect(tab.find(".map .different")).to_have_count(2)  # one block, in the parent and in this request
    expect(tab.rows("breaks")).to_have_count(top["calls"])

    tab.follow("Open this call", ".call h3", "System prompt changed")
    response = tab.find(".call dt:text-is('Response') + dd").inner_text()
    (call,) = (call for call in demo.calls if call["response_id"] == response)
    assert tab.params()["id"] == call["conversation"]
    tab.shows(".call .map", f"Paid again: {call['break']['lost_tokens']:,} tokens")

    tab.page.go_back()
    tab.shows("h1", "System prompt changed at system[0]")


def test_an_alert_leads_to_its_timeline_where_a_click_chooses_a_call(tab, demo):
    (alert,) = (alert for alert in demo.alerts if alert["kind"] == "compaction_thrash")
    calls = [call for call in demo.calls if call["conversation"] == alert["conversation"]]
    tab.open(demo.url)
    tab.follow(tab.find(".alert.firing h3 a"), "h1", alert["conversation"])
    tab.shows(".alert.firing", "fetch_logs")
    for label in "Alert firing", "Precompute", "Warn", "Compact":
        tab.shows(".stPlotlyChart .annotation", label)

    for n in 4, 8:
        tab.settle()
        # Plotly takes clicks on a layer above its bars.
        tab.find(".barlayer .trace").first.locator(".point").nth(n - 1).click(force=True)
        expect(tab.find(".call h2")).to_have_text(f"Call {n}")
        tab.shows(".call", calls[n - 1]["response_id"])
    tab.follow("Next", ".call h3", "Compacted")
    tab.shows(".call .map", "tool result, removed")


def test_filters_follow_from_page_to_page_and_into_a_shared_link(tab, browser, demo):
    (problem,) = (one for one in demo.problems if one["agent"] == "data-analyst")
    tab.open(demo.url)
    tab.choose("Agent", "data-analyst")
    expect(tab.tile("Wasted")).to_have_text(dollars(problem["lost_usd"]))
    tab.choose("Time", "Last 24 hours")
    expect(tab.page).to_have_url(re.compile("since=24h"))
    tab.follow("Problems", "th", "Last seen")
    expect(tab.rows("problems")).to_have_text([re.compile("Tools changed")])

    with browser.new_page() as page:
        other = Tab(page)
        other.open(tab.page.url)
        assert other.params() == {"agent": "data-analyst", "since": "24h"}
        expect(other.rows("problems")).to_have_text([re.compile("Tools changed")])
        other.choose("Model", demo.problems[0]["models"][0])
        other.shows(".notice", "No calls match these filters")
        other.follow("Clear the filters", "td", "System prompt changed")
        expect(other.rows("problems")).to_have_count(len(demo.problems))


def test_conversations_can_be_searched_and_downloaded(tab, demo):
    tab.open(demo.url, "conversations", order="cost")
    rows = list(csv.DictReader(tab.download("conversations").splitlines()))
    spent = [float(row["Spent ($)"]) for row in rows]
    assert {row["Conversation"] for row in rows} == {call["conversation"] for call in demo.calls}
    assert spent == sorted(spent, reverse=True)
    assert sum(spent) == pytest.approx(demo.totals["cost_usd"], abs=1e-4)

    box = tab.page.get_by_placeholder("Search by id, agent or model")
    box.fill("triage")
    box.press("Enter")
    expect(tab.rows("conversations")).to_have_text([re.compile("log-triage.*Firing")])
    assert tab.params()["q"] == "triage"


def test_context_and_compactions_agree_with_the_report(tab, demo):
    found = demo.composition
    tab.open(demo.url, "context")
    expect(tab.find("h1")).to_have_text(f"Tool results: {found['parts'][0]['share']:.0%} of the context")
    expect(tab.rows("results-by-tool").locator("td:first-child")).to_have_text([it["name"] for it in found["tools"]])
    expect(tab.rows("schemas-by-mcp-server")).to_have_count(len(found["servers"]))
    expect(tab.find(".barlayer .trace").first).to_be_visible()

    tab.follow("Compactions", "h2", "Before and after")
    expect(tab.tile("Cost")).to_have_text(dollars(sum(one["cost_usd"] for one in demo.compactions)))
    before = tab.rows("compactions").locator("td:nth-child(4)").all_inner_texts()
    assert sorted(before) == sorted(f"{one['pre_tokens']:,}" for one in demo.compactions)


@pytest.mark.parametrize(
    ("page", "params", "words"),
    [
        ("", {"since": "yesterday-ish"}, "This link has a bad time"),
        ("problems", {"id": "gone"}, "This problem has no breaks here"),
        ("conversations", {"id": "gone"}, "This conversation is not in the store"),
    ],
)
def test_a_bad_link_says_what_is_wrong(tab, demo, page, params, words):
    tab.open(demo.url, page, **params)
    expect(tab.find(".notice h2")).to_have_text(words)
