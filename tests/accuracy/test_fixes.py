"""The fix follows from what really happened, and each fault is one problem."""

import json

import pytest
from msgspec.structs import replace

from otelctx.records.exchange import Origin
from tests.support.traffic import Agent, assert_break, assert_healthy, assert_no_waste, on

SELF_HOSTED = "http://localhost:8000/v1/chat/completions", "own-model"


def problems(world):
    return len({sent.found.problem for sent in world.sent if sent.found and not sent.found.expected})


def reads(tokens):
    return lambda data: data["usage"]["prompt_tokens_details"].update(cached_tokens=tokens)


@on("chat-intervals")
def test_a_routing_value_that_is_new_on_every_call(world, agent):
    for number in range(3):
        agent.provider, agent.params = world.new_provider(), {"session_id": f"secret-{number}"}
        agent.step()
    assert_break(world.sent[-1], "route_changed", "session_id")
    assert "secret" not in repr(world.sent[-1].analysed)


@on("chat-intervals")
def test_replicas_that_take_turns(world, agent):
    replicas = [world.new_provider() for _ in range(3)]
    for number in range(8):
        agent.provider = replicas[number % 3]
        agent.step()
    assert_break(world.sent[-1], "server_side", detail="5 of those read just what an earlier turn had left")
    assert "one replica" in world.sent[-1].found.fix


@on("chat-intervals")
def test_a_side_call_that_takes_the_only_slot(world, agent, wire):
    side = Agent(world, wire)
    side.tools, side.system = [], []
    for each in agent, side:
        (each.url, each.model), each.reported = SELF_HOSTED, reads(5)
    for _ in range(3):
        sent = agent.step()
        side.new_task(40)
        side.send()
    assert_break(sent, "server_side", detail="slot")


@on("chat-intervals")
def test_a_read_that_stays_frozen(agent):
    agent.reported = reads(4_096)
    assert_break(agent.steps(4)[-1], "server_side", detail="stays at 4,096")


@on("chat-intervals")
def test_a_chat_template_that_drops_reasoning(world, agent):
    agent.url, agent.model = SELF_HOSTED
    first = agent.step()
    agent.history[-1][0]["reasoning_content"] = world.prose(300)
    assert_no_waste(agent.steps(2))
    agent.say("And the refunds?")
    agent.reported = reads(first.prompt)
    assert_break(sent := agent.step(), "history_changed", detail="template")
    assert "preserve_thinking" in sent.found.fix


@on("chat-intervals")
def test_an_image_whose_url_is_signed_again(world, agent, wire):
    image = {"url": ""}
    agent.say([wire.text("Look."), {"type": "image_url", "image_url": image}])
    for number in range(4):
        image["url"] = f"https://files.example/a.png?signature={number}"
        agent.step()
    assert_break(world.sent[-1], "history_changed", agent.place(1), detail="signed again")
    assert problems(world) == 1


@on()
@pytest.mark.parametrize("own_message", [False, True])
def test_a_document_that_follows_the_newest_message(world, agent, wire, own_message):
    document = world.prose(9_000)
    for _ in range(4):
        question = world.prose(30)
        asked = [wire.user(question), wire.user(document)] if own_message else [wire.user(f"{document}\n{question}")]
        sent = agent.send(world.prose(60), [*agent.history, asked])
        agent.history.append([wire.user(question), *wire.reply(sent.data)[0]])
    assert_break(sent, "history_changed", detail="only moved")
    assert "system prompt" in sent.found.fix


@on()
def test_cleared_results_that_come_back(world, agent, wire):
    *_, before = agent.steps(6)
    whole = json.loads(json.dumps(agent.history))
    for turn in agent.history[1:4]:
        wire.rewrite_result(turn[-1], "[Old tool result content cleared]")
    world.now += 2 * wire.lifetime  # agents clear results when the cache has expired anyway
    agent.step()
    agent.history[: len(whole)] = whole
    sent = agent.step()
    assert_break(sent, "history_changed", agent.place(1), before.prompt - sent.read, "came back")


@on("messages")
@pytest.mark.parametrize("changed", [False, True])
def test_under_two_lifetimes_a_change_is_blamed_for_the_part_that_was_alive(world, agent, changed):
    agent.edit = lambda body: [body[part][-1]["cache_control"].update(ttl="1h") for part in ("tools", "system")]
    head = agent.steps(3)[0].prompt - 150
    world.now += 720
    agent.tools[0] = world.tool("read_file") if changed else agent.tools[0]
    sent = agent.step()
    assert_break(sent, "tools_changed", lost=head) if changed else assert_break(sent, "ttl_expired")
    assert sent.analysed.ledger.lost == pytest.approx(sent.lost - 400 * changed, abs=40)  # the new tool is new


@on("messages")
@pytest.mark.parametrize(("pause", "says"), [(10, False), (600, True)])
def test_a_missing_marker_needs_the_long_lifetime_when_calls_are_far_apart(agent, pause, says):
    def unmarked(body):
        body.update(json.loads(json.dumps(body).replace('"cache_control"', '"unused"')))

    agent.edit, agent.pause = unmarked, pause
    assert_break(sent := agent.steps(2)[-1], "no_marker", lost=sent.parent.prompt)
    assert ('"1h"' in sent.found.fix) == says


@on("messages")
def test_a_clock_and_a_stray_space_are_two_problems(world, agent):
    rest = agent.system[0]
    for opening in "At 10:00:01", "At 10:00:02", "At 10:00:03", "At  10:00:03":
        agent.system[0] = f"{opening}\n{rest}"
        agent.step()
    assert problems(world) == 2


@on("chat-intervals")
def test_a_change_near_the_end_is_not_blamed_for_a_miss_from_the_start(world, agent, wire):
    agent.steps(6)
    wire.rewrite_result(agent.history[-2][-1], world.prose(2_600))
    world.provider.evict()
    sent = agent.step()
    assert [loss.cause for loss in sent.analysed.losses] == ["server_side", "history_changed"]
    assert sent.analysed.ledger.lost == sent.lost


@on("chat-intervals")
def test_with_no_times_a_new_conversations_miss_is_unjudged(world, agent):
    process = world.process
    world.process = lambda exchange: process(replace(exchange, started=None))
    agent.step()
    world.provider.evict()
    agent.new_task()
    sent = agent.step()
    assert sent.found is None and sent.analysed.ledger.unjudged > 5_000


@on()
def test_a_rewind_to_an_entry_that_is_gone_is_no_fault(world, agent):
    agent.steps(7)
    del agent.history[3:]
    agent.history[-1][-1:] = [*agent.history[-1][-1:], agent.wire.user("Try it another way.")]
    world.provider.evict()
    assert agent.step().analysed.link == "rewinds"
    assert_healthy(world)


@on()
def test_a_release_that_changes_the_prompt_costs_one_deliberate_miss(world, agent):
    agent.origin = Origin(release="1.0")
    agent.steps(2)
    agent.origin, agent.system[0] = Origin(release="1.1"), f"Be brief.\n{agent.system[0]}"
    sent = agent.step()
    assert (sent.found.cause, sent.found.expected, sent.analysed.ledger.deliberate) == ("deploy", True, sent.lost)
    assert_no_waste(agent.steps(2))


@on()
def test_releases_side_by_side_are_no_flapping_prompt_and_hide_no_clock(world, agent, wire):
    canary, rest = Agent(world, wire, like=agent), agent.system[0]
    agent.origin, canary.origin = Origin(release="1.0"), Origin(release="1.1")
    for number in range(4):
        canary.system[0] = f"Now: 10:00:0{number}\n{rest}"
        for each in agent, canary:
            each.new_task()
            each.send()
    assert_no_waste(world.sent[::2])
    assert [sent.found and sent.found.cause for sent in world.sent[1::2]] == [None, *["system_changed"] * 3]


@on("messages", "chat-intervals")
def test_a_note_that_is_kept_a_few_turns_from_the_end_has_only_moved(world, agent, wire):
    note = [wire.user(world.prose(200))]
    agent.steps(3)
    for _ in range(2):
        stored = agent.history
        agent.history = [*stored[:-2], note, *stored[-2:]]
        sent = agent.step()
        agent.history.remove(note)
    assert_break(sent, "history_changed", detail="only moved")


@on("messages", "chat-intervals")
def test_a_window_slides_over_replies_that_are_all_the_same(world, agent, wire):
    for _ in range(7):
        sent = agent.send("OK")
        agent.history = [*agent.history, wire.reply(sent.data)[0], [wire.user(world.prose(1_500))]][-7:]
    assert_break(sent, "history_changed", detail="slid")


@on("messages", "chat-intervals")
def test_a_list_in_the_system_prompt_is_shuffled(world, agent):
    skills = [world.prose(50) for _ in range(20)]
    for _ in range(2):
        agent.system[1] = ", ".join(world.random.sample(skills, len(skills)))
        sent = agent.step()
        agent.step()
    assert_break(sent, "system_changed", lost=sent.found.lost_tokens, detail="reordering")
    assert sent.found.fix.startswith("Sort")


@on("messages")
def test_a_gateway_that_routes_by_the_user_in_the_metadata(world, agent):
    agent.url = "https://gateway.example/v1/messages"
    for number in range(2):
        agent.provider, agent.params = world.new_provider(), {"metadata": {"user_id": f"secret-{number}"}}
        sent = agent.step()
    assert_break(sent, "route_changed", "metadata.user_id")
    assert "secret" not in repr(sent.analysed)


@on("messages")
def test_an_alias_that_never_reads_and_has_no_marker_is_told_of_markers(world, agent):
    agent.url, agent.model = "https://gateway.example/v1/messages", "house"
    agent.edit = lambda body: body.update(json.loads(json.dumps(body).replace('"cache_control"', '"other"')))
    agent.served = lambda body: body.update(model=agent.wire.model)
    agent.reported = lambda data: data.update(model="house")
    assert agent.steps(2)[-1].found.fix.startswith("No `cache_control` was sent")


@on("messages", "chat-intervals")
def test_parallel_results_come_back_in_another_order(world, agent, wire):
    agent.step(6_000, calls=2)
    agent.step()
    turn = agent.history[1]
    results = turn[-1]["content"] if wire.bills_writes else turn
    results[-2:] = results[:-3:-1]
    sent = agent.step()
    assert_break(sent, "history_changed", detail="another order")
