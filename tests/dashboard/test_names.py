"""Whatever a user's agents, models and tools are called, the dashboard shows it as text."""

import csv

import pytest
from otelctx_dashboard.app import LONGEST_CHOICE
from otelctx_dashboard.parts.tables import as_csv, number, text
from otelctx_dashboard.words import shortened
from playwright.sync_api import expect

from otelctx.records.findings import Candidate, Context
from otelctx.records.prompt import Prompt
from otelctx.text import printable
from tests.support import results
from tests.support.browser import serving, store

MARKUP = """"'><img src=/injected> [a](/injected) ![b](/injected) **c** $d$ :smile: %{y} &amp;"""


def name(kind):
    return f"={kind}{MARKUP}\x1b[31m\n"


def shown(kind):
    return rf"={kind}{MARKUP}\x1b[31m\n"


def findings():
    who = {"agent": name("agent"), "conversation": name("conversation")}
    parts = {f"tool_result:{name('tool')}": 6000, f"mcp:{name('server')}": 4000}
    labels = {"service": name("service"), "host": name("host"), "release": name("release")}
    who_else = {"labels": {"release": "r"}, "cache_break": results.broke()}
    common = who | {
        "labels": labels,
        "model": name("model"),
        "call_site": name("site"),
        "context": Context(10_000, parts, results.LINES),
    }
    answer = results.message(1, "tool_result", size=9000, name=name("tool"))
    before, after = (
        Prompt((results.block(n, "tool", size=90_000, where="tools[0]", name=name("tool")),), messages=(answer,))
        for n in (1, 2)
    )
    broke = results.broke(
        "tools_changed",
        usd=0.5,
        problem="p",
        where=name("place"),
        detail=name("detail"),
        position=0,
        also=(Candidate("params_changed", name("parameter"), "It changed."),),
        excerpt=(name("was"), name("now")),
    )
    return [
        results.result(1, prompt=before, **common),
        results.result(2, results.START + 9, prompt=after, parent="1", link="continues", cache_break=broke, **common),
        results.result(3, results.START + 20, cost=None, **common | {"model": name("unpriced")}),
        results.result(4, results.START - 900, **who | who_else),
        results.compaction(trigger=name("trigger"), **who),
        results.alert(message=name("message"), **who),
    ]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    store(folder, findings())
    with serving(folder) as served:
        yield served.url


def test_names_are_text_on_every_page(tab, url):
    def check(*kinds):
        for kind in kinds:
            expect(tab.find("body")).to_contain_text(shown(kind))
        expect(tab.find("[src*=injected], [href='/injected'], .katex")).to_have_count(0)
        assert "\x1b" not in tab.find("body").inner_text()

    tab.open(url)
    check("agent", "place", "detail", "message", "unpriced")
    tab.shows(".chart .annotation", "=relea…")
    assert "<img" not in str(tab.figure())
    tab.choose("Agent", printable(shortened(name("agent"), LONGEST_CHOICE)), agent=name("agent"))
    check("agent")
    tab.follow("Problems")
    check("agent", "place")
    tab.follow("Tools changed")
    check("agent", "model", "place", "detail", "site", "tool", "parameter", "was", "now", "conversation")
    tab.follow("Open this call")
    check("agent", "model", "place", "detail", "site", "tool", "message", "conversation", "service", "host")
    tab.follow("Conversations")
    check("agent", "model", "conversation")
    tab.search(name("conversation")[:30])
    check("conversation")
    tab.follow("Context")
    check("tool", "server")
    tab.follow("Compactions")
    check("agent", "trigger", "message")
    tab.follow("Compare")
    check("release")
    assert tab.params() == {"agent": name("agent")}
    assert not [url for url in tab.requests if url.endswith("/injected")]


def test_a_download_holds_no_formula(tab, url):
    tab.open(url, "problems")
    row, _ = tab.download("Problems")
    assert row["Agent"].startswith("'=agent")
    assert row["Place"].startswith("'=place")
    assert float(row["Lost ($)"]) == 0.5


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("  =1", "'  =1"),
        ("\t=1", r"\t=1"),
        ("a\r=1", r"a\r=1"),
        ("a;=1", "a;'=1"),
        ("\uff1d1", "'\uff1d1"),
        ("log-triage, größer", "log-triage, größer"),
    ],
)
def test_text_is_never_a_formula_and_numbers_stay_numbers(value, written):
    file = "".join(as_csv([{"Name": text(value), "Change": number(-5)}]))
    assert list(csv.reader(file.splitlines())) == [["Name", "Change"], [written, "-5"]]
