"""Findings depend on what files hold, and not on their times, or the order in which they are named."""

import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from otelctx.sources import importing
from tests.sources.found import found_in, waste
from tests.support.logs import Codex, Gemini
from tests.support.transcripts import Session


def turn(log, read=None):
    log.user()
    log.tool(read=read)
    log.reply()
    return log


def codex(home):
    """The parent goes on after its subagent, which misses what it inherited."""
    parent = turn(Codex())
    child = turn(parent.fork(source={"subagent": {"thread_spawn": {"parent_thread_id": parent.id}}}), read=0)
    parent.clock = child.clock
    fork = turn(turn(parent).fork(), read=0)
    return [log.save(home) for log in (child, fork, parent)]


def gemini(home):
    parent = turn(Gemini())
    child = turn(turn(Gemini(parent, start=parent.clock)), read=0)
    parent.clock = child.clock
    return [log.save(home) for log in (child, turn(parent, read=0))]


def claude_code(home):
    """A session that is resumed under a new id opens with a copy of the old one, with the same times."""
    session = Session()
    session.turn()
    session.turn()
    resumed = session.fork("resumed")
    resumed.turn(read=0)
    resumed.turn(read=0)
    return [resumed.save(home / "shop/a.jsonl"), session.save(home / "shop/b.jsonl")]


@pytest.mark.parametrize("write", [codex, gemini, claude_code])
@settings(max_examples=12, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_neither_times_nor_order_change_a_finding(write, data, tmp_path, monkeypatch):
    paths = write(tmp_path / "logs")
    monkeypatch.setattr(importing, "CALLS_PER_COMMIT", data.draw(st.sampled_from([1, 2_000])))
    expected = found_in(*reversed(paths))
    for time, path in enumerate(data.draw(st.permutations(paths))):
        os.utime(path, (time, time))
    assert found_in(tmp_path / "logs") == found_in(*data.draw(st.permutations(paths))) == expected
    assert len(waste(expected)) == 2
    assert expected["calls"][0]["conversation"] != "resumed"
