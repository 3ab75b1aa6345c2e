"""`clickhouse://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE`. No message here quotes the URL."""

import re
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
import platformdirs
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from otelctx.storage.errors import StoreError

_FORM = "Write it as clickhouse://USER:PASSWORD@HOST:PORT/DATABASE"


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    secure: bool = False
    ca_cert: str | None = None
    state: str | None = None


class Address(Struct, frozen=True):
    user: str
    password: str
    host: str
    port: int
    database: str
    options: Options

    @property
    def name(self) -> str:
        return f"clickhouse://{self.host}:{self.port}/{self.database}"

    @property
    def state(self) -> Path:
        """The local file. Each database has its own, since a file's findings are delivered only once."""
        if self.options.state:
            return Path(self.options.state).expanduser()
        return platformdirs.user_data_path("otelctx") / f"clickhouse-{xxh3_64_hexdigest(self.name.encode())}.db"

    def __repr__(self) -> str:
        return self.name


def parse(url: str) -> Address:
    # Split by hand: `urlsplit` takes part of a password that holds "/", "?" or "#" for the host.
    login, _, rest = url.strip().partition("://")[2].rpartition("@")
    user, _, password = login.partition(":")
    try:
        parts = urlsplit(f"//{rest}")
        host, port = parts.hostname, parts.port
    except ValueError:
        raise StoreError(f"OTELCTX_DB has a bad host or port. {_FORM}") from None
    if not host or "?" in user or re.search(r"[?&]password=", login):
        raise StoreError(f"OTELCTX_DB has no host, or its password is out of place. {_FORM}")
    database = parts.path.strip("/") or "otelctx"
    if not re.fullmatch(r"[\w-]+", database, re.ASCII):
        raise StoreError("The database's name in OTELCTX_DB may hold only letters, digits, _ and -.")
    try:
        options = msgspec.convert(dict(parse_qsl(parts.query)), Options, strict=False)
    except msgspec.ValidationError:
        raise StoreError(f"The options in OTELCTX_DB are secure=true, ca_cert=FILE and state=FILE. {_FORM}") from None
    if options.ca_cert:  # or the password would go in the clear
        options = msgspec.structs.replace(options, secure=True)
    host, port = f"[{host}]" if ":" in host else host, port or (8443 if options.secure else 8123)
    return Address(unquote(user) or "default", unquote(password), host, port, database, options)
