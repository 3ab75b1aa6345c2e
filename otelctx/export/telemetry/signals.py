"""Which provider a signal goes through: one given, else the application's, else a private one, else none."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

log = logging.getLogger("otelctx")

T = TypeVar("T")

# Each signal's API module, and its function that returns the global provider. Logs got their public name in 1.46.
APIS = {
    "traces": (["opentelemetry.trace"], "get_tracer_provider"),
    "metrics": (["opentelemetry.metrics"], "get_meter_provider"),
    "logs": (["opentelemetry.logs", "opentelemetry._logs"], "get_logger_provider"),
}


class UnusableExporter(Exception):
    """An exporter cannot be set up. The message is safe to log."""


def loaded_api(signal: str) -> Any:
    """The signal's API module, or None if nothing has imported it."""
    return next(filter(None, map(sys.modules.get, APIS[signal][0])), None)


def application_provider(signal: str) -> Any:
    """The global provider, if one has been set. An application that never imported the API has set none."""
    api = loaded_api(signal)
    get = getattr(api, APIS[signal][1], None)
    provider = get and get()
    placeholder = "Proxy" in type(provider).__name__ and type(provider).__module__.startswith(api.__name__)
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
    """Traces, metrics or logs. `make` turns a provider into whatever records through it.

    Only the constructor imports anything, so the rest may run on a background thread.
    """

    def __init__(self, name: str, given: Any, make: Callable[[Any], T]) -> None:
        self._name, self._make = name, make
        self._application = application_provider(name) if given is None else given
        self._private: Any = None
        self._build_private: Callable[[Any], Any] | None = None
        self._busy: threading.Thread | None = None
        self.recorder = None if self._application is None else make(self._application)
        if self._application is None and (exporters := exporter_names(name)):
            with self._warning_on_failure():
                from otelctx.export.telemetry import private

                self._build_private = private.prepare(name, exporters)

    def resource(self) -> Any:
        """That of the application's provider, if it has one."""
        return getattr(self._application or application_provider(self._name), "resource", None)

    def refresh(self) -> T | None:
        if self._application is not None:
            return self.recorder
        if (provider := application_provider(self._name)) is not None:
            if self._private:
                self.start_closing()
            self._application, self.recorder = provider, self._make(provider)
        elif build := self._build_private:
            # This waits for the first result: by then, an application that has providers has usually set them up.
            self._build_private = None
            with self._warning_on_failure():
                # An application with traces alone still names the service that the other signals belong to.
                self._private = build(getattr(application_provider("traces"), "resource", None))
                self.recorder = self._make(self._private)
        return self.recorder

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except UnusableExporter as error:
            log.warning("otelctx will export no %s: %s", self._name, error)
        except Exception as error:  # its message may quote an endpoint or a header
            log.warning("otelctx will export no %s: check the OTEL_* variables (%s).", self._name, type(error).__name__)

    def start_flushing(self) -> threading.Thread | None:
        """Returns the thread to wait for, or None if there is nothing to flush or an earlier flush is stuck."""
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
