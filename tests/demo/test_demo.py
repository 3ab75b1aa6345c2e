import os
import re
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from otelctx import demo
from otelctx.simulator import Simulator
from otelctx.storage.sqlite.sink import SqliteSink
from tests.support.manual import ROOT, blocks


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    seen, write = [], SqliteSink.write

    def watched(sink, results, cursors=None):
        seen.extend(results)
        return write(sink, results, cursors)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SqliteSink, "write", watched)
        demo.run(tmp_path_factory.mktemp("demo") / "demo.db")
    return seen


def wasteful(results):
    calls = [result.analysed for result in results if result.analysed]
    return [call for call in calls if call.cache_break and not call.cache_break.expected]


def test_each_agent_shows_its_own_fault_and_no_other(results):
    causes = defaultdict(set)
    for call in wasteful(results):
        causes[call.call.origin.agent].add(call.cache_break.cause)
    assert causes == {
        "support": {"system_changed"},
        "orders": {"system_changed"},
        "data-analyst": {"tools_changed"},
        "research": {"history_changed"},
        "approvals": {"ttl_expired"},
        "inbox": {"no_marker"},
    }


def test_the_clock_is_the_top_problem_and_points_at_its_line(results):
    waste = Counter()
    for call in wasteful(results):
        waste[call.call.origin.call_site, call.cache_break.where] += call.cache_break.lost_usd
    [((site, where), _)] = waste.most_common(1)
    file, line = site.rsplit(":", 1)
    assert where == "system[0]"
    assert "clock()" in Path(file).read_text().splitlines()[int(line) - 2]


def test_two_agents_compact_and_one_thrashes(results):
    assert {found.agent for result in results for found in result.compactions} == {"migration", "log-triage"}
    [alert] = [alert for result in results for alert in result.alerts if alert.kind == "compaction_thrash"]
    assert (alert.agent, alert.reason, alert.state) == ("log-triage", "refill", "firing")
    assert "fetch_logs" in alert.culprit


def test_the_command_without_the_extra_keeps_to_itself(tmp_path, scratch_home):
    shutil.rmtree(scratch_home / ".config")  # it needs no key
    program = "import sys; sys.modules.update(streamlit=None, anthropic=None); from otelctx.cli import main; main()"
    names = "HTTP_PROXY all_proxy OTEL_EXPORTER_OTLP_ENDPOINT OTELCTX_WEBHOOK ANTHROPIC_BASE_URL"
    with Simulator() as bystander:
        bystander.handle = lambda path, *_: heard.append(path)
        heard = []
        variables = dict.fromkeys(names.split(), bystander.url) | {"NO_PROXY": "", "no_proxy": ""}
        done = subprocess.run(
            [sys.executable, "-c", program, "demo"],
            env=os.environ | variables | {"OTELCTX_REFILL_COMPACTIONS": "99"},
            capture_output=True,
            text=True,
            timeout=240,
        )
    assert (done.returncode, done.stderr) == (0, "")
    for words in "simulated", "system[0]", "fetch_logs", "[dashboard]":
        assert words in done.stdout
    story = r"\(system_changed\).+appeared in release 1.1.+% less, mostly because of caching.+Fixed"
    assert re.search(story, " ".join(done.stdout.split()))
    said, shown = (re.sub(r"[\d,\s]+", " ", text) for text in (done.stdout, blocks("text", ROOT / "README.md")[0]))
    assert [part for part in re.split(r" \[\.\.\.] | (?=Lost|Source|\. Put)", shown) if part.strip() not in said] == []
    assert heard == []
    assert list(tmp_path.rglob("*")) == [scratch_home]
