"""The pages on the command line: their examples run, and their lists are the code's."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from otelctx.simulator import Simulator
from tests.sources.chat import chat
from tests.sources.test_captures import FORMS
from tests.support.live import MANUAL
from tests.support.needs import ROOT
from tests.support.results import alert, compaction
from tests.support.transcripts import Session


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(name, language):
    return "".join(re.findall(rf"```{language}\n(.+?)```", page(name), re.DOTALL))


@pytest.fixture
def shell(tmp_path, scratch_home):
    """A folder with the files that the examples name. Its `claude` stands in for the real one."""
    (tmp_path / "calls.jsonl").write_text(blocks("reference/formats", "json"))
    (tmp_path / "tests/cassettes").mkdir(parents=True)
    (tmp_path / "tests/cassettes/test_chat.yaml").write_text(FORMS["cassette"](chat([{}, {}])))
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
        ("misses", "for 1 call."),
        ("testing", "for 2 calls."),
        ("reference/store", "prune"),
        ("coding-agents", "Imported 1 new call"),
    ],
)
def test_the_shell_examples_run(shell, name, says):
    assert says in shell(blocks(name, "sh"))


def test_the_json_has_every_field_that_is_promised(cli, store, tmp_path):
    turns = [{"system": f"{MANUAL}\nIt is 09:4{minute}.\n{MANUAL}"} for minute in range(6)]
    (tmp_path / "chat.yaml").write_text(FORMS["cassette"](chat(turns)))
    cli("import", tmp_path / "chat.yaml")
    store(compaction(), alert())
    found = json.loads(cli("report", "--json").stdout)
    found |= {"break": found["calls"][1]["break"], "steps": found["plan"]["steps"]}
    found["regions"] = found["templates"][0]["regions"]
    first = {name: it[0] if it and isinstance(it, list) else it for name, it in found.items()}
    section = page("reference/commands").partition("## JSON")[2]
    rows = [re.findall(r"`(\w+)`", row) for row in section.splitlines() if row.startswith("| `")]
    assert len(rows) == 11
    assert [(under, field) for under, *fields in rows for field in fields if field not in first[under]] == []
