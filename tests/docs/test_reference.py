"""What the manual lists is what the code has."""

import ast
import re
import tomllib
from collections import Counter
from itertools import chain

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import otelctx
from docs import generate
from otelctx.providers.catalog import PROVIDERS
from tests.support import commands
from tests.support.needs import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("grafana/*.md")]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def listed(text):
    """The names that open the rows of its tables."""
    return re.findall(r"^\| `(\w+)", text, re.MULTILINE)


PACKAGES = listed(page("architecture").partition("## Packages")[2])


@pytest.mark.parametrize("source", generate.PAGES, ids=lambda path: path.name)
def test_generated_tables_are_fresh(source):
    """If this fails, run `python -m docs.generate`."""
    assert source.read_text() == generate.refreshed(source.read_text())


def test_each_generated_table_is_shown_once():
    shown = [name for source in generate.PAGES for _, name, _ in generate.GENERATED.findall(source.read_text())]
    assert sorted(shown) == sorted(generate.pieces())


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [source for source in generate.PAGES if f"]({source.relative_to(ROOT)}" not in readme] == []


def test_every_public_name_is_listed():
    assert sorted(listed(page("reference/python").partition("\n## ")[0])) == otelctx.__all__


def test_every_provider_named_is_known():
    sentence = page("reference/settings").partition("The providers are ")[2].partition("\n\n")[0]
    named = set(re.findall(r"`(.+?)`", sentence))
    assert named and named <= set(PROVIDERS)


def modules(part):
    folder = ROOT if part == "dashboard" else ROOT / "otelctx"
    return [*folder.glob(f"{part}.py"), *folder.glob(f"{part}/**/*.py")]


def imported(file):
    """Every dotted name that a module imports, at any depth."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (
                f"{package}{name.name}".replace("otelctx_dashboard", "otelctx.dashboard") for name in node.names
            )


def test_each_part_imports_only_from_those_listed_above_it():
    parts = PACKAGES
    assert set(parts) == {"dashboard", *(path.stem for path in (ROOT / "otelctx").glob("[a-z]*"))} - {"py"}
    for index, part in enumerate(parts):
        allowed = {part} if part == "simulator" else set(parts[: index + 1])
        for file in modules(part):
            names = [name.split(".") for name in imported(file)]
            assert {name[1] for name in names if name[0] == "otelctx" and name[1:]} <= allowed, file


def test_only_storage_knows_an_engine():
    engines = ("sqlalchemy", "clickhouse", "otelctx.storage.sqlite", "otelctx.storage.clickhouse")
    for part in set(listed(page("architecture"))) - {"storage"}:
        banned = engines if part == "sources" else (*engines, "sqlite3")  # an agent's own log may be a SQLite file
        for file in modules(part):
            assert not [name for name in imported(file) if name.startswith(banned)], file


def test_no_class_name_is_defined_twice():
    """The simulator shares nothing with the rest, and so names its own requests and replies."""
    files = [file for part in PACKAGES if part != "simulator" for file in modules(part)]
    names = Counter(name for file in files for name in re.findall(r"^class (\w+)", file.read_text(), re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_command_the_package_and_the_changelog_agree_on_the_version():
    version = PROJECT["version"]
    assert commands.otelctx("--version").stdout == f"otelctx {version}\n"
    assert re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == version


def test_ci_runs_the_readmes_test_command():
    [command] = re.findall(r"^.*bin/pytest.*$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()


def test_the_constraints_pin_every_dependency_by_name_and_version_alone():
    """If this fails, run .ci/constraints."""
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"[a-z0-9-]+==[\w.]+", line)] == []
    pins = dict(line.split("==") for line in lines)
    for needed in map(Requirement, chain(PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())):
        if needed.name != "otelctx":
            assert needed.specifier.contains(pins[canonicalize_name(needed.name)], prereleases=True), needed


@pytest.mark.parametrize("source", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(source):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", source.read_text()):
        target = source.parent / path if path else source
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], anchor
