"""Settings: arguments to `instrument()`, else `OTELCTX_*` variables, else defaults.

The comment beside each field is its entry in the manual: see docs/generate.py.
"""

import multiprocessing
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from otelctx.records.events import Alert
from otelctx.records.tags import Tags, as_text, parsed

Count = Annotated[int, Meta(gt=0)]
Price = Annotated[float, Meta(ge=0)]

_SECRET = ("db", "token", "hash_key", "webhook")  # a URL may hold a password


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A user's own figures for a model. Prices are dollars per million tokens."""

    input: Price | None = None  # the price of uncached prompt tokens
    output: Price | None = None  # of output. Without it, losses are priced, but not a whole call
    read: Price | None = None  # of tokens read from the cache
    write: Price | None = None  # of tokens written to it
    write_long: Price | None = None  # the same, for the long lifetime
    window: Count | None = None  # the context window, in tokens
    max_output: Count | None = None  # the longest reply
    minimum: Count | None = None  # the shortest prefix that is cached
    step: Count | None = None  # how many tokens short a healthy read may fall
    lifetime: Count | None = None  # seconds that an unused entry lasts
    lookback: Count | None = None  # positions that a marker searches for an earlier entry
    needs_marker: bool | None = None  # nothing is cached without a marker
    best_effort: bool | None = None  # entries may vanish early, or outlive their lifetime


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    disabled: bool = False  # patch, start, store and send nothing, here or under `otelctx run`
    db: str | None = None  # the store's file, or a `clickhouse://` URL
    store: bool = True  # write live calls to it, by which processes follow each other's conversations
    retention_days: Annotated[float, Meta(gt=0, le=36_500)] | None = None  # delete calls older than this
    server: str | None = None  # the URL of an `otelctx serve`, in place of the store, exporters and webhook
    token: str | None = None  # the secret that a server shares with its hosts, or a dashboard with its readers
    hash_key: str | None = None  # the secret that fingerprints are keyed with
    excerpts: bool = False  # keep the text around each change, which lets prompt text into the outputs
    release: str | None = None  # unset, it is OpenTelemetry's `service.version`
    tags: Tags = {}  # for every call of this process. In a variable: `tenant=acme,team=search`
    tag_keys: list[str] = []  # keys to take as tags from baggage, or from the attributes of spans
    metric_tags: list[str] = []  # keys of the tags that go on metrics
    window: Count | None = None  # the tokens that your agent works to, if fewer than the model's
    models: dict[str, ModelSettings] = {}  # your own prices and cache rules, by name or glob
    hosts: dict[str, str] = {}  # a gateway's host, and the provider whose rules and prices it passes on
    refill_compactions: Count = 3  # compactions in a row for `refill`, or edits for `clearing`
    refill_calls: Count = 5  # the most model calls between two of those
    ineffective_compactions: Count = 2  # compactions in a row for `ineffective`
    ineffective_share: Annotated[float, Meta(gt=0, lt=1)] = 0.2  # each frees less of the context than this
    failing_compactions: Count = 3  # failures or overflow refusals in a row for `failing`
    waste_usd_per_hour: Annotated[float, Meta(gt=0)] = 5.0  # one problem's losses, for `waste_rate`
    notify_usd_per_month: Price = 10.0  # what a problem must cost to be announced
    calls_per_month: Annotated[int, Meta(gt=0, le=10**15)] | None = None  # your volume, for figures a month
    webhook: str | None = None  # a URL to post alerts to
    on_alert: Callable[[Alert], object] | None = None  # is given each alert. It has no variable
    max_body_bytes: Count = 64 * 2**20  # a larger request or response is counted, and not analysed
    max_queue_bytes: Count = 128 * 2**20  # what may wait for analysis, and as much again for a server
    strict: bool = False  # raise otelctx's own faults from `flush()`, for tests

    def __post_init__(self) -> None:
        if self.server and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", self.server):
            raise ValueError("`server` must be a URL such as http://my-server:4319, with no password or query")

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        """Error trackers and test runners print a frame's variables."""
        return [(name, "***" if it and name in _SECRET else it) for name, it in msgspec.structs.asdict(self).items()]

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"

    @property
    def db_path(self) -> Path:
        import platformdirs

        return Path(self.db).expanduser() if self.db else platformdirs.user_data_path("otelctx") / "otelctx.db"


class SettingsError(ValueError):
    pass


def inheritance() -> dict[str, Any]:
    """What `multiprocessing` copies to each child, however it is started. "otelctx" is what `instrument` was given."""
    return multiprocessing.current_process()._config  # type: ignore[attr-defined,no-any-return]


def is_disabled() -> bool:
    """For this process, just now. It is asked before anything else is imported."""
    given: bool | None = inheritance().get("otelctx", {}).get("disabled")
    return _switched_off(os.environ) if given is None else given


def _switched_off(environ: Mapping[str, str]) -> bool:
    """Whoever sets it is in a hurry, so any value that does not say no will do."""
    return environ.get("OTELCTX_DISABLED", "").strip().lower() not in ("", "0", "false", "no", "off")


def _variable(name: str, text: str) -> object:
    is_json = text.lstrip().startswith(("{", "["))
    if name == "tags" and not is_json:
        return parsed(text)
    if name in ("tag_keys", "metric_tags") and not is_json:
        return [key for each in text.split(",") if (key := each.strip())]
    return msgspec.json.decode(text) if name in ("models", "hosts", "tags", "tag_keys", "metric_tags") else text


def load(environ: Mapping[str, str] = os.environ, /, **given: Any) -> Settings:
    on_alert = given.pop("on_alert", None)
    values: dict[str, Any] = {}
    for name in Settings.__struct_fields__:
        if name != "on_alert" and (text := environ.get(f"OTELCTX_{name.upper()}")):
            try:
                values[name] = _variable(name, text)
            except msgspec.DecodeError as error:
                raise SettingsError(f"OTELCTX_{name.upper()} is not JSON: {error}") from None
            except ValueError as error:
                raise SettingsError(f"OTELCTX_{name.upper()} cannot be read. {error}") from None
    values["disabled"] = _switched_off(environ)
    values |= {name: os.fspath(value) if isinstance(value, Path) else value for name, value in given.items()}
    if isinstance(tags := values.get("tags"), Mapping):
        values["tags"] = {key: as_text(value) for key, value in tags.items()}
    try:
        settings = msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(f"Bad otelctx setting: {error}") from None
    return msgspec.structs.replace(settings, on_alert=on_alert)
