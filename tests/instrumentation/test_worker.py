"""The worker, and the switches that start and stop it. The agent's calls succeed throughout."""

import base64
import gzip
import json
import os
import sqlite3
import threading
import time
from contextlib import closing
from itertools import accumulate

import httpx2
import pytest

import otelctx
from otelctx.analysis.analyser import Analyser
from otelctx.instrumentation import diverted, session, worker
from otelctx.instrumentation.worker import Worker
from otelctx.records.exchange import Exchange
from otelctx.records.findings import Result
from otelctx.settings import Settings
from otelctx.storage import Store
from tests.support.live import MANUAL, PATIENCE, Canned, Collector, eventually, report, request


class Slow(Collector):
    def __init__(self):
        super().__init__()
        self.busy, self.go = threading.Event(), threading.Event()

    def write(self, results):
        self.busy.set()
        self.go.wait(PATIENCE)
        super().write(results)


class Broken(Collector):
    def write(self, *_):
        raise ValueError("a secret")

    count = flush = close = write


def test_results_are_written_without_a_flush(claude, found):
    claude.messages.create(**request())
    eventually(lambda: found.calls)


def test_a_burst_is_bounded_and_counted_and_the_next_call_is_not_blamed(claude, caplog):
    history = [{"role": "user", "content": "Start"}]

    def turn(system=MANUAL):
        claude.messages.create(**request(system, history))
        history.extend([{"role": "assistant", "content": "ok"}, {"role": "user", "content": f"Step {len(history)}"}])

    with diverted([output := Slow()], max_queue_bytes=40_000):
        turn()
        output.busy.wait(PATIENCE)
        for _ in range(30):
            turn()
        output.go.set()
        assert not otelctx.flush()
        turn()
        assert otelctx.flush()
    assert output.counts == {"dropped": 28}
    assert output.causes == [None] * 4
    assert caplog.text.count("max_queue_bytes") == 1


def test_the_gap_is_reported_where_it_fell(monkeypatch):
    events = []
    monkeypatch.setattr(Analyser, "gap", lambda _: events.append("gap"))
    monkeypatch.setattr(Analyser, "add", lambda _, call, id: events.append(call.status) or Result())
    output = Slow()
    queue = Worker(Settings(max_queue_bytes=7000, strict=True), lambda: [output])
    for status, size in [(1, 0), (2, 0), (3, 4000), (4, 4000), (5, 0)]:
        queue.submit(Exchange("http://localhost/v1/messages", b'{"messages": []}' + b" " * size, status=status))
        output.busy.wait(PATIENCE)
    output.go.set()
    queue.close()
    assert events == [1, 2, "gap", 5]
    assert output.counts == {"dropped": 2}


def test_one_outputs_fault_does_not_stop_another(claude, caplog):
    with diverted([Broken(), output := Collector()], strict=False):
        for _ in range(3):
            claude.messages.create(**request())
            assert otelctx.flush()
    assert len(output.calls) == 3
    assert output.counts["failed"] >= 3
    assert caplog.text.count("ValueError") == 1
    assert "secret" not in caplog.text


def test_strict_raises_a_fault_from_flush_and_not_from_the_call(claude, found, monkeypatch):
    monkeypatch.setattr(Analyser, "add", lambda *_: 1 / 0)
    claude.messages.create(**request())
    with pytest.raises(ZeroDivisionError):
        otelctx.flush()
    assert found.counts == {"failed": 1}


def test_flush_and_close_give_up_on_a_stuck_output(claude, monkeypatch, caplog):
    monkeypatch.setattr(worker, "BACKLOG_SECONDS", 0.1)
    monkeypatch.setattr(worker, "CLOSE_SECONDS", 0.1)
    with diverted([output := Slow()]):
        claude.messages.create(**request())
        output.busy.wait(PATIENCE)
        assert not otelctx.flush(0.05)
    assert (output.calls, "gave up" in caplog.text) == ([], True)
    output.go.set()
    eventually(lambda: output.calls)


def test_calls_that_the_exit_deadline_cuts_off_are_counted(claude, monkeypatch, caplog):
    monkeypatch.setattr(worker, "BACKLOG_SECONDS", 0.05)
    monkeypatch.setattr(worker, "CLOSE_SECONDS", PATIENCE)
    skip = Worker.skip
    monkeypatch.setattr(Worker, "skip", lambda *args: skip(*args) or output.go.set())
    with diverted([output := Slow()]):
        claude.messages.create(**request())
        output.busy.wait(PATIENCE)
        for _ in range(3):
            claude.messages.create(**request())
    assert (len(output.calls), output.counts) == (1, {"dropped": 3})
    assert "the last 3 call(s) are lost" in caplog.text


def test_waits_on_a_stuck_worker_share_one_deadline(monkeypatch):
    output = Slow()
    queue = Worker(Settings(), lambda: [output])
    queue.submit(Exchange("http://localhost/v1/messages", b""))
    monkeypatch.setattr(worker, "BACKLOG_SECONDS", 0.05)
    output.busy.wait(PATIENCE)
    assert not queue.catch_up()
    monkeypatch.setattr(worker, "BACKLOG_SECONDS", 3600)
    assert not queue.catch_up()
    output.go.set()
    assert queue.flush(PATIENCE)
    queue.close()


def test_an_idle_worker_ticks(claude, monkeypatch):
    ticks = []
    monkeypatch.setattr(worker, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(Analyser, "tick", lambda _, now: ticks.append(now) or [])
    with diverted([]):
        claude.messages.create(**request())
        eventually(lambda: len(ticks) > 2)
    assert ticks[0] == pytest.approx(time.time(), abs=PATIENCE)


def test_an_outputs_own_calls_are_not_observed_and_it_may_flush(claude, simulator):
    class Chatty(Collector):
        def write(self, results):
            super().write(results)
            if results:
                thread = threading.Thread(target=lambda: claude.messages.create(**request()))
                thread.start()
                thread.join()
                claude.messages.create(**request())
                otelctx.flush()

    with diverted([output := Chatty()]):
        claude.messages.create(**request())
        otelctx.flush()
    assert (len(simulator.requests), len(output.calls)) == (3, 1)


IMAGE = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(bytes(2**20)).decode()}
IMAGES = [{"type": "image", "source": IMAGE}] * 22
AWKWARD = {
    "30 MB of images": json.dumps(request(messages=[{"role": "user", "content": IMAGES}])),
    "deep nesting": json.dumps(request())[:-1] + ', "tools": [{"input_schema": ' + "[" * 10**5 + "]" * 10**5 + "}]}",
    "lone surrogates": json.dumps(request("\ud800") | {"model": "m\udfff", "tools": [{"name": "\ud800"}]}),
    "wrong types": json.dumps({"model": 7, "system": 1.5, "tools": "all", "messages": [None, {"content": {}}]}),
    "not JSON": "To=1&Body=hello",
}


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_request_is_analysed_or_counted(server, name):
    with diverted([output := Collector(), Store(None)]):
        assert httpx2.post(server.url + "/v1/messages", content=AWKWARD[name], verify=False).status_code == 200
    assert server.bodies == [AWKWARD[name].encode()]
    assert (len(output.calls), output.counts) in [(1, {}), (0, {"unreadable": 1})]
    assert output.calls or name != "30 MB of images"


@pytest.mark.parametrize(
    ("body", "reply"),
    [
        (bytes(1001), Canned([b"{}"])),
        (b"{}", Canned([bytes(600)] * 2)),
        (b"{}", Canned([gzip.compress(bytes(1001))], {"content-encoding": "gzip"})),
    ],
    ids=["request", "response", "once decompressed"],
)
def test_a_body_past_the_limit_passes_through_and_is_counted(server, body, reply):
    server.replies = [reply]
    with diverted([output := Collector()], max_body_bytes=1000):
        response = httpx2.post(server.url + "/v1/messages", content=body, verify=False)
    assert (server.bodies, response.num_bytes_downloaded) == ([body], len(reply.body))
    assert (output.calls, output.counts) == ([], {"oversized": 1})


@pytest.mark.parametrize("fault", ["corrupt", "newer", "no folder", "locked"])
def test_a_bad_store_is_left_alone_and_said_once(claude, tmp_path, caplog, monkeypatch, fault):
    monkeypatch.setattr("otelctx.storage.sqlite.database.PATIENCE", 0.1)
    path = tmp_path / "otelctx.db"
    with diverted([Store(path)]):
        claude.messages.create(**request())
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        if fault == "newer":
            db.execute("PRAGMA user_version = 9999")
        elif fault == "corrupt":
            path.write_bytes(os.urandom(9999))
        elif fault == "locked":
            db.execute("BEGIN IMMEDIATE")
        before = None if fault == "locked" else path.read_bytes()
        with diverted([Store(path / "db" if fault == "no folder" else path), output := Collector()], strict=False):
            for hour in "12":
                claude.messages.create(**request(f"It is {hour}:00. {MANUAL}"))
                otelctx.flush()
        assert before is None or path.read_bytes() == before
    assert (output.causes[1], output.counts) == ("system_changed", {"unstored": 2})
    assert caplog.text.count("not being stored") == 1


def test_instrument_applies_after_observe_and_observe_keeps_it(claude, tmp_path):
    otelctx.observe(claude)
    otelctx.instrument(db=tmp_path / "chosen.db")
    otelctx.observe(lambda: claude.messages.create(**request()))()
    otelctx.uninstrument()
    claude.messages.create(**request())
    assert [path.name for path in tmp_path.glob("*.db")] == ["chosen.db"]
    (tmp_path / "chosen.db").rename(tmp_path / "otelctx.db")
    assert len(report()["calls"]) == 1


def test_a_bad_argument_is_refused_and_changes_nothing(claude, found):
    with pytest.raises(ValueError, match="windw"):
        otelctx.instrument(windw=9)
    claude.messages.create(**request())
    eventually(lambda: found.calls)


def test_a_bad_variable_is_ignored_and_the_others_hold(claude, tmp_path, monkeypatch, caplog):
    agent = otelctx.observe(lambda: claude.messages.create(**request()))
    for name, value in {"WINDOW": "big", "MODELS": "{", "DB": str(tmp_path / "late.db")}.items():
        monkeypatch.setenv(f"OTELCTX_{name}", value)
    agent()
    otelctx.flush()
    assert [path.name for path in tmp_path.glob("*.db")] == ["late.db"]
    assert (caplog.text.count("ignoring OTELCTX_WINDOW"), caplog.text.count("ignoring OTELCTX_MODELS")) == (1, 1)


def test_a_diversion_holds_whatever_the_agent_does_and_then_ends(claude, found, tmp_path):
    with diverted([inner := Collector()]):
        otelctx.instrument(window=50_000)
        claude.messages.create(**request())
        otelctx.uninstrument()
        otelctx.observe(claude).messages.create(**request())
    claude.messages.create(**request())
    otelctx.flush()
    assert (len(inner.calls), len(found.calls), list(tmp_path.glob("*.db"))) == (2, 1, [])
    assert inner.calls[0].context.lines.window == 50_000


@pytest.mark.parametrize("when", ["at a flush", "after a while"])
def test_an_agent_that_makes_no_visible_call_is_mentioned_once(monkeypatch, caplog, when):
    agent = otelctx.observe(lambda: None, agent="quiet")
    agent()
    assert caplog.text == ""
    monkeypatch.setattr(session, "SILENCE_SECONDS", 0)
    for _ in range(2):
        otelctx.flush() if when == "at a flush" else agent()
    assert caplog.text.count("'quiet' ran, but no model call was seen") == 1


def test_a_helper_that_runs_before_the_first_call_is_not_mentioned(claude, found, caplog):
    otelctx.observe(lambda: None)()
    claude.messages.create(**request())
    otelctx.flush()
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("pauses", "stays_open"),
    [([], 1), ([0.1] * 5, 1), ([5, 2, 2], 10), ([30], 60), ([31], 1), ([5] + [2] * 7, 10), ([5] + [2] * 8, 4)],
)
def test_the_store_stays_open_until_the_next_call_is_overdue(pauses, stays_open):
    pace = worker.Pace()
    assert [pace.idle_at(now) - now for now in accumulate(pauses, initial=100)][-1] == pytest.approx(stays_open)
