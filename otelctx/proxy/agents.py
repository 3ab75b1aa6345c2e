"""How each agent is pointed at the proxy. Only its variables and arguments change, never its files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from otelctx.proxy import codex, gemini, opencode, sdks
from otelctx.proxy.launch import Launch
from otelctx.proxy.relay import BadUpstream, Proxy
from otelctx.text import printable

Step = Callable[[Launch], None]


class KnownAgent(NamedTuple):
    programs: tuple[str, ...]
    packages: tuple[str, ...]  # on npm
    route: Step


AGENTS = (
    KnownAgent(("claude",), ("@anthropic-ai/claude-code",), sdks.route_claude_code),
    KnownAgent(("codex",), ("@openai/codex",), codex.route),
    KnownAgent(("gemini",), ("@google/gemini-cli",), gemini.route),
    KnownAgent(("opencode", "opencode2"), ("opencode-ai", "@opencode/cli"), opencode.route),
)
PACKAGE_RUNNERS = ("npx", "bunx", "pnpx")


def prepare(command: Sequence[str], environment: Mapping[str, str], proxy: Proxy) -> Launch:
    length, route = _recognise(command)

    def unchanged() -> Launch:
        return Launch(proxy, list(command[:length]), list(command[length:]), dict(environment))

    try:
        route(launch := unchanged())
    except BadUpstream:
        raise
    except Exception as error:  # an agent's config and output change with its version, and it must run all the same
        reason = f"otelctx did not understand its config ({type(error).__name__}). Try `otelctx import` instead"
        (launch := unchanged()).leave_direct(f"the providers of {printable(command[length - 1])}", reason)
    _bypass_company_proxy(launch)
    return launch


def _recognise(command: Sequence[str]) -> tuple[int, Step]:
    """How many words name the program, and the step for it."""
    position, name = 0, Path(command[0]).stem
    if name in PACKAGE_RUNNERS:
        position, name = next(((n, word) for n, word in enumerate(command) if n and word[:1] != "-"), (0, name))
    for agent in AGENTS:
        if name in agent.programs or any(f"{name}@".startswith(f"{package}@") for package in agent.packages):
            return position + 1, agent.route
    return 1, sdks.route


def _bypass_company_proxy(launch: Launch) -> None:
    """A company's proxy cannot reach this machine's loopback. Ours goes through it on the command's behalf."""
    proxies = ("http_proxy", "https_proxy", "all_proxy")
    if any(value for name, value in launch.environment.items() if name.lower() in proxies):
        direct = launch.variable("no_proxy") or launch.variable("NO_PROXY")
        if direct != "*":
            direct = f"{direct},127.0.0.1" if direct else "127.0.0.1"
            launch.environment.update(no_proxy=direct, NO_PROXY=direct)
