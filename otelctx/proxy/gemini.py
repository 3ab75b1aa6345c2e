"""Gemini CLI has one base-URL variable for an API key, and another for a Google login."""

import re
import sys
from pathlib import Path

from otelctx.proxy.launch import Launch, read_config

GEMINI_API = "https://generativelanguage.googleapis.com"
CODE_ASSIST = "https://cloudcode-pa.googleapis.com"
OTHER_LOGINS = ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI", "GEMINI_CLI_USE_COMPUTE_ADC", "CLOUD_SHELL")


def route(launch: Launch) -> None:
    home = Path(launch.variable("GEMINI_CLI_HOME") or Path.home())
    # These files may hold comments, so they are searched and not parsed.
    settings = "".join(read_config(folder / ".gemini/settings.json") for folder in (home, Path.cwd()))
    if _in_container(launch, settings):
        return launch.leave_direct("Gemini", "its sandbox cannot reach this machine's loopback")

    launch.route_unless_in_dotenv("CODE_ASSIST_ENDPOINT", CODE_ASSIST)
    launch.route_unless_in_dotenv("GOOGLE_GEMINI_BASE_URL", GEMINI_API)
    # Unless a login is chosen, Gemini CLI takes a base URL for a "gateway" login, which it then rejects.
    chosen = '"selectedType"' in settings or any(launch.is_on(name) for name in OTHER_LOGINS)
    if not chosen and launch.is_on("GEMINI_API_KEY"):
        launch.environment.setdefault("GEMINI_CLI_AUTH_OVERRIDE", "gemini-api-key")
    return None


def _in_container(launch: Launch, settings: str) -> bool:
    """On macOS the default sandbox is no container, and shares the machine's network."""
    configured = re.search(r'"sandbox"\s*:\s*"?(\w+)', settings)
    flagged = "true" if {"-s", "--sandbox"} & set(launch.arguments) else ""
    sandbox = launch.variable("GEMINI_SANDBOX") or flagged or (configured[1] if configured else "false")
    return sandbox not in ("0", "false", "sandbox-exec") and not (sys.platform == "darwin" and sandbox in ("1", "true"))
