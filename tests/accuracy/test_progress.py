"""Loops that neither size nor speed shows, the healthy work that looks like them, and what each costs."""

import re
from itertools import cycle

import pytest
from msgspec.structs import replace

from otelctx.records.exchange import CompactionNote, Origin
from otelctx.simulator import Failure, Reply
from otelctx.storage import Store, queries
from tests.support import loops
from tests.support.bills import advice
from tests.support.compactors import compact, helper, small_agent, transcript
from tests.support.loops import FAILURES, HEALTHY, LOOPS, Worker, fail_to_compact
from tests.support.traffic import World
from tests.support.wires import WIRES


def fired(world):
    return [alert for alert in world.thrash if alert.state == "firing"]


def latest(world):
    return world.results[-1].branch.alert


@pytest.mark.parametrize("seed", range(20))
def test_a_random_agent_raises_one_alert_if_it_loops_and_else_none(seed):
    world, culprit = loops.play(seed)
    assert [bool(re.search(culprit or "^$", alert.culprit)) for alert in fired(world)] == [True] * bool(culprit)


@pytest.mark.parametrize("behaviour", [*HEALTHY, *LOOPS])
def test_each_behaviour(world, behaviour):
    Worker(world).work(behaviour, compactions=3)
    found = [(alert.reason, LOOPS.get(behaviour, "") in alert.culprit) for alert in fired(world)]
    assert found == [("no_progress", True)] * (behaviour in LOOPS)


def test_one_stalled_cycle_is_no_loop_and_new_work_ends_one(world):
    worker = Worker(world)
    for behaviour, compactions in (loops.forgets_a_failure, 1), (loops.reads, 2), (loops.forgets_a_failure, 3):
        worker.work(behaviour, compactions)
    assert world.thrash == []
    worker.work(loops.forgets_a_failure, 6)
    worker.work(loops.reads, 8)
    assert [alert.state for alert in world.thrash] == ["firing", "resolved"]


def test_large_results_that_are_needed_again_beside_real_work_raise_nothing(world):
    def behaviour(worker):
        while True:
            yield worker.use("read_file", {"path": "a"}, worker.same("a", 6_000))
            for _ in range(6):
                yield worker.use("read_file", {"path": world.prose(8)}, world.prose(300))
            yield worker.use("read_file", {"path": "b"}, worker.same("b", 6_000))
            yield worker.edit()

    Worker(world).work(behaviour)
    assert world.thrash == []


@pytest.mark.parametrize(("tool", "alerts"), [("TodoWrite", ["no_progress"]), ("edit_file", [])])
def test_rewriting_a_plan_is_no_progress(world, tool, alerts):
    def behaviour(worker):
        for path in cycle("abcdef"):
            yield worker.use(tool, {"text": world.prose(40)}, "Saved.")
            yield worker.use("read_file", {"path": path}, worker.same(path, 3_000))

    Worker(world).work(behaviour)
    assert [alert.reason for alert in fired(world)] == alerts


@pytest.mark.parametrize(
    ("instruction", "summary", "between", "alerts"),
    [
        ("Summarise the conversation so far.", 400, [50], 1),
        ("Now generate the <state_snapshot>.", 400, [50], 1),
        ("Summarise the conversation so far.", 30, [50], 0),  # a line of status
        ("Summarise the conversation so far.", 400, [50] * 7, 0),  # notes, now and then
        ("Summarise the conversation so far.", 400, [9_000, 50], 0),  # notes, once there is news
        ("Review the work.", 400, [50], 0),
    ],
)
def test_a_summary_that_is_written_again_and_again_and_never_used(world, instruction, summary, between, alerts):
    agent = small_agent(world)
    agent.steps(3, tokens=5_000)
    asked = []
    for _ in range(4):
        asked.append(agent.send(world.prose(summary), [*agent.history, [agent.wire.user(instruction)]]))
        for tokens in between:
            agent.step(tokens)
    assert ["never replaces the history" in alert.culprit for alert in fired(world)] == [True] * alerts
    if alerts:  # a healthy run pays for one
        assert latest(world).usd == pytest.approx(sum(sent.analysed.call.cost_usd for sent in asked[:-1]))
    else:
        assert world.compactions == []


def test_summaries_that_a_user_asks_for_and_keeps_are_answers(world):
    worker = Worker(world)
    worker.agent.steps(3, tokens=5_000)
    for _ in range(6):
        worker.answer(world.prose(400), "Summarise the conversation so far.")
    assert world.compactions == world.thrash == []


@pytest.mark.parametrize(
    ("sizes", "result", "culprits"),
    [
        ((3_000, 6_000, 9_000), 3_000, ["the summary itself"]),
        ((6_000, 6_500, 7_000), 3_000, []),
        ((1_500, 3_000, 4_500), 1_500, []),
        ((3_000, 6_000, 9_000), 9_000, []),
    ],
)
def test_a_large_summary_that_keeps_growing(world, sizes, result, culprits):
    worker = Worker(world)
    for size in sizes:
        worker.agent.steps(7, tokens=result)
        worker.ask_for_summary(summary := world.prose(size))
        worker.agent.replace_history(f"Stand: {summary}", 0)
    worker.read()
    assert [alert.culprit for alert in fired(world)] == culprits


def test_the_compaction_that_ends_a_loop_does_not_hide_its_culprit(world):
    worker = Worker(world)
    worker.agent.steps(6, tokens=200)
    worker.use("fetch", {}, world.prose(9_000))
    worker.edit()
    for worker.keep in 3, 4, 5, 1:
        worker.compact()
        worker.edit()
    assert latest(world).culprit == "results of fetch in the kept tail"


@pytest.mark.parametrize("tool", ["compress", "read_file"])
def test_a_call_that_writes_the_summary_as_a_tools_arguments_is_its_summariser(world, tool):
    worker = Worker(world)
    worker.agent.steps(4)
    worker.use(tool, {"text": (summary := world.prose(2_000))}, "Done.")
    worker.agent.replace_history(f"Stand: {summary}", 1)
    worker.read()
    paid = world.sent[-2].analysed.call.cost_usd if tool == "compress" else None
    assert [found.summariser_usd for found in world.compactions] == [paid]


def test_a_loop_is_seen_where_the_server_holds_the_history(world):
    worker = Worker(world, WIRES["responses-intervals"])
    worker.agent.params = {"context_management": [{"type": "compaction", "compact_threshold": 12_000}]}
    for _ in range(35):
        worker.use("shell", {"command": "deploy"}, f"Error: {worker.same('error')}")
        worker.agent.params["previous_response_id"] = worker.agent.last.data["id"]
        worker.agent.history = [worker.agent.history[-1][-1:]]
    assert [alert.culprit for alert in fired(world)] == ["the same failing call of shell, run again and again"]


@pytest.mark.parametrize(("paths", "alerts"), [(12, ["no_progress"]), (60, [])])
def test_results_that_are_cleared_and_read_again(world, paths, alerts):
    worker = Worker(world)
    for turn, path in zip(range(1, 50), cycle(range(paths))):
        worker.read(f"{path}.py")
        for old in worker.agent.history[1:-2] if turn % 10 == 0 else ():
            worker.agent.wire.rewrite_result(old[-1], "[cleared]")
    assert [alert.reason for alert in fired(world)] == alerts


def test_a_repeated_message_burns_what_the_same_work_costs_without_it():
    spent, worlds = [], [World(), World()]
    for world, repeated in zip(worlds, (True, False), strict=True):
        worker = Worker(world)
        for _ in range(60):
            worker.use("read_file", {"path": world.prose(8)}, world.prose(300))
            worker.agent.history[-1] += [worker.agent.wire.user(worker.same("rules", 1_000))] * repeated
            if worker.full:
                worker.compact()
        spent.append(sum(sent.analysed.call.cost_usd for sent in world.sent))
    assert latest(worlds[0]).usd == pytest.approx(spent[0] - spent[1], rel=0.3)


def test_a_low_trigger_burns_what_raising_it_saves():
    spent, worlds = [], [World(), World()]
    for world, every in zip(worlds, (2, 8), strict=True):
        agent = small_agent(world)
        for turn in range(1, 9):
            agent.step(2_500)
            if turn % every == 0:
                compact(agent)
        agent.step()
        # A higher trigger also reads more from the cache on each call, which the alert leaves out.
        calls = [sent.analysed.call for sent in world.sent]
        spent.append(sum(call.cost_usd - call.usage.read * call.rates.read for call in calls))
    assert latest(worlds[0]).usd == pytest.approx(spent[0] - spent[1], rel=0.3)


def test_what_is_fetched_again_is_put_down_to_its_compaction_and_priced():
    workers = [Worker(World(memory=Store(None))) for _ in range(2)]
    for worker, forgets in zip(workers, (True, False), strict=True):
        for number in range(4):
            for path in "ab" if forgets or not number else "":
                worker.use("read_file", {"path": path}, worker.same(path, 2_000))
            for _ in range(7):
                worker.use("read_file", {"path": worker.world.prose(8)}, worker.world.prose(500))
            if number < 3:
                worker.compact()
    forgetful, mended = (worker.agent for worker in workers)
    with forgetful.world.memory.reading() as db:
        found = queries.compactions(db)[::-1]
    assert [one.refetched for one in found] == [{"read_file": pytest.approx(4_000, rel=0.1)}] * 3
    assert [one.calls_since_previous for one in found] == [None, 9, 9]
    assert all(one.refetched_usd for one in found) and forgetful.world.thrash == []
    said = advice(forgetful)["fetched_again"]
    assert said.detail.startswith("After 3 of 3 compactions, about 9 calls apart")
    assert "fetched_again" not in advice(mended)
    turns = [[sent for sent in it.world.sent if sent.analysed.link != "side_call"] for it in (forgetful, mended)]
    paid = [sum(sent.analysed.call.cost_usd for sent in each) for each in turns]
    assert said.saving_usd == pytest.approx(paid[0] - paid[1], rel=0.2)


@pytest.mark.parametrize("turns_between", [0, 1])
@pytest.mark.parametrize("culprit", FAILURES)
def test_each_failure_of_a_summariser(world, culprit, turns_between):
    fail_to_compact(Worker(world), FAILURES[culprit], 3 if turns_between else 5, turns_between)
    assert [bool(re.search(culprit, alert.culprit)) for alert in fired(world)] == [True]


def test_a_summariser_that_is_shown_only_the_start_of_each_result(world):
    worker = Worker(world, summariser="abridged")
    for _ in range(16):
        worker.use("read_file", {"path": world.prose(8)}, world.prose(2_500))
    fail_to_compact(worker, FAILURES["overloaded"], 3, 1)
    assert [alert.reason for alert in fired(world)] == ["failing"]


@pytest.mark.parametrize(("pause", "alerts"), [(2, 0), (120, 1)])
def test_an_sdks_own_retries_through_a_short_outage_raise_nothing(world, pause, alerts):
    worker = Worker(world)
    worker.agent.pause = pause
    worker.summariser = "worded"
    fail_to_compact(worker, FAILURES["overloaded"], 4, 0)
    worker.compact()
    worker.read()
    assert len(fired(world)) == alerts


def test_a_side_call_that_fails_now_and_then_raises_nothing(world):
    worker = Worker(world)
    fail_to_compact(worker, None, 0, 0)
    for answer in [Failure(500), Failure(500), "Fine."] * 3:
        worker.ask_for_summary(answer)
        worker.edit()
    assert world.thrash == []


def test_an_outage_of_the_call_that_titles_a_conversation_raises_nothing(world):
    agent = small_agent(world)
    agent.steps(3, tokens=300)
    for _ in range(8):
        helper(agent).send(Failure(529), [[agent.wire.user(transcript(agent.history))]])
    assert world.compactions == world.thrash == []


def test_the_success_of_a_summarys_smaller_part_cures_nothing(world):
    worker = Worker(world)
    agent = worker.agent

    def in_two_parts(worker):
        for turns, answer in (agent.history, Failure(500)), (agent.history[-3:], Reply(world.prose(50))):
            helper(agent).send(answer, [[agent.wire.user(f"Summarise this conversation.\n{transcript(turns)}")]])

    fail_to_compact(worker, in_two_parts, 3, 1)
    assert [alert.reason for alert in fired(world)] == ["failing"]


@pytest.mark.parametrize("by", ["endpoint", "item"])
def test_a_provider_that_fails_to_compact(world, by):
    agent = small_agent(world, WIRES["responses-intervals"])
    agent.steps(3)
    agent.url += "/compact" * (by == "endpoint")
    process = world.process
    world.process = lambda sent: process(replace(sent, status=500, response=b""))
    for _ in range(5):
        agent.send("", agent.history + [[{"type": "compaction_trigger"}]] * (by == "item"))
    assert ["server error" in alert.culprit for alert in fired(world)] == [True]


def test_each_declared_failure_is_shown_on_the_call_that_was_refused(world):
    agent = small_agent(world)
    agent.origin = Origin(run="one")
    agent.steps(2)
    refused = []
    for _ in range(4):
        (summariser := helper(agent)).origin = Origin(run="one", compacting=True)
        refused.append(summariser.send(Failure(529), [[agent.wire.user(transcript(agent.history))]]).analysed.id)
        world.process(CompactionNote(summariser.origin, world.now, failed=True, duration=1))
    assert [(found.call, found.failure) for found in world.compactions] == [(id, "overloaded") for id in refused]
    assert (latest(world).calls, "4 times" in latest(world).message) == (4, True)


def test_a_logged_compaction_is_settled_whatever_else_has_changed(world):
    agent = small_agent(world)
    agent.origin = origin = Origin(conversation="session", thread="main", via="log")
    last = agent.steps(3)[-1]
    world.process(CompactionNote(origin, world.now, previous_id=last.data["id"], id="boundary"))
    agent.history = [agent.history[0], agent.history[-1]]
    agent.tools = [world.tool(f"other_{number}") for number in range(4)]
    assert agent.step().analysed.link == "compacts"
    assert [found.settled for found in world.compactions] == [True]


def test_a_plan_that_becomes_a_brief_is_no_compaction_and_a_member_of_a_chat_no_side_call(world):
    agent = small_agent(world, WIRES["chat-intervals"])
    agent.tools, facts, plan = [], world.prose(300), world.prose(150)
    agent.send(facts)
    agent.history.append([{"role": "assistant", "content": facts}, agent.wire.user(world.prose(60))])
    agent.send(plan)
    said = [f"{world.prose(400)}\n{facts}\n{plan}", world.prose(80)]
    briefed = agent.send("Go on.", [[{"role": "assistant", "content": text} for text in said]])
    member = helper(agent).send("Done.", [[agent.wire.user(text) for text in said]])
    assert (world.compactions, briefed.analysed.link, member.analysed.link) == ([], "shares_head", None)
