"""How long `otelctx report` and each page of the dashboard take, on 10,000 calls and on a million.

    python -m benchmarks.pages [--calls 1000000] [--keep FOLDER]

Streamlit runs the real pages, without a browser. The two stores take turns, and a figure is the least CPU time of
several runs.
"""

import argparse
import logging
import os
import resource
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path

from streamlit.testing.v1 import AppTest

from benchmarks.scale import END, analysed_calls, cpu, row
from otelctx.storage import Store, queries

SMALL = 10_000
ROUNDS = 4
MONTH_AGO = datetime.fromtimestamp(END - 30 * 86400 - 1234, UTC).isoformat()
FILTERS = {"no filter": {}, "one agent, 30 days": {"agent": "agent-3", "since": MONTH_AGO}}


def filled(folder, count):
    path = folder / f"{count}.db"
    if not path.exists():
        store, results = Store(path.with_suffix(".partial")), analysed_calls(count)
        while batch := list(islice(results, 2000)):
            store.sink.write(batch)
        store.close()
        store.path.rename(path)
    return path


def views(path):
    """Each page's path and parameters."""
    with Store(path).reading() as db:
        top = queries.problems(db, queries.Filter(agent="agent-3"), limit=1)[0]
        conversation = queries.conversations(db, limit=1)[0]
    return {
        "overview": ("", {}),
        "problems": ("problems", {}),
        "one problem": ("problems", {"id": top.id}),
        "conversations": ("conversations", {}),
        "conversations, searched": ("conversations", {"q": conversation.id[:8]}),
        "one conversation": ("conversations", {"id": conversation.id}),
        "context": ("context", {}),
        "compactions": ("compactions", {}),
    }


def script(db, page):
    from otelctx_dashboard.app import frame

    from otelctx.storage import Store

    frame(Store(db), page)


def milliseconds(stores, name, filters, db):
    page, params = stores[db][name]
    app = AppTest.from_function(script, args=(db, page), default_timeout=300)
    app.query_params.update(params | filters)
    took = cpu(app.run)
    assert not app.exception, app.exception
    assert not any('class="notice"' in html.proto.body for html in app.get("html")), "the page had nothing to show"
    return 1e3 * took


def report(db):
    command, environment = [sys.executable, "-m", "otelctx", "report"], os.environ | {"OTELCTX_DB": str(db)}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return 1e3 * (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)


def least(measure, stores):
    return map(min, zip(*([measure(db) for db in stores] for _ in range(ROUNDS)), strict=True))


def main(folder, calls):
    stores = {db: views(db) for db in (filled(folder, SMALL), filled(folder, calls))}
    row("otelctx report, whole command", *least(report, stores), "ms", "<= 3x")
    for label, filters in FILTERS.items():
        print(f"Pages with {label}, on {SMALL:,} calls and on {calls:,}")
        for name in next(iter(stores.values())):
            row(f"  {name}", *least(partial(milliseconds, stores, name, filters), stores), "ms", "<= 3x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the stores here, and reuse them")
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # Streamlit warns that it has no server
    with tempfile.TemporaryDirectory() as scratch:
        main(args.keep or Path(scratch), args.calls)
