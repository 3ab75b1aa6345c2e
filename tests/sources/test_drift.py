"""An agent's format has moved: the import says so, with numbers."""

import json
import re
from contextlib import closing

import pytest
import zstandard
from msgspec.structs import replace

from otelctx.sources import BadInput, registry
from otelctx.storage import Store
from tests.sources.found import bills, found_in, imported
from tests.support.commands import otelctx
from tests.support.logs import Codex, Gemini, OpenCode
from tests.support.needs import ROOT
from tests.support.transcripts import Session

CI = ROOT / ".ci/run"


def logged(new_log, home, **fields):
    """A log of three calls."""
    if new_log is Session:
        session = Session()
        for _ in range(3):
            session.turn()
        for record in session.records:
            record.update(fields)
        return session.save(home / ".claude/projects/shop/session-1.jsonl")
    log = type("Changed", (new_log,), fields)()
    for _ in range(3):
        log.user()
        log.reply()
    return log.save(home)


def respelt(path, old, new):
    assert old.encode() in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


@pytest.mark.parametrize(
    ("new_log", "old", "new", "records"),
    [
        (Session, '"assistant"', '"model-reply"', 3),
        (Session, '"input_tokens"', '"inputTokens"', 3),
        (Codex, '"token_count"', '"usage_update"', 6),
        (Codex, '"event_msg"', '"event"', 6),
        (Codex, '"input_tokens"', '"prompt_tokens"', 6),
        (Gemini, '"tokens"', '"usage"', 3),
        (Gemini, '"input"', '"promptTokenCount"', 3),
    ],
)
def test_records_that_look_like_calls_are_counted_at_every_import(new_log, old, new, records, scratch_home, caplog):
    path, store = logged(new_log, scratch_home), Store(None)
    assert (imported(Store(None)).unread, caplog.text) == (0, "")
    respelt(path, old, new)
    assert [imported(store).unread, imported(store).unread] == [records, records]
    assert caplog.text.count(f"Could not read {records} records") == 2
    assert f"{path}, at line " in caplog.text


def test_text_that_mentions_usage_is_no_call(scratch_home):
    log = Codex()
    log.add("note", text=json.dumps({"usage": {"input_tokens": 5}}), max_output_tokens=5)
    log.save(scratch_home)
    assert imported(Store(None)).unread == 0


def test_opencodes_unknown_tables_and_messages_are_counted(scratch_home):
    logged(OpenCode, scratch_home)
    with closing(OpenCode().connect(scratch_home)) as db, db:
        db.executescript("CREATE TABLE message_v3 AS SELECT * FROM message; CREATE TABLE step (empty)")
        db.execute("UPDATE message SET data = replace(data, '\"assistant\"', '\"model\"') WHERE id LIKE '%1'")
    done = otelctx("import")
    assert "Imported 2 new calls from 1 file (7 records not understood)" in done.stdout
    assert "Could not read 7 records" in done.stderr


@pytest.mark.parametrize(
    ("new_log", "version", "newer"),
    [
        (Session, "2.1.358", False),
        (Session, "2.1.1000", True),
        (Codex, "0.178.0-alpha.1", True),
        (Codex, "0.99.0", False),
        (OpenCode, "1.20.0", True),
        (OpenCode, "2.0.0", False),
        (OpenCode, "3.0.0", True),
    ],
)
def test_a_newer_version_than_was_tested_is_named(new_log, version, newer, scratch_home, caplog):
    logged(new_log, scratch_home, version=version)
    assert imported(Store(None)).calls == 3
    assert (f"a newer version (up to {version.partition('-')[0]})" in caplog.text) == newer


def test_such_a_file_is_read_again_after_an_upgrade(scratch_home, monkeypatch):
    logged(Codex, scratch_home, version="0.200.0")
    imported(store := Store(None))
    assert imported(store).unchanged == 1
    monkeypatch.setitem(registry.BY_ID, "codex", replace(registry.BY_ID["codex"], tested=("0.200.0",)))
    assert imported(store).repeats == 3


def test_a_rollout_that_codex_has_compressed_is_read_and_counts_once(scratch_home):
    path = logged(Codex, scratch_home)
    expected = bills(found_in(path))
    with zstandard.open(packed := path.with_suffix(".jsonl.zst"), "wb") as file:
        file.write(path.read_bytes())
    assert imported(Store(None)).calls == 3
    path.unlink()
    assert (imported(Store(None)).calls, bills(found_in(packed))) == (3, expected)
    with pytest.raises(BadInput, match="over 2,400 bytes once decompressed"):
        found_in(packed, max_body_bytes=300)
    packed.write_bytes(packed.read_bytes()[:-9])
    with pytest.raises(BadInput, match="zstd data is damaged"):
        found_in(packed)


def test_a_rollout_in_another_wrapping_is_not_passed_over_in_silence(scratch_home, caplog):
    logged(Codex, scratch_home).with_suffix(".jsonl.br").write_bytes(bytes(range(200)))
    assert imported(Store(None)).calls == 3
    assert "Passed over 1 file" in caplog.text


def test_the_tested_versions_are_those_that_ci_installs():
    installed = re.findall(r"(?:claude-code|codex|gemini-cli|opencode-ai|opencode/cli)@([\d.]+)", CI.read_text())
    assert sorted(installed) == sorted(version for source in registry.SOURCES for version in source.tested)
