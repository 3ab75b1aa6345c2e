"""The report on a store: for people, for programs, and as a verdict for CI."""

from otelctx.outputs.report.data import json_pieces
from otelctx.outputs.report.gate import Gate
from otelctx.outputs.report.readable import show

__all__ = ["Gate", "json_pieces", "show"]
