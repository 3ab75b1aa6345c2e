"""What a log can say about a miss whose request was not seen, and the window that Claude Code works to."""

import pytest

from otelctx.analysis.causes.triggers import TRIGGERS
from tests.sources.found import found_in, waste
from tests.support.commands import otelctx
from tests.support.logs import Codex, OpenCode
from tests.support.transcripts import HEAD, Session

EVENTS = {
    "none": (None, lambda it: it.user()),
    "exit": ("resume", lambda it: it.user("<command-name>/exit</command-name>")),
    "start hook": ("resume", lambda it: it.add("attachment", attachment={"type": "x", "hookEvent": "SessionStart"})),
    "update": ("version", lambda it: it.fields.update(version="2.1.200")),
    "tool search": ("tool_search", lambda it: it.tool("ToolSearch")),
    "new tools": ("tool_list", lambda it: it.add("attachment", attachment={"type": "deferred_tools_delta"})),
    "error": ("api_error", lambda it: it.synthetic("Overloaded", error=True)),
    "skill": ("skill", lambda it: it.tool("Skill")),
    "command": ("command", lambda it: it.user("<command-message>review</command-message>")),
    "escape": ("interruption", lambda it: it.user([{"type": "text", "text": "[Request interrupted by user]"}])),
    "plan mode": ("mode", lambda it: it.user(permissionMode="plan")),
    "shrinking": ("shorter_prompt", lambda it: setattr(it, "pending", -100)),
}


def begun(**options):
    session = Session(**options)
    session.user(permissionMode="default")
    session.tool()
    session.tool()
    return session


def found(session, folder):
    return found_in(session.save(folder / "shop" / "session.jsonl"))


def verdict(reason):
    return {"diagnostics": {"cache_miss_reason": {"type": reason}}}


@pytest.mark.parametrize(("trigger", "happen"), EVENTS.values(), ids=EVENTS)
def test_what_came_just_before_a_miss_is_its_lead_and_not_its_cause(trigger, happen, tmp_path):
    happen(session := begun())
    session.reply(read=0)
    session.turn(read=0)
    report = found(session, tmp_path)
    assert [*waste(report, "trigger").values()] == [trigger, None]
    assert set(waste(report).values()) == {"unknown"}
    assert ("a lead and not proof" in next(iter(waste(report, "detail").values()))) == bool(trigger)


def test_the_first_typed_prompt_is_a_lead_only_after_a_plan(tmp_path):
    session = Session()
    session.user(planContent="Do it.")
    session.tool()
    session.user(permissionMode="default")
    session.reply(read=0)
    assert waste(found(session, tmp_path), "trigger") == {1: "first_prompt"}


def test_problems_are_grouped_by_trigger_with_the_users_own_rate(tmp_path):
    session = begun()
    for tool, read in ("Skill", 0), ("ToolSearch", 0), ("Skill", None), ("Skill", 0), ("Skill", None), ("Skill", None):
        session.tool(tool)
        session.reply(read=read)
    session.tool("Skill")
    session.clock += 900  # this miss would have come anyway, so it counts neither way
    session.turn(read=0)
    problems = {it["trigger"]: it for it in found(session, tmp_path)["problems"]}
    assert {name: (it["calls"], it["trigger_rate"]) for name, it in problems.items()} == {
        "skill": (2, {"misses": 2, "calls": 5}),
        "tool_search": (1, {"misses": 1, "calls": 1}),
        None: (1, None),
    }
    shown = " ".join(otelctx("report", tmp_path / "shop").stdout.split())
    for words in "Unexplained miss after a skill was loaded", "2 of 5 calls after", TRIGGERS["skill"].fix:
        assert words in shown


@pytest.mark.parametrize(
    ("reason", "cause"),
    [("tools_changed", "tools_changed"), ("messages_changed", "history_changed"), ("unavailable", "unknown")],
)
def test_the_servers_verdict_is_the_cause_and_is_marked_as_the_servers(reason, cause, tmp_path):
    (session := begun()).tool("ToolSearch")
    session.reply(read=0, **verdict(reason))
    broke = found(session, tmp_path)["calls"][-1]["break"]
    assert (broke["cause"], broke["by_server"], broke["trigger"]) == (cause, cause != "unknown", "tool_search")
    assert broke["fix"] == TRIGGERS["tool_search"].fix


def test_a_verdict_blames_nothing_where_nothing_was_lost_or_the_entry_had_expired(tmp_path):
    (session := begun()).reply(**verdict("system_changed"))
    session.clock += 900
    session.turn(read=0, **verdict("system_changed"))
    assert waste(found(session, tmp_path)) == {3: "ttl_expired"}


@pytest.mark.parametrize(
    ("read", "words"),
    [(0, "Nothing was read"), (HEAD - 500, "system prompt or the first message"), (HEAD + 500, "in the history")],
)
def test_the_read_narrows_the_place(read, words, tmp_path):
    (session := begun()).tool(result="x" * 80_000)
    session.tool()
    session.reply(read=read)
    assert words in found(session, tmp_path)["problems"][0]["detail"]


@pytest.mark.parametrize(
    ("new_log", "happen", "trigger"),
    [
        (Codex, lambda it: setattr(it, "clock", it.clock + 250), None),
        (Codex, lambda it: setattr(it, "clock", it.clock + 350), "pause"),
        (Codex, lambda it: it.add("event_msg", type="turn_aborted"), "interruption"),
        (Codex, lambda it: setattr(it, "sandbox", "workspace-write"), "mode"),
        (OpenCode, lambda it: setattr(it, "mode", "plan"), "mode"),
        (OpenCode, lambda it: it.add("assistant", mode="build", error={"name": "APIError"}), "api_error"),
    ],
)
def test_other_agents_logs_give_leads_too(new_log, happen, trigger, tmp_path):
    (log := new_log()).user()
    log.reply()
    happen(log)
    log.user()
    log.reply(read=0)
    assert waste(found_in(log.save(tmp_path)), "trigger") == {1: trigger}


@pytest.mark.parametrize(
    ("fields", "sizes", "window"),
    [
        ({"version": "2.1.40"}, [20_000], 200_000),
        ({"version": "2.1.40"}, [170_000, 171_000], 1_000_000),  # it would have compacted in the standard window
        ({"version": "2.1.199"}, [20_000], 1_000_000),
        ({"requestedModel": "claude-opus-4-6"}, [20_000], 200_000),
        ({"requestedModel": "claude-opus-4-6[1m]"}, [20_000], 1_000_000),
    ],
)
def test_claude_codes_window_may_be_less_than_the_models(fields, sizes, window, tmp_path):
    session = Session(**fields)
    for size in sizes:
        session.pending = size - session.cached
        session.turn(model="claude-opus-4-6")
    assert found(session, tmp_path)["calls"][-1]["context"]["lines"]["window"] == window
