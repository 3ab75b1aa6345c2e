"""Healthy traffic that looks like a fault raises nothing."""

import pytest

from otelctx.simulator import Failure
from tests.support.traffic import Agent, assert_healthy, on


@on()
@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_whose_marker_moves(world, agent, stream):
    agent.params = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    for sent in agent.steps(6):
        usage = sent.analysed.call.usage
        assert (usage.prompt, usage.read) == (sent.prompt, sent.read)
    assert_healthy(world)


@on()
def test_a_string_becomes_a_text_block(world, agent, wire):
    agent.steps(3)
    agent.history[0][0]["content"] = wire.parts(agent.history[0][0])
    agent.steps(2)
    assert_healthy(world)


@on()
def test_interleaved_subagents(world, agent, wire):
    helper = Agent(world, wire)
    agents = [agent, helper, Agent(world, wire, like=helper), Agent(world, wire, like=agent)]
    rounds = [[each.step() for each in agents] for _ in range(4)]
    assert_healthy(world)
    assert all(sent.analysed.parent == sent.parent.analysed.id for calls in rounds[1:] for sent in calls)


@on()
def test_a_fork_shares_the_history(world, agent, wire):
    agent.steps(3)
    fork = Agent(world, wire, like=agent)
    fork.history = list(agent.history)
    fork.say("Look into the refunds only.")
    for _ in range(3):
        agent.step()
        fork.step()
    assert_healthy(world)


@on()
def test_small_side_calls_to_another_model(world, agent, wire):
    side = Agent(world, wire)
    side.model, side.tools, side.system = wire.other_model, [], ["Give this conversation a title."]
    for _ in range(5):
        agent.step()
        side.history = agent.history[:1]
        side.send("Refunds")
    assert_healthy(world)


@on()
def test_retries(world, agent):
    for status in 429, 500, 529:
        agent.step()
        agent.send(Failure(status))
        agent.send(Failure(status))
    agent.send()
    agent.steps(2)
    assert_healthy(world)


@on()
@pytest.mark.parametrize("idle", [0, 200_000])
def test_a_new_task_after_a_long_one(world, agent, idle):
    for _ in range(3):
        agent.steps(6)
        agent.send(world.prose(300))
        world.now += idle
        agent.new_task()
    assert_healthy(world)


@on()
def test_a_rewind(world, agent):
    agent.steps(7)
    del agent.history[3:]
    agent.say("Try it another way.")
    agent.steps(3)
    assert_healthy(world)


@on()
def test_the_user_rewords_the_last_message(world, agent):
    agent.steps(3)
    agent.say(world.prose(3000))
    agent.steps(1)
    del agent.history[-2:]
    agent.say(world.prose(3000))
    agent.steps(2)
    assert_healthy(world)


@on()
def test_many_parallel_tool_calls(world, agent):
    agent.steps(2)
    agent.steps(3, calls=30)
    assert_healthy(world)


@on()
def test_a_changed_temperature(world, agent):
    for temperature in 0, 0.5, 1:
        agent.params = {"temperature": temperature, "metadata": {"user_id": str(temperature)}}
        agent.steps(2)
    assert_healthy(world)


@on("chat-intervals", "responses-intervals")
def test_a_model_that_caches_every_2048_tokens(world, agent):
    agent.model = "gpt-5.5"
    agent.steps(20, tokens=700)
    assert_healthy(world)


@on("chat-intervals")
def test_a_read_that_drifts_down_a_little(world, agent):
    def drift(data):
        data["usage"]["prompt_tokens_details"]["cached_tokens"] -= 15 * len(world.sent)

    agent.steps(4)
    agent.reported = drift
    agent.steps(10, tokens=10)
    assert_healthy(world)


@on("chat-breakpoints")
def test_a_gateway_reports_the_same_tokens_as_read_and_written(world, agent):
    def twice(data):
        details = data["usage"]["prompt_tokens_details"]
        details["cache_write_tokens"] += details["cached_tokens"]

    agent.url, agent.reported = "https://openrouter.ai/api/v1/chat/completions", twice
    agent.steps(5)
    assert_healthy(world)


@on("chat")
def test_streams_without_usage(world, agent):
    for stream in False, True, True, False:
        agent.params = {"stream": stream}
        assert (agent.step().analysed.call.usage is None) == stream
    assert_healthy(world)


@on("messages")
@pytest.mark.parametrize("listed", [False, True])
def test_usage_summed_over_server_side_passes(world, agent, listed):
    def three_passes(data):
        first = dict(data["usage"])
        cached = first["cache_read_input_tokens"] + first["cache_creation_input_tokens"]
        later = {"input_tokens": 30, "cache_read_input_tokens": cached, "cache_creation_input_tokens": 0}
        passes = [{"type": "message", "output_tokens": 9, **each} for each in (first, later, later)]
        data["usage"] |= {name: sum(each[name] for each in passes) for name in later}
        data["usage"] |= {"server_tool_use": {"web_search_requests": 2}} | ({"iterations": passes} if listed else {})
        for id in "srvtoolu_1", "srvtoolu_2":
            data["content"][:0] = [
                {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "refunds"}},
                {"type": "web_search_tool_result", "tool_use_id": id, "content": []},
            ]

    agent.edit = lambda body: body["tools"].insert(0, {"type": "web_search_20250305", "name": "web_search"})
    agent.steps(3)
    plain, agent.reported = agent.reported, three_passes
    agent.step()
    agent.reported = plain
    agent.steps(2)
    assert_healthy(world)


@on("messages")
def test_deferred_tools_a_billing_block_and_system_messages(world, agent):
    def edit(body):
        number = len(world.sent)
        body["tools"][:0] = [{"name": f"rare_{n}", "input_schema": {}, "defer_loading": True} for n in range(number)]
        body["system"].insert(0, {"type": "text", "text": f"x-anthropic-billing-header: cch={number:05};"})

    agent.model, agent.edit = "claude-opus-5-5", edit
    for number in range(5):
        agent.step()
        agent.history.append([{"role": "system", "content": f"{9 - number} steps are left."}])
    assert_healthy(world)


@on("messages", "responses")
def test_history_that_the_server_holds(world, agent, wire):
    claude = wire.model.startswith("claude")

    def only_what_is_new(body):
        body[wire.key] = body[wire.key][-1:]
        if claude:
            del body["tools"], body["system"]
            body["thread"] = {"type": "continue", "previous_message_id": agent.last.data["id"]}
        else:
            body["previous_response_id"] = agent.last.data["id"]

    agent.params = {"thread": {"type": "create"}} if claude else {}
    agent.step()
    agent.edit = only_what_is_new
    assert all(sent.read > 5000 for sent in agent.steps(4))
    assert_healthy(world)
    assert len({sent.analysed.conversation for sent in world.sent}) == 1


@on("messages")
def test_a_thread_that_is_replayed_is_the_same_conversation(world, agent):
    def only_what_is_new(body):
        del body["tools"], body["system"], body["messages"][:-1]
        body["thread"] = {"type": "continue", "previous_message_id": agent.last.data["id"]}

    agent.params, whole = {"thread": {"type": "create"}}, agent.edit
    for agent.edit in whole, only_what_is_new, only_what_is_new, whole, only_what_is_new:
        agent.step()
    assert_healthy(world)
    assert len({sent.analysed.conversation for sent in world.sent}) == 1


@on("messages")
def test_a_call_that_only_warms_the_cache(world, agent):
    agent.params = {"max_tokens": 0}
    agent.send("")
    agent.params = {}
    assert all(sent.read > 5000 for sent in agent.steps(2))
    assert_healthy(world)


@on("messages", "intervals")
def test_a_new_conversation_hours_later_is_a_cold_start(world, agent):
    agent.steps(2)
    world.now += 2 * 3600
    agent.new_task()
    assert agent.step().read == 0
    assert_healthy(world)


@on()
def test_a_conversation_first_seen_half_way(world, agent):
    agent.steps(4)
    world.restart()
    world.provider.evict()
    agent.steps(2)
    assert_healthy(world)
