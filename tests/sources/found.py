"""What the analysis makes of some files, without starting a process."""

import json

from otelctx.report.data import json_pieces
from otelctx.settings import Settings
from otelctx.sources import FileImport, analyse
from otelctx.sources.files import find
from otelctx.storage import Store
from otelctx.storage.queries.scope import EVERYTHING


def data(store):
    """As `otelctx report --json` prints it."""
    return json.loads(b"".join(json_pieces(store, EVERYTHING, {})))


def found_in(*paths, **settings):
    tally = analyse(paths, Settings(**settings), store := Store(None))
    return data(store) | {"damaged": tally.damaged}


def imported(store, *paths):
    """With no path, from the agents' own folders."""
    return FileImport(Settings(), store, resume=True).read(find(paths))


def waste(found, field="cause"):
    """By the call's position."""
    breaks = {number: call["break"] for number, call in enumerate(found["calls"]) if call["break"]}
    return {number: it[field] for number, it in breaks.items() if not it["expected"]}


def bills(found):
    return [(call["prompt_tokens"], call["cache_read_tokens"], call["output_tokens"]) for call in found["calls"]]
