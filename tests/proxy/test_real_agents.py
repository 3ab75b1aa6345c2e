"""The real Codex, OpenCode and Gemini CLI under `otelctx run`. Each calls a tool and answers."""

import base64
import json
import os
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


def play_gemini():
    with GeminiSimulator(ToolCall("list_directory", {"dir_path": "."}), default="Done.") as simulator:
        os.environ.update(GOOGLE_GEMINI_BASE_URL=simulator.url, CODE_ASSIST_ENDPOINT=simulator.url)
        found = run(simulator, [*agents.gemini(), "-p", "Look around."], ".gemini/settings.json")
    return found, report(), agents.own_log()


def test_gemini():
    found, proxied, log = agents.offline(play_gemini, "gemini")
    assert_observed(found, "/v1beta/models/gemini-2.5-pro:streamGenerateContent")
    agents.assert_log_agrees("Gemini CLI", proxied, log)
