from contextlib import closing

from playwright.sync_api import expect

from otelctx.storage import Store
from tests.support.browser import serving
from tests.support.results import result


def test_a_fleet_can_be_filtered_by_service_host_and_release(tab, tmp_path):
    with closing(Store(tmp_path / "otelctx.db")) as store:
        labels = {name: {"service": f"s-{name}", "host": f"h-{name}", "release": f"r-{name}"} for name in "ab"}
        store.sink.write([result(name, conversation=f"chat-{name}", labels=labels[name]) for name in labels])
    with serving(tmp_path) as served:
        tab.open(served.url, "conversations")
        tab.choose("Host", "h-b")
        expect(tab.rows("conversations")).to_have_count(1)
        tab.shows("table", "chat-b")
        tab.choose("Release", "r-a")
        tab.shows(".notice", "No calls match")
