"""What a page is asked to show. All of it is in the address, so any view can be shared as a link."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlencode

from otelctx.analysis.plan import Locate
from otelctx.records.problems import Ignore
from otelctx.records.stored import StoredCall
from otelctx.records.tags import parsed
from otelctx.report.times import moment
from otelctx.settings import load
from otelctx.storage.ignore_file import load_ignores
from otelctx.storage.queries import Filter, Snapshot
from otelctx.storage.rows import LABELS

FILTERS = ("since", "until", *LABELS, "tag")
SHARED = (*FILTERS, "live")  # these follow the user from page to page
LONGEST_NUMBER = 9  # digits


class CannotShow(Exception):
    """Its arguments are a headline and a reason."""


def address(page: str, params: Mapping[str, object]) -> str:
    """Empty parameters are left out."""
    query = urlencode({name: value for name, value in params.items() if value})
    return f"/{page}?{query}" if query else f"/{page}"


def shared(params: Mapping[str, str]) -> dict[str, str]:
    return {name: params[name] for name in SHARED if name in params}


@dataclass(frozen=True)
class View:
    db: Snapshot
    page: str
    params: Mapping[str, str]
    scope: Filter
    ignores: list[Ignore]
    # What the page chose for the reader, such as the call to show. A refresh must not choose anew.
    pins: dict[str, str]
    locate: Locate  # finds the source of templates' regions
    # Each table that is drawn leaves here, under its name, the way to write all of it as CSV.
    downloads: dict[str, Callable[[], Iterable[str]]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, db: Snapshot, page: str, params: Mapping[str, str], pins: dict[str, str], locate: Locate = list
    ) -> "View":
        params = {name: value for name, value in params.items() if value}
        try:
            since, until = (moment(name, params[name]) if name in params else None for name in ("since", "until"))
        except ValueError as error:
            raise CannotShow("This link has a bad time", str(error)) from None
        try:
            tags = parsed(params.get("tag", ""))
        except ValueError as error:
            raise CannotShow("This link has a bad tag", str(error)) from None
        scope = Filter(
            since,
            until,
            tags=tags,
            calls_per_month=load().calls_per_month,
            **{label: params.get(label) for label in LABELS},
        )
        try:
            ignores = load_ignores()
        except ValueError as error:
            raise CannotShow("The list of ignored problems cannot be read", str(error)) from None
        return cls(db, page, params, scope, ignores, pins, locate)

    def link(self, page: str, **params: object) -> str:
        return address(page, {**shared(self.params), **params})

    def link_to(self, call: StoredCall) -> str:
        return self.link("conversations", id=call.conversation, call=call.id)

    def here(self, **changes: object) -> str:
        return address(self.page, {**self.params, **changes})

    def without(self, *names: str) -> "View":
        return replace(self, params={name: value for name, value in self.params.items() if name not in names})

    def number(self, name: str) -> int | None:
        text = self.params.get(name, "")
        return int(text) if text.isdecimal() and len(text) <= LONGEST_NUMBER else None

    def pinned(self, name: str, default: str, stands: Callable[[str], object] = bool) -> str:
        """The `default` of the first time that the page was drawn, for as long as it `stands`."""
        if name not in self.pins or not stands(self.pins[name]):
            self.pins[name] = default
        return self.pins[name]
