"""Follow a Claude Code transcript, line by line, into model calls and compactions.

Records form a tree through `parentUuid`. A rewind is a second branch, and a subagent is a tree of its own. One
response is written as several records, which repeat its id and usage.
"""

import re
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from otelctx.providers.dialect import count, word
from otelctx.providers.hashing import Hasher
from otelctx.records.exchange import CompactionNote, Origin
from otelctx.records.logs import MAIN, Event, SessionLabel
from otelctx.records.prompt import Block
from otelctx.sources.claude_code import blocks
from otelctx.sources.claude_code.events import event_of, event_of_tool
from otelctx.sources.claude_code.format import UNSTATED, Boundary, LoggedMessage, Record, parsed, record
from otelctx.sources.claude_code.requests import RequestIndex
from otelctx.sources.claude_code.window import WindowClues
from otelctx.sources.jsonl import moment
from otelctx.sources.logged import LoggedCall
from otelctx.sources.source import Damaged

_NOTES = {"compact_boundary": "summary", "microcompact_boundary": "context_edit"}
_PROMPT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_COUNTS = ("output_tokens", *_PROMPT)
_NO_BRANCH = "HEAD"  # as logged outside a repository, and where the head is detached
_OVERFLOW = re.compile(rb"(prompt|input) is too long", re.IGNORECASE)


class Turn(LoggedCall, kw_only=True, gc=False):
    usage: dict[str, Any] = field(default_factory=dict)  # as the API reported it
    diagnostics: dict[str, Any] = field(default_factory=dict)  # likewise
    follows_unseen: bool = False  # the call before it is from a version that logged no requests


Found = dict[str | int, Turn | CompactionNote]  # by response id, or line


class LogSegment(Struct, array_like=True, gc=False):
    """The records from one response up to the next request."""

    thread: str
    call: str | None = None  # the response id; None at the start of a thread
    model: str = ""
    blocks: list[Block] = []  # not yet handed over in a `Turn`
    time: float | None = None  # of the latest input, which is when the next request went out
    events: list[Event] = []
    request_logged: bool = False  # here, or in the file that this one copies


class Transcript(Struct):
    """The state of one file. It holds no text, and is saved so that reading can go on where it stopped."""

    project: str  # the folder's name
    agent: str | None = None
    segments: list[LogSegment] = field(default_factory=list, name="stretches")
    # Each of these leads to an index into `segments`.
    records: dict[int, int] = {}  # by the hash of a uuid
    calls: dict[str, int] = {}
    latest: dict[str, int] = {}  # by thread
    tools: dict[str, str] = {}  # names of the tool calls that await a result
    mode: str | None = None  # the permission mode of the latest prompt
    began_untyped: bool = False  # with an accepted plan or a command, rather than a typed prompt
    clues: WindowClues = field(default_factory=WindowClues)
    requests: RequestIndex = field(default_factory=RequestIndex)

    def read(self, line: bytes, number: int, found: Found, hasher: Hasher | None = None) -> Record:
        """Add what the line shows to `found`, or to a call that is there already."""
        outer = record(line)
        if self.agent is None and outer.cwd:
            self.agent = agent_name(self.project, outer.cwd)
        self._take(outer, number, found, hasher)
        if (progress := outer.data) and progress.agent_id and isinstance(inner := progress.message, Record):
            inner.session_id, inner.agent_id, inner.parent_uuid = outer.session_id, progress.agent_id, UNSTATED
            inner.timestamp, inner.version = inner.timestamp or outer.timestamp, outer.version
            inner.git_branch = outer.git_branch
            self._take(inner, number, found, hasher)
        return outer

    def _take(self, record: Record, number: int, found: Found, hasher: Hasher | None) -> None:
        kind = record.type
        if kind == "cost-state" and MAIN in self.latest:  # written as Claude Code exits
            self.segments[self.latest[MAIN]].events.append("resume")
        if not record.uuid and kind not in ("assistant", "user", "system"):
            return
        key = xxh3_64_intdigest(record.uuid.encode()) if record.uuid else 0
        again = key in self.records
        index = self.records[key] if again else self._place(record)
        if kind != "assistant" and not again:
            self._note_events(record, self.segments[index])
        if kind == "assistant" and record.message:
            index = self._reply(record, record.message, index, again, number, found, hasher)
        elif again:
            return
        elif kind == "user" or kind == "attachment":
            segment = self.segments[index]
            if (time := moment(record.timestamp)) and time > (segment.time or 0.0):
                segment.time = time
            added = blocks.user(record, self.tools, hasher) if kind == "user" else blocks.attachment(record, hasher)
            segment.blocks.extend(added)
        elif kind == "system" and record.subtype in _NOTES:
            segment = self.segments[index]
            found[number] = self._note(record, segment, number)
            if record.subtype == "compact_boundary":
                segment.blocks, segment.time = [], moment(record.timestamp)
                self.clues.due.discard(segment.thread)
        if key:
            self.records[key] = index

    def _note_events(self, record: Record, segment: LogSegment) -> None:
        if event := event_of(record):
            segment.events.append(event)
        if not (mode := word(record.permission_mode)):
            self.began_untyped |= not self.calls and (event == "command" or bool(record.plan_content))
        elif mode != self.mode:
            if self.mode or self.began_untyped:
                segment.events.append("mode" if self.mode else "first_prompt")
            self.mode = mode

    def _place(self, record: Record) -> int:
        """The index of the segment that a record belongs to."""
        # Before subagents had ids, only their root told them apart.
        thread = record.agent_id or (None if record.is_sidechain else MAIN)
        parent = record.parent_uuid or record.logical_parent_uuid
        index = self.records.get(xxh3_64_intdigest(parent.encode())) if parent else None
        if index is not None:
            found = self.segments[index].thread
            if found == thread or (thread is None and found != MAIN):
                return index
        # Claude Code leaves some records unwritten and writes others late, so a missing parent is no new start.
        elif thread in self.latest and (parent or record.type == "assistant" or record.subtype in _NOTES):
            return self.latest[thread]
        thread = thread or record.uuid or "sidechain"
        self.segments.append(LogSegment(thread))
        self.latest.setdefault(thread, len(self.segments) - 1)
        return len(self.segments) - 1

    def _reply(
        self,
        record: Record,
        message: LoggedMessage,
        index: int,
        again: bool,
        number: int,
        found: Found,
        hasher: Hasher | None,
    ) -> int:
        """Add a record of a reply to its call. Returns the index of the segment that the reply begins."""
        id, model, before = message.id, message.model, self.segments[index]
        if model == "<synthetic>":  # written by Claude Code itself
            if id and record.is_api_error_message and _says_too_long(message):
                found[id] = replace(self._turn(record, before, id, before.model, number), overflow=True)
            elif record.is_api_error_message:
                before.events.append("api_error")
            return index
        if not id or not model:
            raise Damaged("a reply with no id or no model")
        time, usage, own = moment(record.timestamp), parsed(message.usage), self.calls.get(id)
        turn = found.get(id)
        assert turn is None or isinstance(turn, Turn)
        # A reply that a compaction kept is copied with its usage zeroed. It is history, not a call.
        kept = usage and not any(count(usage.get(name)) for name in _COUNTS)

        if own is None:
            own = self.calls[id] = self.latest[before.thread] = len(self.segments)
            logged = bool(record.request_ref)
            self.segments.append(
                LogSegment(before.thread, id, model, before.blocks if kept else [], request_logged=logged)
            )
            if not kept:
                turn = found[id] = self._turn(record, before, id, model, number)
                turn.started, turn.blocks = before.time or time, before.blocks
                turn.follows_unseen = not before.request_logged
                turn.events = tuple(dict.fromkeys(before.events))
                tokens, requested = sum(count(usage.get(name)) or 0 for name in _PROMPT), word(record.requested_model)
                turn.agent_window = self.clues.window(before.thread, tokens, turn.origin.release, requested)
            before.blocks, before.time, before.events = [], None, []
        elif not (turn or kept):  # it began in an earlier batch, and may now count more output
            turn = found[id] = self._turn(record, LogSegment(before.thread), id, model, number)

        said = [] if again else blocks.reply(message.content, self.tools, hasher)
        self.segments[own].blocks.extend(said)
        self.segments[own].events.extend(filter(None, [event_of_tool(block.name) for block in said]))
        if turn and not kept:
            if usage and _output(usage) >= _output(turn.usage):
                turn.usage = usage
            turn.diagnostics |= {name: value for name, value in parsed(message.diagnostics).items() if value}
            turn.ended, turn.truncated = time, message.stop_reason == "max_tokens"
            for block in said:
                if block.kind == "tool_call":
                    turn.tool_calls += (block,)
        return own

    def _turn(self, record: Record, before: LogSegment, id: str, model: str, number: int) -> Turn:
        origin, time, effort = self._origin(record, before, number), moment(record.timestamp), word(record.effort)
        params = {"output_config.effort": effort} if effort else {}
        return Turn(origin=origin, id=id, previous_id=before.call, model=model, started=time, params=params)

    def _note(self, record: Record, segment: LogSegment, number: int) -> CompactionNote:
        facts = record.compact_metadata or record.microcompact_metadata or Boundary()
        left = facts.post_tokens
        if left is None and facts.pre_tokens and facts.tokens_saved:
            left = max(facts.pre_tokens - facts.tokens_saved, 0)
        return CompactionNote(
            id=record.uuid,
            origin=self._origin(record, segment, number),
            time=moment(record.timestamp),
            kind=_NOTES[record.subtype or ""],
            trigger=facts.trigger,
            duration=None if facts.duration_ms is None else facts.duration_ms / 1000,
            previous_id=segment.call,
            pre_tokens=facts.pre_tokens,
            post_tokens=left,
            messages_summarised=facts.messages_summarized,
        )

    def _origin(self, record: Record, segment: LogSegment, number: int) -> Origin:
        release = record.version if isinstance(record.version, str) else None
        project = self.agent or self.project
        branch = word(record.git_branch)
        label = SessionLabel("Claude Code", project, None if branch in ("", _NO_BRANCH) else branch)
        return Origin(project, record.session_id, segment.thread, line=number, release=release, session=label)


def _output(usage: dict[str, Any]) -> int:
    return count(usage.get("output_tokens")) or 0


def _says_too_long(message: LoggedMessage) -> bool:
    return isinstance(message.content, list) and any(_OVERFLOW.search(part.text) for part in message.content)


@lru_cache(maxsize=256)
def agent_name(project: str, cwd: str) -> str:
    """Claude Code names a project's folder after its whole path, with dashes. The last part reads better."""
    path = PureWindowsPath(cwd)  # takes either slash
    for folder in (path, *path.parents):
        if folder.name and re.sub("[^a-zA-Z0-9]", "-", str(folder)) == project:
            return folder.name
    return project
