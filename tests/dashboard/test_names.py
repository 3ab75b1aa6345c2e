"""Whatever a user's agents, models and tools are called, the dashboard shows it as text."""

import csv

import pytest
from otelctx_dashboard.parts.tables import as_csv, number, text
from playwright.sync_api import expect

from otelctx.records.findings import Candidate, Context
from otelctx.records.prompt import Prompt
from otelctx.storage import Store
from tests.support import results
from tests.support.browser import serving

MARKUP = """"'><img src=/injected> [a](/injected) ![b](/injected) **c** $d$ :smile: %{y} &amp;"""


def name(kind):
    return f"={kind}{MARKUP}\x1b[31m\n"


def shown(kind):
    return rf"={kind}{MARKUP}\x1b[31m\n"


def findings():
    who = {"agent": name("agent"), "conversation": name("conversation")}
    parts = {f"tool_result:{name('tool')}": 6000, f"mcp:{name('server')}": 4000}
    common = who | {"model": name("model"), "call_site": name("site"), "context": Context(10_000, parts, results.LINES)}
    answer = results.message(1, "tool_result", size=9000, name=name("tool"))
    before, after = (
        Prompt((results.block(n, "tool", size=90_000, where="tools[0]", name=name("tool")),), messages=(answer,))
        for n in (1, 2)
    )
    broke = results.broke(
        "tools_changed",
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
        results.compaction(trigger=name("trigger"), **who),
        results.alert(message=name("message"), **who),
    ]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    store = Store(folder / "otelctx.db")
    store.sink.write(findings())
    store.close()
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
    tab.choose("Agent", shown("agent"))
    tab.page.wait_for_function("location.search.includes('agent=')")
    check("agent")
    tab.follow("Problems", "th", "Last seen")
    check("agent", "place")
    tab.follow("Tools changed", "h2", "Prefix map")
    check("agent", "model", "place", "detail", "site", "tool", "parameter", "was", "now", "conversation")
    tab.follow("Open this call", "h2", "Timeline")
    check("agent", "model", "place", "detail", "site", "tool", "message", "conversation")
    tab.follow("Conversations", "th", "Hit rate")
    check("agent", "model", "conversation")
    tab.follow("Context", "h2", "How it grows")
    check("tool", "server")
    tab.follow("Compactions", "h2", "Thrash episodes")
    check("agent", "trigger", "message")
    assert tab.params() == {"agent": name("agent")}
    assert not [url for url in tab.requests if url.endswith("/injected")]


def test_a_download_holds_no_formula(tab, url):
    tab.open(url, "problems")
    (row,) = csv.DictReader(tab.download("problems").splitlines())
    assert row["Agent"].startswith("'=agent")
    assert row["Place"].startswith("'=place")
    assert float(row["Wasted ($)"]) == results.broke().lost_usd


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
    file = as_csv([{"Name": text(value), "Change": number(-5)}]).decode("utf-8-sig")
    assert list(csv.reader(file.splitlines())) == [["Name", "Change"], [written, "-5"]]
