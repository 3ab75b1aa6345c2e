"""The report on a store: for people, for programs, and as a verdict for CI."""

from otelctx.outputs.report.data import write_json
from otelctx.outputs.report.gate import Gate
from otelctx.outputs.report.readable import show

__all__ = ["Gate", "show", "write_json"]
