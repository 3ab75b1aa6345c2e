"""Follow a rollout, line by line, into model calls and compactions.

A call's usage is logged after its reply. Newer versions write a `token_usage_record`, with the response id. All write
a `token_count`, with a running total, and write it again at other times. So a `token_count` is a call only if its
total is new and it does not echo a record. Totals are never subtracted: they fall back after a resume.

An older fork opens with a copy of its parent's records. Those are followed, but give no calls.
"""

import re

from msgspec import Struct, field
from msgspec.structs import replace

from otelctx.providers.dialect import Answer, dig, word
from otelctx.records.call import Call, Usage
from otelctx.records.exchange import CompactionNote, Origin
from otelctx.records.logs import MAIN, SessionLabel
from otelctx.records.prompt import Block
from otelctx.sources.codex.format import (
    Compacted,
    EventMessage,
    ResponseItem,
    SessionMeta,
    TokenInfo,
    TokenUsage,
    TurnContext,
    UsageRecord,
    is_understood,
    payloads,
)
from otelctx.sources.drift import holds_usage
from otelctx.sources.jsonl import moment
from otelctx.sources.logged import LinearLog, folder_name, made_up_id, text_size, vendor_host
from otelctx.sources.source import Batch, OpenFile

# The log states 95% of the window, and Codex compacts at 90% of it, or earlier if it is told to.
_STATED_PERCENT, _COMPACT_PERCENT = 95, 90
_SCRIPT_TOOLS = ("exec", "wait")  # the second collects what a long script has printed since
_UUID_7 = re.compile(r"[\da-f]{8}-[\da-f]{4}-7")  # these sort by the time at which they were made


class Rollout(Struct):
    """The state of one file. It holds no text, and is saved so that reading can go on where it stopped."""

    thread_id: str = ""
    origin: Origin = Origin("codex", thread=MAIN)
    log: LinearLog = field(default_factory=LinearLog)
    tools: dict[str, str] = {}  # names of the tool calls that await a result
    scripted: list[Block] = []  # the results of the MCP calls that a script has made, until its own result is logged

    forked: bool = False
    copying: bool = False  # the records are the parent's
    inherits_total: bool = False  # the running total goes on from a parent's
    turn_id: str = ""  # in versions without one, the id of the latest header
    mid_turn: bool = False  # the turn has called a tool

    model: str = ""
    effort: str | None = None
    tier: str | None = None
    mode: str | None = None  # a hash of the approval, sandbox and collaboration modes
    window: int | None = None
    total: TokenUsage | None = None
    recorded: TokenUsage | None = None  # by the latest `token_usage_record`


class RolloutReader:
    def __init__(self, rollout: Rollout, file: OpenFile) -> None:
        self._state, self._log, self._catalog, self._hasher = rollout, rollout.log, file.catalog, file.hasher

    def read(self, line: bytes, number: int, batch: Batch) -> None:
        self._number, self._items = number, batch.items
        found = payloads(line)
        if not any(is_understood(payload) for payload, _ in found) and holds_usage(line):
            batch.unread.append((f"line {number}", 1))
        for payload, timestamp in found:
            self._time = moment(timestamp)
            match payload:
                case ResponseItem():
                    add = self._log.add_reply if payload.from_model else self._log.add
                    add(self._with_scripted(payload.blocks(self._state.tools, self._hasher)), self._time)
                case EventMessage():
                    self._event(payload)
                case UsageRecord():
                    self._state.recorded = payload.usage
                    self._call(payload.usage, payload.response_id, payload.model)
                case TurnContext():
                    self._context(payload)
                case Compacted():
                    self._compacted(payload)
                case SessionMeta():
                    self._header(payload)

    def finish(self, batch: Batch) -> None:
        batch.started, batch.release = bool(self._state.thread_id), self._state.origin.release

    def _header(self, meta: SessionMeta) -> None:
        state = self._state
        if not state.thread_id:
            state.thread_id = state.turn_id = meta.id
            state.forked, state.inherits_total = bool(meta.forked_from_id), bool(meta.history_base)
        if meta.id != state.thread_id:
            state.forked, state.copying, state.turn_id = True, True, meta.id
            return
        parent = word(dig(meta.source, "subagent", "thread_spawn", "parent_thread_id"))
        conversation = (meta.session_id if meta.session_id != meta.id else None) or parent or meta.id
        project = folder_name(meta.cwd)
        state.origin = Origin(
            f"codex/{project}",
            conversation,
            MAIN if conversation == meta.id else meta.id,
            release=meta.cli_version,
            session=SessionLabel("Codex", project, meta.git.branch if meta.git else None),
        )

    def _event(self, event: EventMessage) -> None:
        state = self._state
        if event.type == "token_count" and event.info:
            self._token_count(event.info)
        elif event.type == "task_started":
            state.scripted = []
            state.window, state.mid_turn = event.model_context_window or state.window, False
            self._turn(event.turn_id)
            self._log.abandon_reply()
            self._log.asked = self._time
        elif event.type == "turn_aborted":
            self._log.events.append("interruption")
        elif event.thread_settings:
            state.tier = event.thread_settings.service_tier
        elif found := event.mcp_result():
            call_id, result = found
            if call_id in state.tools:  # the model called it directly
                state.tools[call_id] = result.name
            else:
                state.scripted.append(result)

    def _with_scripted(self, blocks: list[Block]) -> list[Block]:
        """A script's result is put down to the MCP calls that it made, as far as theirs were that large."""
        scripted = self._state.scripted
        if not (scripted and blocks and blocks[0].kind == "tool_result" and blocks[0].name in _SCRIPT_TOOLS):
            return blocks
        whole, total = blocks[0], max(sum(block.size for block in scripted), 1)
        shares = [replace(block, size=block.size * min(whole.size, total) // total) for block in scripted]
        self._state.scripted = []
        return [*shares, replace(whole, size=whole.size - sum(block.size for block in shares))]

    def _turn(self, turn_id: str | None) -> None:
        state, id = self._state, turn_id or ""
        copied = state.forked and bool(_UUID_7.match(id)) and id < state.thread_id
        if state.copying and not copied:
            self._log.events.append("fork")
        state.copying, state.turn_id = copied, id or state.turn_id

    def _context(self, context: TurnContext) -> None:
        state = self._state
        self._turn(context.turn_id)
        mode = made_up_id("", context.approval_policy, context.sandbox_policy, dig(context.collaboration_mode, "mode"))
        if state.mode not in (None, mode):
            self._log.events.append("mode")
        state.model, state.effort, state.mode = context.model or state.model, context.effort, mode

    def _token_count(self, info: TokenInfo) -> None:
        state, usage = self._state, info.last_token_usage
        repeated = info.total_token_usage == state.total or usage == state.recorded
        inherited = state.inherits_total and not state.total and not self._log.reply
        state.total, state.window = info.total_token_usage, info.model_context_window or state.window
        if not (repeated or inherited):
            self._call(usage)

    def _call(self, usage: TokenUsage, response_id: str | None = None, model: str | None = None) -> None:
        state = self._state
        if not usage.input_tokens:  # as in the estimate that follows a compaction
            return
        id = response_id or made_up_id("codex", state.turn_id, state.total)
        logged = self._log.take(replace(state.origin, line=self._number), id, model or state.model, self._time)
        state.mid_turn |= bool(logged.tool_calls)
        if state.copying:
            return
        logged.local_id = not response_id
        logged.params = {"reasoning.effort": state.effort} if state.effort else {}
        if state.window:
            logged.agent_window = state.window
            logged.agent_compacts_at = state.window * _COMPACT_PERCENT // _STATED_PERCENT
        answer = Answer(
            usage=Usage(
                usage.input_tokens, usage.cached_input_tokens, usage.cache_write_input_tokens, usage.output_tokens
            ),
            tier={"service_tier": state.tier} if state.tier else {},
        )
        self._items.append(logged.call(answer, vendor_host(logged.model), self._catalog))

    def _compacted(self, compacted: Compacted) -> None:
        state, log = self._state, self._log
        blocks = [block for item in compacted.replacement_history or () for block in item.blocks({}, self._hasher)]
        if local := text_size(compacted.message):  # the summary is the history's last message
            blocks[-1:] = [Block("summary", local)]
        log.replace_history(blocks, self._time)
        if state.copying:
            return
        summariser, size, last = None, None, self._items[-1] if self._items else None
        if isinstance(last, Call) and (local or last.response_id == compacted.compaction_response_id):
            self._items[-1] = replace(last, origin=replace(last.origin, compacting=True))
            summariser, log.previous_id = last.response_id, last.previous_id
            size = last.usage.prompt if last.usage else None  # the whole context, with the latest results
        note = CompactionNote(
            id=made_up_id("codex", state.turn_id, log.previous_id, self._time),
            origin=replace(state.origin, line=self._number),
            time=self._time,
            # Between turns, the user's /compact and Codex's own look the same.
            trigger="auto" if state.mid_turn else None,
            previous_id=log.previous_id,
            pre_tokens=size,
            summariser_id=summariser,
        )
        self._items.append(note)
