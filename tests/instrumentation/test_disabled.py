"""`OTELCTX_DISABLED`."""

import sys

import pytest

import otelctx
from otelctx.testing import simulate
from tests.support import commands
from tests.support.live import finish, request, start, write_script
from tests.support.serving import stored

AGENT = """
import concurrent.futures, signal, threading

def patchable():
    return httpx2.Client._send_single_request, threading.Thread.start, os._exit, signal.raise_signal, signal.signal

before = patchable()
{first}
agent = otelctx.observe(agent="triage")(ask)
{then}
with otelctx.conversation("one"), otelctx.compaction():
    agent("a")
print(agent is ask, patchable() == before, "otelctx.ingest" in sys.modules, threading.active_count(), otelctx.flush())
"""


@pytest.mark.parametrize(
    ("first", "then", "variable", "printed"),
    [
        ("", "", "1", "True True False 1 True"),
        ("", "", " Yes", "True True False 1 True"),
        ("otelctx.instrument(window=9000)", "", "true", "True True True 1 True"),
        ("otelctx.instrument(disabled=True)", "", "", "True True True 1 True"),
        ("", "otelctx.instrument(disabled=True)", "", "False False True 1 True"),
        ("", "os.environ['OTELCTX_DISABLED'] = '1'", "", "False False True 1 True"),  # as by `load_dotenv`
    ],
)
def test_nothing_is_patched_started_or_stored(simulator, tmp_path, first, then, variable, printed):
    script = write_script(tmp_path, AGENT.format(first=first, then=then))
    assert finish(start(script, simulator.url, OTELCTX_DISABLED=variable)) == (f"{printed}\n", "")
    assert (len(simulator.requests), list(tmp_path.glob("*.db*"))) == (1, [])


@pytest.mark.parametrize(("variable", "given"), [("0", {}), ("False", {}), ("1", {"disabled": False})])
def test_it_stays_on(claude, monkeypatch, variable, given):
    monkeypatch.setenv("OTELCTX_DISABLED", variable)
    otelctx.instrument(**given)
    claude.messages.create(**request())
    assert otelctx.flush() and len(stored()) == 1


def test_a_simulation_still_observes(claude, monkeypatch):
    monkeypatch.setenv("OTELCTX_DISABLED", "1")
    with simulate() as simulation:
        claude.messages.create(**request())
    assert len(simulation.calls) == 1


def test_run_starts_the_command_with_no_proxy():
    code = "import os, sys; print(os.environ.get('ANTHROPIC_BASE_URL')); sys.exit(3)"
    done = commands.otelctx("run", "--", sys.executable, "-c", code, status=3, OTELCTX_DISABLED="1")
    assert (done.stdout, done.stderr) == ("None\n", "")
