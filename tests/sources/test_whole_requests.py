"""The requests that are rebuilt from the real Claude Code's transcript are those that the proxy saw."""

import gzip
import json
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from otelctx.simulator import Reply, Simulator, ToolCall
from otelctx.simulator.script import Failure
from otelctx.sources.claude_code import requests
from otelctx.storage import Store
from tests.sources.found import bills, data, found_in, imported, waste
from tests.support import agents, mcp_server
from tests.support.commands import OTELCTX, otelctx, report
from tests.support.mutations import mutated
from tests.support.reading import SIZES, ReadingModel, prose

CANARY = "zqcanary"
SUMMARY = f"<summary>{prose(900, 'summary')}</summary>"
AGREED = "model prompt_tokens cache_read_tokens cache_write_tokens output_tokens cost_usd markers request_seen link"


def play(model):
    """Parallel tools, a subagent, an MCP server, a skill, resumes, a retry, a compaction and a fork."""
    (notes := Path("notes.txt").absolute()).write_text(f"{CANARY} é 😀 \x7f\n{prose(9_000, 'notes')}")
    agents.write("garden/.claude/skills/tidy/SKILL.md", "---\ndescription: Tidy the notes.\neffort: low\n---\nTidy up.")
    program, *arguments = mcp_server.COMMAND
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"db": {"command": program, "args": arguments}}}))
    reads = [ToolCall("Read", {"file_path": str(notes), "offset": offset}) for offset in (1, 9)]
    helper = {"description": "Look", "prompt": "Look.", "subagent_type": "general-purpose", "run_in_background": False}
    with Simulator(default=lambda request: prose(200, len(request.body["messages"]))) as simulator:
        os.environ["ANTHROPIC_BASE_URL"] = simulator.url
        claude = *agents.claude_code(), "--model", model, "--mcp-config", "mcp.json", "--allowedTools", "Skill,mcp__db"

        def run(*arguments, answers=()):
            simulator.script(*answers)
            otelctx("run", "--", *claude, *arguments)

        first = [
            Reply("Reading.", reads, thinking="Both halves."),
            ToolCall("Agent", helper),
            "Seen.",
            ToolCall("ToolSearch", {"query": "select:mcp__db__query_1"}),
            ToolCall("mcp__db__query_1", {"bed": "4", "10": 1e-7, "2": 1e21}),
            ToolCall("Skill", {"skill": "tidy"}),
        ]
        run("-p", f"Read the {CANARY} notes.", answers=first)
        run("-c", "-p", "Again.", "--disallowedTools", "Edit", answers=[Failure(529)])
        anew = "-c", "--disallowedTools", "Edit", "--system-prompt-snapshot", "off", "--append-system-prompt"
        for clock in "09:41", "09:42":
            run(*anew, f"It is {clock}.", "-p", "What time is it?")
        run("-c", "-p", "/compact", answers=[SUMMARY])
        run("-c", "-p", "Go on.")
        run("-c", "--fork-session", "-p", "And in a fork?")
    proxied = report()
    return proxied, otelctx("import").stdout, report()


@pytest.fixture(scope="module", params=["claude-sonnet-4-6", "opus"])  # the second gets system messages in its history
def played(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name, path in {"HOME": home, "CLAUDE_CONFIG_DIR": home / ".claude", "OTELCTX_DB": home / "db"}.items():
            patch.setenv(name, str(path))
        return home / ".claude/projects", *agents.offline(play, "claude", request.param)


@pytest.fixture
def lines(played):
    """Of the main session."""
    (session,) = [path.parent.parent.with_suffix(".jsonl") for path in played[0].rglob("agent-*.jsonl")]
    return session.read_bytes().splitlines(keepends=True)


def saved(lines, folder):
    (path := folder / "session.jsonl").write_bytes(b"".join(lines))
    return path


def account(call, *more):
    miss = call["break"] and [call["break"][name] for name in ("cause", "where", "lost_tokens", *more)]
    return [call[name] for name in AGREED.split()], call["context"]["parts"], miss


def test_the_two_accounts_of_each_call_agree(played):
    folder, proxied, *_ = played
    logged, by_id = found_in(folder), {call["response_id"]: call for call in proxied["calls"] if call["response_id"]}
    assert len(logged["calls"]) == len(by_id) - 1 == 12  # the summariser is not logged
    for call in logged["calls"]:
        assert account(call) == account(by_id[call["response_id"]])
    assert {"params_changed", "tools_changed", "system_changed"} <= set(waste(logged).values())
    assert any("tool_result:mcp__db__query_1" in call["context"]["parts"] for call in logged["calls"])
    assert [(it["settled"], it["trigger"], it["summariser"]) for it in logged["compactions"]] == [
        (True, "manual", None)
    ]


def test_an_import_adds_nothing_to_what_the_proxy_saw(played):
    _, proxied, said, both = played
    assert "Imported 0 new calls from 3 files" in said and "not understood" not in said
    assert (bills(both), waste(both), both["compactions"]) == (bills(proxied), waste(proxied), proxied["compactions"])
    assert sum(bool(call["session"]) for call in both["calls"]) == 12


def test_a_log_that_is_imported_as_it_grows_gives_the_same_and_no_text_is_kept(lines, tmp_path):
    store = Store(tmp_path / "kept.db")
    for end in range(1, len(lines) + 1):
        imported(store, folder := saved(lines[:end], tmp_path).parent)
    pieces, whole = data(store)["calls"], found_in(folder / "session.jsonl")["calls"]
    assert [account(call, "detail") for call in pieces] == [account(call, "detail") for call in whole]
    store.close()
    kept = repr([path.read_bytes() for path in tmp_path.glob("kept.db*")])
    hashes = [json.loads(line).get("hash") for line in lines]
    assert not [word for word in (CANARY, *filter(None, hashes)) if word in kept]


def test_a_later_import_reads_again_only_the_lines_that_its_requests_hold(lines, tmp_path, monkeypatch):
    last = max(number for number, line in enumerate(lines) if b'"type":"api-request",' in line)
    boundary = next(number for number, line in enumerate(lines) if b'"compact_boundary"' in line)
    imported(store := Store(None), saved(lines[:last], tmp_path))
    offsets, line_at = [], requests.Requests._line_at
    monkeypatch.setattr(requests.Requests, "_line_at", lambda self, at: offsets.append(at) or line_at(self, at))
    assert imported(store, saved(lines, tmp_path)).calls == 1
    assert data(store)["calls"][-1]["request_seen"]
    assert min(offsets) >= len(b"".join(lines[:boundary]))


def test_the_status_line_names_the_cause_too(lines, tmp_path):
    boundary = next(number for number, line in enumerate(lines) if b'"compact_boundary"' in line)
    given = json.dumps({"transcript_path": str(saved(lines[:boundary], tmp_path))})
    assert "last miss: system prompt changed" in otelctx("statusline", input=given).stdout


def test_other_wrappings_give_the_same(lines, tmp_path):
    expected = [*map(account, found_in(saved(lines, tmp_path))["calls"])]
    forms = gzip.compress(b"".join(lines)), b"[%s]" % b",".join(lines), b"".join(lines).replace(b"\n", b"\r\n")
    for form in forms:
        imported(store := Store(None), saved([form], tmp_path))
        assert [*map(account, data(store)["calls"])] == expected


def test_a_session_that_began_before_requests_were_logged_loses_no_miss(lines, tmp_path):
    """The upgrade comes with the resume that changes the tools."""
    whole = found_in(saved(lines, tmp_path))
    resumed = [n for n, line in enumerate(lines) if b'"api-request-shape"' in line and b'"name":"Edit"' not in line][0]  # noqa: RUF015
    # Claude Code would then write the messages that are not the transcript's own.
    kept = [line for line in lines[:resumed] if b'"type":"api-request' not in line or b'"api-request-blob"' in line]
    older = [line.replace(b'"requestRef"', b'"other"') for line in kept]
    found = found_in(saved([*older, *lines[resumed:]], tmp_path))
    assert [call["request_seen"] for call in found["calls"]] == [False] * 6 + [True] * 4
    assert (bills(found), list(waste(found))) == (bills(whole), list(waste(whole)))
    assert [*map(account, found["calls"][7:])] == [*map(account, whole["calls"][7:])]


@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(choices=st.data())
def test_a_spoilt_or_missing_part_of_a_request_costs_no_call(choices, lines, tmp_path):
    spoilt = list(lines)
    at = choices.draw(st.sampled_from([n for n, line in enumerate(lines) if b'"type":"api-request' in line]))
    spoilt[at] = choices.draw(st.just(b"") | mutated(json.loads(lines[at]))) + b"\n"
    assert bills(found_in(saved(spoilt, tmp_path))) == bills(found_in(saved(lines, tmp_path)))


class Reading(ReadingModel):
    def summarises(self, request):
        return "<summary>" in request.last_text.rpartition("continued from a previous")[2]

    def answer(self, request):
        answer = super().answer(request)
        return f"<summary>{answer}</summary>" if self.summarises(request) else answer


def play_reading(health):
    with Reading(lambda path: ToolCall("Read", {"file_path": path}), health) as model:
        os.environ.update(
            ANTHROPIC_BASE_URL=model.url, CLAUDE_AUTOCOMPACT_PCT_OVERRIDE="25" if health == "thrashing" else "20"
        )
        # It gives up on thrash by itself, with a status of 1.
        subprocess.run([*OTELCTX, "run", "--", *agents.claude_code(), "-p", "Read every module."], capture_output=True)
    return model.compactions, report(), agents.own_log()


@pytest.mark.parametrize("health", SIZES)
def test_its_own_compactions_are_judged_as_through_the_proxy(health):
    compactions, proxied, log = agents.offline(play_reading, "claude", health)
    assert compactions >= 3
    assert all(call["request_seen"] for call in log["alone"]["calls"])
    for found in proxied, log["alone"], log["both"]:
        assert [it["settled"] for it in found["compactions"]] == [True] * compactions
        assert waste(found) == {}
        culprits = [alert["culprit"] for alert in found["alerts"] if alert["kind"] == "compaction_thrash"]
        assert culprits == ["results of Read"] * (health == "thrashing")
