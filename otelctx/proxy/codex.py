"""Codex takes its base URL from its config alone, which `-c KEY=VALUE` overrides for one run."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx2

from otelctx.proxy import sdks
from otelctx.proxy.launch import Launch, read_config
from otelctx.proxy.relay import parse_upstream

CHATGPT = "https://chatgpt.com/backend-api"
SYSTEM_CONFIG = Path("/etc/codex/config.toml")


def route(launch: Launch) -> None:
    try:
        config = dict(_settings(launch))
    except tomllib.TOMLDecodeError:
        return launch.leave_direct("Codex's provider", "its config could not be read as TOML")
    provider = config.get("model_provider", "openai")
    key = "openai_base_url" if provider == "openai" else f"model_providers.{provider}.base_url"
    upstream = str(config.get(key, ""))

    if "@" in upstream or "?" in upstream:
        return launch.leave_direct(key, "the URL may hold a secret, which `ps` would show in Codex's arguments")
    if any(name.startswith(f"model_providers.{provider}.aws") for name in config):
        return launch.leave_direct(key, "AWS signs the host's name")
    if upstream:
        local = launch.proxy.route(key, upstream)
    elif provider == "openai":
        local = _route_by_login(launch, str(config.get("chatgpt_base_url", CHATGPT)))
    else:
        return launch.leave_direct(key, "it is not set in Codex's config")

    # The last override of a key wins. Codex would compress with zstd, which Python reads only from 3.14.
    end = max((end for end, _ in launch.options("-c", "--config")), default=0)
    overrides = f"{key}={json.dumps(local)}", "features.enable_request_compression=false"
    launch.arguments[end:end] = [word for override in overrides for word in ("-c", override)]
    return None


def _route_by_login(launch: Launch, chatgpt: str) -> str:
    """Codex sends a ChatGPT login to one host and an API key to another. Each request shows which it carries."""
    subscription = parse_upstream("chatgpt_base_url", f"{chatgpt.rstrip('/')}/codex")
    api = parse_upstream("OPENAI_BASE_URL", launch.variable("OPENAI_BASE_URL") or sdks.OPENAI)

    def choose(url: httpx2.URL, headers: httpx2.Headers) -> httpx2.URL:
        if "chatgpt-account-id" in headers:
            return url
        return api.copy_with(raw_path=api.raw_path.rstrip(b"/") + url.raw_path.removeprefix(subscription.raw_path))

    return launch.proxy.route("chatgpt_base_url", str(subscription), choose)


def _settings(launch: Launch) -> Iterator[tuple[str, Any]]:
    """Every setting under its dotted key, from the weakest source to the strongest."""
    home = Path(launch.variable("CODEX_HOME") or Path.home() / ".codex")
    files = [SYSTEM_CONFIG] if "--ignore-user-config" in launch.arguments else [SYSTEM_CONFIG, home / "config.toml"]
    files += [home / f"{profile}.config.toml" for _, profile in launch.options("-p", "--profile")]
    for file in files:
        yield from _flatten(tomllib.loads(read_config(file)))
    for _, override in launch.options("-c", "--config"):
        key, _equals, text = (part.strip() for part in override.partition("="))
        value: Any = text  # as in Codex, what is not TOML is a string
        with suppress(tomllib.TOMLDecodeError):
            value = tomllib.loads(f"value = {text}")["value"]
        yield from _flatten({key: value})


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
