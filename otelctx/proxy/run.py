"""Run a command with its model calls going through the proxy."""

import inspect
import logging
import os
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from otelctx.export.notify import Notifier
from otelctx.export.outputs import default_outputs
from otelctx.instrumentation.worker import Worker
from otelctx.providers.endpoints import is_model_call
from otelctx.proxy import child
from otelctx.proxy.relay import BadUpstream, Tap, proxy
from otelctx.records.exchange import Origin
from otelctx.settings import Settings
from otelctx.sources.claude_code import calls as claude_code
from otelctx.sources.files import BadInput
from otelctx.storage import Store

VENDORS = {"ANTHROPIC_BASE_URL": f"https://{claude_code.VENDOR}", "OPENAI_BASE_URL": "https://api.openai.com/v1"}


class Outcome(NamedTuple):
    status: int
    store: Store  # in memory, with this run's calls alone
    warnings: list[str]


def run(command: Sequence[str], agent: str, settings: Settings) -> Outcome:
    """Raises `OSError` if the command cannot be started."""
    environment, this_run, held = dict(os.environ), Store(None), _Held()
    worker = Worker(settings, lambda: [*default_outputs(settings), this_run])
    tap = Tap(is_model_call, worker.submit, Origin(agent), settings.max_body_bytes)
    logging.root.addHandler(held)
    try:
        with proxy(upstreams(environment), tap) as urls:
            status = child.run(command, environment | changes(environment) | urls)
    except BadUpstream as error:
        raise BadInput(str(error)) from None
    finally:
        worker.close()
        logging.root.removeHandler(held)
    return Outcome(status, this_run, list(held.messages))


class _Held(logging.Handler):
    """Keeps every library's warnings off the command's screen, and otelctx's own for afterwards."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: dict[str, None] = {}

    def emit(self, record: logging.LogRecord) -> None:
        # The notifier's are left out, since the report says the same.
        if record.name == "otelctx" and record.pathname != inspect.getfile(Notifier):
            self.messages[record.getMessage()] = None


def upstreams(environment: dict[str, str]) -> dict[str, str]:
    return {name: environment.get(name, "").strip() or vendor for name, vendor in VENDORS.items()}


def changes(environment: dict[str, str]) -> dict[str, str]:
    """What else the command needs if it is to behave as it would without the proxy."""
    changed = {}
    if urlsplit(upstreams(environment)["ANTHROPIC_BASE_URL"]).hostname == claude_code.VENDOR:
        changed = {name: value for name, value in claude_code.DIRECT_DEFAULTS.items() if name not in environment}
    # A company's proxy cannot reach this machine's loopback. Ours goes through it on the command's behalf.
    if any(value for name, value in environment.items() if name.lower() in ("http_proxy", "https_proxy", "all_proxy")):
        direct = environment.get("no_proxy") or environment.get("NO_PROXY")
        if direct != "*":
            changed["no_proxy"] = changed["NO_PROXY"] = f"{direct},127.0.0.1" if direct else "127.0.0.1"
    return changed
