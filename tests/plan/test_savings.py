"""The plan's saving, against the bill for the same work with its steps followed."""

import io
import json
import random
from importlib import import_module

import pytest

from otelctx.report.data import json_pieces
from otelctx.report.readable import show
from otelctx.storage import queries
from tests.support.bills import LIFETIMES, bill, markers, plan, savings


def clock(agent, turn):
    agent.system[0] = f"It is {turn:02}:00. {agent.system[0][13:]}"


def shuffle(agent, turn):
    agent.tools.append(agent.tools.pop(0))


def effort(agent, turn):
    agent.params = agent.wire.effort(("low", "medium")[turn % 2])


def edit_opening(agent, turn):
    agent.history[0] = [agent.wire.user(f"Step {turn:02}. {'Find the bug in the parser. ' * 20}")]


FAULTS = {"system_changed": clock, "tools_changed": shuffle, "params_changed": effort, "history_changed": edit_opening}


def work(agent, faults=(), pauses=(5,) * 8, task_length=99):
    for turn, agent.pause in enumerate(pauses):
        if turn % task_length == 0:
            agent.new_task()
        for fault in faults:
            FAULTS[fault](agent, turn)
        agent.step(1500)
    return agent


def check(wasteful, mended, cause):
    """Gives the words of the plan."""
    (problem, _), *_ = shares = savings(wasteful.world.memory)
    found = plan(wasteful)
    assert problem.cause == cause
    assert found.saving_usd == pytest.approx(bill(wasteful) - bill(mended), rel=0.1)
    assert sum(saving.usd or 0 for _, saving in shares) == pytest.approx(found.saving_usd)
    assert plan(mended).steps == []
    return " ".join(f"{step.title}. {step.how}" for step in found.steps)


@pytest.mark.parametrize("wire", ["messages", "chat-intervals", "responses-breakpoints"])
@pytest.mark.parametrize("cause", FAULTS)
def test_a_change_to_the_prefix(new_agent, wire, cause):
    words = check(work(new_agent(wire), [cause]), work(new_agent(wire)), cause)
    assert "1h" not in words


@pytest.mark.parametrize("lifetime", ["5m", "1h"])
def test_no_marker_is_net_of_writes_and_names_the_lifetime_that_the_pauses_need(new_agent, lifetime):
    pauses = [{"5m": 20, "1h": 600}[lifetime]] * 8
    wasteful, mended = new_agent(), new_agent()
    wasteful.edit, mended.edit = markers(None, None, None), markers(None, lifetime, lifetime)
    words = check(work(wasteful, pauses=pauses), work(mended, pauses=pauses), "no_marker")
    assert ('"ttl": "1h"' in words) == (lifetime == "1h")


def test_a_marker_that_stops_short(new_agent):
    (wasteful := new_agent()).edit = markers(messages=None)
    check(work(wasteful), work(new_agent()), "marker_misplaced")


def test_a_marker_on_passing_content(new_agent):
    def run(agent, marks_it):
        def edit(body):
            content = body["messages"][-1]["content"]
            content.append(agent.wire.text(agent.world.prose(2000)))
            if marks_it:
                content[-1]["cache_control"] = content[-2].pop("cache_control")

        agent.edit = edit
        return work(agent)

    check(run(new_agent(), marks_it=True), run(new_agent(), marks_it=False), "marker_misplaced")


def test_a_shared_prefix_with_no_marker_at_its_end(new_agent):
    wasteful, mended = new_agent(), new_agent()
    wasteful.edit, mended.edit = markers(None, None, "5m"), markers(None, "5m", None)
    check(work(wasteful, task_length=1), work(mended, task_length=1), "marker_misplaced")


def test_a_clock_with_calls_ten_minutes_apart_needs_both_steps(new_agent):
    pauses = [600] * 8
    (mended := new_agent()).edit = markers("1h", "1h", "1h")
    words = check(wasteful := work(new_agent(), ["system_changed"], pauses), work(mended, [], pauses), "ttl_expired")
    assert "Move line 1 of system[0] (a timestamp)" in words and '"ttl": "1h"' in words
    assert len(plan(wasteful).steps) == 1  # neither pays without the other


def test_a_fault_behind_another_is_in_the_plan(new_agent):
    words = check(work(new_agent(), ["tools_changed", "system_changed"]), work(new_agent()), "tools_changed")
    assert "Sort the tools" in words and "Move line 1" in words


def test_a_fix_that_would_raise_the_bill_is_no_step(new_agent):
    """One early pause does not pay for an hour's lifetime on a long history. The head is too short to cache alone."""

    def run(ttl):
        agent = new_agent()
        agent.tools, agent.system, agent.edit = [], [], markers(messages=ttl)
        agent.say(agent.world.prose(3000))
        for agent.pause in [900, *[5] * 12]:
            agent.step(1500)
        return agent

    ((problem, saving),) = savings((wasteful := run("5m")).world.memory)
    assert bill(run("1h")) > bill(wasteful)
    assert (problem.cause, plan(wasteful).steps, saving.usd) == ("ttl_expired", [], None)


@pytest.mark.parametrize("fault", ["model", "pause"])
def test_a_saving_that_cannot_be_replayed_is_unknown_and_not_zero(new_agent, fault):
    agent = work(new_agent(), pauses=[5, 5, 7200 if fault == "pause" else 5])
    if fault == "model":
        agent.model = agent.wire.other_model
    agent.step()
    ((_, saving),) = savings(agent.world.memory)
    assert (saving.usd, saving.tokens) == (None, None)


def test_a_model_without_a_price_saves_tokens(new_agent):
    (agent := new_agent()).model = "claude-unlisted"
    ((problem, saving),) = savings(work(agent, ["tools_changed"]).world.memory)
    assert (saving.usd, saving.tokens) == (None, pytest.approx(problem.lost_tokens, rel=0.02))


def test_a_sample_is_scaled_up_and_says_so(new_agent, monkeypatch):
    monkeypatch.setattr(import_module("otelctx.storage.queries.calls"), "PAIR_REQUESTS", 8)
    pauses = [5] * 24
    wasteful = work(new_agent(), ["tools_changed"], pauses, 4)
    check(wasteful, work(new_agent(), [], pauses, 4), "tools_changed")
    assert "the latest 8 calls" in plan(wasteful).steps[0].summary


def test_one_lifetime_is_chosen_for_all_of_an_agents_models(new_agent):
    def run(ttl):
        agent = new_agent()
        for agent.model, pause in ("claude-sonnet-4-6", 900), ("claude-opus-4-6", 5):
            agent.edit = markers(ttl, ttl, ttl)
            work(agent, pauses=[pause] * 8)
        return agent

    check(run("5m"), run("1h"), "ttl_expired")


def test_what_is_already_fixed_is_left_out(new_agent):
    agent = work(new_agent(), ["system_changed"])
    assert plan(agent).steps
    assert plan(work(agent, pauses=[5] * 20)).steps == []


@pytest.mark.parametrize("seed", range(16))
def test_any_pauses_lifetimes_and_faults(new_agent, seed):
    choose = random.Random(seed)
    faults = choose.sample(list(FAULTS), choose.choice([0, 1, 1, 2]))
    pauses = choose.choices(choose.sample([5, 60, 280, 320, 900, 3500, 3700], 3), k=10)
    lifetimes, task_length = choose.choice(list(LIFETIMES.values())), choose.choice([3, 5, 99])

    def run(faults, lifetimes):
        (agent := new_agent()).edit = markers(*lifetimes)
        return work(agent, faults, pauses, task_length)

    wasteful = run(faults, lifetimes)
    choices = {(*ttls[:2], last) for ttls in LIFETIMES.values() for last in (ttls[2], None)}
    best = min(bill(run([], ttls)) for ttls in {*choices, (None, None, "5m"), (None, None, "1h"), (None,) * 3})
    assert plan(wasteful).saving_usd == pytest.approx(bill(wasteful) - best, rel=0.1, abs=0.02 * bill(wasteful))


@pytest.mark.parametrize("wire", ["messages", "chat-intervals"])
@pytest.mark.parametrize("pinned", [False, True])
def test_tools_from_a_set_on_two_workers_lose_what_the_bill_rose_by(new_agent, wire, pinned):
    """Each worker has its own order. They take turns call by call, or conversation by conversation."""

    def run(orders):
        agent = new_agent(wire)
        tools = [agent.tools, agent.tools[::-1]][:orders]
        for task in range(4):
            agent.new_task()
            for turn in range(5):
                agent.tools = tools[(task if pinned else task + turn) % orders]
                agent.step(1500)
        return agent

    wasteful, mended = run(2), run(1)
    rise = pytest.approx(bill(wasteful) - bill(mended), rel=0.1)
    with wasteful.world.memory.reading() as db:
        assert queries.overview(db).totals.ledger.lost_usd == rise
    ((problem, saving),) = savings(wasteful.world.memory)
    assert (problem.lost_usd, saving.usd) == (rise, rise)


def test_a_fault_that_is_mostly_hidden_has_a_small_share(new_agent):
    agent = new_agent()
    rules = agent.system[0]
    for turn in range(45):
        shop, depth = ("oak", "birch", "pine")[turn % 3], turn * (turn % 3 == 1)
        agent.system[0] = f"The shop is {shop}.\n{rules[:3000]}\nQueue depth: {depth}\n{rules[3000:]}"
        agent.new_task()
        agent.step(100)
    (_, most), (_, least) = savings(agent.world.memory)
    assert 0 < least.usd < most.usd / 5


def test_the_report_gives_the_plan_and_each_problems_share(new_agent):
    agent = work(new_agent(), ["system_changed"], [600] * 8)
    (step,) = plan(agent).steps
    show(agent.world.memory, file=(text := io.StringIO()))
    assert f"Saves   {step.summary}" in text.getvalue() and "with step 1 of the plan" in text.getvalue()
    data = json.loads(b"".join(json_pieces(agent.world.memory, queries.Filter(), {})))
    assert data["plan"]["steps"][0]["problems"] == [problem["id"] for problem in data["problems"]]
    assert data["plan"]["saving_usd"] == step.saving_usd == data["problems"][0]["saving_usd"]


def test_unread_writes_are_reported_in_place_of_an_all_clear(new_agent):
    agent = new_agent()
    for _ in range(6):
        agent.new_task(3000)
        agent.send()
    show(agent.world.memory, file=(text := io.StringIO()))
    assert "Move the cache markers" in text.getvalue()
    assert "No cache problems" not in text.getvalue()


@pytest.mark.parametrize("wire", ["messages", "chat-intervals"])
def test_a_summariser_that_flattens_the_history(new_agent, wire):
    def run(agent, flattens):
        for _ in range(8):
            agent.chat(3000)
        ask = "Summarise the conversation so far."
        if flattens:
            texts = [part["text"] for turn in agent.history[:-1] for m in turn for part in agent.wire.parts(m)]
            agent.tools, agent.system, agent.history = [], [], []
            ask = "\n".join([*texts, ask])
        agent.send(agent.world.prose(300), [*agent.history[:-1], [agent.wire.user(ask)]])
        return agent

    check(run(new_agent(wire), flattens=True), run(new_agent(wire), flattens=False), "history_changed")


def test_a_summariser_that_drops_the_tools(new_agent):
    def run(agent, drops):
        agent.steps(6)
        agent.tools = [] if drops else agent.tools
        agent.compact()
        return agent

    check(run(new_agent(), drops=True), run(new_agent(), drops=False), "tools_changed")


@pytest.mark.parametrize("wire", ["messages", "chat-intervals"])
def test_a_sliding_window_pays_for_the_longer_history_that_its_fix_keeps(new_agent, wire):
    def run(agent, longest):
        for _ in range(24):
            agent.step(2000)
            if len(agent.history) - 1 > longest:
                del agent.history[1:-5]
        return agent

    check(run(new_agent(wire), longest=5), run(new_agent(wire), longest=10), "history_changed")


def test_compactions_are_no_reason_to_drop_the_markers(new_agent):
    agent = new_agent()
    for _ in range(5):
        agent.step(30_000)
        agent.compact(keep=1)
    assert "Drop the markers" not in [step.title for step in plan(agent).steps]
