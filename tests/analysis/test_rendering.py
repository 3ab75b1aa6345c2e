"""Servers and gateways that do not cache a request in the form in which it was sent."""

import json

import pytest

from otelctx.settings import Settings
from tests.support.commands import report
from tests.support.exchanges import CHAT, MARK, MESSAGES, exchange, tokens
from tests.support.pipeline import Pipeline

LOCAL = "http://localhost:8000/v1/chat/completions"


def text(name, size):
    """Of about `size` tokens."""
    return "".join(f"The {name} must follow rule {number:03} now.\n" for number in range(size // 9))


def said(role, content):
    return {"role": role, "content": content}


def call(messages, prompt, read, url=LOCAL, model="qwen3", write=None, **request):
    usage = {"prompt_tokens": prompt, "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": write}}
    return url, {"model": model, "messages": messages, **request}, {"usage": usage}


def history(turns, reply=10, question=2_500):
    messages = [said("system", text("agent", 3_000)), said("user", "Begin.")]
    for turn in range(turns):
        messages += [said("assistant", text(f"r{turn}", reply)), said("user", text(f"q{turn}", question))]
    return messages


def losses(calls):
    items = [exchange(*it, started=1.8e9 + 10 * at, duration=1) for at, it in enumerate(calls)]
    return [
        [(loss.cause, loss.variant) for loss in result.analysed.losses]
        for result in Pipeline(Settings()).process_all(items)
    ]


@pytest.fixture
def reported(tmp_path):
    def run(calls):
        lines = [
            json.dumps({"url": url, "request": request, "response": response, "time": f"2026-03-01T10:{at:02}:00Z"})
            for at, (url, request, response) in enumerate(calls)
        ]
        (tmp_path / "calls.jsonl").write_text("\n".join(lines))
        return report(tmp_path / "calls.jsonl")

    return run


def sessions(read, **where):
    tools = [{"type": "function", "function": {"name": "work", "description": text("tool", 9_000)}}]
    for day in range(4):
        system = f"{text('agent', 2_000)}It is 2026-03-0{day + 1}T10:00:00Z.\n{text('reply', 1_000)}"
        messages = [said("system", system), said("user", f"Task {day}.")]
        yield call(messages, 12_000, read if day else 0, tools=tools, **where)


def test_tools_behind_a_changing_system_prompt_are_lost_to_that_change(reported):
    found = reported(sessions(1_920, url="https://api.deepseek.com/chat/completions", model="deepseek-v4-pro"))
    assert [it["cause"] for it in found["problems"]] == ["system_changed"]
    (step,) = found["plan"]["steps"]
    assert "into a user message" in step["how"]


@pytest.mark.parametrize(
    ("read", "where"), [(6_016, {"model": "deepseek-v4-pro"}), (0, {"url": CHAT, "model": "gpt-4.1"})]
)
def test_a_read_that_does_not_fit_that_order_is_still_the_servers(read, where):
    assert losses(sessions(read, **where))[-1][0][0] == "server_side"


def nudged(reads, nudges, role="system", **where):
    for turn, read in enumerate(reads):
        messages = history(turn)
        for at in sorted((it for it in nudges if it <= turn), reverse=True):
            messages.insert(2 * at + 2, said(role, f"<system-reminder>Note {at}.</system-reminder>"))
        yield call(messages, 3_000 + 2_501 * turn, read, **where)


MISSES_LAST = [0, 3_000, 5_501, 8_002, 3_000]


def test_a_miss_that_comes_with_a_system_message_names_it():
    assert losses(nudged(MISSES_LAST, [4]))[-1] == [("system_changed", "hoisted")]


@pytest.mark.parametrize(
    "calls",
    [
        nudged(MISSES_LAST, [4], role="user"),
        nudged(MISSES_LAST, [2, 3, 4]),
        nudged(MISSES_LAST, [4], url=CHAT, model="gpt-4.1"),
        nudged([0, 3_000, 5_501, 8_002, 8_002], [4]),
        nudged([0] * 5, [4]),
    ],
    ids=["user text", "harmless before", "the provider's own host", "history was read", "never reads"],
)
def test_a_system_message_is_not_blamed_without_evidence(calls):
    assert [cause for cause, _ in losses(calls)[-1]] == ["server_side"]


@pytest.mark.parametrize(("into_reply", "lost"), [(17, True), (0, False), (1_900, False), (2_500, False)])
def test_a_read_that_stops_early_in_the_last_reply_shows_that_it_came_back_changed(into_reply, lost):
    sizes = [3_001 + 2_510 * turn for turn in range(4)]
    reads = [0, *(size + into_reply for size in sizes)]
    calls = [call(history(turn, 2_500, 10), sizes[turn], reads[turn]) for turn in range(4)]
    assert losses(calls)[-1] == [("history_changed", "reply")] * lost


def test_a_gateways_own_marker_on_passing_text_is_misplaced():
    calls = [
        call([*history(turn, 100), said("user", f"10:0{turn}")], size, 0, model="claude-opus-5", write=size)
        for turn, size in enumerate((3_000, 5_500, 8_000))
    ]
    for turn, (_, _, response) in enumerate(calls):
        response["choices"] = [{"message": said("assistant", text(f"r{turn}", 100)), "finish_reason": "stop"}]
    assert losses(calls)[-1] == [("marker_misplaced", "passing")]


def test_the_servers_misses_are_not_resolved_by_the_rest_of_the_same_conversation(reported):
    sizes = [3_000 + 2_500 * turn for turn in range(22)]
    reads = [0 if turn < 9 else sizes[turn - 1] for turn in range(22)]
    calls = [call(history(turn), sizes[turn], reads[turn], CHAT, "gpt-4.1") for turn in range(22)]
    assert [it["status"] for it in reported(calls)["problems"]] == ["new"]
    another = call([history(0)[0], said("user", "Another task.")], 3_000, 2_944, CHAT, "gpt-4.1")
    assert [it["status"] for it in reported([*calls, another])["problems"]] == ["resolved"]


def test_an_expiry_gives_the_pause_and_not_the_age_of_an_old_turn():
    def turn(number, read, at):
        system, *messages = history(number)
        messages[-1] = said("user", [{"type": "text", "text": messages[-1]["content"], **MARK}])
        request = {"model": "claude-sonnet-4-6", "system": system["content"], "messages": messages}
        usage = tokens(read=read, write=3_000 + 2_500 * number - read)
        return exchange(MESSAGES, request, {"usage": usage}, started=1.8e9 + at, duration=1)

    calls = [turn(0, 0, 0), turn(1, 3_000, 240), turn(2, 5_500, 480), turn(3, 8_000, 720), turn(4, 0, 1_320)]
    assert "Idle for 10 min" in Pipeline(Settings()).process_all(calls)[-1].analysed.cache_break.detail


def test_a_step_names_every_block_of_the_text_that_it_moves(reported):
    def turn(number):
        system, *messages = history(number)
        memory = text("memory", 300) + "A new fact was learnt today." * (number > 3)
        head = [system, *(said("developer", it) for it in (memory, text(f"todo{number}", 20), text("skill", 800)))]
        return call(head + messages, 4_100 + 2_500 * number, 3_200 * bool(number), CHAT, "gpt-4.1")

    assert "of messages[1].content and 1 block after it" in reported(map(turn, range(8)))["plan"]["steps"][0]["how"]
