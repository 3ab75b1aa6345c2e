"""How tags get onto calls, and from there onto spans, events and metrics."""

import asyncio
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import baggage, context

import otelctx
from otelctx.export.telemetry import Telemetry
from otelctx.export.telemetry.metrics import MAX_COMBINATIONS, MAX_NAMES, OTHER
from otelctx.records.findings import Result
from otelctx.records.tags import parsed, written
from otelctx.settings import load
from tests.sources.chat import chat
from tests.sources.test_spans import export, gen_ai
from tests.support import commands
from tests.support.emitted import alerted, broke, called, compacted
from tests.support.live import request, write_script
from tests.support.serving import Serving, stored


@pytest.fixture
def ask(claude):
    return lambda: claude.messages.create(**request()).content[0].text


@pytest.fixture
def tags(found):
    def of_each_call():
        otelctx.flush()
        return [it.call.origin.tags for it in found.calls]

    return of_each_call


def test_blocks_nest_over_the_defaults(ask, tags):
    otelctx.instrument(tags={"region": "eu", "shard": 7})
    with otelctx.tags(tenant="acme", user=12):
        with otelctx.tags(tenant="globex", user=None, shard=None):
            ask()
        ask()
    ask()
    defaults = {"region": "eu", "shard": "7"}
    assert tags() == [{"region": "eu", "tenant": "globex"}, defaults | {"tenant": "acme", "user": "12"}, defaults]


def test_they_reach_tasks_threads_and_pools_and_no_later_job(ask, tags):
    async def in_task():
        await asyncio.create_task(asyncio.to_thread(ask))

    with ThreadPoolExecutor(1) as pool:
        with otelctx.tags(tenant="acme"):
            asyncio.run(in_task())
            (thread := threading.Thread(target=ask)).start()
            thread.join()
            pool.submit(ask).result()
        pool.submit(ask).result()
    assert tags() == [{"tenant": "acme"}] * 3 + [{}]


def test_they_reach_a_response_that_streams_after_the_block(ask, tags):
    import django.conf
    import flask
    from django.http import StreamingHttpResponse
    from fastapi import FastAPI
    from fastapi.responses import StreamingResponse
    from fastapi.testclient import TestClient

    def chunks():
        yield ">"
        yield ask()

    async def async_chunks():
        yield ">"
        yield ask()

    api, site = FastAPI(), flask.Flask(__name__)

    @api.get("/{tenant}")
    def in_fastapi(tenant: str):
        with otelctx.tags(tenant=tenant):
            return StreamingResponse(async_chunks() if tenant == "async" else chunks())

    @site.get("/")
    def in_flask():
        with otelctx.tags(tenant="flask"):
            return flask.Response(chunks())

    pages = [TestClient(api).get("/sync"), TestClient(api).get("/async"), site.test_client().get("/")]
    assert [page.text for page in pages] == [">ok"] * 3
    if not django.conf.settings.configured:
        django.conf.settings.configure()
    with otelctx.tags(tenant="django"):
        response = StreamingHttpResponse(chunks())
    assert list(response) == [b">", b"ok"]
    ask()
    assert [it.get("tenant") for it in tags()] == ["sync", "async", "flask", "django", None]


def test_only_the_baggage_that_is_named_is_taken(ask, tags):
    token = context.attach(baggage.set_baggage("tenant", "acme", baggage.set_baggage("email", "a@example.com")))
    try:
        ask()
        otelctx.instrument(tag_keys=["tenant", "absent"])
        ask()
        with otelctx.tags(tenant="globex"):
            ask()
    finally:
        context.detach(token)
    assert tags() == [{}, {"tenant": "acme"}, {"tenant": "globex"}]


def test_past_the_limits_the_call_succeeds_and_the_excess_is_counted(ask, cli, caplog):
    class Broken:
        def __str__(self):
            raise RuntimeError

    otelctx.instrument()
    fits = {"k" * 64: "v" * 256, "odd": "\ud800\0"}
    unfit = {"k" * 65: "v", "long": "v" * 257, "a=b": "v", "": "v"}
    with otelctx.tags(**fits, **unfit, broken=Broken()), otelctx.tags(**{f"k{n}": n for n in range(20)}):
        assert ask() == "ok"
    assert otelctx.flush()
    report = json.loads(cli("report", "--json").stdout)
    assert report["calls"][0]["tags"] == fits | {"odd": r"\ud800\x00"} | {f"k{n}": str(n) for n in range(14)}
    assert report["totals"]["dropped_tags"] == 10
    assert "10 tags left out" in cli("report").stdout
    assert "some tags were left out" in caplog.text


@pytest.mark.parametrize("text", ["tenant=a%2Cb, n=1,", '{"tenant": "a,b", "n": 1}'])
def test_the_variable_is_pairs_or_json(text):
    loaded = load({"OTELCTX_TAGS": text, "OTELCTX_TAG_KEYS": "a, b.c", "OTELCTX_METRIC_TAGS": '["a"]'})
    assert (loaded.tags, loaded.tag_keys, loaded.metric_tags) == ({"tenant": "a,b", "n": "1"}, ["a", "b.c"], ["a"])


def test_a_bad_variable_is_named(cli):
    assert "OTELCTX_TAGS cannot be read. A tag is written KEY=VALUE" in cli("report", status=2, OTELCTX_TAGS="a").stderr


@given(st.dictionaries(st.text("a%2C, é", min_size=1), st.text("a%2C,= \né")))
@settings(derandomize=True, database=None)
def test_what_is_written_is_read_back(tags):
    assert parsed(written(tags)) == tags


def test_the_variable_labels_a_run_and_an_import(simulator, tmp_path, cli):
    script = write_script(tmp_path, 'os.environ["URL"] = os.environ["ANTHROPIC_BASE_URL"]; ask("Hello")')
    commands.otelctx("run", "--", sys.executable, script, ANTHROPIC_BASE_URL=simulator.url, OTELCTX_TAGS="by=run")
    (tmp_path / "spans.jsonl").write_text(json.dumps(export(chat([{}]), gen_ai)))
    cli("import", tmp_path / "spans.jsonl", OTELCTX_TAGS="by=import", OTELCTX_TAG_KEYS="service.version")
    assert [call.tags for call in stored()] == [{"by": "run"}, {"by": "import", "service.version": "7"}]


def test_a_server_takes_the_attributes_that_are_named_and_adds_none_of_its_own():
    spans = export(chat([{}]), lambda call: gen_ai(call) | {"tenant": "acme", "email": "a@example.com"})
    with Serving(OTELCTX_TAG_KEYS="tenant", OTELCTX_TAGS="role=server") as server:
        headers = {"content_type": "application/json", "content_encoding": "identity"}
        assert server.post(json.dumps(spans).encode(), "/v1/traces", **headers)[0] == 200
        server.stop()
    assert [call.tags for call in stored()] == [{"tenant": "acme"}]


def tagged(attributes):
    return {name: value for name, value in attributes.items() if name.startswith("otelctx.tag.")}


def test_spans_and_events_have_every_tag_and_metrics_have_none_unasked(backend):
    waste = alerted(id="w", kind="waste_rate", problem="p1", thread=None)
    call = called(origin={"tags": {"tenant": "acme"}}, lost=broke(), alerts=[waste])
    backend.write([call, Result(compactions=(compacted(),), alerts=(alerted(),))])
    acme = {"otelctx.tag.tenant": "acme"}
    assert [tagged(it.attributes) for it in (*backend.spans(), *backend.events())] == [acme, acme, {}, acme, acme]
    assert not [it for metric in backend.metrics().values() for it in metric.data.data_points if tagged(it.attributes)]


def test_metrics_have_the_tags_that_are_named_within_their_bounds(backend):
    telemetry = Telemetry(meter_provider=backend.meters, metric_tags=["tenant", "feature"])
    tags = [{"tenant": f"t{n % 70}", "feature": f"f{n // 70}", "user": str(n)} for n in range(700)]
    telemetry.write([*(called(origin={"tags": it}) for it in tags), called(agent="late", origin={"tags": tags[0]})])
    points = backend.metrics()["otelctx.calls"].data.data_points
    assert {name for it in points for name in tagged(it.attributes)} == {"otelctx.tag.tenant", "otelctx.tag.feature"}
    assert len([it for it in points if it.attributes["otelctx.tag.feature"] != OTHER]) < MAX_COMBINATIONS
    assert len(backend.by("otelctx.calls", "otelctx.tag.tenant")) == MAX_NAMES + 1
    assert backend.by("otelctx.calls", "otelctx.agent") == {"triage": 700, "late": 1}
