"""A base URL in OpenCode's config beats the usual variables. OPENCODE_CONFIG_CONTENT overrides it for one run.

Version 2 heeds no base-URL variable, and normally leaves its calls to a background service. One that is running already
would not see the override, and one that this run started would keep it after the proxy had gone. So the run gets a
private server, and otelctx never starts, stops or changes the service.
"""

import json
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from otelctx.proxy import sdks
from otelctx.proxy.launch import Launch

# In version 1, the built-in providers that heed no base-URL variable.
BUILT_IN = {
    "deepseek": "https://api.deepseek.com",
    "google": "https://generativelanguage.googleapis.com/v1beta",
    "opencode": "https://opencode.ai/zen/v1",
    "openrouter": "https://openrouter.ai/api/v1",
}
ASK_SECONDS = 60  # it usually takes two, but a first start may install plugins
# Version 2's commands. Those that hold a session take `--standalone`.
SERVERS = ("acp", "serve")
WITHOUT_SESSION = "api auth debug mcp models pair plugin reload service session stats uninstall update upgrade".split()  # noqa: SIM905
_WITH_VALUE = ("--log-level", "--prompt", "--session", "-s")
_OWN_ADDRESSING = re.compile(r"bedrock|vertex|azure|copilot|gitlab")  # these sign the host's name, or choose it later


class _Settings(msgspec.Struct, frozen=True):
    """Its other fields, which may hold a key, are not decoded."""

    base_url: str = msgspec.field(default="", name="baseURL")


class _Model(msgspec.Struct):
    provider: str = msgspec.field(name="providerID")
    package: str = ""
    settings: _Settings = _Settings()


class _Models(msgspec.Struct):
    data: list[_Model]


def route(launch: Launch) -> None:
    if re.match(rb"\s*[01]\.", _ask(launch, "--version")):
        try:
            _override(launch, dict(_configured(launch)))
        except (ValueError, subprocess.SubprocessError):
            launch.leave_direct("the providers in OpenCode's config", "it could not be read as plain JSON")
    elif (command := _subcommand(launch)) in WITHOUT_SESSION:
        return None
    elif launch.options("--server"):
        return launch.leave_direct("OpenCode's providers", "the server that --server names makes them")
    else:
        _override(launch, dict(_available(launch)))
        if command not in SERVERS:
            launch.arguments.insert(0, "--standalone")
    return sdks.route(launch)


def _override(launch: Launch, upstreams: dict[str, str]) -> None:
    content = json.loads(launch.variable("OPENCODE_CONFIG_CONTENT") or "{}")
    # Version 2 reads either spelling.
    section, part = ("providers", "settings") if "providers" in content else ("provider", "options")
    for name, upstream in upstreams.items():
        incomplete = "${" in upstream or "***" in upstream  # filled in later, or masked
        if upstream.startswith(("http://", "https://")) and not incomplete:
            options = content.setdefault(section, {}).setdefault(name, {}).setdefault(part, {})
            options["baseURL"] = launch.proxy.route(f"{section}.{name}.{part}.baseURL", upstream)
            launch.environment["OPENCODE_CONFIG_CONTENT"] = json.dumps(content)


def _ask(launch: Launch, *arguments: str) -> bytes:
    program, *rest = launch.program
    folders = [*(value for _, value in launch.options("--dir")), _subcommand(launch)]
    return subprocess.check_output(
        [str(Path(program).absolute()) if os.sep in program else program, *rest, *arguments],
        cwd=next(filter(os.path.isdir, folders), None),  # the project, if the arguments name one
        env=launch.environment,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        timeout=ASK_SECONDS,
    )


def _subcommand(launch: Launch) -> str:
    """Or the project's folder, which stands in the same place."""
    values = {end - 1 for end, _ in launch.options(*_WITH_VALUE)}
    return next((word for n, word in enumerate(launch.arguments) if word[:1] != "-" and n not in values), "")


def _configured(launch: Launch) -> Iterator[tuple[str, str]]:
    """Version 1 merges many files, and fills in placeholders. It prints the result with its secrets masked."""
    config: Any = json.loads(_ask(launch, "debug", "config"))
    # Naming a provider in the config can make it the default, so of the built-in ones only the model's is named.
    model = [config.get("model", ""), *(value for _, value in launch.options("-m", "--model"))][-1]
    providers = {model.partition("/")[0]: {}} | config.get("provider", {})
    for name, provider in providers.items():
        if "bedrock" not in name + provider.get("npm", ""):  # AWS signs the host's name
            yield name, provider.get("options", {}).get("baseURL") or provider.get("api") or BUILT_IN.get(name, "")


def _available(launch: Launch) -> Iterator[tuple[str, str]]:
    """Version 2 lists the models that it can use, each with the URL that its config and its login come to."""
    urls = defaultdict(set)
    for model in msgspec.json.decode(_ask(launch, "api", "--standalone", "get", "/api/model"), type=_Models).data:
        if not _OWN_ADDRESSING.search(model.provider + model.package):
            urls[model.provider].add(model.settings.base_url)
    for name, (url, *others) in urls.items():
        if not others:  # one override would replace them all
            yield name, url
