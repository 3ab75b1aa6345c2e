import re

import pytest
from msgspec.structs import asdict

import otelctx
from otelctx.settings import ModelSettings, Settings
from tests.support.live import finish, start
from tests.support.needs import ROOT

PAGES = {name: (ROOT / "docs" / name).read_text() for name in ("python.md", "settings.md")}


def test_every_setting_is_listed_with_its_default():
    settings, models = PAGES["settings.md"].split("## Your own models")
    listed = dict(re.findall(r"^\| `(\w+)` \| `(.+?)` \|", settings, re.MULTILINE))
    assert listed == {name: repr(value) for name, value in asdict(Settings()).items()}
    assert set(re.findall(r"^\| `(\w+)` \|", models, re.MULTILINE)) == set(ModelSettings.__struct_fields__)


def test_every_public_name_is_listed():
    table = PAGES["python.md"].partition("\n## ")[0]
    assert sorted(re.findall(r"^\| `(\w+)", table, re.MULTILINE)) == otelctx.__all__


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(simulator, tmp_path, page):
    examples = re.findall(r"```python\n(.+?)```", PAGES[page], re.DOTALL)
    (tmp_path / "examples.py").write_text("\n".join([*examples, "print(otelctx.flush())"]))
    process = start(tmp_path / "examples.py", "", ANTHROPIC_BASE_URL=simulator.url, ANTHROPIC_API_KEY="key")
    assert finish(process)[0] == "True\n"
