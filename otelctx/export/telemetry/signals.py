"""Which provider a signal goes through: one given, else the application's, else a private one, else none."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

log = logging.getLogger("otelctx")

T = TypeVar("T")

# Each signal's API module, and its function that returns the global provider.
GLOBALS = {
    "traces": ("opentelemetry.trace", "get_tracer_provider"),
    "metrics": ("opentelemetry.metrics", "get_meter_provider"),
    "logs": ("opentelemetry.logs", "get_logger_provider"),
}


def application_provider(signal: str) -> Any:
    """The global provider, if one has been set. An application that never imported the API has set none."""
    module, function = GLOBALS[signal]
    get = getattr(sys.modules.get(module), function, None)
    provider = get and get()
    placeholder = type(provider).__module__.startswith(module) and "Proxy" in type(provider).__name__
    return None if placeholder else provider


def exporter_names(signal: str) -> list[str]:
    """The entry points of the exporters that the standard variables ask for."""

    def variable(name: str) -> str:
        return os.environ.get(f"OTEL_{name.upper()}", "").strip()

    def otlp(option: str) -> str:
        return variable(f"exporter_otlp_{signal}_{option}") or variable(f"exporter_otlp_{option}")

    def otlp_entry_point() -> str:
        endpoint = otlp("endpoint")
        grpc_port = not endpoint or (urlsplit(endpoint).netloc or endpoint).endswith(":4317")
        protocol = otlp("protocol").lower() or ("grpc" if grpc_port else "http")
        return "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"

    if variable("sdk_disabled").lower() == "true":
        return []
    wanted = variable(f"{signal}_exporter") or ("otlp" if otlp("endpoint") else "none")
    names = dict.fromkeys(name.strip().lower() for name in wanted.split(","))
    return [otlp_entry_point() if name == "otlp" else name for name in names if name not in ("", "none")]


class Signal(Generic[T]):
    """Traces, metrics or logs. `make` turns a provider into whatever records through it."""

    def __init__(self, name: str, given: Any, make: Callable[[Any], T]) -> None:
        self._name, self._make = name, make
        self._application = given
        self._private: Any = None
        self._tried_private = False
        self._busy: threading.Thread | None = None
        self.recorder = None if given is None else make(given)

    def refresh(self) -> T | None:
        if self._application is not None:
            return self.recorder
        if (provider := application_provider(self._name)) is not None:
            if self._private:
                self.start_closing()
            self._application, self.recorder = provider, self._make(provider)
        elif not self._tried_private:
            # Not before the first result: by then, an application that has providers has usually set them up.
            self._tried_private = True
            if exporters := exporter_names(self._name):
                self._build_private(exporters)
        return self.recorder

    def _build_private(self, exporters: list[str]) -> None:
        from otelctx.export.telemetry import private

        # An application with traces alone still names the service that the other signals belong to.
        resource = getattr(application_provider("traces"), "resource", None)
        try:
            self._private = private.provider(self._name, exporters, resource)
        except private.Unusable as error:
            log.warning("otelctx will export no %s: %s", self._name, error)
        except Exception as error:  # its message may quote an endpoint or a header
            log.warning("otelctx will export no %s: check the OTEL_* variables (%s).", self._name, type(error).__name__)
        else:
            self.recorder = self._make(self._private)

    def start_flushing(self) -> threading.Thread | None:
        """None if there is nothing to wait for, or an earlier flush is still stuck."""
        flush = getattr(self._private or self._application, "force_flush", None)
        if flush is None or (self._busy and self._busy.is_alive()):
            return None
        if self._name == "metrics" and not self._private and "opentelemetry.exporter.prometheus" in sys.modules:
            return None  # flushing its reader would put every series, the application's too, in the next scrape twice
        return self._start(flush)

    def start_closing(self) -> threading.Thread | None:
        if self._private is None:
            # The application's providers are not ours to shut down, but a `multiprocessing` child never does it.
            return self.start_flushing()
        provider, self._private, self.recorder = self._private, None, None
        return self._start(provider.shutdown)

    def _start(self, action: Callable[[], object]) -> threading.Thread:
        # The SDK's flush ignores its timeout while an exporter retries, so it gets a thread that can be left behind.
        def run() -> None:
            try:
                action()
            except Exception as error:
                log.debug("Flushing %s failed: %s", self._name, type(error).__name__)

        self._busy = threading.Thread(target=run, name=f"otelctx-flush-{self._name}", daemon=True)
        self._busy.start()
        return self._busy


def wait(threads: Sequence[threading.Thread | None], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    for thread in filter(None, threads):
        thread.join(max(0, deadline - time.monotonic()))
