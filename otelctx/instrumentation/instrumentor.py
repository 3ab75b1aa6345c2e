"""The entry point that `opentelemetry-instrument` loads."""

from collections.abc import Collection
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

import otelctx


class OtelctxInstrumentor(BaseInstrumentor):
    """`instrument()` takes the same arguments as `otelctx.instrument()`."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()  # each HTTP client is hooked if and when it is imported

    def _instrument(self, **kwargs: Any) -> None:
        otelctx.instrument(**kwargs)

    def _uninstrument(self, **kwargs: Any) -> None:
        otelctx.uninstrument()
