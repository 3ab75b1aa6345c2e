"""The secret that fingerprints are keyed with. It is never stored with them, and never sent."""

import os
import tempfile
from codecs import BOM_UTF8
from contextlib import suppress
from functools import cache
from hashlib import blake2s
from pathlib import Path

import platformdirs

from otelctx.settings import Settings


def hash_key(settings: Settings) -> bytes:
    """The `hash_key` setting, else the fleet's token, else this user's own on this machine."""
    given = (settings.hash_key or "").strip() or (settings.token or "").strip()
    secret = given or _own_secret(platformdirs.user_config_path("otelctx") / "hash_key")
    return blake2s(secret.encode(errors="surrogateescape"), person=b"otelctx").digest()


def _own_secret(path: Path) -> str:
    with suppress(OSError):
        if not path.exists():
            _create(path)
    with suppress(OSError):
        if secret := path.read_bytes().removeprefix(BOM_UTF8).decode(errors="surrogateescape").strip():
            return secret
    return _secret_of_this_process()  # there is no home to write to, as in many containers


def _create(path: Path) -> None:
    """A link appears whole or not at all, so processes that start together agree on the first one."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        print(os.urandom(32).hex(), file=draft, flush=True)
        os.link(draft.name, path)


@cache
def _secret_of_this_process() -> str:
    return os.urandom(32).hex()
