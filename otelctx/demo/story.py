"""The demo's last word: a release that breaks the cache, the notice, the fix and the saving."""

from msgspec.structs import replace

from otelctx.demo import RELEASES
from otelctx.export.notify.messages import alert_text
from otelctx.report.comparison import show_comparison
from otelctx.report.page import Page
from otelctx.storage import Store, queries
from otelctx.storage.queries import Filter

VOLUME = 100_000  # calls a month; the demo's own last only minutes


def tell(store: Store) -> None:
    healthy, broken, fixed = RELEASES
    with store.reading() as db:
        notices = [replace(it, state="firing") for it in queries.alerts(db, Filter(agent="orders"))]  # as sent
        found = queries.compare(db, Filter(release=broken), Filter(release=fixed, calls_per_month=VOLUME))
    page = Page(None, "")
    page.heading("A release breaks the cache")
    page.say(
        f"The orders agent is healthy in release {healthy}. Release {broken} puts the time in its system prompt. "
        "No call fails, but after three misses this notice goes to the log, the webhook and `on_alert`:"
    )
    page.gap()
    for line in (line for notice in notices for line in alert_text(notice).splitlines()):
        page.say(line.strip(), "    " if line.startswith(" ") else "  ", "yellow")
    page.heading("The next one fixes it")
    command = f"otelctx compare {broken} {fixed} --calls-per-month {VOLUME}"
    page.say(f"Release {fixed} sends the time in the newest message. `{command}` says:")
    page.gap()
    page.print()
    show_comparison(found, (broken, fixed))
