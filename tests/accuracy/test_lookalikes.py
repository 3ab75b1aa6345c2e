"""Calls that merely share messages are no conversation, and static text behind changing text is a problem."""

import pytest

from tests.support.traffic import Agent, World, assert_break, assert_healthy, on


def conversations(world):
    return len({sent.analysed.conversation for sent in world.sent})


def exchange(wire, question, answer):
    return [wire.user(question), {"role": "assistant", "content": answer}]


@on("messages", "chat-intervals")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shots", [(5, 5), (1, 6)], ids=["five", "some"])
def test_examples_drawn_from_one_pool(wire, seed, shots):
    agent = Agent(world := World(seed), wire)
    pool = [exchange(wire, world.prose(700), world.prose(120)) for _ in range(12)]
    for _ in range(25):
        examples = world.random.sample(pool, world.random.randint(*shots))
        agent.send(world.prose(70), [*examples, [wire.user(world.prose(300))]])
    assert world.compactions == world.thrash == []
    assert {sent.found.cause for sent in world.sent if sent.found} <= {"marker_misplaced"}  # examples that open both
    assert conversations(world) == 25


@on()
def test_documents_followed_by_a_fixed_exchange(world, agent, wire):
    acknowledgement, instruction = world.prose(20), world.prose(80)
    for _ in range(6):
        agent.send(world.prose(70), [[*exchange(wire, world.prose(6_000), acknowledgement), wire.user(instruction)]])
    assert_healthy(world)
    assert conversations(world) == 6
    assert [sent.analysed.ledger.unjudged for sent in world.sent[1:]] == [0] * 5


@on("chat-intervals")
def test_retrieved_documents_that_are_merely_popular(world, agent, wire):
    documents = [world.prose(2_500) for _ in range(3)]
    for chosen in (None, None, 0, 0, 0, 1, 1, 2, 0):
        retrieved = world.prose(2_500) if chosen is None else documents[chosen]
        agent.send(world.prose(70), [[wire.user(f"{world.prose(2_500)}\n{retrieved}\n{world.prose(30)}")]])
    assert_healthy(world)


@on("chat", "responses")
def test_a_chat_whose_client_rewords_the_replies_is_one_conversation(world, agent, wire):
    for _ in range(6):
        agent.send(world.prose(60))
        agent.history = [*agent.history[-3:], [{"role": "assistant", "content": world.prose(60)}]]
        agent.say(world.prose(2_600))
    assert conversations(world) == 1
    assert "slid" in world.sent[-1].found.detail


@on()
@pytest.mark.parametrize("one_block", [False, True])
def test_static_rules_behind_a_transcript_in_the_system_prompt(world, agent, wire, one_block):
    agent.tools, rules = [], world.prose(2_800)
    for tokens in 2_400, 1_600, 3_700, 1_800:
        agent.system = [f"{world.prose(tokens)}\n{rules}"] if one_block else [world.prose(tokens), rules]
        agent.new_task(10)
        agent.send()
    for sent in world.sent[1:]:
        assert sent.found.lost_tokens == pytest.approx(2_800, rel=0.15)
        assert_break(sent, "system_changed", wire.system_place(0), sent.found.lost_tokens, "static text")
        assert sent.found.fix.startswith("Swap them")


@on()
def test_a_fixed_document_behind_the_question(world, agent, wire):
    document = world.prose(8_000)
    for _ in range(4):
        agent.send(history=[[wire.user(f"{world.prose(30)}\n{document}")]])
    for sent in world.sent[1:]:
        assert_break(sent, "history_changed", agent.place(0), 8_000, "static text")


@on("chat-intervals")
def test_a_document_that_opens_every_message_and_is_never_read(world, agent, wire):
    agent.tools, agent.system, document = [], [], world.prose(8_000)
    agent.url = "https://gateway.example/v1/chat/completions"
    for _ in range(3):
        agent.provider = world.new_provider()
        agent.send(history=[[wire.user(f"{document}\n{world.prose(30)}")]])
    for sent in world.sent[1:]:
        assert_break(sent, "server_side", lost=8_000, detail="never read")


@on("chat-intervals")
@pytest.mark.parametrize(("extra", "same_agent"), [(1, True), (3, False)])
def test_another_set_of_tools_is_another_agent(world, agent, wire, extra, same_agent):
    agent.step()
    other = Agent(world, wire, like=agent)
    other.tools[:0] = [world.tool(f"extra_{n}") for n in range(extra)]
    assert (other.step().found is not None) == same_agent


@on("chat-intervals")
def test_one_changing_line_does_not_make_a_short_system_prompt_another_agents(world, agent, wire):
    rules = world.prose(60)
    for _ in range(2):
        agent.system = [rules, world.prose(30)]
        agent.new_task()
        agent.send()
    assert world.sent[1].analysed.parent == world.sent[0].analysed.id


@on("messages")
@pytest.mark.parametrize("one_block", [False, True])
def test_retrieved_text_between_static_rules_and_the_marker(world, agent, one_block):
    rules = agent.system[0]
    for _ in range(3):
        agent.system = [rules + world.prose(3_000)] if one_block else [rules, world.prose(3_000)]
        agent.new_task()
        agent.send()
    for sent in world.sent[1:]:
        assert_break(sent, "marker_misplaced", lost=2_500)


@on("messages", "chat-intervals")
def test_tools_that_are_picked_per_request_hide_the_system_prompt_once_that_is_a_habit(world, agent):
    pool = [world.tool(f"tool_{number}") for number in range(40)]
    for number in range(5):
        agent.tools = pool[number * 8 :][:6]
        agent.new_task()
        agent.send()
    assert [sent.found and sent.found.cause for sent in world.sent] == [None] * 3 + ["tools_changed"] * 2


@on("messages")
@pytest.mark.parametrize("closing", [0, 100])
def test_a_scratchpad_in_one_message_is_one_conversation(world, agent, wire, closing):
    notes, end = world.prose(1_000), world.prose(closing)
    for _ in range(4):
        agent.send(thought := world.prose(100), [[wire.user(f"{notes}\n{end}Thought:")]])
        notes += f"\nThought: {thought}\nObservation: {world.prose(2_500)}"
    assert conversations(world) == 1
    assert_break(world.sent[-1], "marker_misplaced", detail="grows in place")


@on("messages")
def test_a_history_that_is_kept_in_the_system_prompt(world, agent, wire):
    for _ in range(5):
        question, answer = world.prose(1_500), world.prose(300)
        agent.send(answer, [[wire.user(question)]])
        agent.system[1] += f"User: {question}\nAssistant: {answer}\n"
    assert all(sent.analysed.ledger.lost > 2_000 for sent in world.sent[1:])
    assert {sent.found.cause for sent in world.sent[1:]} <= {"system_changed", "marker_misplaced"}


@on("messages")
def test_questions_that_share_a_block_with_one_document_are_no_growing_message(world, agent):
    document = world.prose(3_000)
    for length in (10, 14, 8, 18, 22, 12, 26):
        agent.send(world.prose(50), [[agent.wire.user(f"{document}\n{world.prose(length)}")]])
    assert conversations(world) == len(world.sent)


@on("chat-intervals")
def test_retrieved_text_that_goes_with_one_question_only_is_not_lost(world, agent, wire):
    for _ in range(4):
        question = world.prose(30)
        sent = agent.send(world.prose(60), [*agent.history, [wire.user(f"{world.prose(3_000)}\n{question}")]])
        agent.history.append([wire.user(question), *wire.reply(sent.data)[0]])
    assert_healthy(world)


@on("messages", "chat-intervals")
def test_agents_in_a_group_chat_each_keep_their_own_cache(world, wire):
    agents, said = [Agent(world, wire) for _ in range(3)], [(None, world.prose(100))]
    for speaker in agents * 3:
        history = [{"role": "assistant" if who is speaker else "user", "content": text} for who, text in said]
        speaker.send(text := world.prose(300), [history])
        said.append((speaker, text))
    assert_healthy(world)
