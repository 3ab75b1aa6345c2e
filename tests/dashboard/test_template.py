"""The template on a problem's page."""

import json
import subprocess

from tests.support import support_app
from tests.support.browser import environment, serving
from tests.support.commands import OTELCTX

HOSTILE = "Queue depth: {{ depth }} <img src=x onerror=alert(1)>"


def test_a_problems_page_draws_its_template_and_gives_its_source(tab, tmp_path):
    support_app.run(project := tmp_path / "project", environment(tmp_path))
    command = [*OTELCTX, "report", "--json"]
    report = json.loads(subprocess.run(command, cwd=project, env=environment(tmp_path), capture_output=True).stdout)
    [problem] = next(it["problems"] for it in report["templates"][0]["regions"] if it["looks"] == "a counter")
    with serving(tmp_path, "dashboard", "--source", project) as served:
        tab.open(served.url, "problems")
        tab.shows(".beneath", "Source prompts/system.j2:123 Queue depth: {{ depth }}")
        assert any("prompts/system.j2:123" in row["Source"] for row in tab.download("Problems"))
        tab.open(served.url, "problems", id=problem)
        tab.shows(".summary .source", "prompts/system.j2:123 Queue depth: {{ depth }}")
        rows = tab.section("Template").locator("tr:has(td)")
        cells = [row.locator("td").all_inner_texts() for row in rows.all()]
        assert [row[:3] for row in cells[:5]] == [
            ["the list", "order", "now and then"],
            ["line 1", "a name", "by group"],
            ["line 2", "a name", "by conversation"],
            ["lines 3-122", "static", "never"],
            ["line 123", "a counter", "on every call"],
        ]
        assert (cells[2][5].split()[0], cells[4][6]) == ("prompts/customer.j2:1", "this one")
        looks = rows.locator(".key i").evaluate_all("all => all.map(it => getComputedStyle(it).backgroundColor)")
        assert len(set(looks[:5])) == 5

        # The files that were found are read anew, and their text stays text.
        (file := project / "prompts/system.j2").write_text(
            file.read_text().replace("Queue depth: {{ depth }}", HOSTILE)
        )
        tab.load(f"{served.url}/problems?id={problem}")
        tab.shows(".summary .source", HOSTILE)
        assert tab.find(".otelctx img").count() == 0
