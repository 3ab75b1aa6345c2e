"""The default report, and `otelctx explain`."""

import re
import shlex
import tarfile

from markdown_it import MarkdownIt

from tests.support.needs import shared
from tests.support.results import alert, broke, compaction, result
from tests.support.transcripts import Session

HOSTILE = "[x](http://a.example) <b>*y*</b> `z\n# @all | https://b.example"


def test_it_fits_80_lines_however_much_there_is(cli, store):
    long = {"detail": "It changed. " * 60, "fix": "Keep it still. " * 40}
    store(*(result(n, agent=f"a{n}", cache_break=broke(usd=n + 1, agent=f"a{n}", **long)) for n in range(40)))
    store(*(alert(f"alert{n}", message="It refilled. " * 40) for n in range(9)), compaction())
    short, whole = cli("report").stdout, cli("report", "--all").stdout
    assert len(short.splitlines()) <= 80 < len(whole.splitlines())
    assert short.startswith("$0.400 for 40 calls.") and "9 alerts firing" in short and "in a39" in short


def test_the_real_sessions_lead_with_the_advice_that_matters(cli, tmp_path):
    with tarfile.open(shared("cases/sessions/claude-code.tar.xz")) as archive:
        archive.extractall(tmp_path / "sessions", filter="data")
    lines = cli("report", tmp_path / "sessions").stdout.splitlines()
    assert len(lines) <= 80 and "CLAUDE_CODE_AUTO_COMPACT_WINDOW" in "".join(lines[:30])
    assert sum("(ttl_expired)" in line for line in lines) == 1
    assert "Cache for an hour" not in "".join(lines)  # the latest sessions already do


def test_a_coding_agents_projects_share_a_row(cli, tmp_path):
    for project in "shop", "mail":
        session = Session(project, cwd=f"/src/{project}")
        session.turn()
        session.turn(read=0)
        session.save(tmp_path / project / f"{project}.jsonl")
    short, whole = (cli("report", tmp_path, *more).stdout for more in ([], ["--all"]))
    assert (short.count("(unknown)"), whole.count("(unknown)")) == (1, 2) and "on 2 calls" in short


def test_a_brief_can_be_followed_to_its_proof(cli, agent, tmp_path, monkeypatch):
    monkeypatch.setenv("OTELCTX_EXCERPTS", "1")
    (tmp_path := tmp_path / "shop").mkdir()
    monkeypatch.chdir(tmp_path)
    rules = agent.system[0]
    (tmp_path / "prompt.j2").write_text(f"It is {{{{ now }}}}.\n{rules}")
    for minute in range(10):
        agent.system[0] = f"It is 10:0{minute}:00.\n{rules}"
        agent.step()
    agent.world.save(tmp_path / "old calls.jsonl")
    id = re.search(r"id (\w{8})", cli("report", "old calls.jsonl").stdout)[1]
    brief = cli("explain", id.upper(), "old calls.jsonl").stdout
    assert re.findall(r"^## (\w+)", brief, re.MULTILINE) == [
        "Evidence",
        "Template",
        "Source",
        "Steps",
        "Saving",
        "Proof",
    ]
    assert "prompt.j2:1  It is {{ now }}." in brief and "1. **Put the text that changes last.**" in brief
    assert "10:0" not in brief.partition("## Template")[2] and rules[:30] not in brief and "It is 10" not in brief

    agent.system[0] = rules
    agent.new_task()
    agent.steps(int(re.search(r"record (\d+) calls", brief)[1]) + 1)
    lines = agent.world.save(tmp_path / "all.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "new.jsonl").write_text("".join(lines[10:]))
    proved = cli(*shlex.split(re.search(r"^    otelctx (.+)", brief, re.MULTILINE)[1])).stdout
    assert "Status: Resolved" in proved and "Its fix has saved about $" in proved


def test_users_text_stays_text_in_a_brief(cli, store):
    found = broke(problem="abc123", where=HOSTILE, detail=HOSTILE)
    store(result(1, agent=HOSTILE, model=HOSTILE, call_site=HOSTILE, cache_break=found))
    html = MarkdownIt("commonmark").enable("table").render(cli("explain", "abc").stdout)
    assert set(re.findall(r"<(\w+)", html)) <= {"h1", "h2", "ul", "li", "p", "pre", "code"}
    assert html.count("<h1>") == 1


def test_an_id_must_name_one_problem(cli, store):
    store(result(1, cache_break=broke(problem="abc1")), result(2, cache_break=broke(problem="abc2")))
    for id, said in ("abc", "More than one"), ("f", "No problem's"):
        assert said in cli("explain", id, status=2).stderr
