"""Nothing is missed, so there is no problem, but each write costs more than plain input."""

import pytest

from tests.support.bills import bill, markers, plan


def one_shots(agent, pause=5, calls=8):
    agent.pause = pause
    for _ in range(calls):
        agent.new_task(3000)
        agent.send()
    return agent


def check(wasteful, mended):
    (step,) = plan(wasteful).steps
    assert step.saving_usd == pytest.approx(bill(wasteful) - bill(mended), rel=0.05)
    assert plan(mended).steps == []
    return step


def test_a_marker_on_a_tail_that_never_recurs_should_move_back(new_agent):
    (mended := new_agent()).edit = markers(messages=None)
    assert check(one_shots(new_agent()), one_shots(mended)).how.endswith("on the system prompt's static text.")


@pytest.mark.parametrize("wire", ["chat-breakpoints", "responses-breakpoints"])
def test_where_the_provider_marks_the_tail_it_takes_explicit_mode(new_agent, wire):
    (mended := new_agent(wire)).params = {"prompt_cache_options": {"mode": "explicit"}}
    assert '`prompt_cache_options.mode` to "explicit"' in check(one_shots(new_agent(wire)), one_shots(mended)).how


def test_markers_whose_entries_outlive_no_pause_should_go(new_agent):
    (mended := new_agent()).edit = markers(None, None, None)
    assert check(one_shots(new_agent(), 7200), one_shots(mended, 7200)).title == "Drop the markers"


def test_writes_that_are_free_need_not_be_read(new_agent):
    assert plan(one_shots(new_agent("chat-intervals"))).steps == []


def test_two_calls_are_no_pattern(new_agent):
    assert plan(one_shots(new_agent(), calls=2)).steps == []
