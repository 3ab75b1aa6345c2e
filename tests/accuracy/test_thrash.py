"""Each kind of thrash fires once and names the right culprit."""

import re

import pytest
from msgspec.structs import replace

from otelctx.settings import ModelSettings
from otelctx.simulator import Failure, Reply, ToolCall
from otelctx.storage import Store, queries
from otelctx.text import dollars
from tests.support.compactors import SUMMARISERS, compact, helper, made_up_turn, small_agent, transcript
from tests.support.traffic import Agent, World, assert_no_waste, on
from tests.support.wires import WIRES

each_summariser = pytest.mark.parametrize("summariser", SUMMARISERS)
each_format = on("messages", "chat-intervals", "responses-breakpoints")


def fires_once(world, reasons, culprit, innocent="read_file"):
    assert [alert.state for alert in world.thrash] == ["firing"]
    [alert] = world.thrash
    assert alert.reason in reasons, alert
    assert re.search(culprit, alert.culprit), alert
    assert innocent not in alert.culprit, alert
    assert {sent.analysed.conversation for sent in world.sent} == {alert.conversation}
    assert alert.usd > 0
    assert_no_waste(world.sent)


@each_format
def test_large_results_refill_the_window(world, agent):
    for _ in range(5):
        agent.step(300)
        agent.steps(2, tokens=12_000, tool="fetch_page")
        agent.compact()
    agent.step()
    fires_once(world, {"refill"}, "fetch_page")
    assert len(world.compactions) == 5


@each_format
def test_the_kept_tail_alone_is_over_the_trigger(world, agent):
    agent.steps(6, tokens=8000)
    for keep in range(6, 10):
        agent.compact(keep)
        agent.step(200)
    fires_once(world, {"ineffective", "refill"}, "read_file in the kept tail", innocent="summary")


@each_format
def test_the_trigger_is_so_low_that_nothing_is_freed(world, agent):
    agent.system.append(world.prose(30_000))
    for _ in range(4):
        agent.steps(2, tokens=50)
        agent.compact()
    agent.step(50)
    fires_once(world, {"ineffective"}, "trigger|system prompt")


@each_format
def test_instructions_are_reinjected_after_each_compaction(world, agent):
    instructions = world.prose(20_000)
    agent.steps(10)
    for _ in range(4):
        agent.compact()
        agent.say(instructions)
        agent.steps(3, tokens=2000)
    fires_once(world, {"ineffective", "refill"}, "re-?injected")
    assert world.compactions[-1].reinjected_tokens == pytest.approx(20_000, rel=0.1)


@each_format
def test_a_stale_count_compacts_a_small_context(world, agent):
    agent.steps(12)
    for _ in range(4):
        agent.compact()
        agent.step(100)
    fires_once(world, {"ineffective", "refill"}, "stale|small|trigger")


@each_format
def test_refusals_in_a_row(world, agent):
    world.provider.window = agent.steps(4)[-1].prompt + 1000
    for _ in range(5):
        agent.send()
    assert [(alert.state, alert.reason) for alert in world.thrash] == [("firing", "failing")]


@each_format
def test_an_episode_resolves_and_the_next_one_fires(world, agent):
    for _ in range(2):
        for _ in range(4):
            agent.steps(2, tokens=12_000)
            agent.compact()
        agent.steps(15, tokens=300)
    assert [alert.state for alert in world.thrash] == ["firing", "resolved"] * 2
    assert len({alert.id for alert in world.thrash}) == 2


@each_format
def test_compactions_far_apart_are_not_thrash(world, agent):
    for _ in range(4):
        agent.steps(8)
        agent.compact(keep=1)
    agent.step()
    assert len(world.compactions) == 4
    assert world.thrash == []
    assert_no_waste(world.sent)


def blamed(world):
    """The culprit of the one alert, and its tokens."""
    [alert] = world.thrash
    return alert.culprit, int(re.search(r"about ([\d,]+) tokens", alert.message)[1].replace(",", ""))


def about(tokens):
    return pytest.approx(tokens, rel=0.1)


@each_summariser
def test_a_result_that_only_the_summariser_saw_is_blamed(world, summariser):
    agent = small_agent(world)
    agent.steps(2, tokens=200)
    for _ in range(3):
        agent.step(9_000, tool="fetch_page")
        compact(agent, summariser)
    agent.step(100)
    assert blamed(world) == ("results of fetch_page", about(9_000))


def test_a_result_that_only_the_summariser_saw_counts_as_freed(world):
    agent = small_agent(world)
    for _ in range(3):
        agent.steps(7, tokens=1)
        agent.step(9_000)
        compact(agent, "flattened", "before_a_long_question")
    agent.step()
    assert [found.pre_tokens > 9_000 for found in world.compactions] == [True] * 3
    assert world.thrash == []


def large_results(agent):
    agent.steps(2, tokens=4_000, tool="fetch_page")
    compact(agent)


def kept_result(agent):
    agent.step(8_000, tool="fetch_page")
    compact(agent, "flattened", keep=1)


def images(agent):
    agent.step(50)
    agent.say([agent.wire.image(agent.world.prose(10)) for _ in range(5)])
    agent.step(50)
    compact(agent)


def kept_images(agent):
    if not agent.last:
        agent.history = [[agent.wire.user([agent.wire.image(str(number)) for number in range(5)])]]
    agent.steps(2, tokens=50)
    compact(agent, place="after_the_task")


def reinjected_files(agent):
    agent.steps(2, tokens=50)
    compact(agent)
    agent.say(f"<system-reminder>{agent.world.prose(8_000)}</system-reminder>")


def long_summary(agent):
    agent.steps(2, tokens=50)
    agent.replace_history(agent.summarise(8_000)[0])


def long_summary_in_the_system_prompt(agent):
    agent.steps(2, tokens=50)
    agent.system = [*agent.system[:2], agent.summarise(8_000)[0]]
    agent.new_task()


def kept_thinking(agent):
    agent.steps(1, tokens=50)
    agent.step(50, thinking=8_000)
    compact(agent, "flattened", keep=1)


def large_head(agent):
    agent.system = agent.system if agent.last else [agent.world.prose(7_500)]
    agent.steps(2, tokens=50)
    compact(agent)


CYCLES = {
    large_results: "results of fetch_page",
    kept_result: "results of fetch_page in the kept tail",
    images: "images",
    kept_images: "images that survive each compaction",
    reinjected_files: "re-injected text",
    long_summary: "the summary itself",
    long_summary_in_the_system_prompt: "the summary itself",
    kept_thinking: "thinking in the kept tail",
    large_head: "a trigger barely above the tools and system prompt",
}


@pytest.mark.parametrize("usage", [True, False], ids=["measured", "no_usage"])
@pytest.mark.parametrize("cycle", CYCLES)
def test_each_culprit_is_named_with_its_tokens(world, cycle, usage):
    agent, process = small_agent(world), world.process
    if not usage:
        world.process = lambda sent: process(replace(sent, response=sent.response.replace(b'"usage"', b'"other"')))
    for _ in range(3):
        cycle(agent)
    agent.step(50)
    assert blamed(world) == (CYCLES[cycle], about(8_000))


def test_one_huge_result_does_not_make_later_compactions_look_stale(world):
    agent = small_agent(world)
    for tokens in (20_000, 3_000, 3_000):
        agent.steps(2, tokens=tokens)
        compact(agent)
    agent.step()
    assert blamed(world) == ("results of read_file", about(6_000))


@pytest.mark.parametrize(("window", "far_below"), [(200_000, True), (16_000, False)])
def test_a_trigger_far_below_the_window_is_pointed_out(window, far_below):
    world = World(models={"claude-*": ModelSettings(window=window)})
    agent = small_agent(world)
    for _ in range(3):
        large_results(agent)
    agent.step()
    assert ("the trigger can go higher" in world.thrash[0].fix) == far_below


@each_format
@each_summariser
def test_a_summary_is_cut_off_and_asked_for_again(world, wire, summariser):
    agent = small_agent(world, wire)
    agent.steps(4)
    for _ in range(4):
        SUMMARISERS[summariser](agent, Reply(world.prose(300), cut_off=True))
    [alert] = world.thrash
    assert (alert.reason, "cut off" in alert.culprit) == ("failing", True)
    assert [found.failed and found.cost_usd > 0 for found in world.compactions] == [True] * 3


def test_an_ordinary_reply_that_is_cut_off_and_asked_for_again_is_no_compaction(world):
    agent = small_agent(world)
    agent.steps(3)
    for _ in range(4):
        agent.send(Reply(world.prose(300), cut_off=True))
    agent.say("Go on.")
    agent.send()
    assert world.compactions == world.thrash == []


@each_format
@each_summariser
@pytest.mark.parametrize("status", [400, 200])
def test_the_history_no_longer_fits_the_summariser(world, wire, summariser, status):
    def inside_a_stream(sent):
        return process(replace(sent, status=200, response=b"event: error\ndata: %s\n\n" % sent.response))

    agent, process = small_agent(world, wire), world.process
    agent.steps(4)
    world.provider.window = 5_000
    if status == 200:
        world.process = inside_a_stream
    for _ in range(3):
        SUMMARISERS[summariser](agent, "")
    assert [(alert.reason, alert.conversation) for alert in world.thrash] == [
        ("failing", world.sent[0].analysed.conversation)
    ]
    if summariser != "appended":  # which, in German and unanswered, looks like any other question
        assert [found.failed for found in world.compactions] == [True] * 3


def ask_for_a_summary(agent, answer):
    agent.send(answer, [*agent.history, [agent.wire.user("Summarise the conversation so far.")]])


@pytest.mark.parametrize(
    ("answer", "why"),
    [(Failure(400), "refused"), ("", "empty"), (Failure(429), "overloaded"), (Failure(500), "server_error")],
)
def test_a_summariser_fails_if_it_is_refused_or_says_nothing(world, answer, why):
    agent = small_agent(world)
    agent.steps(3)
    ask_for_a_summary(agent, answer)
    assert [(found.failure, found.call) for found in world.compactions] == [(why, world.sent[-1].analysed.id)]


@pytest.mark.parametrize(
    ("refusal", "culprit"),
    [
        ("input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000", "`max_tokens`"),
        ("input length and `max_tokens` exceed context limit: 201000 + 32000 > 200000", "no longer fits"),
        ("prompt is too long: 201000 tokens > 200000 maximum", "no longer fits"),
    ],
)
def test_max_tokens_is_blamed_only_if_the_prompt_itself_fits(world, refusal, culprit):
    agent = small_agent(world)
    agent.steps(2)
    for _ in range(3):
        agent.send(Failure(400, refusal))
    assert culprit in world.thrash[0].culprit


@on("messages", "responses-intervals")
def test_the_compaction_block_is_never_sent_back(world, wire):
    agent = small_agent(world, wire)
    edits = {"edits": [{"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 8_000}}]}
    threshold = [{"type": "compaction", "compact_threshold": 8_000}]
    agent.params = {"context_management": edits if wire is WIRES["messages"] else threshold}
    for _ in range(7):
        agent.step()
        turn = agent.history[-1]
        blocks = turn[0]["content"] if wire is WIRES["messages"] else turn
        blocks[:] = [block for block in blocks if block["type"] != "compaction"]
    assert ["never sent back" in alert.culprit for alert in world.thrash] == [True]


@each_format
@pytest.mark.parametrize(("every", "reasons"), [(1, ["clearing"]), (7, [])])
def test_clearing_one_more_result_on_every_call(world, wire, every, reasons):
    agent = small_agent(world, wire)
    agent.steps(4)
    for call in range(7 if reasons else 21):
        agent.step()
        if call % every == 0:
            for turn in agent.history[1:-4]:
                wire.rewrite_result(turn[-1], "[cleared]")
    assert [alert.reason for alert in world.thrash] == reasons
    assert {found.kind for found in world.compactions} == {"context_edit"}


@each_summariser
def test_an_episode_is_reported_whole_from_its_first_compaction(summariser):
    world = World(memory=(store := Store(None)))
    agent = small_agent(world)
    agent.steps(6, tokens=300)
    for count in range(20):
        agent.steps(2, tokens=2_500)
        compact(agent, summariser)
        if count == 10:
            world.restart()
    agent.steps(8, tokens=50)
    episode = world.sent[8:-7]  # from the first summariser to the call that showed the last compaction

    firing, resolved = world.thrash
    assert "3 times" in firing.message
    assert (
        f"20 times in quick succession, over {len(episode)} calls, burning {dollars(resolved.usd)}" in resolved.message
    )
    assert resolved.usd == pytest.approx(firing.usd * 19 / 2, rel=0.2)
    costs = [found.cost_usd for found in world.compactions if found.settled]
    assert resolved.usd < sum(costs[1:]), "a healthy run compacts once too"
    assert resolved.started == world.compactions[0].time
    with store.reading() as db:
        assert [alert for alert in queries.alerts(db) if alert.kind == "compaction_thrash"] == [resolved]


def test_failures_add_up_however_far_apart_and_end_at_a_compaction_that_works(world):
    agent = small_agent(world)
    for _ in range(3):
        agent.steps(7, tokens=300)
        ask_for_a_summary(agent, Failure(400))
    assert [alert.state for alert in world.thrash] == ["firing"]
    assert "3 times" in world.thrash[0].message
    compact(agent)
    agent.step()
    assert [alert.state for alert in world.thrash] == ["firing", "resolved"]


def test_compactions_that_free_nothing_add_up_however_far_apart(world):
    agent = small_agent(world)
    agent.system = [world.prose(10_000)]
    for _ in range(2):
        agent.steps(7, tokens=50)
        compact(agent)
    agent.step()
    assert ["2 times and freed almost nothing" in alert.message for alert in world.thrash] == [True]


def test_a_stale_count_is_blamed_before_the_tail_that_is_kept(world):
    agent = small_agent(world)
    agent.steps(6, tokens=5_000)
    for _ in range(3):
        for tool in ("search_code", "fetch_page"):
            agent.step(2_000, tool=tool)
        compact(agent, "flattened", keep=1)
    agent.step()
    assert "stale" in world.thrash[0].culprit


def test_a_server_that_holds_the_history_needs_no_block_sent_back(world):
    agent = small_agent(world, WIRES["responses-intervals"])
    agent.params = {"context_management": [{"type": "compaction", "compact_threshold": 8_000}]}
    for _ in range(8):
        agent.params["previous_response_id"] = agent.step(8_000).data["id"]
        agent.history = [agent.history[-1][-1:]]
    assert [alert.culprit.startswith("results of read_file") for alert in world.thrash] == [True]


@each_summariser
@pytest.mark.parametrize("wrapped", ["{}", "<system-reminder>{}</system-reminder>"])
def test_instructions_that_open_every_context_are_reinjected(world, summariser, wrapped):
    agent = small_agent(world)
    agent.history[0] = [agent.wire.user(wrapped.format(world.prose(8_000)))]
    for _ in range(3):
        agent.steps(2, tokens=300)
        compact(agent, summariser, "after_the_task")
    agent.step(50)
    assert blamed(world) == ("re-injected text", about(8_000))


def test_summaries_that_pile_up_are_blamed_together(world):
    agent, notes = small_agent(world), []
    for _ in range(3):
        agent.steps(2, tokens=1_000)
        notes.append([agent.wire.user(agent.summarise(1_500)[0])])
        agent.history = list(notes)
    agent.step(50)
    assert blamed(world) == ("the summary itself", about(4_500))


def test_the_head_is_not_blamed_while_the_history_has_more_room(world):
    agent = Agent(world, WIRES["messages"])
    for _ in range(3):
        for tool in ("read_file", "search_code", "fetch_page"):
            agent.step(4_000 if tool == "fetch_page" else 3_000, tool)
        compact(agent)
    agent.step(50)
    assert blamed(world) == ("results of fetch_page", about(4_000))


@each_summariser
def test_a_result_that_only_a_refused_prompt_held_is_blamed(world, summariser):
    agent = small_agent(world)
    for _ in range(3):
        agent.steps(2, tokens=100)
        agent.step(8_000, "fetch_page")
        agent.send(Failure(400, "prompt is too long"))
        del agent.history[-1]
        compact(agent, summariser)
    agent.step(50)
    assert (world.thrash[0].reason, *blamed(world)) == ("refill", "results of fetch_page", about(8_000))


def test_a_prompt_that_no_longer_fits_has_its_largest_part_named(world):
    agent = small_agent(world)
    agent.step(8_000, "fetch_page")
    for _ in range(3):
        agent.send(Failure(400, "prompt is too long"))
    assert "Tool results (fetch_page), about 8," in world.thrash[0].fix


@each_summariser
@pytest.mark.parametrize("sent_whole", [False, True], ids=["to_the_summariser", "to_the_agent"])
def test_a_summary_that_is_never_saved(world, summariser, sent_whole):
    agent = small_agent(world)
    agent.steps(8, tokens=1_000)
    for _ in range(3):
        stored = agent.history
        compact(agent, summariser, keep=1)
        agent.step(300)
        agent.history = [*stored, agent.history[-1]]
        agent.steps(sent_whole, tokens=300)
    assert "not saved" in world.thrash[0].culprit


@pytest.mark.parametrize(
    ("answer", "culprit"), [(Reply("Notes. " * 100, cut_off=True), "cut off"), (Failure(400, "No."), "that fail")]
)
@pytest.mark.parametrize(("turns", "alerts"), [(100, [True]), (3, [])], ids=["summariser", "judge"])
def test_a_side_call_fails_on_every_turn_while_the_agent_goes_on(world, answer, culprit, turns, alerts):
    agent = small_agent(world)
    agent.steps(8, tokens=500)
    for _ in range(4):
        agent.step(100)
        helper(agent).send(answer, [[agent.wire.user(transcript(agent.history[-turns:]))]])
    assert [culprit in alert.culprit for alert in world.thrash] == alerts


@pytest.mark.parametrize("verdict", ["Safe.", Reply("Safe", cut_off=True)])
def test_a_classifier_after_each_reply_that_is_cut_off_is_no_summariser(world, verdict):
    agent = small_agent(world)
    for _ in range(5):
        sent = agent.send(Reply(world.prose(300), cut_off=True))
        agent.history.append([*agent.wire.reply(sent.data)[0], agent.wire.user(world.prose(300))])
        SUMMARISERS["flattened"](agent, verdict)
    assert world.compactions == []


def test_files_that_are_put_back_as_tool_results_are_no_turns_on_another_host(world):
    agent, files = small_agent(world), [world.prose(2_000) for _ in range(4)]
    for _ in range(3):
        agent.steps(2, tokens=100)
        compact(agent)
        agent.history += [made_up_turn(agent, ToolCall("fetch_page"), text) for text in files]
    agent.step(50)
    assert "fetch_page" in world.thrash[0].culprit


def test_a_stale_count_stays_the_culprit_however_long_the_episode(world):
    agent = small_agent(world)
    agent.steps(4, tokens=5_000)
    for _ in range(7):
        compact(agent)
        agent.step(100)
    assert "stale" in world.results[-1].branch.alert.culprit
