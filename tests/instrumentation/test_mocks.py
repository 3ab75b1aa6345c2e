"""A test suite's calls stay out of the user's default store, and go to one that is named."""

import os
import subprocess
import sys

import pytest

from tests.support.live import finish, report, start, write_script

MOCKED = """
import httpx, respx, vcr, requests
otelctx.instrument()
url, body = os.environ["URL"] + "/v1/messages", {"model": "mocked", "messages": [{"role": "user", "content": "Hi"}]}
httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json={}))).post(url, json=body)
with respx.mock:
    respx.post(url).respond(json={})
    httpx.post(url, json=body, verify=False)
for _ in ("record", "replay"):
    with vcr.use_cassette(__file__ + ".yaml"):
        assert requests.post(url, json=body).json() == {}
ask("This one is real.")
"""

SUITE = """
import unittest

class Agent(unittest.TestCase):
    def test_it(self):
        otelctx.observe(ask)("Hello")
"""


@pytest.fixture(params=["default", "named"])
def named(request, monkeypatch):
    if request.param == "default":
        monkeypatch.delenv("OTELCTX_DB")
    return request.param == "named"


def test_mocks_in_a_script(server, tmp_path, named):
    finish(start(write_script(tmp_path, MOCKED), server.url))
    assert [call["model"] for call in report()["calls"]] == ["mocked"] * 4 * named + ["claude-sonnet-4-5"]


def test_a_subprocess_of_a_test(simulator, tmp_path, named):
    write_script(tmp_path, 'otelctx.observe(ask)("Hello")')
    suite = "import subprocess, sys\ndef test_it(): subprocess.run([sys.executable, 'app.py'], check=True)"
    (tmp_path / "test_app.py").write_text(suite)
    variables = os.environ | {"URL": simulator.url, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "otelctx.pytest_plugin", "test_app.py"]
    subprocess.run(command, cwd=tmp_path, env=variables, check=True)
    assert (len(simulator.requests), len(list(tmp_path.rglob("otelctx.db")))) == (1, named)


@pytest.mark.parametrize("runner", ["pytest -p otelctx.pytest_plugin", "pytest", "unittest"])
def test_a_test_runner(simulator, tmp_path, named, runner):
    write_script(tmp_path, SUITE, "test_agent.py")
    variables = os.environ | {"URL": simulator.url, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run([sys.executable, "-m", *runner.split(), "test_agent.py"], cwd=tmp_path, env=variables, check=True)
    assert (len(simulator.requests), len(list(tmp_path.rglob("otelctx.db")))) == (1, named)
