"""Settings: arguments to `instrument()`, else `OTELCTX_*` variables, else defaults."""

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

    input: Price | None = None
    output: Price | None = None
    read: Price | None = None
    write: Price | None = None
    write_long: Price | None = None
    window: Count | None = None
    max_output: Count | None = None
    minimum: Count | None = None
    step: Count | None = None
    lifetime: Count | None = None
    lookback: Count | None = None
    needs_marker: bool | None = None
    best_effort: bool | None = None


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    disabled: bool = False
    db: str | None = None
    store: bool = True
    retention_days: Annotated[float, Meta(gt=0, le=36_500)] | None = None
    server: str | None = None
    token: str | None = None
    hash_key: str | None = None
    excerpts: bool = False
    release: str | None = None
    tags: Tags = {}
    tag_keys: list[str] = []  # to take from baggage, or from the attributes of spans
    metric_tags: list[str] = []
    window: Count | None = None
    models: dict[str, ModelSettings] = {}  # by name or glob
    hosts: dict[str, str] = {}  # a gateway's host, and the provider whose rules and prices it passes on
    refill_compactions: Count = 3
    refill_calls: Count = 5
    ineffective_compactions: Count = 2
    ineffective_share: Annotated[float, Meta(gt=0, lt=1)] = 0.2
    failing_compactions: Count = 3
    waste_usd_per_hour: Annotated[float, Meta(gt=0)] = 5.0
    notify_usd_per_month: Price = 10.0
    calls_per_month: Annotated[int, Meta(gt=0, le=10**15)] | None = None
    webhook: str | None = None
    on_alert: Callable[[Alert], object] | None = None
    max_body_bytes: Count = 64 * 2**20
    max_queue_bytes: Count = 128 * 2**20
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
