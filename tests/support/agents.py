"""Real coding agents, with telemetry and update checks off, and with no network but loopback.

    def play():  # runs in another process, in an empty project folder
        with Simulator() as simulator:
            os.environ["OPENAI_BASE_URL"] = f"{simulator.url}/v1"
            return otelctx("run", "--", *agents.codex(), "exec", "Say hello.").stdout

    def test_codex():
        assert agents.offline(play, "codex") == "ok\\n"

`claude_code()`, `codex()`, `gemini()` and `opencode()` write the agent's settings, and return its command.
"""

import inspect
import json
import os
import runpy
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.support import needs
from tests.support.commands import otelctx

PROGRAMS = needs.TOOLS / "node_modules/.bin"  # never one on PATH: that is somebody's own
OPENCODE_2 = "../../opencode2/node_modules/.bin/opencode"  # from there; it has the same name as version 1
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
CODEX_FEATURES_OFF = (
    "api_key_model_discovery api_key_cyber_access_programs model_catalog_lookup plugins remote_plugin apps "
    "daemon_auto_start daemon_updates unbounded_connection_retries"
)


@cache
def _isolation():
    works = shutil.which("unshare") and subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode == 0
    return LOOPBACK_ONLY if works else []


def offline(function, program, *arguments):
    """Call a test module's function in a network namespace, where the system allows one. Values travel as JSON."""
    if not Path(os.path.normpath(PROGRAMS / program)).exists():
        needs.missing(f"{program} is not in .tools/. .ci/run installs it.")
    node = Path(needs.program("node")).parent
    (project := Path.home() / "garden").mkdir(exist_ok=True)
    environment = {name: os.environ[name] for name in ("HOME", "CLAUDE_CONFIG_DIR", "OTELCTX_DB")} | {
        "PATH": f"{PROGRAMS}:{node}:/usr/sbin:/usr/bin:/sbin:/bin",
        "PYTHONPATH": str(needs.ROOT),
    }
    call = inspect.getfile(function), function.__name__, json.dumps(arguments)
    command = [*_isolation(), sys.executable, "-m", __name__, *call]
    printed = subprocess.check_output(command, cwd=project, env=environment, stdin=subprocess.DEVNULL, timeout=300)
    return json.loads(printed.splitlines()[-1])


def own_log():
    """After a run behind the proxy: what the agent's log adds to that store, and the report on the log by itself."""
    apart = {"OTELCTX_DB": str(Path.home() / "log.db")}
    found = {"said": otelctx("import").stdout, "both": json.loads(otelctx("report", "--json").stdout)}
    otelctx("import", **apart)
    return found | {"alone": json.loads(otelctx("report", "--json", **apart).stdout)}


def assert_log_agrees(program, proxied, log):
    """`proxied` is the proxy's report, and `log` is from `own_log`."""

    def bills(report):
        fields = "model", "prompt_tokens", "cache_read_tokens", "output_tokens", "cost_usd"
        return [[call[field] for field in fields] for call in report["calls"]]

    def events(report):
        compactions = [(it["kind"], it["failed"], it["pre_tokens"], it["post_tokens"]) for it in report["compactions"]]
        thrash = [(it["reason"], it["state"]) for it in report["alerts"] if it["kind"] == "compaction_thrash"]
        return compactions, thrash

    assert f"Read 1 {program} " in log["said"] and "Imported 0 new calls" in log["said"]
    for report in log["alone"], log["both"]:
        assert bills(report) == bills(proxied)
        assert events(report) == events(proxied)
        labels = {(label["program"], label["project"]) for call in report["calls"] if (label := call["session"])}
        assert labels == {(program, "garden")}


def write(path, text):
    """Write a file under the scratch home."""
    (file := Path.home() / path).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def claude_code(**settings):
    """`settings` are keys of settings.json. It is set up to start at once, even on a terminal."""
    folder, trusted = os.environ["CLAUDE_CONFIG_DIR"], {str(Path.cwd()): {"hasTrustDialogAccepted": True}}
    state = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"]}, "projects": trusted}
    write(f"{folder}/.claude.json", json.dumps(state))
    write(f"{folder}/settings.json", json.dumps(settings))
    os.environ.update(ANTHROPIC_API_KEY="dummy", CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1", DISABLE_AUTOUPDATER="1")
    return ["claude", "--model", "claude-sonnet-4-6"]


def codex(config=""):
    """`config` is TOML for config.toml, with dotted keys and no [tables]."""
    settings = [
        'model = "gpt-5.5"',
        'web_search = "disabled"',
        'sandbox_mode = "danger-full-access"',
        "check_for_update_on_startup = false",
        "analytics.enabled = false",
        "feedback.enabled = false",
        'otel.metrics_exporter = "none"',
        *(f"features.{name} = false" for name in CODEX_FEATURES_OFF.split()),
    ]
    write(".codex/config.toml", "\n".join([*settings, config]))
    subprocess.run(["git", "init", "-q"], check=True)  # Codex runs only in a repository
    os.environ.update(CODEX_API_KEY="dummy")
    return ["codex"]


def gemini(**settings):
    """`settings` are sections of settings.json."""
    quiet = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
    }
    write(".gemini/settings.json", json.dumps(quiet | settings))
    os.environ.update(GEMINI_API_KEY="dummy", GEMINI_CLI_TRUST_WORKSPACE="true")
    return ["gemini", "--model", "gemini-2.5-pro"]


def opencode(version=1, **config):
    """`config` is keys of opencode.json."""
    usual = {"$schema": "https://opencode.ai/config.json", "model": "anthropic/claude-sonnet-4-6", "snapshot": False}
    write(".config/opencode/opencode.json", json.dumps(usual | config))
    off = "AUTOUPDATE MODELS_FETCH LSP_DOWNLOAD DEFAULT_PLUGINS CLAUDE_CODE SHARE"
    os.environ.update({f"OPENCODE_DISABLE_{name}": "1" for name in off.split()})
    os.environ.update(npm_config_offline="true", ANTHROPIC_API_KEY="dummy", OPENAI_API_KEY="dummy")
    return ["opencode" if version == 1 else os.path.normpath(PROGRAMS / OPENCODE_2)]


if __name__ == "__main__":
    _, file, name, given = sys.argv
    print(f"\n{json.dumps(runpy.run_path(file)[name](*json.loads(given)))}")
