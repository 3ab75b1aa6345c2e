"""Calls that were made elsewhere: recordings, Claude Code's transcripts, and agents run behind a proxy."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from otelctx.sources.files import BadInput, find
from otelctx.sources.tally import Tally

if TYPE_CHECKING:
    from otelctx.settings import Settings
    from otelctx.storage import Store

__all__ = ["BadInput", "Tally", "analyse"]


def analyse(paths: Sequence[Path], settings: "Settings", store: "Store") -> Tally:
    """Read recordings, transcripts and folders of them, whole, into a store. Damaged lines are logged as warnings."""
    from otelctx.sources.importer import Importer

    paths = [Path(path) for path in paths]
    importer = Importer(settings, store, resume=False)
    tally = importer.read(find(paths, must_exist=True))
    importer.tick()
    tally.require_input(paths)
    return tally
