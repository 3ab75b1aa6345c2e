"""What the manual lists is what the code has."""

import ast
import re

import pytest
from msgspec.structs import asdict

import otelctx
from otelctx.analysis.causes import CAUSES
from otelctx.providers.catalog import PROVIDERS
from otelctx.settings import ModelSettings, Settings
from tests.support.needs import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("grafana/*.md")]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def listed(text):
    """The names that open the rows of its tables."""
    return re.findall(r"^\| `(\w+)", text, re.MULTILINE)


def test_every_setting_is_listed_with_its_default():
    settings, models = page("settings").split("## Your own models")
    defaults = dict(re.findall(r"^\| `(\w+)` \| `(.+?)` \|", settings, re.MULTILINE))
    assert defaults == {name: repr(value) for name, value in asdict(Settings()).items()}
    assert set(listed(models)) == set(ModelSettings.__struct_fields__)


def test_every_public_name_is_listed():
    assert sorted(listed(page("python").partition("\n## ")[0])) == otelctx.__all__


def test_every_cause_is_listed_with_its_look_and_its_fix():
    rows = [line for line in page("causes").splitlines() if line.startswith("| `")]
    assert rows == [f"| `{name}` | {cause.looks_like} | {cause.fix} |" for name, cause in CAUSES.items()]


def test_every_provider_named_is_known():
    sentence = page("providers").partition("The providers are ")[2].partition("\n\n")[0]
    named = set(re.findall(r"`(.+?)`", sentence))
    assert named and named <= set(PROVIDERS)


def test_each_part_imports_only_from_those_listed_above_it():
    parts = listed(page("architecture"))
    assert set(parts) == {path.stem for path in (ROOT / "otelctx").glob("[a-z]*") if path.name != "py.typed"}
    for index, part in enumerate(parts):
        allowed = {part} if part == "simulator" else set(parts[: index + 1])
        for file in [*ROOT.glob(f"otelctx/{part}.py"), *ROOT.glob(f"otelctx/{part}/**/*.py")]:
            imports = [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)]
            names = [f"{node.module}.{name.name}".split(".") for node in imports for name in node.names]
            assert {name[1] for name in names if name[0] == "otelctx"} <= allowed, file


def test_ci_runs_the_readmes_test_command():
    [command] = re.findall(r"^.*bin/pytest.*$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize("source", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(source):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", source.read_text()):
        target = source.parent / path if path else source
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], anchor
