"""The entry point that `opentelemetry-instrument` loads."""

import os
from collections.abc import Collection
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

import otelctx
from otelctx.faults import log


class OtelctxInstrumentor(BaseInstrumentor):
    """`instrument()` takes the same arguments as `otelctx.instrument()`."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()  # each HTTP client is hooked if and when it is imported

    def _instrument(self, **kwargs: Any) -> None:
        otelctx.instrument(**kwargs)
        # opentelemetry-distro defaults to gRPC, and its exporters then fail without saying why.
        protocol, endpoint = (os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "") for name in ("PROTOCOL", "ENDPOINT"))
        if protocol == "grpc" and endpoint.rstrip("/").endswith(":4318"):
            log.warning("otelctx: port 4318 is for HTTP, not gRPC. Set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf.")

    def _uninstrument(self, **kwargs: Any) -> None:
        otelctx.uninstrument()
