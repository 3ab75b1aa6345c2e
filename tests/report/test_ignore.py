import json
import time

import pytest

from tests.support.results import alert, broke, result

CLOCK, TOOLS = "ab12cd34ef56ab78", "ab99000000000000"


@pytest.fixture(autouse=True)
def wasteful(store, tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    store(
        result(1, cache_break=broke(usd=5, problem=CLOCK)),
        result(2, cache_break=broke("tools_changed", usd=1, problem=TOOLS, where="tools[3]")),
        alert(kind="waste_rate", problem=CLOCK),
    )


def ignored(problems):
    return [problem["id"] for problem in problems() if problem["status"] == "ignored"]


def test_an_ignored_problem_keeps_its_dollars_and_fails_no_build(cli, problems):
    assert "Ignored: Legal wants the date" in cli("ignore", CLOCK[:8], "--reason", "Legal wants the date").stdout
    assert [(it["id"], it["status"]) for it in problems()] == [(TOOLS, "new"), (CLOCK, "ignored")]
    assert json.loads(cli("report", "--json").stdout)["totals"]["waste"]["usd"] == 6
    assert cli("ignore").stdout.startswith(CLOCK[:8]) and "Legal wants" in cli("report").stdout
    cli("report", "--fail-on", "system_changed,waste_rate,1.5")
    assert "matched: 1 break." in cli("report", "--fail-on", "any", status=1).stderr
    cli("ignore", CLOCK, "--undo")
    assert (ignored(problems), cli("ignore").stdout) == ([], "No problem is ignored.\n")


def test_it_ends_when_it_was_told_to(cli, problems, monkeypatch):
    cli("ignore", CLOCK, "--until", "2d")
    assert ignored(problems) == [CLOCK]
    later = time.time() + 3 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert ignored(problems) == []


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["ab"], "More than one"),
        (["ff"], "No stored"),
        ([""], "No stored"),
        ([CLOCK, "--until", "2020-01-01"], "future"),
        (["--undo"], "Give an ID"),
    ],
)
def test_refusals_change_nothing(cli, problems, arguments, says):
    assert says in cli("ignore", *arguments, status=2).stderr
    assert ignored(problems) == []


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ('agent = "default"', [CLOCK, TOOLS]),
        ('agent = "other"', []),
        ('cause = "tools_changed"', [TOOLS]),
        ('where = "system"', [CLOCK]),
        ('cause = "tools_changed"\nwhere = "tools[4]"', []),
        ('cause = "tools_changed"\nuntil = 2999-01-01', [TOOLS]),
        ('cause = "tools_changed"\nuntil = "2020-01-01"', []),
    ],
)
def test_the_repositorys_file(cli, problems, tmp_path, entry, expected):
    (tmp_path / "otelctx.toml").write_text(f"[[ignore]]\n{entry}\n", "utf-8-sig", newline="\r\n")
    assert ignored(problems) == expected
    cli("report", "--fail-on", "tools_changed", status=0 if TOOLS in expected else 1)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[[ignore]]\n", "Give an `agent`"),
        ('[[ignore]]\ncause = "tools"', "must be one of"),
        ('[[ignore]]\nagnet = "a"', "agnet"),
        ("[[ignore]\n", "line 1"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(cli, tmp_path, text, says):
    (tmp_path / "otelctx.toml").write_text(text)
    said = cli("report", status=2).stderr
    assert "otelctx.toml" in said and says in said
