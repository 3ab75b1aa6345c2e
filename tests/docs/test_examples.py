"""The manual's Python examples, run as scripts against the simulated provider. testing.md has tests of its own."""

import re

import pytest

from otelctx.simulator import Simulator
from tests.support.live import finish, report, start
from tests.support.needs import ROOT

PAGES = [page for page in sorted(ROOT.glob("docs/**/*.md")) if "```python" in page.read_text()]
PAGES.remove(ROOT / "docs/testing.md")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.+?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source):
        (tmp_path / "agent.py").write_text(source)
        with Simulator() as simulator:
            return finish(start("agent.py", "", ANTHROPIC_BASE_URL=simulator.url, ANTHROPIC_API_KEY="key"))

    return run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(run, page):
    out, _ = run("\n".join([*blocks(page, "python"), "import otelctx; print(otelctx.flush())"]))
    assert out.endswith("True\n")


def test_the_readmes_agent_prints_the_readmes_warning(run):
    [source], [_, warning] = (blocks(ROOT / "README.md", language) for language in ("python", "text"))
    _, printed = run(source)
    characters = re.compile(r"characters? [\d-]+|Lost: .+?\)")  # they depend on which digits of the clock differ
    assert characters.sub("", printed) == characters.sub("", warning)
    assert [(problem["cause"], problem["where"]) for problem in report()["problems"]] == [
        ("system_changed", "system[0]")
    ]
