"""Calls that another program logged. `registry` lists the formats, and `source` says what a new one must provide."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otelctx.sources.files import BadInput
    from otelctx.sources.importing import FileImport, analyse
    from otelctx.sources.tally import Tally

__all__ = ["BadInput", "FileImport", "Tally", "analyse"]


def __getattr__(name: str) -> Any:
    """These load every format and the store, which the status line has no time for."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("otelctx.sources.importing"), name)
