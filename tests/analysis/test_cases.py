"""Recordings, scenarios and transcripts with known answers, through the command itself."""

import subprocess
import sys
import tarfile

import pytest

from tests.support.commands import report
from tests.support.needs import shared

FOLDERS = ["scenarios", "recordings", "transcripts", "reports", "lookalikes", "traps", "compactors", "sources"]
FOLDERS += ["more-reports", "more-traps", "loops", "traces"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_case_is_answered_rightly(folder):
    command = [
        sys.executable,
        shared("cases/score"),
        shared(f"cases/{folder}"),
        "--command",
        f"{sys.executable} -m otelctx",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "files right" in done.stdout, done.stderr
    *faults, summary = done.stdout.splitlines()
    assert (faults, summary.startswith("0/")) == ([], False)


def test_under_a_fifth_of_real_sessions_breaks_have_no_lead(tmp_path):
    with tarfile.open(shared("cases/sessions/claude-code.tar.xz")) as archive:
        archive.extractall(tmp_path / "sessions", filter="data")
    breaks = [it for call in report(tmp_path / "sessions")["calls"] if (it := call["break"]) and not it["expected"]]
    large = [it for it in breaks if it["lost_tokens"] >= 2_000]
    assert sum(it["cause"] == "unknown" and not it["trigger"] for it in large) < len(large) / 5
