"""Run a command with its model calls going through the proxy."""

import inspect
import logging
import os
from collections.abc import Sequence
from typing import NamedTuple

from otelctx.export.notify import Notifier
from otelctx.export.outputs import default_outputs
from otelctx.instrumentation.worker import Worker
from otelctx.providers.endpoints import is_watched
from otelctx.proxy import agents, child
from otelctx.proxy.relay import BadUpstream, Proxy, Tap
from otelctx.records.exchange import Origin
from otelctx.settings import Settings
from otelctx.sources.files import BadInput
from otelctx.storage import Store


class Outcome(NamedTuple):
    status: int
    store: Store  # in memory, with this run's calls alone
    warnings: list[str]


def run(command: Sequence[str], agent: str, settings: Settings) -> Outcome:
    """Raises `OSError` if the command cannot be started."""
    this_run, deferred = Store(None), _DeferredWarnings()
    logging.root.addHandler(deferred)
    worker = Worker(settings, lambda: [*default_outputs(settings), this_run])
    proxy = Proxy(Tap(is_watched, worker.submit, Origin(agent, via="proxy"), settings.max_body_bytes))
    try:
        launch = agents.prepare(command, os.environ, proxy)
        with proxy.serving():
            status = child.run([*launch.program, *launch.arguments], launch.environment)
    except BadUpstream as error:
        raise BadInput(str(error)) from None
    finally:
        worker.close()
        logging.root.removeHandler(deferred)
    return Outcome(status, this_run, [*launch.warnings, *deferred.messages])


class _DeferredWarnings(logging.Handler):
    """Keeps every library's warnings off the command's screen, and otelctx's own for afterwards."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: dict[str, None] = {}

    def emit(self, record: logging.LogRecord) -> None:
        # The notifier's are left out, since the report says the same.
        if record.name == "otelctx" and record.pathname != inspect.getfile(Notifier):
            self.messages[record.getMessage()] = None
