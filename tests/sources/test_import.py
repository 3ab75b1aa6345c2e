import json
import os
import pty
import re
import signal
import subprocess
import time
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from otelctx.settings import Settings, load
from otelctx.simulator import Provider
from otelctx.sources import BadInput, FileImport, analyse, importing, jsonl
from otelctx.sources.files import find
from otelctx.storage import Store, queries
from tests.support.commands import OTELCTX, otelctx, report
from tests.support.receivers import Collector, Inbox, until
from tests.support.transcripts import Session

CANARY = "canary-7f3a91"


@pytest.fixture
def project(scratch_home):
    return scratch_home / ".claude" / "projects" / "-home-dev-shop"


def eventful(id="session-1", **options):
    """Ten calls and one compaction. The cache expires once, and once misses for a reason that only the server gives."""
    session = Session(id, **options)
    session.user()
    session.tool(outputs=[1, 200])
    session.reply()
    mark = session.mark()
    session.turn("x" * 40_000)
    session.rewind(mark)
    session.turn()
    agent = session.subagent(f"{id} helper")
    agent.user()
    agent.tool(outputs=[1, 90])
    agent.reply()
    session.nest(agent, "a1")
    session.clock += 900
    session.turn("x" * 200_000, read=0)
    session.compact()
    session.tool()
    session.reply(read=0, diagnostics={"cache_miss_reason": {"type": "tools_changed"}})
    session.turn()
    return session


def recording(*systems):
    provider, lines = Provider(default=f"Reply {CANARY}", seed=1), []
    for turn, system in enumerate(systems):
        block = {"type": "text", "text": f"{system} {'Be careful. ' * 2000}", "cache_control": {"type": "ephemeral"}}
        messages = [{"role": "user", "content": f"Question {CANARY}"}]
        messages += [{"role": "assistant", "content": f"Reply {CANARY}"}, {"role": "user", "content": "More"}] * turn
        request = {"model": "claude-sonnet-4-5", "max_tokens": 9, "system": [block], "messages": messages}
        line = {
            "url": f"https://user:{CANARY}@api.anthropic.com/v1/messages?key={CANARY}",
            "request_headers": {"x-api-key": CANARY},
            "request": request,
            "status": 200,
            "response": provider.handle("/v1/messages", json.dumps(request).encode()).data,
        }
        lines.append(json.dumps(line).encode() + b"\n")
    return lines


SAMPLES = {"transcript": eventful().bytes(), "recording": b"".join(recording(*"aabb"))}


def imported(store, *paths):
    return FileImport(Settings(), store, resume=True).read(find(paths))


def contents(store):
    with store.reading() as db:
        calls = {
            it.response_id: (it.line, it.usage, it.cache_break and it.cache_break.cause) for it in queries.calls(db)
        }
        return calls, len(queries.compactions(db, limit=None))


def whole(*paths):
    analyse(paths, Settings(), store := Store(None))
    return contents(store)


def test_import_finds_claude_codes_folder_and_ends_with_the_top_problems(project):
    path = eventful().save(project / "session-1.jsonl")
    before = path.read_bytes(), path.stat().st_mtime_ns

    shown = otelctx("import").stdout
    assert "Imported 10 new calls from 1 file" in shown
    assert all(word in shown for word in ("ttl_expired", "server's verdict", "tools_changed", "otelctx run"))
    first = report()
    assert {call["agent"] for call in first["calls"]} == {"shop"}
    wasted = [
        (it["break"]["cause"], it["server_reason"])
        for it in first["calls"]
        if it["break"] and not it["break"]["expected"]
    ]
    assert wasted == [("ttl_expired", None), ("tools_changed", "tools_changed")]
    assert len(first["compactions"]) == 1

    assert "Imported 0 new calls from 0 files (1 file unchanged)" in otelctx("import", CLAUDE_CONFIG_DIR="").stdout
    assert report() == first
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before


def test_a_terminal_gets_a_progress_bar(project):
    eventful().save(project / "session-1.jsonl")
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([*OTELCTX, "import"], stdout=subprocess.DEVNULL, stderr=terminal, env=environment):
        os.close(terminal)
        drawn = b""
        with suppress(OSError):
            while more := os.read(screen, 4096):
                drawn += more
    os.close(screen)
    assert b"Importing" in drawn


def test_with_nothing_to_import_it_says_where_it_looked(project):
    said = otelctx("import", status=2).stderr
    assert (str(project.parent) in said, said.count("\n")) == (True, 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"\n", "empty"),
        (b"name,tokens\na,1\n", "not in a known format .* reads recordings, .*HAR files"),
        (b'{"type": "span"}\n', "without the fields"),
        ('{"url": "u", "request": {}}\n'.encode("utf-16"), "UTF-8"),
        (b'{"url": "u", "request": {}}\r' * 2, "carriage return"),
        (b'{"url": "https://h/v1/messages", "request": {}, "time": "1/2/26"}\n', r"line 1 \(its time is not ISO 8601"),
    ],
)
def test_an_unusable_file_is_refused_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "input.jsonl"
    if content:
        path.write_bytes(content)
    for read in (whole, lambda path: imported(Store(None), path)):
        with pytest.raises(BadInput, match=rf"input\.jsonl: .*{cause}"):
            read(path)


def test_an_endless_line_is_refused_at_the_limit():
    with pytest.raises(BadInput, match="longer than 1,000 bytes"):
        analyse([Path("/dev/zero")], Settings(max_body_bytes=1_000), Store(None))


def test_damaged_lines_are_skipped_counted_and_named(tmp_path):
    first, second = recording("Monday", "Tuesday")
    other = b'{"url": "https://api.anthropic.com/v1/files", "request": {}}\n'
    not_a_call = b'{"url": "https://api.anthropic.com/v1/messages", "request": [1]}\n'
    too_long = b"x" * 100_000 + b"\n"
    (path := tmp_path / "saved.txt").write_bytes(first[:90] + b"\n" + first + other + not_a_call + too_long + second)
    done = otelctx("report", path, "--json", OTELCTX_MAX_BODY_BYTES="50000")
    found = json.loads(done.stdout)
    assert ([call["line"] for call in found["calls"]], found["damaged_lines"]) == ([2, 6], 3)
    assert found["calls"][1]["break"]["cause"] == "system_changed"
    assert all(f"line {number} (" in done.stderr for number in (1, 4, 5))


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_file_as_windows_saves_it_reads_the_same(tmp_path, kind):
    content = SAMPLES[kind]
    (clean := tmp_path / "clean").write_bytes(content)
    (saved := tmp_path / "saved").write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n") + b"\r\n  \r\n")
    assert whole(saved) == whole(clean)


@pytest.mark.parametrize("spelling", [rb"\1\2.0", rb'\1"\2"'])
def test_counts_that_a_pipeline_has_rewritten_read_the_same(tmp_path, spelling):
    (clean := tmp_path / "clean").write_bytes(SAMPLES["transcript"])
    (saved := tmp_path / "saved").write_bytes(re.sub(rb'(okens": ?)(\d+)', spelling, SAMPLES["transcript"]))
    assert saved.read_bytes() != clean.read_bytes()
    assert whole(saved) == whole(clean)


def test_a_pipe_can_be_read():
    done = otelctx("report", "/dev/stdin", "--json", input=eventful().bytes().decode())
    assert len(json.loads(done.stdout)["calls"]) == 10


def test_a_folder_may_hold_anything(project, caplog):
    eventful().save(project / "session-1.jsonl")
    (project / "calls.ndjson").write_bytes(b"".join(recording("a", "a")))
    (project / "journal.jsonl").write_text('{"step": 1}\n')
    (project / "empty.jsonl").touch()
    (project / "gone.jsonl").symlink_to("nowhere")
    os.mkfifo(project / "pipe.jsonl")
    tally = analyse([project, project / "session-1.jsonl"], Settings(), Store(None))
    assert (tally.files, tally.calls, tally.repeats) == (2, 12, 0)
    assert "Passed over 1 file" in caplog.text


@pytest.mark.parametrize("order", [(1, 2), (2, 1)], ids=["original first", "fork first"])
def test_a_fork_repeats_nothing(project, order):
    original = eventful()
    fork = original.fork("session-2")
    new = [original.turn(), fork.turn(), fork.turn(read=0)]
    for session, modified in zip((original, fork), order, strict=True):
        os.utime(session.save(project / f"{session.name}.jsonl"), (modified, modified))
    calls, compactions = whole(project)
    assert (len(calls), compactions) == (13, 1)
    assert [calls[id][2] for id in new] == [None, None, "unknown"]


def test_a_fork_that_starts_at_a_boundary_repeats_no_compaction(project):
    original, store = eventful(), Store(None)
    original.turn("x" * 200_000)
    original.compact()
    imported(store, original.save(project / "session-1.jsonl"))
    fork = original.fork("session-2")
    fork.records = fork.records[-2:]
    id = fork.turn()
    imported(store, fork.save(project / "session-2.jsonl"))
    calls, compactions = contents(store)
    assert (compactions, calls[id][2] in (None, "compaction")) == (2, True)


def test_a_subagent_in_its_own_file_and_in_progress_records_counts_once(project):
    session = Session()
    session.turn()
    agent = session.subagent("helper", agentId="a1", cwd="/home/dev/shop/src")
    agent.user()
    id = agent.tool(outputs=[1, 1])
    session.nest(agent, "a1")
    session.save(project / "session-1.jsonl")
    agent.records[-2]["message"]["usage"]["output_tokens"] = 400
    agent.reply()
    agent.save(project / "session-1" / "subagents" / "agent-a1.jsonl")
    main, first, second = report(project)["calls"]
    assert (first["response_id"], first["output_tokens"], second["parent"]) == (id, 400, first["id"])
    assert main["thread"] != first["thread"] == second["thread"]
    assert {(it["agent"], it["conversation"]) for it in (main, first, second)} == {("shop", "session-1")}


@settings(derandomize=True, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
@pytest.mark.parametrize("kind", SAMPLES)
def test_a_file_imported_as_it_grows_gives_the_same_as_all_at_once(tmp_path, kind, data):
    content = SAMPLES[kind]
    ends = list(accumulate(map(len, content.splitlines(keepends=True))))
    cut = st.builds(lambda end, short: max(end - short, 1), st.sampled_from(ends), st.sampled_from([0, 0, 1, 2, 99]))
    path, store = tmp_path / "growing.jsonl", Store(None)
    for end in [*sorted(data.draw(st.sets(cut, min_size=1, max_size=8))), len(content)]:
        path.write_bytes(content[:end])
        assert imported(store, path).damaged == 0
    assert contents(store) == whole(path)


def test_only_what_is_new_is_read(project):
    session, store = eventful(), Store(None)
    imported(store, path := session.save(project / "session-1.jsonl"))
    session.turn()
    content = session.bytes()
    path.write_bytes(content[:9_000] + b"\0" + content[9_001:] + b'{"type": "assi')  # it would notice, if it looked
    tally = imported(store, path)
    assert (tally.calls, tally.repeats, tally.damaged, tally.waiting) == (1, 0, 0, 1)


@pytest.mark.parametrize("turns", [1, 2, 9], ids=["shorter", "as long", "longer"])
def test_a_replaced_file_is_read_from_its_start(project, turns):
    store = Store(None)
    for id, count in (("session-1", 2), ("session-2", turns)):
        session = Session(id)
        for _ in range(count):
            session.turn()
        os.utime(path := session.save(project / "session.jsonl"), ns=(0, int(id[-1])))
        assert imported(store, path).calls == count


def test_small_batches_change_nothing(project, monkeypatch):
    for number in range(3):
        eventful(f"session-{number}").save(project / f"{number}.jsonl")
    (project / "calls.jsonl").write_bytes(b"".join(recording("a", "b")))
    expected = whole(project)
    monkeypatch.setattr(jsonl, "BATCH_BYTES", 1)
    monkeypatch.setattr(importing, "CALLS_PER_COMMIT", 1)
    assert whole(project) == expected


def test_a_kill_half_way_loses_and_doubles_nothing(project):
    for number in range(30):
        session = Session(f"session-{number}")
        session.user()
        for _ in range(400):
            session.tool(result="x" * 2_000)
        session.save(project / f"{number}.jsonl")

    def stored():
        with Store(load().db_path).reading() as db:
            return queries.overview(db).totals

    with subprocess.Popen([*OTELCTX, "import"], stdout=subprocess.PIPE) as process:
        while process.poll() is None and not stored().calls:
            pass
        process.kill()
        process.stdout.read()  # until the processes that it started have gone too
    before = stored().calls
    assert 0 < before < 12_000
    assert f"Imported {12_000 - before:,} new calls" in otelctx("import").stdout
    assert (stored().calls, stored().waste.breaks) == (12_000, 0)


def test_watch_raises_alerts_for_new_activity_only_and_leaks_no_text(project, tmp_path):
    old = Session("old")
    old.user()
    old.thrash()
    old.save(project / "old.jsonl")
    live = Session("live", start=time.time() - 100)
    live.turn(CANARY)
    path, written = live.save(project / "live.jsonl"), len(live.bytes())
    live.user(CANARY)
    live.tool("Bash", CANARY, {"command": CANARY})
    live.synthetic(CANARY, error=True)
    live.add("attachment", attachment={"type": "file", "content": CANARY})
    live.thrash()
    live.compact(CANARY)

    with Inbox() as webhook, Collector() as collector:
        environment = os.environ | collector.variables | {"OTELCTX_WEBHOOK": webhook.url}
        pipe = subprocess.PIPE
        with subprocess.Popen([*OTELCTX, "import", "--watch"], env=environment, stdout=pipe, stderr=pipe) as process:
            try:
                next(line for line in process.stdout if line.startswith(b"Watching"))
                with path.open("ab") as file:
                    file.write(live.bytes()[written:] + f'{{"type": "user", {CANARY}\n'.encode())
                (project / "calls.jsonl").write_bytes(b"".join(recording(f"{CANARY} 1", f"{CANARY} 2")))
                until(lambda: webhook.json() and len(report()["calls"]) == 22)
            finally:
                process.send_signal(signal.SIGTERM)
            logged = process.communicate(timeout=60)[1].decode()
        assert process.returncode == 0
        (message,) = webhook.json()
        assert (message["alert"]["state"], "Conversation: live" in message["text"]) == ("firing", True)
        assert logged.count("alert firing") == 1
        assert (len(collector.events("otelctx.alert")), len(collector.spans())) == (1, 12)
        kept = [file.read_bytes() for file in tmp_path.glob("otelctx.db*")]
        assert CANARY not in repr([kept, logged, message, collector.bodies()])
