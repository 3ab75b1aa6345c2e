"""The real Codex, OpenCode and Gemini CLI under `otelctx run`. Each calls a tool and answers."""

import base64
import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from otelctx.simulator import Simulator, ToolCall
from otelctx.simulator.script import Response
from tests.support import agents
from tests.support.commands import otelctx, report
from tests.support.gemini import GeminiSimulator


def run(simulator, command, config):
    """What happened, and whether the agent's config file was left alone."""
    before = (Path.home() / config).read_text()
    done = otelctx("run", "--", *command)
    return {
        "said": done.stdout.strip(),
        "stderr": done.stderr,
        "paths": sorted({request.path for request in simulator.requests}),
        "requests": len(simulator.requests),
        "calls": report()["calls"],
        "untouched": (Path.home() / config).read_text() == before,
    }


def assert_observed(found, path):
    assert (found["said"], found["paths"], found["untouched"]) == ("Done.", [path], True)
    assert len(found["calls"]) == found["requests"] >= 2
    assert found["calls"][-1]["cache_read_tokens"] > 1000
    assert [call["break"] for call in found["calls"] if call["break"]] == []


class ChatGpt(Simulator):
    """Before its first call on a ChatGPT login, Codex asks where the account's workspace lives."""

    def handle(self, path, body, headers=None):
        if not path.endswith("/accounts/check"):
            return super().handle(path, body, headers)
        origin = self.url.replace("http", "https")
        account = {"id": "garden", "workspace_backend_origin": origin, "account_routing_override": "NO_CONSTRAINT"}
        return Response.plain({"accounts": [account | {"plan_type": "plus"}]})


def log_in_to_chatgpt():
    claims = {"https://api.openai.com/auth": {"chatgpt_account_id": "garden", "chatgpt_plan_type": "plus"}}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.dummy"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "dummy", "account_id": "garden"}
    refreshed = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    agents.write(".codex/auth.json", json.dumps({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": refreshed}))
    del os.environ["CODEX_API_KEY"]


def play_codex(upstream):
    with ChatGpt(ToolCall("exec_command", {"cmd": "ls"}), default="Done.") as simulator:
        url = simulator.url
        os.environ["OPENAI_BASE_URL"] = f"{url}/variable/v1"
        configs = {
            "variable": "",
            "config": f'openai_base_url = "{url}/config/v1"',
            "provider": f'model_provider = "m"\nmodel_providers.m = {{name = "m", base_url = "{url}/provider/v1"}}',
            "chatgpt": "",
        }
        trusted = f'projects."{Path.cwd()}".trust_level = "trusted"'
        command = agents.codex(f'{configs[upstream]}\n{trusted}\nchatgpt_base_url = "{url}/backend-api"')
        if upstream == "chatgpt":
            log_in_to_chatgpt()
        return run(simulator, [*command, "exec", "-c", "model_verbosity=low", "Look around."], ".codex/config.toml")


@pytest.mark.parametrize("upstream", ["variable", "config", "provider", "chatgpt"])
def test_codex(upstream):
    found = agents.offline(play_codex, "codex", upstream)
    assert_observed(found, "/backend-api/codex/responses" if upstream == "chatgpt" else f"/{upstream}/v1/responses")
    assert "Reconnecting" not in found["stderr"]


def play_opencode(configured):
    with Simulator(ToolCall("read", {"filePath": "."}), default="Done.") as simulator:
        os.environ.update(ANTHROPIC_BASE_URL=simulator.url, OPENAI_BASE_URL=simulator.url, GATEWAY=simulator.url)
        provider = {"anthropic": {"options": {"baseURL": "{env:GATEWAY}/gateway/v1"}}} if configured else {}
        command = [*agents.opencode(provider=provider), "run", "--title", "Garden", "Look around."]
        return run(simulator, command, ".config/opencode/opencode.json")


@pytest.mark.parametrize(("configured", "path"), [(False, "/v1/messages"), (True, "/gateway/v1/messages")])
def test_opencode(configured, path):
    assert_observed(agents.offline(play_opencode, "opencode", configured), path)


def play_opencode_upgrade():
    """Version 2 goes on with a session of version 1, while its background service runs, and then forks it."""

    def opencode(*arguments):
        return subprocess.check_output([*new, *arguments], text=True, timeout=120)

    with Simulator(ToolCall("read", {"filePath": "."}), default="Done.") as simulator:
        provider = {"anthropic": {"options": {"baseURL": f"{simulator.url}/v1"}}}
        otelctx("run", "--", *agents.opencode(provider=provider), "run", "--title", "Garden", "Look around.")
        otelctx("import", **(early := {"OTELCTX_DB": str(Path.home() / "early.db")}))
        new, services = agents.opencode(2, provider=provider), []
        try:
            opencode("service", "start")
            simulator.script(ToolCall("subagent", {"agent": "general", "description": "Look", "prompt": "Look."}))
            run(simulator, [*new, "run", "--continue", "--auto", "Again."], ".config/opencode/opencode.json")
            services.append(opencode("service", "status"))
            opencode("service", "stop")
            found = run(simulator, [*new, "run", "-c", "--fork", "Once more."], ".config/opencode/opencode.json")
            services.append(opencode("service", "status"))
        finally:
            opencode("service", "stop")
    later = otelctx("import", **early)
    session = report(Path.home() / ".local/share/opencode/opencode.db")["calls"][0]["conversation"]
    Path("export.json").write_text(opencode("session", "export", "--standalone", session))
    return found, services, report(), agents.own_log(), later.stdout + later.stderr, report("export.json")


def test_opencode_2_after_an_upgrade():
    found, services, proxied, log, later, exported = agents.offline(play_opencode_upgrade, agents.OPENCODE_2)
    assert (found["said"], found["untouched"], len(found["calls"]), found["requests"]) == ("Done.", True, 6, 6)
    assert ["stopped" in status for status in services] == [False, True]
    agents.assert_log_agrees("OpenCode", proxied, log)
    assert "Imported 4 new calls" in later and "otelctx was tested" not in later and "not understood" not in later
    assert len({call["thread"] for call in log["alone"]["calls"]}) == 3
    assert [call["session"]["project"] for call in exported["calls"]] == ["garden"] * 4


def play_opencode_2_on_openai():
    """It tries a WebSocket first."""
    with Simulator(ToolCall("read", {"path": "."}), default="Done.") as simulator:
        providers = {"openai": {"settings": {"baseURL": f"{simulator.url}/v1"}}}
        command = agents.opencode(2, model="openai/gpt-5.5", providers=providers)
        return run(simulator, [*command, "run", "--title", "Garden", "Look."], ".config/opencode/opencode.json")


def test_opencode_2_on_openai():
    assert_observed(agents.offline(play_opencode_2_on_openai, agents.OPENCODE_2), "/v1/responses")


def play_gemini(sandbox):
    os.environ.update(sandbox)
    with GeminiSimulator(ToolCall("list_directory", {"dir_path": "."}), default="Done.") as simulator:
        os.environ.update(GOOGLE_GEMINI_BASE_URL=simulator.url, CODE_ASSIST_ENDPOINT=simulator.url)
        found = run(simulator, [*agents.gemini(), "-p", "Look around."], ".gemini/settings.json")
    return found, report(), agents.own_log()


@pytest.mark.parametrize("sandbox", [{}, {"SANDBOX": "sandbox-exec"}])  # as it is set inside the sandbox on macOS
def test_gemini(sandbox, scratch_home):
    found, proxied, log = agents.offline(play_gemini, "gemini", sandbox)
    assert (scratch_home / ".cache/.gemini/tmp").exists() == bool(sandbox)
    assert_observed(found, "/v1beta/models/gemini-2.5-pro:streamGenerateContent")
    agents.assert_log_agrees("Gemini CLI", proxied, log)
