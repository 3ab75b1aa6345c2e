from contextlib import closing

from otelctx_dashboard.markup import joined
from otelctx_dashboard.pages import PAGES, body
from otelctx_dashboard.view import View
from playwright.sync_api import expect

from otelctx.records.exchange import HostReport, Origin
from otelctx.records.findings import Result
from otelctx.settings import Settings
from otelctx.storage import Store, open_store
from tests.support.browser import serving
from tests.support.results import START, alert, compaction, mixed

VIEWS = [
    *((page, {}) for page in PAGES),
    ("problems", {"id": "coder:tools_changed", "host": "a"}),
    ("conversations", {"id": "coder-2"}),
    ("conversations", {"conversations-page": "2", "order": "cost"}),
    ("conversations", {"q": "haiku v1 2026-09"}),
    ("compactions", {"q": "ärg 2026-09"}),
]


def drawn(store):
    events = compaction(conversation="Ärger"), alert(conversation="coder-2", state="resolved", ended=START + 9)
    store.sink.write([*mixed(150), *events, Result(report=HostReport(Origin(host="a"), {"dropped": 2}, time=START))])
    store.close()
    with store.reading() as db:
        views = [View.of(db, page, params, {}) for page, params in VIEWS]
        return [(joined(body(view)), [[*rows()] for rows in view.downloads.values()]) for view in views]


def test_every_page_and_download_is_the_same_on_clickhouse(new_clickhouse):
    pages = zip(VIEWS, drawn(Store(None)), drawn(open_store(Settings(db=new_clickhouse()))), strict=True)
    for view, on_sqlite, on_clickhouse in pages:
        assert 'class="notice"' not in on_sqlite[0], view
        assert on_clickhouse == on_sqlite, view


def test_the_dashboard_follows_clickhouse_and_never_shows_its_password(tab, new_clickhouse, tmp_path):
    with serving(tmp_path, OTELCTX_DB=(url := new_clickhouse())) as served:
        tab.open(served.url)
        tab.shows(".notice", "No calls yet")
        with closing(open_store(Settings(db=url))) as store:
            store.sink.write([*mixed(3)])
        expect(tab.tile("Calls")).to_have_text("3")
        tab.shows("footer", "clickhouse://")
        assert "canary" in url
        assert "canary" not in tab.page.content()
