"""However a conversation is spread over hosts, the server finds what one process would."""

import math
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from otelctx.faults import Faults
from otelctx.ingest import Ingest
from otelctx.ingest.clocks import Clocks
from otelctx.ingest.turns import carried, produced
from otelctx.providers.reader import Reader
from otelctx.records import wire
from otelctx.records.exchange import CompactionNote, Exchange, Origin
from otelctx.settings import Settings
from otelctx.simulator import Failure
from otelctx.storage import Store, queries
from tests.support.calls import Taped
from tests.support.compactors import SUMMARISERS, compact, small_agent
from tests.support.traffic import LATENCY, Agent
from tests.support.wires import WIRES

SEEDS = 12
HOSTS = 3
SKEW, DELAY, WAIT = 3.0, 4.0, 10.0  # seconds: between any two clocks, on the way, and at the server


def any_compaction(agent):
    dice = agent.world.random
    compact(
        agent,
        dice.choice(["appended", "flattened"]),
        dice.choice(["user", "assistant", "system"]),
        keep=dice.randrange(2),
    )


def declared_compaction(agent, keep=0):
    plain = agent.origin
    agent.origin = replace(plain, run=f"run {agent.world.now}", compacting=True)
    started = agent.world.now
    agent.compact(keep)
    agent.world.process(CompactionNote(agent.origin, started + LATENCY, duration=LATENCY, id=str(started)))
    agent.origin = plain


def traffic(seed, pause, compacting=True):
    """Three agents, with faults, refusals, compactions and thrash."""
    world = Taped(seed)
    dice = world.random
    agents = [Agent(world, dice.choice(list(WIRES.values()))) for _ in range(2)]
    agents.append(Agent(world, agents[0].wire, like=agents[0]))
    for agent in agents:
        agent.pause = pause
        agent.origin = Origin(conversation=dice.choice([None, str(dice.random())]))
    for step in range(36):
        agent = dice.choice(agents)
        match dice.randrange(14):
            case 0:
                agent.system[1] = f"Step {step}.\n{agent.system[1]}"
            case 1:
                agent.tools.reverse()
            case 2:
                world.now += 2.5 * agent.wire.lifetime
            case 3:
                agent.send(Failure(529))
            case 4 if len(agent.history) > 4:
                del agent.history[1]
            case 5 | 6 | 7 | 8 if compacting and len(agent.history) > 2:
                dice.choice([any_compaction, declared_compaction])(agent)
        dice.choice([agent.step, agent.step, agent.chat])(2600)
    return world.items


def findings(store):
    """A change is described to the character only where one host saw both versions, so wording is left out.

    So is which of several unrelated calls a new conversation shares its head with.
    """
    with store.reading() as db:
        calls = {
            it.response_id: (
                (it.link, it.conversation, it.link != "shares_head" and (it.parent, it.ledger)),
                (lost := it.cache_break)
                and (lost.cause, lost.where, it.link != "shares_head" and lost.lost_tokens, lost.expected),
            )
            for it in queries.calls(db)
            if it.usage
        }
        compactions = Counter((it.call, it.pre_tokens, it.post_tokens) for it in queries.compactions(db, limit=None))
        alerts = Counter((it.kind, it.reason, it.conversation) for it in queries.alerts(db) if not it.is_notice)
        return {"count": queries.call_count(db), "compactions": compactions, "alerts": alerts} | calls


def in_one_process(items):
    ingest = Ingest(Settings(), [store := Store(None)], Faults(strict=True))
    for item in items:
        ingest.add(item)
    ingest.commit({})
    return findings(store)


def sent_by_hosts(items, dice, skew=SKEW):
    """Each record as (the true time, its host, its bytes). The calls of one run stay on one host."""
    readers = [Reader(Settings()) for _ in range(HOSTS)]
    ahead = [0, skew, dice.uniform(0, skew)]
    runs = {}
    for item in items:
        host = runs.setdefault(item.origin.run or id(item), dice.randrange(HOSTS))
        item = replace(item, origin=replace(item.origin, host=f"web-{host}"))
        if isinstance(item, Exchange):
            yield item.started, host, wire.encode(readers[host].read(replace(item, started=item.started + ahead[host])))
        else:
            yield item.time, host, wire.encode(replace(item, time=item.time + ahead[host]))


def on_a_server(arrivals):
    ingest = Ingest(Settings(), [store := Store(None)], Faults(strict=True), live=False)
    for time, data in sorted(arrivals):
        ingest.commit({}, through=time - WAIT)
        ingest.add(wire.decode(data), batch=time)
    ingest.commit({}, through=math.inf)
    return findings(store)


def both_ways(items, seed, skew=SKEW):
    sent = list(sent_by_hosts(items, dice := random.Random(seed), skew))
    arrivals = [(time + dice.uniform(0, DELAY), data) for time, _, data in sent]
    arrivals += [(time + dice.uniform(0, 60), data) for time, _, data in dice.sample(sent, len(sent) // 5)]
    return on_a_server(arrivals), in_one_process(items)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_spread_delayed_repeated_and_reordered_calls_give_the_findings_of_one_process(seed):
    found, expected = both_ways(traffic(seed, SKEW + 1), seed)
    assert expected["compactions"]
    assert found == expected


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_hosts_whose_clocks_agree_are_never_reordered(seed):
    found, expected = both_ways(traffic(seed, LATENCY + 0.1), seed, skew=0)
    assert found == expected


@pytest.mark.parametrize("summariser", SUMMARISERS)
@pytest.mark.parametrize("seed", range(3))
def test_clocks_are_corrected_where_calls_are_closer_together_than_they_are(seed, summariser):
    agent = small_agent(world := Taped(seed))
    agent.pause = LATENCY + 0.1
    agent.steps(12, tokens=300)
    for _ in range(5):
        agent.steps(2)
        compact(agent, summariser)
    found, expected = both_ways(world.items, seed)
    assert expected["alerts"]
    assert found == expected


def test_a_clock_that_is_set_right_is_no_longer_corrected():
    agent, clocks, reader = small_agent(world := Taped(0)), Clocks(), Reader(Settings())
    agent.steps(6, tokens=100)
    behind = []
    for turn, item in enumerate(world.items):
        host, slow = "ab"[turn % 2], 20 * (turn == 1)
        call = reader.read(replace(item, started=item.started - slow, origin=Origin(host=host)))
        clocks.add(call, produced(call))
        clocks.compare(call, carried(call))
        behind.append(round(clocks.behind().get("b", 0), 1))
    assert behind == [0, 15.5, 15.5, 15.5, 0, 0]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_calls_that_come_too_late_are_counted_and_nothing_is_blamed_on_their_absence(seed):
    """Except that a compaction whose summariser is missing looks like any other rewriting of the history."""
    items, dice = traffic(seed, SKEW / 3, compacting=False), random.Random(seed)
    sent = list(sent_by_hosts(items, dice))
    cut = dice.choice(sent)[0]
    arrivals = [(time + 40 * (host == 2 and cut <= time < cut + 20), data) for time, host, data in sent]
    expected, found = in_one_process(items), on_a_server(arrivals)
    assert (found.pop("count"), found.pop("alerts"), found.pop("compactions")) == (len(items), {}, {})
    assert [call for call, (_, lost) in found.items() if lost and not expected[call][1]] == []


@pytest.mark.parametrize("keep", [0, 1])
def test_a_compaction_counts_once_when_its_summariser_and_note_come_too_late(keep):
    agent = Agent(world := Taped(0), WIRES["messages"])
    agent.origin = Origin(conversation="one")
    agent.steps(4)
    declared_compaction(agent, keep)
    agent.steps(12)
    sent = sent_by_hosts(world.items, random.Random(0))
    found = on_a_server([(time + 50 * wire.decode(data).origin.compacting, data) for time, _, data in sent])
    assert found["count"] == 17
    assert found["compactions"].total() == 1
    assert "rewinds" not in [found[call][0][0] for call in found if call.startswith("msg_")]
