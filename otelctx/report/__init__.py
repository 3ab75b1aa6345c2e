"""The report on a store: for people, for programs, and as a verdict for CI."""

from otelctx.report.data import json_pieces
from otelctx.report.gate import Gate
from otelctx.report.readable import show

__all__ = ["Gate", "json_pieces", "show"]
