"""A compaction is found by its shape: in any language, in any role, and whoever wrote the summary."""

import pytest

from otelctx.records.exchange import Origin
from otelctx.simulator import Failure, ToolCall
from tests.support.compactors import (
    LANGUAGES,
    PLACES,
    SUMMARISERS,
    appended,
    compact,
    flattened,
    helper,
    made_up_turn,
    replayed,
    small_agent,
    transcript,
)
from tests.support.traffic import Agent, on
from tests.support.wires import WIRES

each_summariser = pytest.mark.parametrize("summariser", SUMMARISERS)
with_and_without_tail = pytest.mark.parametrize("keep", [0, 2], ids=["no_tail", "tail"])


@pytest.fixture
def wire():
    return WIRES["messages"]


@pytest.fixture
def agent(world, wire):
    return small_agent(world, wire)


def conversations(world):
    return {sent.analysed.conversation for sent in world.sent}


def assert_found_twice(agent, **how):
    """The second compaction replaces the first one's summary too."""
    world, summarisers, first_calls = agent.world, [], []
    agent.steps(4, tokens=1_000)
    for _ in range(2):
        summarisers.append(compact(agent, **how))
        first_calls.append(agent.step(100))
        agent.steps(3, tokens=1_000)
    assert [(found.kind, found.call, found.summariser) for found in world.compactions] == [
        ("summary", after.analysed.id, summariser.analysed.id)
        for summariser, after in zip(summarisers, first_calls, strict=True)
    ]
    assert [found.post_tokens for found in world.compactions] == [after.prompt for after in first_calls]
    assert len(conversations(world)) == 1
    assert [
        sent.found for sent in world.sent if sent.found and not sent.found.expected and sent not in summarisers
    ] == []


@each_summariser
@with_and_without_tail
@pytest.mark.parametrize("place", PLACES)
def test_a_summary_in_any_place(agent, summariser, place, keep):
    assert_found_twice(agent, summariser=summariser, place=place, keep=keep)


@on("chat-intervals", "responses-breakpoints")
@pytest.mark.parametrize("place", PLACES)
def test_a_summary_in_any_place_on_other_wires(agent, place):
    assert_found_twice(agent, summariser="flattened", place=place, language="russian")


@pytest.mark.parametrize("place", ["user", "assistant", "tool_result"])
@pytest.mark.parametrize("language", LANGUAGES)
def test_a_summary_in_any_language(agent, language, place):
    assert_found_twice(agent, language=language, place=place)


@on("messages", "chat-intervals", "responses-intervals")
@pytest.mark.parametrize("stream", [False, True])
def test_a_summariser_that_answers_with_a_tool_call(agent, stream):
    agent.params = {"stream": stream} | ({"stream_options": {"include_usage": True}} if stream else {})
    assert_found_twice(agent, summariser="flattened", structured=True)


@each_summariser
@with_and_without_tail
@pytest.mark.parametrize("place", ["user", "assistant"])
def test_a_chat_is_summarised(world, agent, summariser, place, keep):
    """The second chat is short, but its summariser's instruction is known by then."""
    for tokens in (3_000, 500):
        for _ in range(4):
            agent.chat(tokens)
        compact(agent, summariser, place, keep, "chinese")
    agent.chat()
    assert len(world.compactions) == 2
    assert len(conversations(world)) == 1


def test_the_summary_and_a_kept_call_make_one_turn_of_the_models(world):
    agent = small_agent(world, WIRES["chat-intervals"])
    for _ in range(3):
        agent.steps(2 if not world.sent else 1)
        replayed(agent, summary := world.prose(300), keep=1)
        agent.history = [made_up_turn(agent, summary), agent.history[-1]]
    agent.step()
    assert len(world.compactions) == 3


def test_the_model_compacts_by_calling_a_tool(world, agent):
    agent.steps(3, tokens=500)
    messages, [id] = agent.wire.reply(agent.send(ToolCall("compress", {"notes": world.prose(300)})).data)
    agent.history = [agent.history[0], messages + agent.wire.results([(id, "ok")])]
    agent.steps(2)
    assert [found.kind for found in world.compactions] == ["summary"]


def test_only_the_previous_summary_is_replaced(world, agent):
    agent.steps(4)
    compact(agent, "flattened", keep=2)
    for _ in range(3):
        agent.step(200)
        shorter = world.prose(280)
        helper(agent).send(shorter, [[agent.wire.user(transcript(agent.history[:1]))]])
        agent.history[0] = [agent.wire.user(f"Stand: {shorter}")]
    agent.step(200)
    assert len(world.compactions) == 4
    assert len(conversations(world)) == 1
    assert [alert.reason for alert in world.thrash] == ["ineffective"]


@each_summariser
@with_and_without_tail
def test_interleaved_conversations_keep_their_own_compactions(world, agent, summariser, keep):
    agents = [agent, *(Agent(world, agent.wire, like=agent) for _ in range(5))]
    firsts = [each.step(500) for each in agents]
    for _ in range(2):
        for each in agents * 2:
            each.step(300)
        for each in agents:
            compact(each, summariser, keep=keep)
        world.random.shuffle(agents)
    for each in agents:
        each.step(100)
    assert sorted(found.conversation for found in world.compactions) == sorted(
        [first.analysed.conversation for first in firsts] * 2
    )
    assert len(conversations(world)) == len(agents)


@each_summariser
def test_a_summarisers_cost_is_the_compactions(world, agent, summariser):
    before = agent.steps(8)[-1]
    sent = compact(agent, summariser)
    agent.step()
    [found] = world.compactions
    assert found.cost_usd > found.summariser_usd == sent.analysed.call.cost_usd
    assert found.pre_tokens == pytest.approx(before.prompt + 1_500, abs=1_500)
    if summariser == "appended":
        assert not sent.found
    else:
        assert 0 < sent.found.lost_usd < found.summariser_usd
        assert "append the instruction" in sent.found.fix


def test_a_history_is_summarised_in_two_parts(world, agent):
    agent.steps(6, tokens=500)
    parts = {world.prose(300): agent.history[:4], world.prose(300): agent.history[4:]}
    calls = [helper(agent).send(text, [[agent.wire.user(transcript(turns))]]) for text, turns in parts.items()]
    agent.replace_history("\n".join(parts))
    agent.step()
    [found] = world.compactions
    assert found.summariser_usd == pytest.approx(sum(sent.analysed.call.cost_usd for sent in calls))
    assert found.reinjected_tokens == 0


def test_a_summary_beside_the_newest_question(world, agent):
    agent.steps(8, tokens=500)
    flattened(agent, summary := world.prose(300), keep=1)
    agent.history = [agent.history[0], agent.history[-1], [agent.wire.user(summary)]]
    agent.step()
    assert [found.evidence for found in world.compactions] == ["reply"]


@pytest.mark.parametrize(("opening", "count"), [("Summary of the conversation:\n", 1), ("Stand:\n", 0)])
@pytest.mark.parametrize("summariser", [None, "shown_other_text"])
def test_with_no_tail_and_no_link_to_a_summariser_only_words_can_tell(world, agent, summariser, opening, count):
    agent.steps(4)
    summary = world.prose(300)
    if summariser:
        helper(agent).send(summary, [[agent.wire.user(world.prose(500))]])
    agent.replace_history(opening + summary)
    agent.step()
    assert len(world.compactions) == count


@with_and_without_tail
def test_the_history_is_cut_after_a_refusal(world, agent, keep):
    agent.steps(10, tokens=500)
    agent.send(Failure(400, "prompt is too long: 201000 tokens > 200000 maximum"))
    agent.history = [agent.history[0], *agent.history[-keep:]] if keep else [[agent.wire.user(world.prose(300))]]
    agent.step()
    assert [found.evidence for found in world.compactions] == ["kept_tail" if keep else "new_head"]


def test_a_short_chat_is_replaced_by_a_reply_that_is_called_a_summary(world, agent):
    agent.chat(300)
    appended(agent, summary := world.prose(300))
    agent.replace_history(f"<summary>{summary}</summary>")
    agent.chat()
    assert [found.evidence for found in world.compactions] == ["reply"]


def test_neither_the_agent_nor_its_summariser_has_a_head(world, agent):
    agent.tools, agent.system = [], []
    for _ in range(4):
        agent.chat(500)
    agent.send(summary := world.prose(300), [[agent.wire.user(transcript(agent.history))]])
    agent.replace_history(summary)
    agent.chat()
    assert (len(world.compactions), len(conversations(world))) == (1, 1)


def test_the_summariser_is_shown_only_the_start_of_each_result(world, agent):
    agent.steps(4)
    starts = [transcript(turn[-1])[:600] for turn in agent.history[1:]]
    helper(agent).send(summary := world.prose(300), [[agent.wire.user("\n".join(starts))]])
    agent.replace_history(summary)
    agent.step()
    assert (len(world.compactions), len(conversations(world))) == (1, 1)


# What only looks like a compaction.


def answer(agent, tokens=300):
    agent.send(text := agent.world.prose(tokens))
    return text


@pytest.mark.parametrize("quoting", [False, True])
@pytest.mark.parametrize("work", ["step", "chat", None])
def test_new_tasks(world, agent, work, quoting):
    for _ in range(5):
        for _ in range(3 if work else 0):
            getattr(agent, work)(500)
        last = answer(agent)
        agent.new_task()
        if quoting:
            agent.history = [[agent.wire.user(f"{world.prose(60)}\n\n{last}")]]
    assert world.compactions == world.thrash == []


@pytest.mark.parametrize("work", ["step", "chat"])
def test_rewinds(world, agent, work):
    for back in (12, 8, 4, 1):
        for _ in range(13):
            getattr(agent, work)(300)
        del agent.history[-back:]
        agent.say(world.prose(200))
    agent.step()
    assert world.compactions == world.thrash == []


@pytest.mark.parametrize("opening", ["nothing", "task", "note"])
@pytest.mark.parametrize("work", ["step", "chat"])
@pytest.mark.parametrize(("turns", "every"), [(1, 1), (4, 1), (6, 4)])
def test_sliding_windows(world, agent, work, opening, turns, every):
    task = agent.history[0]
    for call in range(16):
        getattr(agent, work)(500)
        if call >= turns and call % every == 0:
            note = [agent.wire.user(f"[{call} earlier messages are not shown]")]
            agent.history = {"nothing": [], "task": [task], "note": [note]}[opening] + agent.history[-turns:]
    assert world.compactions == world.thrash == []


@pytest.mark.parametrize("same_agent", [False, True])
@pytest.mark.parametrize("verb", ["Translate this", "Improve this summary of the work", "Summarise the text above"])
def test_a_pipeline_hands_each_answer_to_the_next_call(world, agent, same_agent, verb):
    stages = [agent] * 3 if same_agent else [helper(agent, world.prose(300)) for _ in range(3)]
    for _ in range(3):
        text = world.prose(3_000)
        for stage in stages:
            stage.history = [[agent.wire.user(f"{verb}:\n{text}")]]
            text = answer(stage)
    assert world.compactions == world.thrash == []


@pytest.mark.parametrize("verdict_goes", ["nowhere", "into_the_history"])
def test_a_judge_reads_the_transcript(world, agent, verdict_goes):
    for _ in range(4):
        agent.steps(3, tokens=500)
        agent.history.append(agent.wire.reply(agent.send(world.prose(80)).data)[0])
        flattened(agent, verdict := world.prose(200))
        if verdict_goes == "into_the_history":
            agent.say(verdict)
        else:
            agent.new_task()
    assert world.compactions == world.thrash == []


@each_summariser
def test_summaries_that_are_never_used(world, agent, summariser):
    for _ in range(5):
        agent.steps(2)
        SUMMARISERS[summariser](agent, world.prose(300))
    agent.step()
    assert world.compactions == world.thrash == []
    assert len(conversations(world)) == 1


def test_a_subagent_is_given_a_tool_calls_arguments(world, agent):
    for _ in range(4):
        agent.steps(2)
        appended(agent, ToolCall("delegate", {"task": (task := world.prose(300))}))
        subagent = Agent(world, agent.wire, like=agent)
        subagent.history = [[agent.wire.user(task)]]
        subagent.steps(2)
    assert world.compactions == world.thrash == []


def test_a_final_answer_follows_a_routine_reminder_and_opens_the_next_task(world, agent):
    for _ in range(2):
        agent.step(500)
        agent.say("<system-reminder>Keep the to-do list up to date.</system-reminder>")
    agent.replace_history(answer(agent))
    agent.step()
    assert world.compactions == []


def test_a_short_task_mentions_a_summary(world, agent):
    agent.steps(4)
    agent.replace_history("Email me a summary of the work.")
    agent.step()
    assert world.compactions == []


@pytest.mark.parametrize(("opening", "every"), [("retrieved", 1), ("edited", 3), ("rewritten_query", 1)])
def test_a_window_slides_beside_text_that_changes(world, agent, opening, every):
    task = world.prose(600)
    for call in range(12):
        agent.chat(300)
        if call > 4 and call % every == 0 and opening == "rewritten_query":
            flattened(agent, query := world.prose(80))
            agent.history = agent.history[-4:]
            agent.history[-1].append(agent.wire.user(query))
        elif call % every == 0 and opening != "rewritten_query":
            text = world.prose(600) if opening == "retrieved" else f"{task}Step {call}."
            agent.history = [[agent.wire.user(text)], *agent.history[1:][-4:]]
    assert world.compactions == []


@pytest.mark.parametrize(("turns", "keep"), [(4, 1), (16, 8)], ids=["few_turns", "small_share"])
def test_a_window_slides_in_large_steps_under_a_note(world, agent, turns, keep):
    for _ in range(turns):
        agent.chat(300)
    agent.replace_history("[Earlier messages are not shown]", keep)
    agent.chat()
    assert world.compactions == []


@pytest.mark.parametrize(("arguments", "result"), [(10, 1), (300, 1_000)])
def test_a_window_keeps_only_an_ordinary_tool_call_and_its_result(world, agent, arguments, result):
    agent.steps(3, tokens=100)
    messages, [id] = agent.wire.reply(agent.send(ToolCall("run", {"script": world.prose(arguments)})).data)
    agent.history = [agent.history[0], messages + agent.wire.results([(id, world.prose(result))])]
    agent.step()
    assert world.compactions == []


def test_notes_are_refreshed_on_every_turn_and_the_history_stays(world, agent):
    for _ in range(5):
        agent.step(500)
        flattened(agent, notes := world.prose(200))
        agent.history[0] = [agent.wire.user(notes)]
    assert world.compactions == []


def test_a_long_chat_keeps_only_the_last_question_and_its_answer(world, agent):
    for _ in range(4):
        agent.chat(4_000)
    agent.history = [agent.history[-2][-1:], agent.history[-1]]
    agent.chat()
    assert world.compactions == []


def test_a_writer_is_given_its_critics_verdict(world, agent):
    for _ in range(4):
        draft = answer(agent)
        critic = helper(agent)
        critic.history = [[agent.wire.user(f"{transcript(agent.history)}\n{draft}")]]
        agent.replace_history(answer(critic))
    assert world.compactions == []


@pytest.mark.parametrize("differs", ["tools", "system", "origin"])
def test_a_summary_is_handed_to_another_agent_or_conversation(world, agent, differs):
    agent.origin = Origin(conversation="first")
    agent.steps(4)
    compact(agent, "flattened", "system")
    other = {"tools": [], "system": [world.prose(500), agent.system[-1]], "origin": Origin(conversation="second")}
    setattr(agent, differs, other[differs])
    agent.step()
    assert world.compactions == []


def test_a_single_quoted_answer_starts_a_conversation_of_its_own(world, agent):
    agent.steps(2)
    helper(agent).send("Übersetzt.", [[agent.wire.user(answer(agent))]])
    assert len(conversations(world)) == 2


def test_short_tasks_that_each_open_with_a_summary_of_something(world, agent):
    for _ in range(4):
        agent.replace_history(f"Summary of previous tickets:\n{world.prose(200)}")
        agent.steps(2, tokens=300)
        answer(agent)
    assert world.compactions == []


def test_a_summary_whose_making_was_not_seen_is_replaced_by_a_summary_of_it(world, agent):
    agent.replace_history(world.prose(500))
    for _ in range(2):
        agent.steps(2, tokens=1_000)
        flattened(agent, summary := world.prose(300), keep=len(agent.history) - 1)
        agent.history[0] = [agent.wire.user(summary)]
    agent.step()
    assert len(world.compactions) == 2


def test_a_chat_is_summarised_again_after_one_question(world, agent):
    agent.chat(300)
    agent.chat(300)
    for _ in range(3):
        compact(agent, "flattened")
        agent.chat(300)
    assert len(world.compactions) == 3


def test_a_summariser_that_quotes_the_last_summary_does_not_continue_the_last_summariser(world, agent):
    agent.new_task(8_000)
    for _ in range(3):
        agent.steps(2, tokens=1_000)
        sent = compact(agent, "flattened", "after_the_task")
        assert (sent.found.variant, sent.analysed.parent) == ("flattened", agent.last.analysed.id)


def test_a_summariser_with_another_head_is_not_told_to_add_a_marker(world, agent):
    agent.steps(3)
    other = helper(agent)
    other.edit = lambda body: [
        part.pop("cache_control") for part in (body["system"][0], *body["messages"][-1]["content"])
    ]
    sent = other.send(summary := world.prose(300), [*agent.history, [agent.wire.user("Notizen, bitte.")]])
    agent.replace_history(summary)
    assert (sent.found.cause, sent.found.variant) == ("tools_changed", "summariser")
    assert "system_changing" not in agent.step().analysed.context.parts


def test_a_summariser_is_linked_to_a_conversation_that_was_seen_only_once(world, agent):
    agent.history += [made_up_turn(agent, ToolCall("read_file"), world.prose(500)) for _ in range(6)]
    agent.step()
    sent = helper(agent).send(world.prose(300), [[agent.wire.user(transcript(agent.history[2:5]))]])
    assert sent.analysed.link == "side_call"
