"""The records of formats 1 and 2, whose hashes were not keyed, as they would be made today.

A hash of text goes through `Hasher.keyed`, which is all that today's differs by. What was derived from such hashes is
derived again, or else keyed too. Outlines cannot be converted, and masked excerpts kept punctuation, so both go.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from otelctx.analysis.lineage.request import Request
from otelctx.analysis.memory import hex_key
from otelctx.providers.hashing import Hasher, held_under
from otelctx.providers.keys import hash_key
from otelctx.providers.rules import without_account
from otelctx.records.call import Call, Reply, Rules
from otelctx.records.events import Alert, Compaction
from otelctx.records.exchange import Origin, Via, Visibility
from otelctx.records.findings import Break
from otelctx.records.prompt import Block, Message, Prompt, message_digest
from otelctx.records.state import Branch, CallState
from otelctx.records.stored import StoredCall
from otelctx.settings import Settings

_MADE_UP = re.compile(r"[0-9a-f]{16}")  # an id from `hex_key`
_LABEL = re.compile(r"#([0-9a-f]{8})\b")
_UNMASKED = re.compile(r"[1-9A-Za-wyz]|[^\x00-\x7f]")  # a masked excerpt has x for each letter and 0 for each digit
# A workspace's id and an upstream's name both followed the host. Upstreams have capitals, but for xAI.
_ACCOUNT = re.compile(r"^(\S+ )(?!xAI)([a-z\d]\S*)")
_ROUTES = re.compile(r"From (.+?) to (.+?)\.(?=\s|$)")
_REMEMBERED = 50_000  # messages and blocks; each call repeats nearly all of its parent's


class Rekeyer:
    """`calls` are all those in the store. They show which ids owe nothing to a prompt, and so can stay."""

    def __init__(self, settings: Settings, calls: Iterable[StoredCall] = ()) -> None:
        self._hasher = Hasher(hash_key(settings))
        self.key_id = self._hasher.key_id
        self._kept = _harmless_ids(calls)
        self._message = lru_cache(_REMEMBERED)(self._keyed_message)
        self._block = lru_cache(_REMEMBERED)(self._keyed_block)

    def stored(self, call: StoredCall, state: CallState | None) -> tuple[StoredCall, CallState | None]:
        state = state and self._state(state, call)
        # The request's digest cannot be made again for every call. Without it, a repeat is known by its time or line.
        seen = call.sighted()
        seen = replace(seen, request=None, reply=seen.reply and self._digest(seen.reply), key_id=self.key_id)
        call = replace(
            call,
            id=self.id(call.id),
            conversation=self.id(call.conversation),
            thread=self.id(call.thread),
            parent=call.parent and self.id(call.parent),
            model=without_account(call.model),
            cache_break=call.cache_break and self._break(call.cache_break),
            head=state.head if state else self._digest(call.head),
            large_results=tuple([replace(it, digest=self._digest(it.digest)) for it in call.large_results]),
            sighting=seen if call.seen else None,
            unused=None,
        )
        return call, state

    def sent(self, call: Call) -> Call:
        """A host's record, which awaits analysis."""
        origin = call.origin
        via = _via(origin.line, call.visible, hooked=bool(origin.run or origin.call_site))
        return replace(
            call,
            origin=replace(origin, isolation=self._digest(origin.isolation), via=via),
            model=without_account(call.model),
            route=self._route(call.route),
            key_id=self.key_id if call.seen else 0,
            prompt=self._prompt(call.prompt),
            edits=tuple(
                replace(it, old=self._digest(it.old), new=self._digest(it.new), excerpt=None) for it in call.edits
            ),
            quotes={self._digest(block): tuple(map(self._mark, marks)) for block, marks in call.quotes.items()},
            server_conversation=held_under(self._hasher, call.server_conversation),
            reply=self._reply(call.reply),
        )

    def branch(self, branch: Branch) -> Branch:
        return replace(
            branch,
            id=self.id(branch.id),
            conversation=self.id(branch.conversation),
            pending=branch.pending and self.compaction(branch.pending),
            summarisers=tuple(map(self.id, branch.summarisers)),
            samples=tuple([replace(it, id=self.id(it.id)) for it in branch.samples]),
            alert=branch.alert and self.alert(branch.alert),
        )

    def compaction(self, found: Compaction) -> Compaction:
        names = ("id", "conversation", "thread", "call", "summariser")
        return replace(found, **{name: self.id(it) for name in names if (it := getattr(found, name))})

    def alert(self, alert: Alert) -> Alert:
        return replace(
            alert,
            id=self.id(alert.id, alert.problem),
            conversation=alert.conversation and self.id(alert.conversation),
            thread=alert.thread and self.id(alert.thread),
            culprit=self.text(alert.culprit),
            message=self.text(alert.message, alert.reason),
        )

    def cursor(self, saved: bytes) -> bytes:
        with suppress(DecodeError):  # only a file's cursor is MessagePack
            if isinstance(cursor := msgpack.decode(saved), dict) and cursor.get("seal"):
                return msgpack.encode(cursor | {"seal": self._digest(cursor["seal"] >> 1)})
        return saved

    def id(self, id: str, problem: str | None = None) -> str:
        """Events' ids join those of calls, branches and problems with colons."""
        return ":".join(
            f"{self._hasher.keyed(int(part, 16)):016x}"
            if _MADE_UP.fullmatch(part) and part != problem and part not in self._kept
            else part
            for part in id.split(":")
        )

    def text(self, text: str, cause: str = "") -> str:
        """A name or a sentence, which may hold labels, ARNs, and for one cause routes."""
        if cause == "route_changed" and (found := _ROUTES.search(text)):
            said = f"From {self._route(found[1])} to {self._route(found[2])}."
            return self.text(text[: found.start()]) + said + self.text(text[found.end() :])
        return without_account(_LABEL.sub(lambda label: f"#{self._hasher.keyed_mark(int(label[1], 16)):08x}", text))

    def _state(self, old: CallState, stored: StoredCall) -> CallState:
        state = replace(
            old,
            id=self.id(old.id),
            branch=self.id(old.branch),
            parent=old.parent and self.id(old.parent),
            source=old.source and self.id(old.source),
            prompt=self._prompt(old.prompt),
            reply=self._reply(old.reply),
            model=without_account(old.model),
            route=self._route(old.route),
            static=None,
            outlined=False,
            summary=tuple(map(self._digest, old.summary)),
        )
        if not stored.seen:
            return state  # its keys come from ids and usage
        origin = Origin(state.agent, state.conversation, call_site=stored.call_site, line=stored.line)
        via = _via(stored.line, state.visible, hooked=stored.sighted().witness == "hook")
        call = Call(
            origin=replace(origin, release=stored.release, via=via),
            provider=stored.provider,
            model=state.model,
            family=state.family,
            route=state.route,
            response_id=stored.response_id,
            started=stored.started,
            prompt=state.prompt,
            visible=state.visible,
            server_conversation=held_under(self._hasher, state.conversation),  # unless the user named it
            reply=state.reply,
            usage=stored.usage,
            rules=Rules(minimum=stored.terms.minimum),
        )
        request = Request(call, None)
        # A cassette's keys were mixed with its hash. It is read whole, so no later call looks for them.
        in_cassette = stored.sighting and int(hex_key("thread", old.branch), 16) not in old.keys
        keys = () if in_cassette else request.own_keys(state.branch, side_call=bool(state.source))
        return replace(state, head=request.head, keys=keys)

    def _break(self, broke: Break) -> Break:
        return replace(
            broke,
            where=broke.where and self.text(broke.where),
            detail=self.text(broke.detail, broke.cause),
            also=tuple(
                replace(it, where=it.where and self.text(it.where), detail=self.text(it.detail, it.cause))
                for it in broke.also
            ),
            excerpt=broke.excerpt if _UNMASKED.search("".join(broke.excerpt or ())) else None,
        )

    def _route(self, route: str) -> str:
        return _ACCOUNT.sub(lambda found: found[1] + self._hasher.account(found[2]), self.text(route))

    def _prompt(self, prompt: Prompt) -> Prompt:
        tools, system, aside = (tuple(map(self._block, part)) for part in (prompt.tools, prompt.system, prompt.aside))
        messages = tuple(map(self._message, prompt.messages))
        params = {self.text(name): self.text(value) for name, value in prompt.params.items()}
        return replace(prompt, tools=tools, system=system, aside=aside, messages=messages, params=params)

    def _keyed_message(self, message: Message) -> Message:
        blocks, reply = tuple(map(self._block, message.blocks)), self._digest(message.reply)
        filled_in = message.digest == message.reply  # it stands for a reply that the provider holds
        digest = message.digest and (reply if filled_in else message_digest(blocks))
        return replace(message, blocks=blocks, digest=digest, reply=reply)

    def _keyed_block(self, block: Block) -> Block:
        digests = {name: self._digest(getattr(block, name)) for name in ("digest", "loose", "ref")}
        sketch = tuple(map(self._digest, block.sketch))
        return replace(block, **digests, sketch=sketch, mark=self._mark(block.mark), outline=b"")

    def _reply(self, reply: Reply) -> Reply:
        marks, calls = tuple(map(self._mark, reply.marks)), tuple(map(self._block, reply.tool_calls))
        return replace(reply, digest=self._digest(reply.digest), marks=marks, tool_calls=calls)

    def _digest(self, unkeyed: int) -> int:
        return unkeyed and self._hasher.keyed(unkeyed)

    def _mark(self, unkeyed: int) -> int:
        """An image's URL and a provider's summary have a whole digest for a mark."""
        return self._digest(unkeyed) if unkeyed >> 32 else unkeyed and self._hasher.keyed_mark(unkeyed)


def _via(line: int | None, visible: Visibility, hooked: bool) -> Via:
    """Older records do not say how they arrived."""
    if line:
        return "log" if visible == "usage" else "file"
    return "otlp" if visible in ("messages", "usage") else "hook" if hooked else "proxy"


def _harmless_ids(calls: Iterable[StoredCall]) -> set[str]:
    """Those that look made up, but come from a response id, a log or the user. Any other may hash a request."""
    kept, threads, conversations = set(), set(), set()
    for call in calls:
        named = call.id == call.response_id or not _MADE_UP.fullmatch(call.id)
        if named and _MADE_UP.fullmatch(call.id):
            kept.add(call.id)
        if not call.seen or (named and call.thread == hex_key(call.id)):
            kept.add(call.thread)
        threads.add(call.thread)
        conversations.add(call.conversation)
    return kept | (conversations - threads)
