"""`otelctx statusline`, on made-up transcripts and in the real Claude Code."""

import json
import os
import pty
import re
import select
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from otelctx.cli.statusline import SETTING
from otelctx.settings import Settings
from otelctx.simulator import Simulator
from otelctx.sources.claude_code import status
from tests.support import agents
from tests.support.commands import otelctx
from tests.support.transcripts import Session


@pytest.fixture
def line(tmp_path):
    """The line for a session, some seconds after its last record."""

    def shown(session, after, **own):
        given = {"transcript_path": str(session.save(tmp_path / "session.jsonl")), "prompt_cache": own or None}
        return status.line(json.dumps(given).encode(), Settings(), session.clock + after)

    return shown


def talked():
    """About 100,000 tokens, which cost $3.75 a million to write for five minutes, and $6 for an hour."""
    session = Session()
    session.pending = 100_000
    session.turn()
    session.turn()
    return session


def test_it_counts_down_from_when_the_request_went_out(line):
    assert line(talked(), 60) == "cache 3 min left, then a message costs $0.375"
    assert line(talked(), 290) == "cache 9 s left, then a message costs $0.375"
    assert line(talked(), 299.5) == "cache expired: the next message costs $0.375"


def test_an_hours_cache_lasts_and_costs_more(line):
    session = talked()
    for usage in (record["message"]["usage"] for record in session.records if record["type"] == "assistant"):
        usage["cache_creation"] = {"ephemeral_1h_input_tokens": usage["cache_creation_input_tokens"]}
    assert line(session, 600) == "cache 49 min left, then a message costs $0.601"


def test_it_names_the_last_miss_and_is_not_moved_by_a_subagent(line):
    session = talked()
    session.clock += 900
    session.turn(read=0)
    session.turn()
    session.clock += 200
    (helper := session.subagent("helper")).turn()
    session.nest(helper, "helper")
    assert line(session, 0) == "cache 1 min left, then a message costs $0.376 · last miss: cache expired ($0.345)"


def test_claude_codes_own_account_adds_what_the_transcript_lacks(line):
    session, cause = talked(), {"causes": ["tools_changed\x1b"]}
    own = {"expires_at": session.clock + 1_000, "last_miss_at": session.clock - 9_000, "last_miss_cause": cause}
    assert line(session, 400, **own) == "cache 10 min left, then a message costs $0.375 · last miss: tools changed\\x1b"
    session.turn(read=0)
    assert line(session, 0, **own).endswith("unexplained miss ($0.345)")
    assert line(session, 0, **own | {"last_miss_at": session.clock}).endswith("tools changed\\x1b ($0.345)")
    assert line(session, 0, **own | {"last_miss_at": session.clock + 99}).endswith("tools changed\\x1b")


def test_an_unexplained_miss_has_its_lead(line):
    (session := talked()).add("system", subtype="api_error")
    session.turn(read=0)
    assert line(session, 0).endswith("last miss: unexplained, after api error ($0.345)")


def test_after_a_compaction_no_cost_is_guessed(line):
    (session := talked()).compact()
    assert line(session, 999) == "cache expired"
    assert line(session, 999, recache_tokens_if_cold=40_000) == "cache expired: the next message costs $0.150"


def test_only_the_end_is_read_unless_it_holds_no_call(line):
    session = talked()
    session.turn(read=0)
    session.add("progress", padding="x" * status.TAILS[0])
    assert "last miss" in line(session, 0)
    for _ in range(3):
        session.turn()
    assert line(session, 0).startswith("cache 4 min left") and "last miss" not in line(session, 0)


def test_it_writes_nothing_loads_no_store_and_prints_nothing_rather_than_fail(tmp_path):
    path = talked().save(tmp_path / "session.jsonl")
    with path.open("a") as file:
        file.write('{"type": "assist')
    os.mkfifo(tmp_path / "pipe")
    before, given = sorted(tmp_path.rglob("*")), json.dumps({"transcript_path": str(path)})
    done = otelctx("statusline", input=given, PYTHONPROFILEIMPORTTIME="1")
    assert done.stdout == "cache expired: the next message costs $0.375\n"
    assert not re.search(r"otelctx\.(storage|export|ingest)", done.stderr)
    for bad in "", "[", *(json.dumps({"transcript_path": str(tmp_path / name)}) for name in ("absent", "pipe")):
        done = otelctx("statusline", input=bad)
        assert done.stdout + done.stderr == ""
    assert otelctx("statusline", input=given, OTELCTX_WINDOW="wide").stderr == ""
    assert sorted(tmp_path.rglob("*")) == before


def play():
    """Claude Code on a terminal, with the setting that the help shows. A change of effort costs it its cache."""

    def until(pattern):
        screen, deadline = "", time.monotonic() + 60
        while not (found := re.search(pattern, screen)) and time.monotonic() < deadline:
            if select.select([terminal], [], [], 1)[0]:
                screen += re.sub(r"\x1b\[[\d;?]*\w|\s", "", os.read(terminal, 2**16).decode(errors="replace"))
        return found[0] if found else screen

    with Simulator(default="Done.") as simulator:
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        os.environ.update(ANTHROPIC_BASE_URL=simulator.url, TERM="xterm", PATH=path)
        command, (terminal, its_end) = agents.claude_code(**json.loads(f"{{{SETTING}}}")), pty.openpty()
        subprocess.run(
            [*command, "--session-id", session := str(uuid.uuid4()), "-p", "Look."], capture_output=True, check=True
        )
        again = [*command, "--resume", session, "--effort", "low", "Again."]
        with subprocess.Popen(again, stdin=its_end, stdout=its_end, stderr=its_end, start_new_session=True) as claude:
            try:
                return until(r"lastmiss:\w{9}")
            finally:
                claude.kill()


def test_in_the_real_claude_code():
    assert agents.offline(play, "claude") == "lastmiss:parameter"
