"""Summarisers that are shown part of a history or leave none of it, seen by one process or by one for each call."""

import pytest

from otelctx.simulator import Reply
from otelctx.storage import Store
from tests.support import loops
from tests.support.compactors import compact, helper, small_agent, transcript
from tests.support.traffic import World
from tests.support.wires import WIRES


@pytest.fixture(params=["one process", "a process a call"])
def world(request):
    world = World(memory=Store(None))
    if request.param == "a process a call":
        process = world.process
        world.process = lambda sent: (world.restart(), process(sent))[1]
    return world


def summarise_the_oldest(agent, turns):
    """As Strands does by default."""
    summary, oldest = agent.world.prose(200), agent.history[:turns]
    sent = helper(agent).send(summary, [*oldest, [agent.wire.user("Please summarize this conversation.")]])
    agent.replace_history(summary, keep=len(agent.history) - turns)
    return sent


def test_a_summariser_that_is_shown_the_last_summary_and_a_few_turns_is_no_compaction_itself(world):
    agent, summarisers = small_agent(world, WIRES["chat-intervals"]), []
    agent.steps(9, tokens=1_500)
    for _ in range(3):
        summarisers.append(summarise_the_oldest(agent, 4).analysed)
        agent.steps(3, tokens=1_500)
    assert [found.summariser for found in world.compactions] == [it.id for it in summarisers]
    assert [it.link for it in summarisers] == ["side_call"] * 3
    assert len({loss.problem for it in summarisers for loss in it.losses}) == 1


def test_a_loop_is_followed_through_a_summary_that_leaves_no_message(world):
    """As LangMem does when every message is old enough."""
    worker = loops.Worker(world, WIRES["chat-intervals"])
    agent = worker.agent

    def into_the_system_prompt():
        summary = world.prose(200)
        agent.send(summary, [*agent.history, [agent.wire.user("Create a summary of the conversation above:")]])
        agent.system, agent.history, agent.last = [*agent.system[:2], f"So far: {summary}"], [], None
        worker.compactions += 1

    worker.compact = into_the_system_prompt
    worker.work(loops.forgets_a_failure, compactions=3)
    assert len({sent.analysed.conversation for sent in world.sent}) == 1
    assert [alert.culprit for alert in world.thrash] == ["the same failing call of shell, run again and again"]


def test_a_summary_between_a_long_system_prompt_and_a_long_tail_has_its_summariser(world):
    agent = small_agent(world)
    agent.system = [world.prose(6_000)]
    agent.steps(4)
    agent.step(8_000)
    summariser = compact(agent, "flattened", keep=1)
    agent.step()
    assert [found.summariser for found in world.compactions] == [summariser.analysed.id]


def test_a_summary_that_follows_the_task_does_not_go_on_from_the_first_call(world):
    agent = small_agent(world)
    agent.steps(4)
    compact(agent, place="after_the_task")
    assert agent.step().analysed.link == "compacts"


def test_a_summariser_that_is_shown_only_the_middle_of_a_history_is_tied_to_it(world):
    agent = small_agent(world)
    (resumed := small_agent(World(seed=1))).steps(8, tokens=500)
    agent.history = resumed.history
    agent.step()
    text = f"Summarise this conversation.\n{transcript(agent.history[2:6])}"
    for _ in range(4):
        helper(agent).send(Reply(world.prose(300), cut_off=True), [[agent.wire.user(text)]])
    assert ["cut off" in alert.culprit for alert in world.thrash] == [True]


def test_compactions_that_keep_one_huge_result_burn_what_they_cost(world):
    agent = small_agent(world)
    agent.steps(2, tokens=300)
    agent.step(30_000)
    for kept in range(2, 6):
        agent.step(100)
        compact(agent, "flattened", keep=kept)
    agent.step(100)
    needless = sum(found.cost_usd for found in world.compactions[1:])
    assert world.results[-1].branch.alert.usd == pytest.approx(needless, rel=0.1)
