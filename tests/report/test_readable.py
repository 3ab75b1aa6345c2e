import json
import re
import subprocess
import time

import pytest

from otelctx.records.exchange import HostReport, Origin
from otelctx.records.findings import Candidate, Context, Result
from otelctx.report.times import moment
from otelctx.text import when
from tests.support.commands import OTELCTX, otelctx
from tests.support.results import START, alert, broke, compaction, mixed, result
from tests.support.transcripts import Session

NASTY = "\x1b]0;title\x07\x1b[2J\x9b1m\r\n\u202e[bold red]x[/]:smile:"
SPELLED = r"\x1b]0;title\x07\x1b[2J\x9b1m\r\n\u202e[bold red]x[/]:smile:"


def flat(done):
    return " ".join(done.stdout.split())


def test_a_problem_says_where_what_how_much_and_what_to_do(cli, agent, tmp_path):
    for minute in range(3):
        agent.system[1] = f"It is 10:0{minute}:00. {agent.system[1][16:]}"
        agent.step()
    said = flat(cli("report", "--excerpts", agent.world.save(tmp_path / "calls.jsonl")))
    lost = sum(sent.lost for sent in agent.world.sent[1:])
    assert "- System prompt changed at system[1] (system_changed), id " in said
    usd, tokens = re.search(r"\$([\d.]+) \(([\d,]+) tokens\) on 2 calls", said).groups()
    assert (float(usd), int(tokens.replace(",", ""))) == pytest.approx((lost * 3.45 / 1e6, lost), rel=0.01)
    assert re.search(r"looks like a timestamp\. Was It is 10:01:00.+ Now It is 10:02:00.+ Latest line 3 Fix Keep", said)


def test_a_transcripts_problem_names_its_session(cli, tmp_path):
    session = Session("4711")
    session.turn()
    session.turn(read=0)
    said = flat(cli("report", session.save(tmp_path / "shop" / "4711.jsonl").parent))
    assert "See line 4 of session 4711" in said and "otelctx run" in said


def test_problems_rank_by_dollars_and_all_lists_the_rest(cli, store):
    store(*(result(n, agent=f"a{n}", cache_break=broke(usd=n + 1, agent=f"a{n}")) for n in range(12)))
    short, whole = flat(cli("report")), flat(cli("report", "--all"))
    assert re.findall(r"Agent a(\d+)", whole) == [str(n) for n in reversed(range(12))]
    assert re.findall(r"in a(\d+)", short) == re.findall(r"Agent a(\d+)", whole)[:10]
    assert "and 2 more: add --all" in short and "more:" not in whole


def test_firing_alerts_come_before_the_problems_and_resolved_ones_after(cli, store):
    over = {"state": "resolved", "ended": START + 60}
    waste = alert("w", kind="waste_rate", reason="system_changed", problem="default:system_changed", **over)
    store(result(1, cache_break=broke()), alert("old", reason="failing", **over), alert("new"), waste)
    assert re.search(r"1 alert firing.+\(refill\).+1 open problem.+1 alert ended.+\(failing\)", flat(cli("report")))
    assert "waste_rate" not in flat(cli("report")) and "waste_rate" in flat(cli("report", "--all"))


def test_thrash_that_only_timed_out_is_not_called_resolved(cli, store):
    store(result(1, cache_break=broke()), alert(expires=START + 1800))
    said = flat(cli("report"))
    assert "1 open problem. Compaction thrashed too" in said and "until the conversation stopped" in said
    assert "resolved" not in said.lower()


def test_a_route_that_turns_out_to_rotate_is_not_said_never_to_read(store, problems):
    never = [result(n, START + n, cache_break=broke("server_side", variant="never", fix="Look.")) for n in range(4)]
    store(*never, result(9, START + 9, cache_break=broke("server_side", variant="replicas", fix="Pin.")))
    assert [problem["fix"] for problem in problems()] == ["Pin."]


def test_an_excerpt_is_shown_as_it_was_and_is(cli, store):
    store(result(1, cache_break=broke(excerpt=("", "at 09:41"))))
    assert "Was (nothing) Now at 09:41" in flat(cli("report"))


def test_a_few_reinjected_tokens_are_not_listed(cli, store):
    sizes = {"pre_tokens": 90_000, "post_tokens": 9_000}
    store(result(1), compaction("a", reinjected_tokens=30, **sizes), compaction("b", reinjected_tokens=900, **sizes))
    assert re.findall(r"(\d+) re-injected", flat(cli("report"))) == ["900"]


def test_hosts_say_when_they_last_reported_and_what_they_dropped(cli, store):
    def report(host, at, **skipped):
        return Result(report=HostReport(Origin(service="shop", host=host), skipped=skipped, time=at))

    store(result(1, labels={"host": "web-1"}), report("web-1", START), report("web-2", START + 600, dropped=7))
    said = flat(cli("report"))
    assert f"shop on web-2: last reported {when(START + 600)}, 7 calls dropped - shop on web-1" in said
    assert [it["host"] for it in json.loads(cli("report", "--json", "--host", "web-1").stdout)["hosts"]] == ["web-1"]
    assert len(json.loads(cli("report", "--json", "--since", when(START + 300)).stdout)["hosts"]) == 2


def test_what_was_not_measured_is_said_and_is_not_called_healthy(cli, store):
    store(result(1, usage=None), result(2, usage=None, status=429))
    said = flat(cli("report"))
    assert "cost unknown" in said and "1 call had no usage" in said and "1 call refused" in said
    assert "No cache problems" not in said
    store(result(3, model="own", cost=None))
    said = flat(cli("report"))
    assert "Too much went unjudged" in said and "1 call with no price, left out of the spend: own" in said


def test_an_empty_report_gives_a_next_step(cli, store):
    assert "otelctx import" in cli("report").stdout
    store(result(1, agent="triage"))
    assert flat(cli("report", "--agent", "tirage")) == "No calls match. Without filters: 1 call. Agents triage"


@pytest.mark.parametrize("columns", [44, 72, 300])
def test_lines_fit_the_terminal(cli, store, columns):
    store(*mixed(100), alert(), compaction(pre_tokens=150_000, post_tokens=20_000))
    lines = cli("report", "--all", COLUMNS=str(columns)).stdout.splitlines()
    assert [line for line in lines if len(line) > min(columns, 100)] == []


@pytest.mark.parametrize("colour", [False, True])
def test_escapes_and_markup_in_names_stay_text(cli, store, colour):
    words = {
        "where": NASTY,
        "detail": NASTY,
        "excerpt": (NASTY, f"{NASTY}."),
        "also": (Candidate("unknown", NASTY, NASTY),),
    }
    context = Context(100, {f"tool_result:{NASTY}": 50, f"mcp:{NASTY}": 50})
    who = {"agent": NASTY, "conversation": NASTY}
    store(
        result(1, model=NASTY, cost=None, call_site=NASTY, context=context, cache_break=broke(**words), **who),
        compaction(trigger=NASTY, **who),
        alert(message=NASTY, **who),
    )
    done = cli("report", "--all", **({"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": None} if colour else {}))
    plain, styles = re.subn(r"\x1b\[[\d;]*m", "", done.stdout)
    assert bool(styles) == colour
    assert plain.replace("\n", "").isprintable()
    assert " ".join(plain.split()).count(SPELLED) == 16


@pytest.mark.parametrize("arguments", [[NASTY], ["--since", NASTY], ["--fail-on", NASTY]])
def test_a_refusal_is_one_line_of_text(cli, arguments):
    done = cli("report", *arguments, status=2)
    assert (done.stdout, done.stderr[:-1].isprintable(), SPELLED in done.stderr) == ("", True, True)


def test_a_terminal_without_unicode(store):
    store(result(1, agent="café", cache_break=broke()))
    assert r"caf\xe9" in otelctx("report", PYTHONIOENCODING="ascii").stdout


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--json"], 0), (["--json", "--fail-on", "any"], 1)])
def test_a_reader_that_leaves_early_changes_no_exit_status(store, options, status):
    store(*mixed(300))
    with subprocess.Popen([*OTELCTX, "report", *options], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        said = process.stderr.read().decode()
    assert (process.returncode, len(said.splitlines())) == (status, status), said


def test_output_that_cannot_be_written_is_one_line(db):
    db.with_name("out").touch()
    with db.with_name("out").open() as read_only:
        done = subprocess.run([*OTELCTX, "report"], stdout=read_only, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "otelctx: cannot write the output: Bad file descriptor\n")


def test_a_store_that_is_not_one_is_refused(cli, db):
    db.write_text("My notes.\n" * 500)
    assert "not an otelctx store" in cli("report", status=2).stderr


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("30m", 1800), ("1.5h", 5400), ("2 Weeks ago", 1_209_600)])
def test_an_age(monkeypatch, text, seconds):
    monkeypatch.setattr(time, "time", lambda: START)
    assert moment("--since", text) == START - seconds


@pytest.mark.parametrize("text", ["", "7", "1M", "1ms", "-1d", "01/02/2026", "2026-13-01"])
def test_an_unclear_time_is_refused(cli, text):
    assert "--since cannot use" in cli("report", f"--since={text}", status=2).stderr


def test_a_period_must_not_end_before_it_starts(cli):
    assert "earlier than --until" in cli("report", "--since", "1d", "--until", "2d", status=2).stderr
