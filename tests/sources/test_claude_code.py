"""The real Claude Code, behind the proxy, against the simulated provider."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from otelctx.simulator import Simulator, ToolCall
from tests.sources.found import bills
from tests.support import needs
from tests.support.commands import otelctx, report

OFFLINE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
SUMMARY = "<summary>The user had the notes read twice, and then asked for shorter answers from now on.</summary>"


def play(claude):
    """Runs in a process of its own, which holds the simulator too, so that it needs no network but its loopback."""
    notes = Path("notes.txt").resolve()
    notes.write_text("".join(f"Note number {number}: water the plants.\n" for number in range(600)))
    read = ToolCall("Read", {"file_path": str(notes)})
    reports = {}
    with Simulator() as simulator:
        os.environ |= {"ANTHROPIC_BASE_URL": simulator.url, "OPENAI_BASE_URL": simulator.url}

        def run(name, answers, *arguments):
            simulator.script(*answers)
            said = otelctx("run", "--", claude, "--model", "claude-sonnet-4-5", *arguments).stdout
            reports[name] = report() | {"said": said}

        changed = "--continue", "--append-system-prompt", "Answer in few words.", "--system-prompt-snapshot", "off"
        run("loop", [read, ToolCall("Read", {**read.arguments, "offset": 9}), "Read twice."], "-p", "Read the notes.")
        run("changed", ["Will do."], *changed, "-p", "Be brief.")
        run("compacting", [SUMMARY], *changed, "-p", "/compact")
        run("compacted", ["Hello again."], *changed, "-p", "Go on.")
        reports["import"] = otelctx("import").stdout
        reports["imported"] = report()
        reports["transcript"] = as_older_versions_log_it()

        (skill := Path(".claude/skills/tidy/SKILL.md")).parent.mkdir(parents=True)
        skill.write_text("---\ndescription: Tidy the notes.\neffort: low\n---\nTidy up.")
        options = "--model", "claude-sonnet-4-6", "--allowedTools", "Skill"
        run("skill", [read, ToolCall("Skill", {"skill": "tidy"}), "Tidied."], "-p", "Tidy the notes.", *options)
        reports["skill's transcript"] = as_older_versions_log_it()
    return reports


def as_older_versions_log_it():
    """The report on the transcripts without their requests."""
    (older := Path.home() / "older").mkdir(exist_ok=True)
    for path in Path(os.environ["CLAUDE_CONFIG_DIR"]).glob("projects/*/*.jsonl"):
        lines = path.read_bytes().splitlines(keepends=True)
        (older / path.name).write_bytes(b"".join(line for line in lines if b'"type":"api-request' not in line))
    return report(older)


def waste(found):
    return [call["break"]["cause"] for call in found["calls"] if call["break"] and not call["break"]["expected"]]


def test_claude_code(scratch_home):
    # Never a `claude` on PATH: that one is somebody's own.
    claude = Path(os.environ.get("TEST_CLAUDE_BIN") or needs.ROOT / ".tools/node_modules/.bin/claude")
    if not claude.exists():
        needs.missing("npm's @anthropic-ai/claude-code is not in .tools/, and TEST_CLAUDE_BIN does not name it")
    isolated = shutil.which("unshare") and subprocess.run([*OFFLINE, "true"], capture_output=True).returncode == 0
    environment = {name: os.environ[name] for name in ("HOME", "CLAUDE_CONFIG_DIR", "OTELCTX_DB")} | {
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "PYTHONPATH": str(needs.ROOT),
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
    }
    (folder := scratch_home / "garden").mkdir()
    command = [*(OFFLINE if isolated else ()), sys.executable, __file__, str(claude.absolute())]
    after = json.loads(subprocess.check_output(command, cwd=folder, env=environment, timeout=300))

    assert (after["loop"]["said"], len(after["loop"]["calls"]), waste(after["loop"])) == ("Read twice.\n", 3, [])
    assert waste(after["changed"]) == waste(after["compacted"]) == ["system_changed"]
    calls, (compaction,) = after["compacted"]["calls"], after["compacted"]["compactions"]
    assert {(call["agent"], call["conversation"]) for call in calls} == {("garden", compaction["conversation"])}

    assert "Imported 0 new calls from 1 file (5 calls counted before)" in after["import"]
    assert after["imported"]["calls"][0]["session"] == {"program": "Claude Code", "project": "garden", "branch": None}
    assert [call | {"session": None} for call in after["imported"]["calls"]] == calls
    assert after["imported"]["compactions"] == [compaction]
    # Without its requests the transcript shows the same loss and the same compaction, but not the cause.
    assert (waste(after["transcript"]), len(after["transcript"]["compactions"])) == (["unknown"], 1)
    assert [it["trigger"] for it in after["transcript"]["problems"]] == ["resume"]
    logged = {call["response_id"] for call in after["transcript"]["calls"]}
    assert bills(after["transcript"]) == bills({"calls": [call for call in calls if call["response_id"] in logged]})

    assert waste(after["skill"])[1:] == waste(after["skill's transcript"])[1:] == ["params_changed"]


if __name__ == "__main__":
    print(json.dumps(play(sys.argv[1])))
