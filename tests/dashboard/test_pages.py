"""Each page on findings made to order. Every case has an agent of its own in one store."""

import json
import re
import time

import pytest
from playwright.sync_api import expect

from otelctx.records.call import Usage
from otelctx.records.exchange import HostReport, Origin
from otelctx.records.findings import Candidate, Context, Ledger, Result
from otelctx.text import dollars, when
from tests.support.browser import serving, store
from tests.support.commands import otelctx
from tests.support.exchanges import HELLO, MESSAGES, tokens
from tests.support.results import START, alert, broke, compaction, message, prompt, result
from tests.support.transcripts import Session

LONG = "customer-support-triage-and-escalation-agent-for-region-"
PHONE = {"width": 390, "height": 800}
WHOLE = "all => all.every(it => it.scrollWidth <= it.clientWidth + 1)"


def call(agent, n, conversation=None, **fields):
    return result(f"{agent}-{n}", START + n, agent=agent, conversation=conversation or agent, **fields)


def event(make, agent, id, at, **fields):
    return make(f"{agent}-{id}", START + at, agent=agent, conversation=agent, thread=agent, **fields)


def findings():
    yield from (call("tasks", n, thread=f"task-{n // 2}") for n in range(6))
    yield from (call("nested", n, thread="sub" if 2 <= n < 7 else "top") for n in range(9))
    yield call("nested", 20, "other-chat", usage=Usage(500))

    def turn(*sizes):
        asked = [message(size, "tool_call", name="read", ref=size) for size in sizes]
        return asked + [message(size, "tool_result", size=size, ref=size) for size in sizes]

    history = turn(40_000, 39_000, 38_000)
    yield from (call("results", n, prompt=prompt(history + turn(20_000) * bool(n))) for n in range(4))
    parts = {"mcp:big": 2000, "mcp:wiki": 100, "tool_result:mcp__wiki__get": 5700, "user": 2200}
    yield call("servers", 0, context=Context(10_000, parts))

    for n in range(2500):
        breaks = {"cache_break": broke(usd=0.5 if n == 2199 else 0.01, agent="long")} if n in (9, 2199, 2399) else {}
        yield call("long", n, usage=Usage(176_000 if n == 1234 else 343, 0, 0, 1), **breaks)
    yield event(compaction, "long", "k", 299, pre_tokens=9000, post_tokens=343)

    # One conversation has all the largest calls, and each of the others peaks on one call of many.
    yield from (call("crowded", n, usage=Usage(90_000 + n)) for n in range(110))
    yield from (call("crowded", 110 + n, f"crowd-{n % 7}", usage=Usage(400 + n)) for n in range(1500))

    small = broke(usd=0.0012345, agent="leaky", earlier_tokens=70, earlier_usd=0.0007)
    yield from (call("leaky", n, cache_break=small) for n in range(259))
    yield from (call("many", n, cache_break=broke(usd=0.001 * n, problem=f"p{n}-")) for n in range(231))
    yield from (call("mixed", n, model=model, cost=1.0) for n, model in enumerate(["opus", "opus", "haiku"]))

    rebuilt = broke("compaction", expected=True, fix="None is needed.")
    yield from (call("calmed", n, cache_break=rebuilt if n else None) for n in range(4))
    yield event(alert, "calmed", "a", 1, state="resolved", ended=START + 3)
    yield event(compaction, "calmed", "k", 1, refetched={"grep": 4_200}, refetched_usd=0.25, calls_since_previous=35)
    yield call("refused", 0)
    yield call("refused", 1, usage=None, status=529)
    yield event(compaction, "refused", "k", 1, failed=True, failure="overloaded", call="refused-1")

    yield call("idle", 0, idle=900, cache_break=broke(agent="idle"))
    yield call("idle", 1, idle=7200, cache_break=broke("ttl_expired", agent="idle"))
    expired = broke("ttl_expired", agent="dozing")
    yield from (call("dozing", n, idle=4000 + 400 * n, cache_break=expired) for n in range(24))
    yield call("Ärger", 0)
    for end in "east", "west":
        yield call(LONG + end, 0, model="claude-sonnet-4-5-20250929", cache_break=broke(agent=end, fix="Wait. " * 60))
    for n in range(49):
        shipped = {"labels": {"release": f"2.1.{n}"}, "cache_break": broke(agent="shipping")}
        yield call("shipping", 86400 * n, model=("opus", "haiku")[n % 2], **shipped)
    also = (Candidate("params_changed", "effort", "`effort` went from low to high."),)
    yield call("quoting", 0, cache_break=broke(agent="quoting", detail="`x` changed in a`b`c.", also=also))
    yield call("unwritten", 0, usage=Usage(9000, 8000, None, 5))

    yield call("blind", 0, usage=Usage(9000), ledger=Ledger(unjudged=9000))
    yield call("healthy", 0)
    deploy = broke("deploy", usd=0.25, expected=True)
    for n, name in enumerate("ab"):
        labels = {"service": "shop", "host": f"h-{name}", "release": f"r-{name}"}
        yield call("fleet", n, f"chat-{name}", labels=labels, cache_break=deploy if n else None)
        yield Result(report=HostReport(Origin(service="shop", host=f"h-{name}"), {"unreadable": 7 * n}, time=START))
    for host, ago in {"quiet": 3 * 3600, "retired": 9 * 86400, "well": 0}.items():
        yield Result(report=HostReport(Origin(service="edge", host=host), time=time.time() - ago))


def transcript():
    session = Session("logged", gitBranch="fix-login")
    session.turn()
    helper = session.subagent("helper")
    for _ in range(9):
        helper.turn()
    session.records += helper.records
    session.clock = helper.clock
    session.turn()
    session.tool("ToolSearch", "x" * 90_000)
    session.reply(read=0)
    session.turn(read=0, diagnostics={"cache_miss_reason": {"type": "tools_changed"}})
    session.compact()
    session.turn()
    return session


def recording():
    """A search that the provider ran, and a request with more unused tools than a sentence can list."""
    searched = [
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [{"encrypted_content": "x" * 9000}]},
    ]
    tools = [{"name": f"spare_{n}", "description": f"Tool {n}. " * 900} for n in range(8)]
    requests = [("claude-haiku-4-5", {"messages": [*HELLO, {"role": "assistant", "content": searched}, *HELLO]})]
    requests += [
        ("claude-opus-4-6", {"tools": tools, "messages": [{"role": "user", "content": f"{n}?"}]}) for n in range(12)
    ]
    for n, (model, request) in enumerate(requests):
        response = {"id": f"msg_r{n}", "usage": tokens(18_000, output=5)}
        row = {"url": MESSAGES, "request": request | {"model": model}, "response": response}
        yield json.dumps(row | {"time": f"2026-09-01T10:{n:02}:00Z"}) + "\n"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    store(folder, findings())
    (folder / "calls.jsonl").write_text("".join(recording()))
    files = transcript().save(folder / "-home-dev-shop" / "logged.jsonl"), folder / "calls.jsonl"
    otelctx("import", *files, OTELCTX_DB=str(folder / "otelctx.db"), HOME=str(folder), CLAUDE_CONFIG_DIR=str(folder))
    (folder / "otelctx.toml").write_text('[[ignore]]\nagent = "idle"\ncause = "ttl_expired"\nreason = "Overnight."\n')
    with serving(folder) as served:
        yield served.url


@pytest.mark.parametrize(
    ("id", "threads"),
    [("logged", "M" + "S" * 9 + "M" * 5), ("nested", "MMSSSSSMM"), ("tasks", "M" * 6)],
)
def test_main_is_the_thread_that_is_no_subagent(tab, url, id, threads):
    tab.open(url, "conversations", id=id)
    assert tab.column("Calls", "Thread") == [{"M": "Main", "S": "Subagent 1"}[letter] for letter in threads]


def test_results_are_named_ranked_and_summed_by_server(tab, url):
    tab.open(url, "context", model="claude-haiku-4-5")
    tab.shows("h1", "Tool results")
    assert tab.column("Results by tool", "Tool") == ["web_search"]
    tab.open(url, "context", agent="results")
    assert tab.column("Largest tool results", "Characters") == ["40,000", "39,000", "38,000", "20,000"]
    tab.open(url, "context", agent="servers")
    assert tab.rows("MCP servers").first.locator("td").all_text_contents()[:4] == ["wiki", "58%", "57%", "1%"]


def test_a_peak_is_found_among_thousands_of_small_calls(tab, url):
    tab.open(url, "context", agent="long")
    assert tab.column("What fills the window", "Peak tokens") == ["176,000"]


def test_the_fullest_conversations_have_their_true_peaks(tab, url):
    def peaks(table):
        return {row["Conversation"]: row["Peak tokens"] for row in tab.download(table)}

    tab.open(url, "conversations", agent="crowded")
    listed = peaks("Conversations")
    tab.follow("Context")
    assert (peaks("Fullest conversations"), len(listed)) == (listed, 8)


def test_a_call_has_a_context_page_of_its_own_whatever_the_filters(tab, url):
    tab.open(url, "conversations", id="servers", agent="idle")
    tab.follow("What fills the window")
    tab.shows("h1", "Tool results: about 57% of this call's context")
    assert tab.column("What fills the window", "Tokens") == ["5,700", "2,200", "2,100"]
    expect(tab.section("How it grows")).to_contain_text("servers: servers")
    tab.follow("See all calls")
    tab.follow("idle", "table")
    tab.shows("h1", "User text: about 100% of this call's context")


def test_the_growth_chart_follows_the_filter_and_numbers_calls_as_their_conversation_does(tab, url):
    tab.open(url, "context", agent="fleet")
    expect(tab.section("How it grows")).to_contain_text("fleet: chat-")
    tab.choose("Agent", "calmed", agent="calmed")
    expect(tab.section("How it grows")).to_contain_text("calmed: calmed")
    tab.open(url, "context", agent="nested")
    assert tab.figure()["data"][0]["x"] == [1, 2, 8, 9]
    tab.click_call(8)
    expect(tab.find(".call h2")).to_have_text("Call 8")
    tab.shows(".call", "msg_nested-7")


def test_a_download_has_every_row_and_adds_up(tab, url):
    for page, params, table, count in [
        ("problems", {"agent": "many"}, "Problems", 231),
        ("problems", {"agent": "leaky", "id": "leaky:system_changed"}, "Breaks", 259),
    ]:
        tab.open(url, agent=params["agent"])
        total = tab.tile("Lost").text_content()
        tab.open(url, page, **params)
        rows = tab.download(table)
        assert (len(rows), dollars(sum(float(row["Lost ($)"]) for row in rows))) == (count, total)
        tab.follow("Last page")
        expect(tab.rows(table)).to_have_count(count % 25)


def test_filtered_conversations_have_the_figures_that_their_caption_says(tab, url):
    tab.open(url, "conversations", agent="mixed", model="haiku")
    tab.shows("header", "only each one's calls with this agent and model")
    assert tab.column("Conversations", "Spent") == ["$1.00"]
    tab.open(url, "conversations", q="mixed")
    tab.shows("header", "whole life")
    assert tab.column("Conversations", "Spent") == ["$3.00"]


def test_every_call_of_a_long_conversation_can_be_reached(tab, url):
    def compacted_at():
        return next(trace["x"] for trace in tab.figure()["data"] if trace.get("name") == "compactions")

    tab.open(url, "conversations", id="long")
    expect(tab.find(".call h2")).to_have_text("Call 2,200")
    assert "Call 2,200" in tab.column("Calls", "Call")
    assert compacted_at() == []
    tab.follow("Next break")
    expect(tab.find(".call h2")).to_have_text("Call 2,400")
    tab.follow("Breaks only")
    assert tab.column("Calls", "Call") == ["Call 10", "Call 2,200", "Call 2,400"]
    tab.follow("Call 10")
    assert (compacted_at(), tab.column("Compactions", "Call")) == ([300], ["Call 300"])


def test_a_transcript_says_what_it_lacks(tab, url):
    tab.open(url, "compactions", agent="shop")
    tab.shows(".tile", "the summarisers that were seen")
    expect(tab.tile("Cost")).to_contain_text("≥")
    tab.follow("Context")
    expect(tab.section("MCP servers")).to_contain_text("logs lack tool schemas")


def test_a_session_is_found_by_its_label_and_its_misses_have_leads(tab, url):
    tab.open(url, "conversations", q="FIX-LOGIN")
    expect(tab.rows("Conversations")).to_contain_text([re.compile("shop on fix-login, started .* Code 2.1.199")])
    tab.follow("logged")
    tab.shows(".session", "shop on fix-login, started 2026")
    leads = ["after a tool search", "the server said tools_changed"]
    assert [lead for lead in tab.column("Calls", "Lead") if lead] == leads
    tab.open(url, "problems", agent="shop")
    assert sorted(tab.find("td .name.quiet").all_text_contents()) == leads
    tab.follow("Unexplained miss")
    tab.shows(".summary", "1 of 1 calls after such an event missed")


def test_an_alert_that_has_ended_leads_to_its_cause_and_fix(tab, url):
    tab.open(url, "compactions")
    tab.search("long")
    expect(tab.tile("Compactions")).to_have_text("1")
    expect(tab.tile("Thrash episodes")).to_have_text("0")
    assert tab.figure()["data"][0]["y"] == [9000]
    tab.search("no such thing")
    tab.shows(".notice", "No compaction matches")
    tab.search("CALMED")
    assert tab.column("Compactions", "Conversation") == ["calmed"]
    tab.follow(tab.find(".alert h3 a"))
    tab.shows(".alert.ended", "It refilled.")
    expect(tab.find(".call h2")).to_have_text("Call 2")
    expect(tab.find(".fix")).to_have_text(["Fix Read less."] * 2)


def test_thrash_that_has_ended_is_marked_and_what_was_fetched_again_is_shown(tab, url):
    tab.open(url, "conversations", q="calmed")
    assert [tab.column("Conversations", it) for it in ("Alerts", "Burnt by thrash")] == [["Thrash, ended"], ["$1.50"]]
    tab.open(url, "compactions", agent="calmed")
    tab.shows(".tile", "after 1 of 1 compaction, about 35 calls apart")
    assert tab.column("Compactions", "Fetched again") == ["4,200 of grep"]


def test_a_refused_call_says_why_and_a_failed_compaction_is_not_drawn_as_done(tab, url):
    tab.open(url, "conversations", id="refused")
    assert tab.column("Calls", "Refused") == ["", "overloaded (status 529)"]
    assert "unknown" not in tab.rows("Calls").last.inner_text()
    tab.shows(".legend", "Compaction failed")
    expect(tab.find(".legend").filter(has_text="Compacted")).to_have_count(0)


def test_only_an_expiry_is_marked_as_idle(tab, url):
    tab.open(url, "conversations", id="idle")
    expect(tab.find(".chart .annotation").filter(has_text="idle")).to_have_text(["idle 2 h"])


def test_labels_never_overprint_and_every_release_is_marked(tab, url):
    tab.open(url, agent="shipping")
    assert len(tab.figure()["data"][-1]["hovertext"]) == 49
    named = tab.labels()
    assert named[0] == "2.1.48"
    assert len(named) > 5
    tab.open(url, "conversations", id="dozing")
    wide = tab.labels()
    tab.page.set_viewport_size(PHONE)
    assert "idle 3.7 h" in (narrow := tab.labels())
    assert 1 < len(narrow) < len(wide)


def test_long_names_and_chosen_filters_fit_a_laptop(tab, url):
    for page in "conversations", "problems":
        tab.open(url, page, agent=LONG + "east", model="claude-sonnet-4-5-20250929", since="2026-01-01")
        assert tab.column(page.capitalize(), "Model") == ["claude-sonnet-4-5-20250929"]
        assert tab.find(".rows, [role=combobox]").evaluate_all(WHOLE)
    tab.open(url, since="7d")
    expect(tab.page.get_by_role("combobox", name="Time")).to_have_value("Last 7 days")
    assert tab.find("[role=combobox]").evaluate_all(WHOLE)


def test_on_a_phone_a_fix_is_in_view_and_leaves_no_blank_row(tab, url):
    tab.page.set_viewport_size(PHONE)
    tab.open(url, "problems", agent=LONG + "east")
    fix = tab.find(".beneath p").bounding_box()
    assert 0 < fix["x"] < fix["x"] + fix["width"] < PHONE["width"]
    assert tab.rows("Problems").bounding_box()["height"] < 60  # its cause and its place


def test_code_in_a_sentence_is_set_as_code_and_a_name_keeps_its_backticks(tab, url):
    for page, id in ("conversations", "quoting"), ("problems", "quoting:system_changed"):
        tab.open(url, page, id=id)
        tab.shows("dd", "effort: effort went from low to high.")
        tab.shows("p", "x changed in a`b`c.")


def test_a_column_that_is_all_unknown_is_only_named(tab, url):
    tab.open(url, "conversations", id="unwritten")
    assert "Tokens written" not in tab.section("Calls").locator("th").all_text_contents()
    tab.shows(".unknown", "Unknown on every row: Tokens written.")
    assert [row["Tokens written"] for row in tab.download("Calls")] == [""]


def test_advice_can_list_all_its_names(tab, url):
    tab.open(url, model="claude-opus-4-6")
    tab.shows(".advice", "and 2 more")
    tab.find(".advice summary").click()
    tab.shows(".advice details", ", ".join(f"spare_{n}" for n in range(8)))


def test_the_all_clear_is_earned_and_an_unknown_is_not_zero(tab, url):
    tab.open(url, agent="healthy")
    expect(tab.find(".verdict .good")).to_have_text("No cache problems found.")
    tab.open(url, agent="blind")
    tab.shows("h2", "Hit rate unknown")
    tab.shows(".unjudged", "Cache reads are not reported")
    expect(tab.find(".verdict")).to_have_text("No call could be judged.")
    for label in "Lost", "Saved by caching":
        expect(tab.tile(label)).to_have_text("unknown")
    tab.follow("Problems")
    expect(tab.find(".page")).not_to_contain_text("No cache problems")


def test_a_problem_that_the_repository_accepts_is_shown_as_ignored(tab, url):
    tab.open(url, "problems", id="idle:ttl_expired")
    tab.shows(".status", "Ignored in otelctx.toml: Overnight.")


def test_a_fleet_shows_its_hosts_and_its_deploys_and_can_be_filtered(tab, url):
    tab.open(url, "hosts", service="shop")
    assert (tab.column("Hosts", "Host"), tab.column("Hosts", "Calls dropped")) == (["h-b", "h-a"], ["7", "0"])
    tab.follow("h-b")
    expect(tab.tile("Cost of deploys")).to_have_text("$0.250")
    expect(tab.tile("Lost")).to_have_text("$0.00")
    tab.follow("Conversations")
    assert tab.column("Conversations", "Conversation") == ["chat-b"]
    tab.choose("Release", "r-a", release="r-a")
    tab.shows(".notice", "No calls match")


@pytest.mark.parametrize("since", ["1h", ""])
def test_a_silent_host_stands_out_whatever_the_time_filter(tab, url, since):
    tab.open(url, "hosts", service="edge", since=since)
    tab.shows("h1", "Silent for over 1 h: 2 of 3 hosts")
    assert tab.column("Hosts", "Host") == ["quiet", "retired", "well"]
    expect(tab.find(".badge.silent")).to_have_text([re.compile("Silent for 3"), re.compile("Silent for 9.* days")])


@pytest.mark.parametrize(
    ("page", "params", "words"),
    [
        ("", {"since": "yesterday-ish"}, "This link has a bad time"),
        ("problems", {"id": "gone"}, "No problem has this id"),
        ("problems", {"id": " LEAKY:Sys"}, "on 259 calls"),
        ("problems", {"id": "p1"}, "Several problems' ids begin like this"),
        ("problems", {"id": "leaky", "agent": "idle"}, "It is outside these filters"),
        ("context", {"call": "gone"}, "This call is not in the store"),
        ("compare", {"agent": "idle"}, "set OTELCTX_RELEASE"),
        ("hosts", {"host": "gone"}, "No hosts match these filters"),
        ("conversations", {"id": "gone", "call": "gone"}, "This conversation is not in the store"),
        ("conversations", {"id": "tasks", "call": "gone"}, "The call in this link is not in the store"),
        ("conversations", {"id": "tasks", "call": "idle-0"}, "belongs to another conversation"),
        ("conversations", {"id": "tasks", "calls-page": "99", "chart-page": "99"}, "past the end"),
        ("compare", {"agent": "fleet", "release": "gone"}, "from r-a to r-b"),
        ("conversations", {"agent": "", "id": "", "conversations-page": "x"}, "whole life"),
    ],
)
def test_an_odd_link_shows_a_page_or_says_what_is_wrong(tab, url, page, params, words):
    tab.open(url, page, **params)
    tab.shows(".page", words)


def test_an_id_may_follow_the_pages_name(tab, url):
    tab.load(f"{url}/conversations/tasks?live=off")
    tab.shows("h1", "Conversation tasks")
    assert tab.params() == {"id": "tasks", "live": "off"}
    tab.load(f"{url}/overview?agent=healthy")
    expect(tab.tile("Calls")).to_have_text("1")
    expect(tab.page.get_by_role("dialog")).to_have_count(0)


def test_leaving_a_dead_end_keeps_the_filters_and_live_as_they_were(tab, url):
    tab.open(url, "problems", id="gone", agent="idle", live="off")
    tab.follow("See all problems")
    assert tab.params() == {"agent": "idle", "live": "off"}
    tab.follow("Clear the filters")
    assert tab.params() == {"live": "off"}


def test_a_search_takes_any_words_of_a_row_and_ends_when_the_box_is_emptied(tab, url):
    tab.open(url, "conversations")
    for words in "2.1.37", when(START + 37 * 86400)[:10], "OPUS shipp haiku":
        tab.search(words)
        assert tab.column("Conversations", "Conversation") == ["shipping"], words
    tab.search("fix-login")
    tab.search(tab.find("td .name.quiet").text_content())
    expect(tab.rows("Conversations").locator("a")).to_have_text(["logged"])
    box = tab.page.get_by_role("searchbox")
    size = box.bounding_box()
    box.click(position={"x": size["width"] - 18, "y": size["height"] / 2})  # on its own button
    expect(tab.rows("Conversations")).to_have_count(25)
    assert tab.params() == {}


def test_keys_scroll_a_new_page_and_back_returns_to_the_same_place(tab, url):
    tab.page.set_viewport_size({"width": 1280, "height": 400})
    tab.open(url, agent="leaky")
    tab.page.get_by_role("link", name="Conversations").press("Enter")
    tab.settle()
    expect(tab.find(".page > div")).to_be_focused()
    tab.open(url, "problems", id="leaky")
    tab.page.keyboard.press("End")
    expect(tab.find("footer")).to_be_in_viewport(ratio=1)
    link = tab.rows("Breaks").locator("a").nth(9)
    link.scroll_into_view_if_needed()
    tab.follow(link)
    expect(tab.find(".call h2")).to_have_text("Call 250")
    expect(tab.find(".call h2")).to_be_in_viewport()
    place = tab.scrolled()
    tab.page.go_back()
    expect(link).to_be_in_viewport()
    tab.page.go_forward()
    expect(tab.find(".call h2")).to_be_in_viewport()
    assert tab.scrolled() == place


def test_a_double_click_zooms_out_and_chooses_no_call(tab, url):
    tab.open(url, "conversations", id="dozing")
    whole = tab.zoom()
    tab.drag(0.25, 0.75)
    tab.page.wait_for_timeout(400)  # or the drag would count as the first click
    tab.page.mouse.dblclick(*tab.hover_call(12))
    tab.page.wait_for_function("left => document.querySelector('.chart').layout.xaxis.range[0] == left", arg=whole[0])
    tab.page.wait_for_timeout(400)  # a single click would have acted by now
    assert tab.params() == {"id": "dozing"}


def test_names_are_found_in_any_case_and_told_apart_by_their_ends(tab, url):
    tab.open(url, "conversations")
    tab.search("ärger")
    assert tab.column("Conversations", "Agent") == ["Ärger"]
    tab.search("for-region")
    tab.page.get_by_role("combobox", name="Agent").press_sequentially("region")
    options = tab.page.get_by_role("option")
    expect(options).to_contain_text(["region-east", "region-west"])
    assert options.locator("div").evaluate_all(WHOLE)
    assert tab.find("td .name").evaluate_all(WHOLE)
    tab.page.keyboard.press("Escape")
