"""Calls that another program logged. `registry` lists the formats, and `source` says what a new one must provide."""

from otelctx.sources.files import BadInput
from otelctx.sources.importing import FileImport, analyse
from otelctx.sources.tally import Tally

__all__ = ["BadInput", "FileImport", "Tally", "analyse"]
