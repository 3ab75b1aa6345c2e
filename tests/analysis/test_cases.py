"""Recordings, scenarios and transcripts with known answers, through the command itself."""

import subprocess
import sys

import pytest

from tests.support.needs import shared


@pytest.mark.parametrize(
    "folder", ["scenarios", "recordings", "transcripts", "reports", "lookalikes", "traps", "compactors"]
)
def test_every_case_is_answered_rightly(folder):
    command = [
        sys.executable,
        shared("cases/score"),
        shared(f"cases/{folder}"),
        "--command",
        f"{sys.executable} -m otelctx",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
