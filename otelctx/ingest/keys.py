"""Notice that a service's calls are fingerprinted under different keys, and judge nothing across them.

Fingerprints under two keys never match, so each key's calls are compared only with each other. Three things could still
go wrong: a call is blamed for what another key's call changed, a `previous_id` leads to another key's call, or text
that was sent under the other key is taken for new.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeGuard

from msgspec import msgpack
from msgspec.structs import replace

from otelctx.ingest.order import Pending
from otelctx.ingest.services import Service
from otelctx.records.call import Call
from otelctx.records.findings import Result
from otelctx.records.state import KeyUse
from otelctx.storage import Store, StoreError

STILL_CACHED = 3_600  # seconds for which another key's text may be, where the provider offers nothing longer
_UNKNOWN_CALL = "a call under another key"

_decode = msgpack.Decoder(KeyUse).decode


class KeyWatch:
    """`key_of` gives the `key_id` of a call by its id, or 0. `count` is told the service of each call that suffers."""

    def __init__(self, store: Store | None, key_of: Callable[[str], int], count: Callable[[str], None]) -> None:
        self._store, self._key_of, self._count = store, key_of, count
        self._uses: dict[str, KeyUse] = {}  # by service

    def analyse(self, service: Service, pending: Pending) -> Result | None:
        call = pending.record
        if not is_compared(call):
            return service.analyse(pending)
        now = call.started or time.time()
        before = self._uses.get(service.name) or self._stored(service.name) or KeyUse(call.key_id, now)
        switched = before.key_id != call.key_id
        other_at = before.at if switched else before.other_at
        self._uses[service.name] = KeyUse(call.key_id, now, other_at)
        if other_at is None:
            return service.analyse(pending)

        cut = bool(call.previous_id and self._key_of(call.previous_id) not in (0, call.key_id))
        record = replace(call, previous_id=_UNKNOWN_CALL) if cut else call
        result = service.analyse(replace(pending, record=record, after_gap=pending.after_gap or switched))
        assert result and result.analysed
        analysed = replace(result.analysed, call=call)
        recent = abs(now - other_at) <= max(STILL_CACHED, call.rules.longest_lifetime or 0)
        if (in_doubt := recent and analysed.link in (None, "shares_head")) and (ledger := analysed.ledger):
            analysed = replace(analysed, ledger=replace(ledger, new=0, unjudged=ledger.unjudged + ledger.new))
        if switched or cut or in_doubt:
            self._count(service.name)
        return replace(result, analysed=analysed)

    def take_marks(self) -> dict[str, bytes]:
        """To be saved among the cursors. They are then read again, since other processes may share the store."""
        marks = {KeyUse.mark(service): msgpack.encode(use) for service, use in self._uses.items()}
        if self._store:
            self._uses = {}
        return marks

    def _stored(self, service: str) -> KeyUse | None:
        with suppress(StoreError):  # the write reports it
            if saved := self._store and self._store.cursors.get(KeyUse.mark(service)):
                return _decode(saved)
        return None


def is_compared(call: object) -> TypeGuard[Call]:
    """A log has no fingerprints, a cassette is judged alone, and a span sent to a server has that server's own key."""
    if not isinstance(call, Call):
        return False
    return bool(call.key_id) and call.seen and not call.origin.isolation and call.origin.via != "otlp"
