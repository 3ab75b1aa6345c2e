"""Claude Code, and any program whose SDK takes its base URL from the usual variables."""

from collections.abc import Callable

import httpx2

from otelctx.proxy.launch import Launch
from otelctx.proxy.relay import Rewrite

ANTHROPIC = "https://api.anthropic.com"
OPENAI = "https://api.openai.com/v1"
# Behind any base URL Claude Code switches these off, since a gateway may not pass them on. Ours passes everything.
CLAUDE_CODE_DEFAULTS = {"ENABLE_TOOL_SEARCH": "true", "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING": "1"}


def route(launch: Launch) -> None:
    _route(launch, launch.route_unless_in_dotenv)


def route_claude_code(launch: Launch) -> None:
    """It loads no .env file."""
    _route(launch, launch.route)


def _route(launch: Launch, point: Callable[[str, str, Rewrite | None], None]) -> None:
    # Any command may be a script that starts Claude Code.
    if launch.variable("ANTHROPIC_BASE_URL").rstrip("/") in ("", ANTHROPIC):
        launch.environment = CLAUDE_CODE_DEFAULTS | launch.environment
    point("ANTHROPIC_BASE_URL", ANTHROPIC, _add_version)
    point("OPENAI_BASE_URL", OPENAI, None)
    # This one has no default, because merely setting it changes how Gemini CLI logs in.
    if launch.variable("GOOGLE_GEMINI_BASE_URL"):
        point("GOOGLE_GEMINI_BASE_URL", "", None)


def _add_version(url: httpx2.URL, _: httpx2.Headers) -> httpx2.URL:
    """Anthropic's SDKs add /v1 to the base URL. Vercel's adds it only to the vendor's own, and so not to the proxy."""
    unversioned = url.path.split("/")[1] in ("messages", "files", "skills")
    return url.copy_with(raw_path=b"/v1" + url.raw_path) if unversioned else url
