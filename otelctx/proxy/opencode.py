"""A base URL in OpenCode's config beats the usual variables. OPENCODE_CONFIG_CONTENT overrides it for one run."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from otelctx.proxy.launch import Launch

# Built-in providers that heed no base-URL variable.
BUILT_IN = {
    "deepseek": "https://api.deepseek.com",
    "google": "https://generativelanguage.googleapis.com/v1beta",
    "opencode": "https://opencode.ai/zen/v1",
    "openrouter": "https://openrouter.ai/api/v1",
}
ASK_SECONDS = 60  # it usually takes two, but a first start may install plugins


def route_configured(launch: Launch) -> None:
    try:
        content = json.loads(launch.variable("OPENCODE_CONFIG_CONTENT") or "{}")
        config = _resolved_config(launch)
    except (ValueError, subprocess.SubprocessError):
        return launch.leave_direct("the providers in OpenCode's config", "it could not be read as plain JSON")
    for provider, upstream in _upstreams(launch, config):
        options = content.setdefault("provider", {}).setdefault(provider, {}).setdefault("options", {})
        options["baseURL"] = launch.proxy.route(f"provider.{provider}.options.baseURL", upstream)
        launch.environment["OPENCODE_CONFIG_CONTENT"] = json.dumps(content)
    return None


def _resolved_config(launch: Launch) -> Any:
    """OpenCode merges many files, and fills in placeholders. It prints the result with its secrets masked."""
    program, *rest = launch.program
    folders = [*(value for _, value in launch.options("--dir")), *launch.arguments[:1]]
    printed = subprocess.check_output(
        [str(Path(program).absolute()) if os.sep in program else program, *rest, "debug", "config"],
        cwd=next(filter(os.path.isdir, folders), None),  # the project, if the arguments name one
        env=launch.environment,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        timeout=ASK_SECONDS,
    )
    return json.loads(printed)


def _upstreams(launch: Launch, config: Any) -> Iterator[tuple[str, str]]:
    # Naming a provider in the config can make it the default, so of the built-in ones only the model's is named.
    model = [config.get("model", ""), *(value for _, value in launch.options("-m", "--model"))][-1]
    providers = {model.partition("/")[0]: {}} | config.get("provider", {})
    for name, provider in providers.items():
        upstream = provider.get("options", {}).get("baseURL") or provider.get("api") or BUILT_IN.get(name, "")
        signed = "bedrock" in name + provider.get("npm", "")  # AWS signs the host's name
        incomplete = "${" in upstream or "***" in upstream  # filled in later, or masked
        if upstream.startswith(("http://", "https://")) and not signed and not incomplete:
            yield name, upstream
