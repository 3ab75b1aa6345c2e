"""Random conversations, interleaved, with none, one or two faults injected at a time.

ACCURACY_SEEDS=1000 widens the search.
"""

import heapq
import os
from itertools import count

import pytest

from otelctx.simulator import Failure
from tests.support.traffic import Agent, World, assert_break
from tests.support.wires import WIRES

SEEDS = int(os.environ.get("ACCURACY_SEEDS", "40"))


def switch_model(agent, random):
    agent.model = agent.wire.other_model
    return "model_changed", "model"


def change_tools(agent, random):
    index = random.randrange(len(agent.tools) - 1)
    name, about, schema = agent.tools[index]
    match random.choice(["add", "remove", "edit", "swap", "keys"]):
        case "add":
            agent.tools.insert(index, agent.world.tool(f"tool_{random.getrandbits(24)}"))
        case "remove":
            del agent.tools[index]
        case "edit":
            agent.tools[index] = name, about + " Use with care.", schema
        case "swap":
            agent.tools[index : index + 2] = agent.tools[index + 1], agent.tools[index]
        case "keys":
            agent.tools[index] = name, about, dict(reversed(schema.items()))
    return "tools_changed", f"tools[{index}]"


def change_system(agent, random):
    index = random.randrange(len(agent.system))
    text = agent.system[index]
    at = random.randrange(len(text))
    agent.system[index] = f"{text[:at]} [{random.getrandbits(32):x}] {text[at:]}"
    return "system_changed", agent.wire.system_place(index)


def change_effort(agent, random):
    agent.params |= agent.wire.effort("low")
    return "params_changed", ("output_config", "reasoning")


def change_history(agent, random):
    turn = random.randrange(1, len(agent.history) - 2)
    if random.random() < 0.3:
        where = agent.place(turn, 0)
        del agent.history[turn]
    else:
        where = agent.place(turn)
        agent.wire.rewrite_result(agent.history[turn][-1], agent.world.prose(2600))
    return "history_changed", where


def wait(agent, random):
    return "ttl_expired", ""


def lose_cache(agent, random):
    agent.provider = agent.world.new_provider()
    return "server_side", ""


IN_PREFIX_ORDER = [switch_model, change_tools, change_system, change_effort, change_history]


def blamed(faults, wire):
    """The faults that may be named as the cause when all of these happen at once."""
    changes = [fault for fault in IN_PREFIX_ORDER if fault in faults]
    if wire.model.startswith("claude"):
        return [wait] if wait in faults else changes[:1] or faults
    # OpenAI's expiry is never certain, and it does not publish where in the prefix effort stands.
    unplaced = {wait} if switch_model in faults else {wait, change_effort}
    return changes[:1] + [fault for fault in faults if fault in unplaced] or faults


def plan(random, length):
    """The faults to inject, by step."""
    kinds = random.sample([*IN_PREFIX_ORDER, wait], random.choice([0, 1, 1, 2, 2]))
    if not kinds and random.random() < 0.3:
        kinds = [lose_cache]
    if random.random() < 0.7:
        return {random.randrange(4, length): kinds}
    return {step: [kind] for step, kind in zip(random.sample(range(4, length), 2), kinds, strict=False)}


def converse(agent, random):
    """Make one conversation's calls, yielding the pause before each."""
    length = random.randint(7, 9)
    faults_at = plan(random, length)
    agent.params = agent.wire.effort("medium")
    for step in range(length):
        faults = faults_at.get(step, [])
        yield agent.wire.lifetime * random.uniform(1.2, 1.9) if wait in faults else random.uniform(2, 20)
        injected = {fault: fault(agent, random) for fault in faults}
        stream = random.random() < 0.3
        agent.params |= {"temperature": random.choice([0, 1]), "stream": stream}
        agent.params |= {"stream_options": {"include_usage": True}} if "chat" in agent.url else {}
        if random.random() < 0.1:
            assert agent.send(Failure(529)).found is None
        sent = agent.step(random.randint(2600, 4000), calls=random.choice([1, 1, 1, 3]))
        if not faults:
            assert sent.found is None, f"false alarm at step {step}"
        else:
            answers = dict(injected[fault] for fault in blamed(faults, agent.wire))
            assert_break(sent, tuple(answers), answers.get(sent.found and sent.found.cause, ""))
            named = {sent.found.cause, *(other.cause for other in sent.found.also)}
            assert named >= {cause for fault, (cause, _) in injected.items() if fault is not wait}, sent.found


def run(seed):
    world, order = World(seed), count()
    random, agents, queue = world.random, [], []
    for _ in range(random.randint(2, 5)):
        like = random.choice(agents) if agents and random.random() < 0.5 else None
        agents.append(Agent(world, like.wire if like else random.choice(list(WIRES.values())), like))
    for agent in agents:
        agent.pause = 0
        # Far enough apart that each first call can read the head that the one before wrote.
        queue.append((world.now + 25 * len(queue), next(order), converse(agent, random)))
    while queue:
        world.now, _, conversation = heapq.heappop(queue)
        if (pause := next(conversation, None)) is not None:
            heapq.heappush(queue, (world.now + pause, next(order), conversation))
    return world, agents


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_injected_cause_place_and_amount_and_no_false_alarm(seed):
    world, agents = run(seed)
    assert world.compactions == world.thrash == []
    assert len({sent.analysed.conversation for sent in world.sent if sent.prompt}) == len(agents)
