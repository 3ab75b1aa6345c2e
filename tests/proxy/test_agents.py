"""How each agent is pointed at the proxy. Nothing here is served, so no upstream is contacted."""

import json
import sys

import httpx2
import pytest

from otelctx.proxy import agents, codex
from tests.support.agents import write

LOCAL = "http://proxy.test"
GATEWAY = "https://gateway.test/v1"


class Routes(dict):
    """Stands in for the proxy, and keeps each upstream under its setting's name."""

    def route(self, name, upstream, rewrite=None):
        self[name] = upstream
        self.rewrite = getattr(self, "rewrite", None) or rewrite
        return LOCAL

    def rewritten(self, url, **headers):
        return str(self.rewrite(httpx2.URL(url), httpx2.Headers(headers)))


@pytest.fixture(autouse=True)
def project(scratch_home, monkeypatch):
    (folder := scratch_home / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(codex, "SYSTEM_CONFIG", scratch_home / "system.toml")


def prepare(command, **environment):
    return agents.prepare(command.split(), environment, Routes())


def test_any_program_gets_the_sdks_variables():
    launch = prepare("python codex", OPENAI_BASE_URL=" ")
    assert launch.proxy == {
        "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
        "OPENAI_BASE_URL": "https://api.openai.com/v1",
    }
    assert (launch.arguments, launch.environment["OPENAI_BASE_URL"]) == (["codex"], LOCAL)
    assert prepare("python", GOOGLE_GEMINI_BASE_URL=GATEWAY).proxy["GOOGLE_GEMINI_BASE_URL"] == GATEWAY


def test_claude_code_keeps_its_direct_defaults_only_if_it_was_direct():
    assert prepare("claude").environment["ENABLE_TOOL_SEARCH"] == "true"
    assert prepare("claude", ENABLE_TOOL_SEARCH="false").environment["ENABLE_TOOL_SEARCH"] == "false"
    assert "ENABLE_TOOL_SEARCH" not in prepare("claude", ANTHROPIC_BASE_URL=GATEWAY).environment


@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ("/messages?beta=true", "/v1/messages?beta=true"),
        ("/messages/count_tokens", "/v1/messages/count_tokens"),
        ("/v1/messages", "/v1/messages"),
        ("/gateway/messages", "/gateway/messages"),
        ("/", "/"),
    ],
)
def test_anthropics_version_is_added_only_where_it_is_missing(asked, sent):
    assert prepare("node").proxy.rewritten(f"https://upstream.test{asked}") == f"https://upstream.test{sent}"


@pytest.mark.parametrize("line", ["OPENAI_BASE_URL={}", "\ufeffexport OPENAI_BASE_URL = '{}'\r\n"])
def test_a_base_url_in_a_dotenv_file_is_neither_overridden_nor_trusted(line):
    write(".env", line.format(GATEWAY))
    launch = prepare("python agent.py")
    assert "OPENAI_BASE_URL" not in launch.environment | launch.proxy
    [warning] = launch.warnings
    assert ".env sets it" in warning
    assert prepare("python agent.py", OPENAI_BASE_URL=GATEWAY).proxy["OPENAI_BASE_URL"] == GATEWAY
    assert "OPENAI_BASE_URL" in prepare("claude").proxy


@pytest.mark.parametrize("program", ["codex", "/opt/bin/codex", "npx -y @openai/codex@latest"])
def test_codex_is_recognised_however_it_is_started(program):
    launch = prepare(f"{program} exec hi")
    assert launch.program == program.split()
    assert launch.arguments[:2] == ["-c", f'openai_base_url="{LOCAL}"']
    assert launch.arguments[-2:] == ["exec", "hi"]


def test_codex_sends_each_login_to_its_own_host():
    routes, url = prepare("codex").proxy, "https://chatgpt.com/backend-api/codex/responses?a=1"
    assert routes.rewritten(url, **{"ChatGPT-Account-ID": "1"}) == url
    assert routes.rewritten(url) == "https://api.openai.com/v1/responses?a=1"


@pytest.mark.parametrize(
    ("arguments", "upstream"),
    [
        ("", "user"),
        ("exec --ignore-user-config", "system"),
        ("-p work", "profile"),
        ("--profile=work -c openai_base_url=https://argument.test", "argument"),
        ('exec -copenai_base_url="https://argument.test"', "argument"),
        ("exec -- -p work", "user"),
    ],
)
def test_codexs_strongest_setting_is_the_upstream_and_ours_comes_last(arguments, upstream):
    files = {"system": "system.toml", "user": ".codex/config.toml", "profile": ".codex/work.config.toml"}
    for name, file in files.items():
        write(file, f'\ufeffopenai_base_url = "https://{name}.test"\r\n')
    launch = prepare(f"codex {arguments}")
    assert launch.proxy == {"openai_base_url": f"https://{upstream}.test"}
    assert LOCAL in [word for word in launch.arguments if "openai_base_url" in word][-1]


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ('openai_base_url = "https://user:secret@gateway.test"', "`ps`"),
        ('model_provider = "ollama"', "not set"),
        (f'model_provider = "b"\nmodel_providers.b = {{base_url = "{GATEWAY}", aws.region = "r"}}', "AWS"),
        ("openai_base_url = secret", "TOML"),
    ],
)
def test_codex_runs_unchanged_where_it_cannot_be_routed_safely(config, reason):
    write(".codex/config.toml", config)
    launch = prepare("codex exec")
    assert (launch.arguments, launch.proxy) == (["exec"], {})
    assert reason in launch.warnings[0]
    assert "user:" not in launch.warnings[0]


@pytest.mark.parametrize(
    ("file", "text", "overridden"),
    [
        (".env", "GEMINI_API_KEY=dummy", True),
        (".env", "GEMINI_API_KEY=dummy\nGOOGLE_GENAI_USE_VERTEXAI=false", True),
        (".gemini/.env", "GEMINI_API_KEY=dummy\nGOOGLE_GENAI_USE_VERTEXAI=true", False),
        (".env", "", False),
    ],
)
def test_gemini_keeps_the_login_that_it_would_have_chosen(file, text, overridden):
    write(file, text)
    assert ("GEMINI_CLI_AUTH_OVERRIDE" in prepare("gemini").environment) == overridden
    write(".gemini/settings.json", '{"security": {"auth": {"selectedType": "oauth-personal"}}} // mine')
    assert "GEMINI_CLI_AUTH_OVERRIDE" not in prepare("gemini").environment


def test_gemini_in_a_container_is_left_direct(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    assert prepare("gemini -s").proxy == prepare("gemini", GEMINI_SANDBOX="podman").proxy == {}
    write(".gemini/settings.json", '{"tools": {"sandbox": "docker"}}')
    assert "sandbox" in prepare("gemini").warnings[0]
    assert prepare("gemini", GEMINI_SANDBOX="false").proxy


def fake_opencode(printed, version="1.19.5"):
    write("config.json", printed)
    script = f'#!/bin/sh\n[ "$1" = --version ] && echo {version} || /bin/cat "$HOME/config.json"'
    write("project/opencode", script).chmod(0o755)


def test_opencode_routes_its_configured_providers_and_its_models_own(scratch_home):
    providers = {
        "mine": {"options": {"baseURL": GATEWAY}},
        "amazon-bedrock": {"options": {"baseURL": GATEWAY}},
        "templated": {"options": {"baseURL": "https://${ACCOUNT}.test"}},
    }
    fake_opencode(json.dumps({"model": "openrouter/a/b", "provider": providers}))
    launch = prepare("./opencode run -m google/gemini", HOME=str(scratch_home), OPENCODE_CONFIG_CONTENT='{"theme": 1}')
    routed = {name: {"options": {"baseURL": LOCAL}} for name in ("google", "mine")}
    assert json.loads(launch.environment["OPENCODE_CONFIG_CONTENT"]) == {"theme": 1, "provider": routed}
    assert launch.proxy["provider.mine.options.baseURL"] == GATEWAY


def test_opencode_still_runs_if_its_config_cannot_be_read(scratch_home):
    fake_opencode("Error")
    launch = prepare("./opencode", HOME=str(scratch_home))
    assert "could not be read" in launch.warnings[0]
    assert launch.environment["ANTHROPIC_BASE_URL"] == LOCAL


def test_opencode_2_routes_each_provider_that_has_one_plain_url(scratch_home):
    urls = [("mine", GATEWAY), ("mine", GATEWAY), ("mixed", GATEWAY), ("mixed", LOCAL), ("amazon-bedrock", GATEWAY)]
    models = [{"providerID": name, "settings": {"baseURL": url}} for name, url in urls]
    fake_opencode(json.dumps({"data": models}), "opencode v2.2.5")
    launch = prepare("./opencode --prompt models", HOME=str(scratch_home), OPENCODE_CONFIG_CONTENT='{"providers": {}}')
    assert launch.arguments == ["--standalone", "--prompt", "models"]
    routed = {"providers": {"mine": {"settings": {"baseURL": LOCAL}}}}
    assert json.loads(launch.environment["OPENCODE_CONFIG_CONTENT"]) == routed
    assert prepare("./opencode acp", HOME=str(scratch_home)).arguments == ["acp"]


@pytest.mark.parametrize("arguments", ["service start", "--log-level debug models", "run --server http://other.test"])
def test_opencode_2_passes_no_proxy_to_a_server_that_would_outlive_it(arguments, scratch_home):
    fake_opencode("{}", "opencode v2.2.5")
    launch = prepare(f"./opencode {arguments}", HOME=str(scratch_home))
    assert (launch.arguments, launch.environment) == (arguments.split(), {"HOME": str(scratch_home)})
    assert len(launch.warnings) == ("--server" in arguments)


@pytest.mark.parametrize("version", ["1.19.5", "opencode v2.2.5", "1.0; exit 1"])
@pytest.mark.parametrize("printed", ["[]", "null", '{"provider": {"a": 1}}', '{"model": 1, "data": [1]}', "[" * 9_999])
def test_output_that_is_not_understood_gets_one_line_and_the_agent_runs_unchanged(version, printed, scratch_home):
    fake_opencode(printed, version)
    launch = prepare("./opencode run", HOME=str(scratch_home))
    (warning,) = launch.warnings
    assert "did not understand" in warning and "\n" not in warning
    assert (launch.arguments, launch.environment) == (["run"], {"HOME": str(scratch_home)})
