"""Each problem's saving, against the bill for the same work with its fix and further steps applied."""

import io
import json
import random
from importlib import import_module

import pytest

from otelctx.analysis.causes import CAUSES
from otelctx.report.data import json_pieces
from otelctx.report.readable import show
from otelctx.storage import queries
from tests.support.bills import LIFETIMES, advice, bill, markers, savings

MOVE_BACK = "Move the last cache marker back to the end of what calls share."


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
    problem, saving = savings(wasteful.world.memory)[0]
    assert problem.cause == cause
    assert saving.usd == pytest.approx(bill(wasteful) - bill(mended), rel=0.1)
    return saving


@pytest.mark.parametrize("wire", ["messages", "chat-intervals", "responses-breakpoints"])
@pytest.mark.parametrize("cause", FAULTS)
def test_a_change_to_the_prefix(new_agent, wire, cause):
    saving = check(work(new_agent(wire), [cause]), work(new_agent(wire)), cause)
    assert saving.steps == ()
    assert saving.summary.startswith("about $")


@pytest.mark.parametrize("lifetime", ["5m", "1h"])
def test_no_marker_is_net_of_writes_and_names_the_lifetime_that_the_pauses_need(new_agent, lifetime):
    pauses = [{"5m": 20, "1h": 600}[lifetime]] * 8
    wasteful, mended = new_agent(), new_agent()
    wasteful.edit, mended.edit = markers(None, None, None), markers(None, lifetime, lifetime)
    saving = check(work(wasteful, pauses=pauses), work(mended, pauses=pauses), "no_marker")
    assert saving.steps == (("Cache for an hour.",) if lifetime == "1h" else ())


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
    saving = check(work(new_agent(), ["system_changed"], pauses), work(mended, [], pauses), "ttl_expired")
    assert "Keep the system prompt constant" in saving.steps[0]
    assert saving.steps[1:] == ("Cache for an hour.",)


def test_a_fault_behind_another_is_named(new_agent):
    saving = check(work(new_agent(), ["tools_changed", "system_changed"]), work(new_agent()), "tools_changed")
    assert "Keep the system prompt constant" in saving.steps[0]


def test_a_fix_that_would_raise_the_bill_says_so(new_agent):
    """One early pause does not pay for an hour's lifetime on a long history. The head is too short to cache alone."""

    def run(ttl):
        agent = new_agent()
        agent.tools, agent.system, agent.edit = [], [], markers(messages=ttl)
        agent.say(agent.world.prose(3000))
        for agent.pause in [900, *[5] * 12]:
            agent.step(1500)
        return agent

    saving = check(run("5m"), run("1h"), "ttl_expired")
    assert saving.summary.startswith("nothing: the fix would cost about $")


@pytest.mark.parametrize("fault", ["model", "pause"])
def test_a_saving_that_cannot_be_replayed_is_unknown_and_not_zero(new_agent, fault):
    agent = work(new_agent(), pauses=[5, 5, 7200 if fault == "pause" else 5])
    if fault == "model":
        agent.model = agent.wire.other_model
    agent.step()
    ((_, saving),) = savings(agent.world.memory)
    assert (saving.usd, saving.tokens) == (None, None)
    assert saving.summary.startswith("unknown: ")


def test_a_model_without_a_price_saves_tokens(new_agent):
    (agent := new_agent()).model = "claude-unlisted"
    ((problem, saving),) = savings(work(agent, ["tools_changed"]).world.memory)
    assert (saving.usd, saving.tokens) == (None, problem.lost_tokens)


def test_a_sample_is_scaled_up_and_says_so(new_agent, monkeypatch):
    monkeypatch.setattr(import_module("otelctx.storage.queries.calls"), "PAIR_CALLS", 8)
    pauses = [5] * 24
    saving = check(work(new_agent(), ["tools_changed"], pauses, 4), work(new_agent(), [], pauses, 4), "tools_changed")
    assert saving.sampled
    assert "the latest 8 calls" in saving.summary


def test_one_models_saving_is_not_scaled_up_to_another_that_its_fix_cannot_help(new_agent):
    def run(lifetime):
        agent = new_agent()
        for agent.model, pause, ttl in ("claude-sonnet-4-6", 900, lifetime), ("claude-opus-4-6", 7200, "1h"):
            agent.edit = markers(ttl, ttl, ttl)
            work(agent, pauses=[pause] * 8)
        return agent

    saving = check(run("5m"), run("1h"), "ttl_expired")
    assert "on claude-sonnet-4-6 alone. For the rest, no lifetime" in saving.summary


@pytest.mark.parametrize("seed", [*range(16), 60, 118, 131])
def test_any_pauses_lifetimes_and_faults(new_agent, seed):
    choose = random.Random(seed)
    faults = choose.sample(list(FAULTS), choose.choice([0, 1, 1, 2]))
    pauses = choose.choices(choose.sample([5, 60, 280, 320, 900, 3500, 3700], 3), k=10)
    lifetimes, task_length = choose.choice(list(LIFETIMES.values())), choose.choice([3, 5, 99])

    def run(faults, lifetimes):
        (agent := new_agent()).edit = markers(*lifetimes)
        return work(agent, faults, pauses, task_length)

    wasteful = run(faults, lifetimes)
    for problem, saving in savings(wasteful.world.memory):
        if saving.usd is not None:
            named = " ".join(saving.steps)
            left = [fault for fault in faults if fault != problem.cause and CAUSES[fault].title.lower() not in named]
            marks = next((ttls for title, ttls in LIFETIMES.items() if f"{title}." in saving.steps), lifetimes)
            saved = bill(wasteful) - bill(run(left, (*marks[:2], None) if MOVE_BACK in named else marks))
            assert saving.usd == pytest.approx(saved, rel=0.1, abs=0.001), (problem.cause, faults, saving)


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


def test_the_report_gives_the_saving_and_its_steps_beside_the_waste(new_agent):
    store = work(new_agent(), ["system_changed"], [600] * 8).world.memory
    ((_, saving),) = savings(store)
    show(store, file=(text := io.StringIO()))
    assert f"Needs   Cache for an hour.\n    Saves   {saving.summary}" in text.getvalue()
    (problem,) = json.loads(b"".join(json_pieces(store, queries.Filter(), {})))["problems"]
    assert (problem["saving_usd"], problem["saving"]["steps"]) == (saving.usd, list(saving.steps))


@pytest.mark.parametrize("brief", [False, True])
def test_unread_writes_are_reported_in_place_of_an_all_clear(new_agent, brief):
    agent = new_agent()
    for _ in range(6):
        agent.new_task(3000)
        agent.send()
    show(agent.world.memory, brief=brief, file=(text := io.StringIO()))
    assert "Move the last cache marker back" in text.getvalue()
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
    assert "unread_writes" not in advice(agent)
