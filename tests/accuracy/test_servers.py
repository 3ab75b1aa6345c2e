"""What the server loses is diagnosed over many calls, and is never blamed on the request."""

import pytest

from otelctx.simulator import Failure
from otelctx.storage import Store, queries
from tests.support.traffic import Agent, World, assert_break, assert_no_waste, on

SELF_HOSTED = "http://localhost:8000/v1/chat/completions", "own-model"


@pytest.fixture
def world():
    return World(memory=Store(None))


def problems(world):
    with world.memory.reading() as db:
        return queries.problems(db)


def take_turns(world, first, before, turns=8, conversations=6):
    """`before` is called with each agent and its turn, just ahead of its call."""
    agents = [first, *(Agent(world, first.wire, like=first) for _ in range(conversations - 1))]
    for turn in range(turns):
        for agent in world.random.sample(agents, len(agents)):
            before(agent, turn)
            agent.step(400)


def reported(change):
    def edit(data):
        details = data["usage"]["prompt_tokens_details"]
        details["cached_tokens"] = change(details["cached_tokens"])

    return edit


@on("chat-intervals")
def test_small_losses_on_random_replicas_all_belong_to_one_problem(world, agent):
    replicas = [world.new_provider() for _ in range(3)]
    take_turns(world, agent, lambda each, _: setattr(each, "provider", world.random.choice(replicas)))
    (problem,) = problems(world)
    lost = sum(sent.parent.prompt // 128 * 128 - sent.read for sent in world.sent if sent.parent)
    assert (problem.cause, "replicas" in problem.detail) == ("server_side", True)
    assert "prompt_cache_key" in problem.fix
    assert lost <= problem.lost_tokens <= lost + 2 * world.sent[0].prompt  # two more replicas had to learn the head


@on("chat-intervals")
def test_a_message_that_grows_is_not_blamed_for_the_replicas(world, agent):
    replicas = [world.new_provider() for _ in range(3)]
    for _ in range(20):
        agent.provider = world.random.choice(replicas)
        agent.history[0][0]["content"] += "\n" + "\n".join(f'{{"row": {world.random.random()}}}' for _ in range(90))
        agent.send()
    assert [problem.cause for problem in problems(world)] == ["server_side"]


@on("chat-intervals")
def test_eviction_says_how_long_entries_last(world, agent):
    last = {}

    def evict(each, _):
        each.pause = world.random.choice([1, 2, 60])
        idle = world.now - last.get(each, 0)
        each.reported = reported(lambda read: 5_632 * bool(read) if idle > 128 else read)
        last[each] = world.now

    take_turns(world, agent, evict, turns=12)
    (problem,) = problems(world)
    assert "evicted after about 2.1 min" in problem.detail and "too small" in problem.fix


@on("chat-intervals")
def test_a_cache_that_is_slow_to_warm(world, agent):
    def warm(each, turn):
        each.reported = reported(lambda read: read * (turn > 3))

    take_turns(world, agent, warm, conversations=3)
    take_turns(world, Agent(world, agent.wire, like=agent), warm, conversations=3)
    (problem,) = problems(world)
    assert "first 4 turns" in problem.detail and "gateway" not in problem.detail + problem.fix


@on("chat-intervals")
def test_misses_at_random_get_no_diagnosis(world, agent):
    missing = reported(lambda read: read * (world.random.random() > 0.2))
    take_turns(world, agent, lambda each, _: setattr(each, "reported", missing))
    (problem,) = problems(world)
    assert problem.detail.startswith("Nothing in the request explains it")


@on("messages")
def test_a_batch_does_not_read_what_a_direct_call_wrote(world, agent):
    agent.send()
    agent.provider, agent.reported = world.new_provider(), lambda data: data["usage"].update(service_tier="batch")
    agent.new_task()
    sent = agent.send()
    assert_break(sent, "server_side", lost=sent.prompt - 160, detail="batch")
    assert "gateway" not in sent.found.fix


@on("chat-intervals")
@pytest.mark.parametrize("block", [784, 2_096])
def test_the_size_of_a_servers_blocks_is_learnt_from_its_reads(world, agent, block):
    agent.url, agent.model = SELF_HOSTED
    agent.reported = reported(lambda read: read // block * block)
    assert_no_waste(agent.steps(10, tokens=900))
    agent.reported = reported(lambda read: (read // block - 3) * block)
    assert agent.step().found.cause == "server_side"


@on("chat-intervals")
def test_a_change_that_most_calls_survive_is_not_the_cause_of_a_miss(world, agent):
    for number in range(8):
        agent.params = {"unheard_of": number}
        agent.provider = world.new_provider() if number in (1, 7) else agent.provider
        agent.step()
    assert [world.sent[number].found.cause for number in (1, 7)] == ["params_changed", "server_side"]


@on("messages")
def test_a_fallback_after_an_overload_is_the_outages_cost(world, agent, wire):
    agent.steps(3)
    agent.send(Failure(529))
    agent.model = wire.other_model
    away = agent.steps(2)[0]
    agent.model = wire.model
    assert [(sent.found.cause, sent.found.expected) for sent in (away, agent.step())] == [("outage", True)] * 2
    agent.model = wire.other_model
    assert agent.step().found.cause == "model_changed"
