"""Follow a session's records into model calls and compactions.

A message is written again whenever it changes, so each is taken once, by its id. Later lines may remove messages from
the history, but their calls were paid for all the same.
"""

from msgspec import Raw, Struct, field
from msgspec.structs import replace

from otelctx.providers.dialect import IMAGE_SIZE, Answer
from otelctx.records.call import Usage
from otelctx.records.exchange import CompactionNote, Origin
from otelctx.records.logs import MAIN
from otelctx.records.prompt import Block, Kind
from otelctx.sources.drift import holds_usage
from otelctx.sources.gemini_cli.format import ChatRecord, ChatTokens, ChatToolUse, parts, record_of, result_of
from otelctx.sources.jsonl import moment
from otelctx.sources.logged import LinearLog, hashed, opens_with, text_size, vendor_host
from otelctx.sources.source import Batch, OpenFile

_COMPRESSES_AT = 0.5  # of the window: the default of the setting `model.compressionThreshold`
_OPENINGS: dict[bytes, Kind] = {b'"<state_snapshot>': "summary", b'"<session_context>': "reminder"}


class Chat(Struct):
    """The state of one file. It holds no text, and is saved so that reading can go on where it stopped."""

    origin: Origin
    log: LinearLog = field(default_factory=LinearLog)
    messages: dict[str, str | None] = {}  # by id: the latest call before it
    calls: set[str] = set()
    tool_uses: set[str] = set()  # those in the context, since a message repeats them as they run
    prompt_tokens: int = 0  # of the latest call
    blank_notice: bool = False  # since then; in older versions it is all that a compression leaves


class ChatReader:
    def __init__(self, chat: Chat, file: OpenFile) -> None:
        self._chat, self._log, self._path, self._catalog = chat, chat.log, file.path, file.catalog
        self._hasher = file.hasher

    def read(self, data: bytes, line: int | None, batch: Batch) -> None:
        """In a file that is one object, a message's number stands for its line."""
        chat, record = self._chat, record_of(data)
        if record.session_id and not chat.origin.conversation:
            # A subagent's file is `chats/<its parent's session id>/<its own>`.
            nested = record.kind == "subagent" and self._path.parent.parent.name == "chats"
            ids = (self._path.parent.name, record.session_id) if nested else (record.session_id, MAIN)
            chat.origin = replace(chat.origin, conversation=ids[0], thread=ids[1])
        if record.changed and record.changed.session_id:
            self._log.events.append("resume")
        if record.rewind_to in chat.messages:
            self._log.previous_id = chat.messages[record.rewind_to]
            self._log.replace_history([], None)
        messages = (record.changed or record).messages or [record]
        if not any(it.id and it.tokens and it.tokens.input for it in messages) and holds_usage(data):
            batch.unread.append((f"line {line or 1}", max(sum(it.type == "gemini" for it in messages), 1)))
        for number, message in enumerate(messages, 1):
            if message.id:
                self._message(message, message.id, replace(chat.origin, line=line or number), batch)

    def finish(self, batch: Batch) -> None:
        batch.started = bool(self._chat.origin.conversation)

    def _message(self, message: ChatRecord, id: str, origin: Origin, batch: Batch) -> None:
        chat, log, time = self._chat, self._log, moment(message.timestamp)
        if id not in chat.messages:
            chat.messages[id] = log.previous_id
            chat.blank_notice |= message.type == "info" and not text_size(message.content)
            if message.type == "gemini":
                log.add_reply(self._blocks(message), time)
            elif message.type == "user":
                self._prompt(message, origin, time, batch)
        uses = message.tool_calls or []
        asked = [block for use in uses for block in self._tool_use("tool_call", use, use.args)]
        (log.sent if id in chat.calls else log.reply).extend(asked)
        if message.tokens and message.tokens.input and id not in chat.calls:
            self._call(message, message.tokens, origin, time, batch)
        for use in uses:
            if result := use.result and self._tool_use("tool_result", use, *result_of(use.result)):
                log.abandon_reply()
                log.add(result, moment(use.timestamp))
                if use.status == "cancelled":
                    log.events.append("interruption")

    def _prompt(self, message: ChatRecord, origin: Origin, time: float | None, batch: Batch) -> None:
        log, blocks = self._log, self._blocks(message)
        if blocks and blocks[0].kind == "summary":  # copies of the kept messages follow, under new ids
            batch.items.append(CompactionNote(origin, time, previous_id=log.previous_id, id=message.id))
            log.replace_history([], time)
            self._chat.tool_uses, self._chat.prompt_tokens = set(), 0
        log.abandon_reply()
        log.add(blocks, time)

    def _call(self, message: ChatRecord, tokens: ChatTokens, origin: Origin, time: float | None, batch: Batch) -> None:
        chat, log, id, model = self._chat, self._log, message.id or "", message.model or ""
        if chat.blank_notice and tokens.input < chat.prompt_tokens:
            batch.items.append(CompactionNote(origin, log.asked, previous_id=log.previous_id, id=id))
        chat.calls.add(id)
        chat.prompt_tokens, chat.blank_notice = tokens.input, False
        logged, host = log.take(origin, id, model, time), vendor_host(model)
        logged.local_id = True
        window = self._catalog.profile(host, model).rules.window
        if window and tokens.input < _COMPRESSES_AT * window:  # past it, the user has evidently chosen another
            logged.agent_window, logged.agent_compacts_at = window, int(_COMPRESSES_AT * window)
        usage = Usage(tokens.input, tokens.cached, None, tokens.output + tokens.thoughts)
        batch.items.append(logged.call(Answer(usage=usage), host, self._catalog))

    def _blocks(self, message: ChatRecord) -> list[Block]:
        blocks = []
        for part in parts(message.content):
            if use := part.function_call:
                blocks += self._tool_use("tool_call", use, use.args)
            elif use := part.function_response:
                blocks += self._tool_use("tool_result", use, use.response)
            elif part.inline_data:
                blocks.append(Block("image", IMAGE_SIZE))
            elif message.type == "gemini":
                blocks.append(Block("assistant", text_size(part.text)))
            else:
                kinds = [kind for start, kind in _OPENINGS.items() if opens_with(part.text, start)]
                blocks.append(
                    hashed(self._hasher, Block(kinds[0] if kinds else "user", text_size(part.text)), part.text)
                )
        return blocks

    def _tool_use(self, kind: Kind, use: ChatToolUse, text: bytes | Raw, images: int = 0) -> list[Block]:
        if (key := f"{kind} {use.id}") in self._chat.tool_uses and use.id:
            return []
        self._chat.tool_uses.add(key)
        block = Block(kind, len(text) + IMAGE_SIZE * images, name=use.name, failed=use.status == "error")
        return [hashed(self._hasher, block, text)]
