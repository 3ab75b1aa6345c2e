"""The logs of Codex, Gemini CLI and OpenCode. tests/agents checks the real programs' logs against the proxy."""

import json
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from otelctx.faults import Faults
from otelctx.ingest import Ingest
from otelctx.records.exchange import Exchange, Origin
from otelctx.settings import Settings
from otelctx.sources import BadInput
from otelctx.sources.opencode.database import connect
from otelctx.storage import Store, queries
from tests.sources.found import bills, data, found_in, imported, waste
from tests.support.commands import OTELCTX, otelctx, report
from tests.support.logs import HEAD, START, Codex, Gemini, OpenCode
from tests.support.mutations import mutated
from tests.support.receivers import Inbox, until
from tests.support.transcripts import Session

CANARY = "zqcanary"
LOGS = {"codex": Codex, "codex with ids": partial(Codex, ids=True), "gemini": Gemini, "opencode": OpenCode}
each_agent = pytest.mark.parametrize("new_log", LOGS.values(), ids=LOGS)


def turn(log, read=None):
    """Two calls."""
    log.user()
    log.tool(read=read)
    log.reply()
    return log


def thrash(log):
    log.user()
    for _ in range(4):
        log.tool(400_000)
        log.tool(100)
        log.compact()
    log.reply()
    return log


@each_agent
def test_each_call_counts_once_and_a_working_cache_is_clear(new_log, scratch_home):
    found = found_in(turn(turn(new_log())).save(scratch_home))
    assert bills(found) == [(12_000, 0, 50), (14_050, 12_000, 50), (14_100, 14_050, 50), (16_150, 14_100, 50)]
    assert all(call["cost_usd"] for call in found["calls"])
    assert (found["problems"], found["compactions"], found["damaged"]) == ([], [], 0)


@each_agent
def test_a_long_pause_and_another_model_are_causes(new_log, scratch_home):
    log = turn(new_log())
    log.clock += 30 * 3600
    turn(log, read=0).model = log.other_model
    found = found_in(turn(log, read=0).save(scratch_home))
    # Google publishes no lifetime for its implicit cache, so there a pause is only a lead.
    cause, trigger = ("unknown", "pause") if new_log is Gemini else ("ttl_expired", None)
    assert (waste(found), waste(found, "trigger")) == ({2: cause, 4: "model_changed"}, {2: trigger, 4: None})


@each_agent
def test_one_compaction_is_no_fault(new_log, scratch_home):
    log = turn(turn(new_log()))
    log.compact()
    found = found_in(turn(log).save(scratch_home))
    assert [(it["pre_tokens"], it["post_tokens"]) for it in found["compactions"]] == [(16_150, 13_000)]
    assert (waste(found), found["alerts"]) == ({}, [])


@each_agent
def test_thrash_names_the_tool_that_refills_the_window(new_log, scratch_home):
    found = found_in(thrash(new_log()).save(scratch_home))
    assert len(found["compactions"]) == 4
    assert [(it["reason"], it["culprit"]) for it in found["alerts"]] == [("refill", "results of read")]


@pytest.mark.parametrize("new_log", [*LOGS.values(), Session], ids=[*LOGS, "claude code"])
@pytest.mark.parametrize(("same", "reasons"), [(8, ["no_progress"]), (2, [])])
def test_what_is_read_again_after_each_compaction(new_log, same, reasons, scratch_home):
    log = new_log()
    log.user()
    for cycle in range(3):
        for number in range(8):
            log.text = f"Module {number if number < same else (cycle, number)}."
            log.tool("read", log.text.ljust(8_000), {"path": log.text}) if new_log is Session else log.tool()
        log.reply()
        log.compact()
    log.reply()
    found = found_in(log.save(scratch_home / "session.jsonl" if new_log is Session else scratch_home))
    assert [it["reason"] for it in found["alerts"]] == reasons
    again = {"read": pytest.approx(same * 2_000, rel=0.05)}
    assert [it["refetched"] for it in found["compactions"]] == [again, again, {}]


@each_agent
def test_a_log_that_is_imported_as_it_grows_gives_the_same(new_log, scratch_home):
    log, store = turn(new_log()), Store(None)
    log.compact()
    records = turn(turn(log), read=0).records
    for end in range(1, len(records) + 1):
        log.records = records[:end]
        path = log.save(scratch_home)
        imported(store)
    whole, pieces = found_in(path), data(store)
    assert (bills(pieces), waste(pieces), len(pieces["compactions"])) == (bills(whole), waste(whole), 1)
    assert waste(whole)


@each_agent
def test_a_session_has_a_label_and_no_text_is_kept(new_log, scratch_home, tmp_path):
    log = turn(new_log(text=CANARY))
    log.compact()
    turn(turn(log), read=0).save(scratch_home)
    store = Store(tmp_path / "kept.db")
    imported(store)
    with store.reading() as db:
        (session,) = queries.conversations(db, search="SHOP")
        assert queries.conversations(db, search="garden") == []
    assert (session.session.program, session.session.project) == (log.program, "shop")
    assert (session.session.branch, session.releases) == (log.branch, [log.version] if log.version else [])
    assert START < session.first < START + 10
    assert CANARY not in repr([path.read_bytes() for path in tmp_path.glob("kept.db*")])


def test_labels_and_miss_rates_on_each_engine(new_store, scratch_home):
    log = turn(Codex())
    for read in 0, None:
        log.add("event_msg", type="turn_aborted")
        turn(log, read).save(scratch_home)
    imported(store := new_store())
    store.close()
    with store.reading() as db:
        assert [it.session.branch for it in queries.conversations(db, search="main")] == ["main"]
        assert [(it.trigger_rate.misses, it.trigger_rate.calls) for it in queries.problems(db)] == [(1, 2)]


@pytest.mark.parametrize("first", ["log", "proxy"])
@pytest.mark.parametrize(("sent", "calls"), [(-1, 1), (-90, 2), (90, 2)])
def test_the_proxys_call_and_the_logs_are_one_if_their_counts_and_times_agree(first, sent, calls, scratch_home):
    def proxy():
        usage = {"input_tokens": HEAD, "input_tokens_details": {"cached_tokens": 0}, "output_tokens": 50}
        request = {"model": log.model, "input": "Go on."}
        response = {"id": "resp_1", "object": "response", "output": [], "usage": usage}
        bodies = {"request": json.dumps(request).encode(), "response": json.dumps(response).encode()}
        ingest = Ingest(Settings(), [store], Faults(strict=True))
        seen = {"status": 200, "started": minute + sent, "origin": Origin(via="proxy")}
        ingest.add(Exchange("https://api.openai.com/v1/responses", **bodies, **seen))
        ingest.commit({})

    log, store, minute = Codex(), Store(None), START // 60 * 60 + 120
    log.clock = minute - 2.9  # so the prompt is logged just after the minute
    log.user()
    log.reply()
    log.save(scratch_home)
    for step in [proxy, partial(imported, store)][:: 1 if first == "proxy" else -1]:
        step()
    found = data(store)["calls"]
    assert [call["prompt_tokens"] for call in found] == [HEAD] * calls
    assert sum(call["request_seen"] for call in found) == 1


def test_import_finds_every_agents_logs_and_says_so(scratch_home):
    for number, new_log in enumerate([Codex, Codex, Gemini, OpenCode]):
        turn(turn(new_log(start=START + 100 * number)), read=0).save(scratch_home)
    (session := Session()).turn()
    session.save(scratch_home / ".claude/projects/-home-dev-shop/session-1.jsonl")
    said = " ".join(otelctx("import").stdout.split())
    assert said.startswith(
        "Read 1 Claude Code transcript, 2 Codex rollouts, 1 Gemini CLI session, 1 OpenCode store. Imported 17 new calls"
    )
    assert "Session shop on main, started 2026-05-2" in said and " in Codex 0.118.0 " in said


@pytest.mark.parametrize(
    ("new_log", "variable", "folder"),
    [(Codex, "CODEX_HOME", ".codex"), (Gemini, "GEMINI_CLI_HOME", ""), (OpenCode, "XDG_DATA_HOME", ".local/share")],
)
def test_the_agents_own_variable_moves_its_folder(new_log, variable, folder, tmp_path, monkeypatch):
    turn(new_log()).save(tmp_path / "elsewhere")
    monkeypatch.setenv(variable, str(tmp_path / "elsewhere" / folder))
    assert imported(Store(None)).calls == 2


def test_watch_follows_agents_that_start_after_it(scratch_home):
    with Inbox() as webhook, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTELCTX_WEBHOOK", webhook.url)
        with subprocess.Popen([*OTELCTX, "import", "--watch"], stdout=subprocess.PIPE, text=True) as process:
            try:
                next(line for line in process.stdout if line.startswith("Watching"))
                for number, new_log in enumerate([Codex, Gemini, OpenCode]):
                    thrash(new_log(start=time.time() - 100 - number)).save(scratch_home)
                until(lambda: len(webhook.json()) >= 3)
            finally:
                process.send_signal(signal.SIGTERM)
    for agent in "codex/shop", "gemini/shop", "opencode/shop":
        assert any(agent in post["text"] for post in webhook.json())
    assert len(report()["calls"]) == 9 + 9 + 13


@pytest.mark.parametrize("new_log", [Codex, Gemini, OpenCode])
@settings(max_examples=30, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_a_spoilt_record_costs_no_earlier_call(new_log, data, tmp_path):
    log = turn(new_log())
    sound = len(log.records)
    log.compact()
    lines = turn(log).bytes().splitlines()
    at = data.draw(st.integers(sound, len(lines) - 1))
    lines[at] = data.draw(mutated(log.records[at]))
    if new_log is OpenCode:
        lines = [b'{"info": %s, "messages": [%s]}' % (json.dumps(log.info).encode(), b",".join(lines))]
    (path := tmp_path / "input").write_bytes(b"\n".join(lines))
    try:
        assert {(12_000, 0, 50), (14_050, 12_000, 50)} <= set(bills(found_in(path)))
    except BadInput:
        assert new_log is OpenCode  # whose export is one document


# Codex


@pytest.mark.parametrize("ids", [False, True])
def test_a_codex_fork_adds_only_its_own_calls(ids, scratch_home):
    parent = turn(Codex(ids))
    parent.compact()
    fork = turn(turn(parent).fork(), read=0)
    alone = found_in(fork.save(scratch_home))
    parent.save(scratch_home)
    both = found_in(scratch_home)
    assert (len(alone["calls"]), len(alone["compactions"])) == (2, 0)
    assert (len(both["calls"]), len(both["compactions"]), waste(both, "trigger")) == (6, 1, {4: "fork"})


def test_a_codex_subagent_is_a_thread_of_its_parents_conversation(scratch_home):
    parent = turn(Codex())
    turn(parent.fork(source={"subagent": {"thread_spawn": {"parent_thread_id": parent.id}}})).save(scratch_home)
    parent.save(scratch_home)
    calls = found_in(scratch_home)["calls"]
    assert ([call["conversation"] for call in calls], len({call["thread"] for call in calls})) == ([parent.id] * 4, 2)


def test_a_codex_resume_may_lower_the_total_and_begin_to_log_ids(scratch_home):
    log = turn(Codex())
    log.total, log.ids, log.version = 0, True, "0.177.4"
    log.header()
    found = found_in(turn(log, read=0).save(scratch_home))
    assert (len(found["calls"]), waste(found, "trigger")) == (4, {2: "version"})


def test_two_codex_records_on_one_line_are_both_read(scratch_home):
    path = turn(Codex()).save(scratch_home)
    expected = bills(found_in(path))
    path.write_bytes(path.read_bytes().replace(b"\n", b"").replace(b'{"timestamp"', b'\n{"timestamp"', 2))
    assert bills(found_in(path)) == expected


@pytest.mark.parametrize(("before", "cause"), [("low", "params_changed"), (None, "ttl_expired")])
def test_an_effort_that_was_logged_before_and_after_outranks_a_pause(before, cause, scratch_home):
    log = Codex()
    log.effort = before
    turn(log).effort = "high"
    log.clock += 3600
    assert waste(found_in(turn(log, read=0).save(scratch_home))) == {2: cause}


def test_codex_compacts_at_its_own_share_of_its_own_window(scratch_home):
    lines = found_in(turn(Codex()).save(scratch_home))["calls"][-1]["context"]["lines"]
    assert (lines["window"], lines["compact"], lines["source"]) == (258_400, 244_800, "agent")


# Gemini CLI


def test_a_gemini_document_and_the_lines_that_resume_it_count_once(scratch_home):
    log = turn(Gemini())
    (old := log.save(scratch_home).with_suffix(".json")).write_text(log.document())
    assert bills(found_in(old)) == [(12_000, 0, 50), (14_050, 12_000, 50)]
    log.records.append({"$set": {"sessionId": log.id}})
    turn(log, read=0).save(scratch_home)
    found = found_in(scratch_home)
    assert (len(found["calls"]), waste(found, "trigger")) == (4, {2: "resume"})


def test_gemini_compacts_at_half_its_window_unless_it_has_gone_past_that(scratch_home):
    log = turn(Gemini())
    log.pending = 600_000
    *_, early, late = [it["context"]["lines"] for it in found_in(turn(log).save(scratch_home))["calls"][:3]]
    assert (early["compact"], late["source"]) == (early["window"] // 2, "model")


def test_a_gemini_subagent_is_a_thread_of_its_parents_conversation(scratch_home):
    parent = turn(Gemini())
    for log in parent, turn(Gemini(parent, start=parent.clock)):
        log.save(scratch_home)
    imported(store := Store(None))
    calls = data(store)["calls"]
    assert ([call["conversation"] for call in calls], len({call["thread"] for call in calls})) == ([parent.id] * 4, 2)


def test_calls_that_gemini_rewinds_were_paid_for_and_are_not_the_parent(scratch_home):
    log = turn(Gemini())
    sizes, first = (log.cached, log.pending), log.user()
    log.tool(80_000)
    log.reply()
    log.records.append({"$rewindTo": first["id"]})
    log.cached, log.pending = sizes
    calls = found_in(turn(log).save(scratch_home))["calls"]
    assert (len(calls), calls[4]["parent"], calls[4]["break"]) == (6, calls[1]["id"], None)


def test_an_older_gemini_compression_is_a_blank_notice_and_a_smaller_prompt(scratch_home):
    log = turn(Gemini())
    log.add("info", content="")
    turn(log).add("info", content="")
    log.emptied()
    assert [it["pre_tokens"] for it in found_in(turn(log).save(scratch_home))["compactions"]] == [16_150]


# OpenCode


def test_opencodes_three_layouts_hold_the_same_calls(scratch_home):
    log = turn(OpenCode())
    log.compact()
    expected = bills(found_in(turn(log).save(scratch_home)))
    (export := scratch_home / "export.json").write_text(log.export())
    log.save_files(scratch_home)
    for path in export, scratch_home / ".local/share/opencode/storage", scratch_home:
        found = found_in(path)
        assert (bills(found), len(found["compactions"])) == (expected, 1)


def test_a_result_in_opencodes_kept_tail_is_not_fetched_again(scratch_home):
    log = OpenCode()
    log.user()
    for log.text in "abc":
        log.tool()
    *_, (tail, _, _), _ = log.rows()
    log.compact()
    log.records[-2]["parts"][0]["tail_start_id"] = tail
    for log.text in "cba":
        log.tool()
    log.reply()
    [found] = found_in(log.save(scratch_home))["compactions"]
    assert found["refetched"] == {"read": pytest.approx(2_000, rel=0.05)}


def test_an_opencode_fork_and_subagent_add_only_their_own_calls(scratch_home):
    parent = turn(OpenCode())
    parent.compact()
    fork = turn(turn(parent).fork(), read=0)
    for log in parent, fork, turn(OpenCode(parent, start=fork.clock)):
        path = log.save(scratch_home)
    found = found_in(path)
    assert [call["conversation"] for call in found["calls"]] == [parent.id] * 5 + [fork.id] * 2 + [parent.id] * 2
    assert (len(found["compactions"]), waste(found, "trigger")) == (1, {5: "fork"})


def test_an_opencode_summary_that_fails_is_a_failed_compaction_and_one_that_is_aborted_is_none(scratch_home):
    log = turn(OpenCode())
    for error in "MessageAbortedError", "APIError":
        log.add("user", {"type": "compaction", "auto": True})
        log.add("assistant", summary=True, error={"name": error})
    assert [it["failed"] for it in found_in(log.save(scratch_home))["compactions"]] == [True]


def test_a_gateways_call_costs_what_opencode_says(scratch_home):
    log = OpenCode()
    log.provider, log.model = "corporate", "house-model"
    log.reply(cost=0.25)
    assert found_in(log.save(scratch_home))["totals"]["cost_usd"] == 0.25


def test_opencodes_database_is_left_as_it_was(scratch_home):
    path = turn(OpenCode()).save(scratch_home)
    before = path.read_bytes()
    assert imported(Store(None)).calls == 2
    assert ([*path.parent.iterdir()], path.read_bytes()) == ([path], before)


def test_a_running_opencode_is_followed_through_its_write_ahead_log(scratch_home):
    log, store = turn(OpenCode()), Store(None)
    with closing(log.connect(scratch_home)):
        for calls in 2, 4:
            log.save(scratch_home)
            imported(store)
            assert len(data(store)["calls"]) == calls
            turn(log)


def test_opencodes_credentials_cannot_be_read_even_through_a_view(scratch_home):
    log = turn(OpenCode())
    path = log.save(scratch_home)
    with closing(connect(path)) as db:
        for statement in "SELECT value FROM credential", "DELETE FROM part":
            with pytest.raises(sqlite3.DatabaseError, match=r"prohibited|not authorized"):
                db.execute(statement)
    with closing(log.connect(scratch_home)) as db:
        view = "SELECT '' AS id, '' AS message_id, '' AS session_id, value AS data FROM credential"
        db.executescript(f"DROP TABLE part; CREATE VIEW part AS {view}")
    with pytest.raises(BadInput, match=r"not readable as OpenCode's database .*prohibited"):
        found_in(path)
