"""Follow one session's messages into model calls and compactions. Each of the assistant's messages is one call.

A fork copies messages under new ids, and names no parent. So a call's id is made from what a copy keeps.
"""

from itertools import dropwhile

from msgspec.structs import replace

from otelctx.providers.catalog import Catalog
from otelctx.providers.dialect import IMAGE_SIZE, Answer
from otelctx.providers.hashing import Hasher
from otelctx.records.call import Call, Usage
from otelctx.records.exchange import CompactionNote, Origin
from otelctx.records.logs import MAIN, Event, SessionLabel
from otelctx.records.prompt import Block
from otelctx.sources.logged import LinearLog, LoggedCall, folder_name, hashed, made_up_id, text_size
from otelctx.sources.opencode.format import (
    ABORTED,
    OVERFLOW,
    MessageInfo,
    MessagePart,
    MessageTokens,
    SessionInfo,
    SessionMessage,
)

# By `providerID`. Any other provider is a gateway, and its calls cost what OpenCode says they did.
_HOSTS = {
    "amazon-bedrock": "bedrock-runtime.us-east-1.amazonaws.com",
    "anthropic": "api.anthropic.com",
    "deepseek": "api.deepseek.com",
    "google": "generativelanguage.googleapis.com",
    "google-vertex": "aiplatform.googleapis.com",
    "google-vertex-anthropic": "aiplatform.googleapis.com",
    "openai": "api.openai.com",
    "openrouter": "openrouter.ai",
    "xai": "api.x.ai",
}


class SessionReader:
    def __init__(self, session: SessionInfo, catalog: Catalog, hasher: Hasher | None) -> None:
        project = folder_name((session.location or session).directory)
        self._origin = Origin(
            f"opencode/{project}",
            session.parent_id or session.id,
            session.id if session.parent_id else MAIN,
            release=session.version,
            session=SessionLabel("OpenCode", project),
        )
        self._catalog, self._hasher, self._log = catalog, hasher, LinearLog()
        self._model = "", ""  # the latest, with its provider
        self._mode: str | None = None
        self._trigger: str | None = None  # of the latest compaction
        self._tail: list[Block] = []  # the replies that it keeps
        self._replies: dict[str, list[Block]] = {}  # by message, in order; a user's message has none

    def read(self, message: SessionMessage, number: int) -> list[Call | CompactionNote]:
        """A message's number stands for its line."""
        info, origin = message.info, replace(self._origin, line=number)
        self._replies[info.id] = []
        if info.role == "assistant":
            if not info.model:  # version 2 names none for a summary that failed
                info.provider, info.model = self._model
            self._model = info.provider, info.model
            return (self._summary if info.summary is True else self._reply)(message, origin)
        for part in message.parts:
            if part.type == "compaction":
                self._trigger = "auto" if part.auto else "manual"
                kept = dropwhile(part.tail_start_id.__ne__, self._replies) if part.tail_start_id else ()
                self._tail = [block for id in kept for block in self._replies[id]]
            self._log.add(_prompt_blocks(part, self._hasher), None)
        return []

    def _reply(self, message: SessionMessage, origin: Origin) -> list[Call | CompactionNote]:
        info, log = message.info, self._log
        if self._mode not in (None, info.mode):
            log.events.append("mode")
        self._mode, error = info.mode, info.error.name if info.error else None
        self._replies[info.id] = [block for part in message.parts for block in _reply_blocks(part, self._hasher)]
        log.add_reply(self._replies[info.id], None)
        calls: list[Call | CompactionNote] = []
        if _prompt_tokens(info.tokens):
            calls.append(self._call(log.take(origin, _id(info), info.model, None), message))
        elif error == OVERFLOW:
            calls.append(self._call(replace(self._aside(info, origin), overflow=True), message))
        log.abandon_reply()
        events: list[Event] = ["skill" for part in message.parts if part.tool == "skill"]
        if error:
            events.append("interruption" if error == ABORTED else "api_error")
        log.events += events
        return calls

    def _summary(self, message: SessionMessage, origin: Origin) -> list[Call | CompactionNote]:
        """The summariser has a prompt of its own, so it goes on from no call."""
        info, paid = message.info, bool(_prompt_tokens(message.info.tokens))
        failed = bool(info.error and info.error.name != ABORTED)
        found: list[Call | CompactionNote] = []
        if paid:
            found.append(self._call(self._aside(info, replace(origin, compacting=True)), message))
        if not (failed or info.done or (paid and not info.error)):
            return found  # it was aborted, or is still running
        note = CompactionNote(
            id=_id(info),
            origin=origin,
            time=(info.time.completed or info.time.created) / 1000,
            failed=failed,
            trigger=self._trigger,
            duration=info.time.completed and (info.time.completed - info.time.created) / 1000,
            previous_id=self._log.previous_id,
            summariser_id=_id(info) if paid else None,
        )
        if not failed:
            size = sum(text_size(part.text) for part in message.parts if part.type == "text")
            self._log.replace_history([Block("summary", size), *self._tail], None)
        return [*found, note]

    def _aside(self, info: MessageInfo, origin: Origin) -> LoggedCall:
        return LoggedCall(origin=origin, id=_id(info), previous_id=None, model=info.model, started=None)

    def _call(self, logged: LoggedCall, message: SessionMessage) -> Call:
        info, tokens = message.info, message.info.tokens
        # A message is complete only once its tools have run. The last of them starts as the reply ends.
        starts = [start for it in message.parts if it.state and it.state.time and (start := it.state.time.start)]
        ended = max(starts, default=info.time.completed)
        logged.started, logged.ended, logged.local_id = info.time.created / 1000, ended and ended / 1000, True
        logged.params = {"variant": str(info.variant)} if info.variant not in (None, "", "default") else {}
        logged.truncated = info.finish == "length"
        prompt, output = _prompt_tokens(tokens), tokens.output
        if tokens.total != prompt + output:
            output += tokens.reasoning
        usage = Usage(prompt, tokens.cache.read, tokens.cache.write, output) if prompt else None
        call = logged.call(Answer(usage=usage), _HOSTS.get(info.provider, ""), self._catalog)
        return replace(call, cost_usd=info.cost) if call.cost_usd is None and info.cost else call


def _id(info: MessageInfo) -> str:
    return made_up_id("opencode", info.time.created, info.model, _prompt_tokens(info.tokens))


def _prompt_tokens(tokens: MessageTokens) -> int:
    return tokens.input + tokens.cache.read + tokens.cache.write


def _prompt_blocks(part: MessagePart, hasher: Hasher | None) -> list[Block]:
    if part.type == "text":
        return [hashed(hasher, Block("reminder" if part.synthetic else "user", text_size(part.text)), part.text)]
    return [Block("image", IMAGE_SIZE)] if (part.mime or "").startswith("image/") else []


def _reply_blocks(part: MessagePart, hasher: Hasher | None) -> list[Block]:
    if state := part.state:
        size = text_size(state.output) + text_size(state.error)
        result = Block("tool_result", size, name=part.tool, failed=not state.output and bool(state.error))
        call = Block("tool_call", len(state.input), name=part.tool)
        return [hashed(hasher, call, state.input), hashed(hasher, result, state.output or state.error)]
    return [Block("thinking" if part.type == "reasoning" else "assistant", text_size(part.text))] if part.text else []
