"""The service, host and release of this process, as OpenTelemetry names them."""

import os
import socket
from collections.abc import Sequence
from urllib.parse import unquote

from msgspec.structs import replace

from otelctx.export.forwarding import Forwarder
from otelctx.export.outputs import Output
from otelctx.export.telemetry import Telemetry
from otelctx.records.exchange import Origin
from otelctx.settings import Settings


class Deployment:
    def __init__(self, settings: Settings, outputs: Sequence[Output]) -> None:
        self._release = settings.release
        self._exporter = next((output for output in outputs if isinstance(output, Telemetry | Forwarder)), None)
        self._defaults = {"host.name": socket.gethostname()} | _from_environment()

    def stamp(self, origin: Origin) -> Origin:
        # The application may set up its provider at any time, so its resource is read for each call.
        resource = self._exporter.resource() if self._exporter else None
        attributes = resource.attributes if resource else {}
        service, host, version = (
            str(attributes.get(name) or self._defaults.get(name) or "") or None
            for name in ("service.name", "host.name", "service.version")
        )
        if service and service.startswith("unknown_service"):  # the SDK's default
            service = None
        return replace(origin, service=service, host=host, release=self._release or version)


def _from_environment() -> dict[str, str]:
    """The SDK can read these too, but it is slow to import for an application that does not use it."""
    pairs = (pair.partition("=") for pair in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "").split(","))
    found = {name.strip(): unquote(value.strip()) for name, _, value in pairs}
    return found | {"service.name": os.environ.get("OTEL_SERVICE_NAME") or found.get("service.name", "")}
