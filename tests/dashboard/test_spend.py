"""A FastAPI service with three tenants, from one line in its handler to the terminal and the browser."""

import json
from contextlib import ExitStack

import pytest

from otelctx.simulator import Simulator
from tests.support.browser import serving, store
from tests.support.commands import otelctx
from tests.support.live import MANUAL, finish, start, write_script
from tests.support.results import result
from tests.support.serving import Serving

APP = f"""
import time
from fastapi import FastAPI
from fastapi.testclient import TestClient

otelctx.instrument()
app = FastAPI()

@app.get("/")
def handler(tenant: str, question: str):
    with otelctx.tags(tenant=tenant):
        text = f"It is {{time.time()}}.\\n" * (tenant == "acme") + {MANUAL!r}
        return ask(question, system=[{{"type": "text", "text": text, "cache_control": {{"type": "ephemeral"}}}}])

for n in range(18):
    TestClient(app).get("/", params={{"tenant": ("globex", "acme", "initech")[n % 3], "question": f"Question {{n}}"}})
"""


@pytest.mark.parametrize("where", ["one machine", "a server on ClickHouse"])
def test_which_tenant_costs_most(tab, tmp_path, monkeypatch, request, where):
    with ExitStack() as stack:
        variables = {}
        if where != "one machine":
            monkeypatch.setenv("OTELCTX_DB", db := request.getfixturevalue("new_clickhouse")())
            variables = {"OTELCTX_DB": db}
            server = stack.enter_context(Serving())
        script, simulator = write_script(tmp_path, APP), stack.enter_context(Simulator())
        finish(start(script, simulator.url, **{"OTELCTX_SERVER": server.url} if variables else {}))
        if variables:
            server.stop()
    assert "By tenant, acme costs most" in otelctx("report", "--by", "tenant").stdout
    report = json.loads(otelctx("report", "--by", "tenant", "--json").stdout)
    acme = report["breakdown"]["rows"][0]
    assert acme["saving_usd"] > acme["cost_usd"] / 2

    with serving(tmp_path, **variables) as served:
        tab.load(served.url)
        tab.follow("Spend")
        tab.shows("h1", "By tenant, acme costs most")
        assert tab.figure()["layout"]["yaxis"]["ticktext"] == ["acme", "globex", "initech"]
        rows = tab.download("Spend")
        assert sum(float(row["Recoverable ($)"]) for row in rows) == pytest.approx(report["plan"]["saving_usd"])
        tab.follow("acme")
        assert tab.params() == {"tag": "tenant=acme"}
        tab.shows(".problem", "System prompt changed")
        tab.choose("Tag", "tenant=globex", tag="tenant=globex")
        tab.follow("Spend")
        assert tab.column("Spend", "Calls") == ["6"]


def test_a_tag_stays_text_and_every_value_downloads(tab, tmp_path):
    odd = '=<img src=x onerror="throw 1">, 100%'
    values = [odd, *map(str, range(30))]
    store(tmp_path, (result(n, cost=1 - n / 99, labels={"tags": {"<b>": it}}) for n, it in enumerate(values)))
    with serving(tmp_path) as served:
        tab.load(f"{served.url}/spend")
        assert tab.column("Spend", "Value")[::23] == [odd, "(8 others)"]
        assert tab.find(".chart .ytick").first.text_content().startswith("=<img src=x")
        assert [row["Value"] for row in tab.download("Spend")] == [f"'{odd}", *values[1:]]
        tab.follow(odd)
        assert tab.tile("Calls").text_content() == "1"
        tab.open(served.url, tag="tenant")
        tab.shows(".notice", "bad tag")
