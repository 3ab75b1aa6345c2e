"""The clinic whose stores release 0.2.0 wrote, and someone who knows its prompts' templates and otelctx's code."""

import gzip
import re
import sqlite3
from contextlib import closing
from datetime import date, timedelta
from functools import cache
from pathlib import Path
from zlib import crc32

from clickhouse_connect import get_client
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from otelctx.providers.hashing import Hasher
from otelctx.providers.keys import hash_key
from otelctx.providers.reader import Reader
from otelctx.records.exchange import Origin
from otelctx.settings import Settings
from otelctx.sources import FileImport, recording
from otelctx.sources.files import find
from otelctx.storage.clickhouse.address import parse

FOLDER = Path(__file__).parents[1] / "storage" / "formats" / "2" / "clinic"
SECRETS = {"482913", "1984-03-17"}
# A password's masked shape, an AWS account, and a workspace.
IN_PLAIN = (b"x#x0xx@x0x&0!-%^", b"210987654321", b"Northside")
CALLS, LATER = 18, 3  # that the stores have, and that come after


def saved(name):
    return gzip.decompress((FOLDER / f"{name}.gz").read_bytes())


def lines():
    return saved("traffic.jsonl").splitlines(keepends=True)


def sent(settings, host="web-1"):
    """Each call, as a host would send it."""
    reader, origin = Reader(settings), Origin(service="clinic", host=host, call_site="desk.py:7")
    return [reader.read(replace(recording.exchange(line, 1), origin=origin)) for line in lines()]


def imported(store, path, settings=None, some=None):
    path.write_bytes(b"".join(lines() if some is None else some))
    return FileImport(settings or Settings(), store, resume=True).read(find([path]))


def old_store(folder):
    """Its cursor is that of `folder / "traffic.jsonl"`."""
    (path := folder / "store.db").write_bytes(saved("store.db"))
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE cursors SET key = ?", (b"file:" + bytes(folder.resolve() / "traffic.jsonl"),))
    return path


def old_clickhouse(url):
    """Also puts the server's files in place."""
    address = parse(url)
    with closing(admin(url)) as client:
        client.command(f"CREATE DATABASE {address.database}")
        client.database = address.database
        for statement in saved("clickhouse.sql").decode().split("\n"):
            client.command(statement)
    address.state.write_bytes(saved("state.db"))
    address.state.with_name(f"{address.state.name}.spool").write_bytes(saved("state.db.spool"))


def admin(url):
    address = parse(url)
    return get_client(host=address.host, port=address.port, username=address.user, password=address.password)


def tables(url):
    """The bytes of every row, replaced or not, in every table."""
    name = parse(url).database
    with closing(admin(url)) as client:
        found = client.query(f"SELECT name FROM system.tables WHERE database = '{name}' AND engine != 'View'")
        return b"".join(client.raw_query(f"SELECT * FROM {name}.{it}", fmt="Native") for (it,) in found.result_rows)


def recovered(data, settings=None):
    """The secrets that trying every PIN and date of birth finds in these bytes. `settings` give the key away."""
    found = {int(label, 16) for label in re.findall(rb"#([0-9a-f]{8})", data)}
    for size in 4, 8:
        for order in "big", "little":
            found.update(int.from_bytes(data[at : at + size], order) for at in range(len(data)))
    guesses = _guesses(settings and hash_key(settings))
    # Of a million guesses, some match four bytes by chance. The right one matches in several ways.
    matches = [guesses[each] for each in found & guesses.keys()]
    return {secret for secret in matches if matches.count(secret) > 1}


@cache
def _guesses(key):
    """By each hash that a guess would give: of its message, of its clause, of its line, and as a parameter."""
    whole, short = (Hasher(key).keyed, Hasher(key).keyed_mark) if key else (int, lambda it: it & 0xFFFF_FFFF)
    pins = ((f"{pin:06}", "The six-digit PIN for my records is ") for pin in range(10**6))
    days = ((str(date(1920, 1, 1) + timedelta(day)), "The patient's date of birth is ") for day in range(36_525))
    guesses = {}
    for secret, template in (*pins, *days):
        clause = (template + secret).encode()
        guesses[short(crc32(clause))] = guesses[short(xxh3_64_intdigest(secret.encode()) >> 32)] = secret
        if "PIN" in template:
            guesses[whole(xxh3_64_intdigest(b"user" + clause + b".") >> 1)] = secret
        else:
            guesses[short(xxh3_64_intdigest(clause.replace(b" ", b"") + b"."))] = secret
    return guesses
