"""The pages on the command line: their examples run, and their lists are the code's."""

import json
import os
import re
import subprocess
import sys
from gzip import compress
from pathlib import Path

import pytest

from otelctx.simulator import Simulator
from tests.sources.chat import chat
from tests.sources.test_captures import FORMS
from tests.support.needs import ROOT
from tests.support.results import alert, broke, compaction, result
from tests.support.transcripts import Session


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(name, language):
    return "".join(re.findall(rf"```{language}\n(.+?)```", page(name), re.DOTALL))


@pytest.fixture
def shell(tmp_path, scratch_home):
    """A folder with the files that the examples name. Its `claude` stands in for the real one."""
    (tmp_path / "calls.jsonl").write_text(line := blocks("recordings", "json"))
    (tmp_path / "calls.jsonl.gz").write_bytes(compress(line.encode()))
    (tmp_path / "tests/cassettes").mkdir(parents=True)
    (tmp_path / "tests/cassettes/test_chat.yaml").write_text(FORMS["cassette"](chat([{}, {}])))
    (tmp_path / "agent.py").write_text(blocks("recordings", "python"))
    (tmp_path / "claude").write_text("#!/bin/sh\n")
    (tmp_path / "claude").chmod(0o755)
    session = Session()
    session.turn()
    session.save(scratch_home / ".claude" / "projects" / "shop" / "session.jsonl")
    with Simulator() as simulator:
        environment = os.environ | {
            "PATH": os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.defpath]),
            "ANTHROPIC_BASE_URL": simulator.url,
            "OPENAI_BASE_URL": simulator.url,
            "ANTHROPIC_API_KEY": "key",
        }
        yield lambda script: subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=environment, text=True)


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("report", "for 1 call."),
        ("store", "prune"),
        ("coding-agents", "Imported 1 new call"),
        ("recordings", "for 1 call."),
    ],
)
def test_the_shell_examples_run(shell, name, says):
    assert says in shell(blocks(name, "sh"))


def test_the_recorder_writes_a_recording(shell):
    calls = json.loads(shell("python agent.py && otelctx report calls.jsonl --json"))["calls"]
    assert [bool(call["time"] and call["duration"] and call["cost_usd"]) for call in calls] == [True, True]


def test_the_json_has_every_field_that_is_promised(cli, store):
    store(result(1, cache_break=broke()), compaction(), alert())
    found = json.loads(cli("report", "--json").stdout)
    found["break"] = [found["calls"][0]["break"]]
    rows = [re.findall(r"`(\w+)`", row) for row in page("report").partition("## JSON")[2].splitlines() if "| `" in row]
    assert len(rows) == 5
    assert [field for under, *fields in rows for field in fields if field not in found[under][0]] == []
