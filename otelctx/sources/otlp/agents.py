"""The OpenTelemetry of Claude Code, Codex and Gemini CLI, as calls and compactions.

These records may hold prompts, e-mail addresses and the laptop's name. Only the attributes named here are read.

A record has a call's usage, and names neither its response nor the call before it. So each call goes on from the latest
of its thread, and `ingest.echoes` recognises one that arrives as both an event and a span.
"""

import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from msgspec import Struct
from msgspec.structs import replace

from otelctx.providers.catalog import Catalog
from otelctx.providers.dialect import Answer, Json
from otelctx.providers.errors import read_overflow
from otelctx.records.call import Call, Usage
from otelctx.records.exchange import CompactionNote, Origin
from otelctx.records.logs import EVENT_ID, MAIN, SPAN_ID
from otelctx.records.tags import Tags, picked
from otelctx.sources.jsonl import moment
from otelctx.sources.logged import LoggedCall, made_up_id, vendor_host
from otelctx.sources.otlp.spans import Span
from otelctx.sources.source import Batch, Damaged

TURNS_REMEMBERED = 10_000  # of Codex, whose spans name a turn's conversation only as it begins and ends
CALLS_HELD = 1_000  # of Codex, until the span around each ends: that may be exports later, after its tools have run
_ANCESTORS = 4  # between the span with Codex's usage and the one with its model
_LONGEST_NAME = 256
_LARGEST_COUNT = 2**32

_CLAUDE_MAIN = re.compile(r"sdk|repl_main_thread.*")
_CLAUDE_HOSTS = {"bedrock": "bedrock-runtime.us-east-1.amazonaws.com", "vertex": "aiplatform.googleapis.com"}
# These repeat or add up the usage in records that are read.
_REPEATS = {
    "claude-code": ("claude_code.interaction",),
    "codex": ("session_task.turn",),
    "gemini-cli": ("gen_ai.client.inference.operation.details", "llm_call"),
}
_SCOPES = {"com.anthropic.claude_code": "claude-code", "codex": "codex", "gemini-cli": "gemini-cli"}


class _Report(Struct, kw_only=True):
    """What one record says of a call."""

    conversation: str | None
    thread: str | None  # None for a call on the side, such as one for a title, which no other goes on from
    compacting: bool = False
    model: str | None
    host: str | None = None  # if not its vendor's
    usage: Usage | None
    effort: dict[str, str] = {}
    tier: dict[str, str] = {}
    window: int | None = None
    stated_usd: object = None  # set where nothing else says for how long the cache was written


def agent_of(record: Span) -> str | None:
    """By the instrumentation's name, since a team may give the service any other."""
    if str(record.attributes.get("target")).startswith("codex_"):  # its spans' scope is the name of its front end
        return "codex"
    return next((agent for start, agent in _SCOPES.items() if record.scope.startswith(start)), None)


class AgentTelemetry:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._conversations: OrderedDict[str, str] = OrderedDict()  # by Codex's turn
        self._held: dict[str, list[Span]] = {}  # a span with usage, and those of its ancestors that have arrived

    @property
    def unfinished(self) -> list[Span]:
        """Calls whose model and turn are in a span that has not arrived."""
        return [span for span, *_ in self._held.values()]

    def add_to(self, batch: Batch, records: list[Span], tag_keys: Sequence[str]) -> Iterator[Span]:
        """Reads one export's records, and yields those of an agent's that it does not know."""
        self._spans = {it.id: it for it in chain(*self._held.values(), records) if not it.is_event}
        records, self._held = [*self.unfinished, *(it for it in records if it.id not in self._held)], {}
        self._remember_turns(records)
        summarisers: dict[str | None, str | None] = {}  # by conversation
        for record in records:
            if not (agent := agent_of(record)):
                continue
            with batch.record(record.line):
                found = self._read(agent, record)
                if isinstance(found, _Report):
                    tags = picked(tag_keys, record.attributes, record.resource)
                    batch.items.append(call := self._call(agent, record, found, tags))
                    if found.compacting:
                        summarisers[found.conversation] = call.response_id
                elif found:
                    batch.items.append(replace(found, summariser_id=summarisers.pop(found.origin.conversation, None)))
                elif record.name not in _REPEATS[agent] and record.id not in self._held:
                    yield record
        for oldest in [*self._held][:-CALLS_HELD]:
            yield self._held.pop(oldest)[0]

    def _read(self, agent: str, record: Span) -> _Report | CompactionNote | None:
        facts = record.attributes
        match agent, record.name:
            case "claude-code", "api_request" | "claude_code.llm_request" if "input_tokens" in facts:
                return _claude_call(facts)
            case "claude-code", "api_error" if read_overflow(400, str(facts.get("error")).encode()):
                return _claude_call(facts)
            case "claude-code", "compaction":
                note = _note(agent, record, facts.get("session.id"), facts.get("pre_tokens"), facts.get("post_tokens"))
                origin = replace(note.origin, thread=_name(facts.get("agent_id")) or MAIN)
                trigger = next((it for it in ("auto", "manual") if it == facts.get("trigger")), None)
                return replace(note, origin=origin, trigger=trigger, failed=facts.get("success") in ("false", False))
            case "codex", "codex.sse_event" if "input_token_count" in facts:
                names = "input_token_count", "cached_token_count", "cache_write_token_count", "output_token_count"
                return _codex_call(facts, names, facts.get("conversation.id"), facts.get("model_reasoning_effort"))
            case "codex", "handle_responses" if "gen_ai.usage.input_tokens" in facts:
                return self._codex_span(record)
            case "codex", "codex.compaction":
                return _note(agent, record, facts.get("conversation.id"))
            case "gemini-cli", "gemini_cli.api_response" if "input_token_count" in facts:
                return _gemini_call(facts)
            case "gemini-cli", "gemini_cli.chat_compression":
                return _note(agent, record, facts.get("session.id"))
        return None

    def _remember_turns(self, records: Iterable[Span]) -> None:
        for record in records:
            turn, conversation = (_name(record.attributes.get(name)) for name in ("turn.id", "conversation.id"))
            if turn and conversation:
                self._conversations[turn] = conversation
        while len(self._conversations) > TURNS_REMEMBERED:
            self._conversations.popitem(last=False)

    def _codex_span(self, span: Span) -> _Report | None:
        lineage = [span, *islice(self._ancestors(span), _ANCESTORS)]
        for ancestor in lineage[1:]:
            if turn := _name(ancestor.attributes.get("turn_id")):
                parts = "input_tokens", "cache_read.input_tokens", "cache_write.input_tokens", "output_tokens"
                facts = ancestor.attributes | span.attributes
                names, effort = [f"gen_ai.usage.{part}" for part in parts], facts.get("codex.request.reasoning_effort")
                return _codex_call(facts, names, self._conversations.get(turn, turn), effort)
        if span.id and lineage[-1].parent_id and len(lineage) <= _ANCESTORS:
            self._held[span.id] = lineage
        return None

    def _ancestors(self, span: Span) -> Iterator[Span]:
        while span.parent_id in self._spans:
            yield (span := self._spans[span.parent_id])

    def _call(self, agent: str, record: Span, report: _Report, tags: Tags) -> Call:
        origin = _origin(agent, record, report.conversation, report.thread)
        origin = replace(origin, compacting=report.compacting, tags=tags)
        started, ended = _times(record)
        logged = LoggedCall(
            origin=origin,
            id=made_up_id(EVENT_ID if record.is_event else SPAN_ID, origin.conversation, ended, report.usage),
            local_id=True,
            previous_id=None,
            model=report.model or "unknown",
            started=started,
            ended=ended,
            params=report.effort,
            overflow=not report.usage,
            agent_window=report.window,
        )
        host = report.host or vendor_host(logged.model)
        call = logged.call(Answer(usage=report.usage, tier=report.tier), host, self._catalog)
        if isinstance(stated := report.stated_usd, float) and report.usage and call.cost_usd:
            long_lived = replace(report.usage, write_long=report.usage.write or 0)
            other = logged.call(Answer(usage=long_lived, tier=report.tier), host, self._catalog)
            call = min(call, other, key=lambda it: abs((it.cost_usd or 0) - stated))
        in_line = origin.conversation and origin.thread and not report.compacting
        return replace(call, server_conversation=f"{origin.conversation} {origin.thread}") if in_line else call


def _claude_call(facts: Json) -> _Report:
    source, usage = str(facts.get("query_source") or facts.get("query_source_safe")), None
    split, lifetime = _count(facts.get("cache_creation_1h_tokens")), facts.get("cache_ttl")
    if "input_tokens" in facts:
        fresh, read, write = (
            _count(facts.get(f"{it}_tokens")) or 0 for it in ("input", "cache_read", "cache_creation")
        )
        long_lived = min(split, write) if split is not None else write if lifetime == "1h" else 0
        usage = Usage(fresh + read + write, read, write, _count(facts.get("output_tokens")), long_lived)
    compacting, subagent = source == "compact", _name(facts.get("agent_id"))
    main = compacting or _CLAUDE_MAIN.fullmatch(source)
    return _Report(
        conversation=_name(facts.get("session.id")),
        thread=(subagent or MAIN) if main else subagent if source.startswith("agent") else None,
        compacting=compacting,
        model=_name(facts.get("model")),
        host=_CLAUDE_HOSTS.get(str(facts.get("anthropic.provider"))),
        usage=usage,
        effort=_named("output_config.effort", facts.get("effort")),
        tier={"speed": "fast"} if facts.get("speed") == "fast" else {},
        window=_count(facts.get("context_window_size")),
        stated_usd=facts.get("cost_usd") if split is None and not lifetime else None,
    )


def _codex_call(facts: Json, counts: Iterable[str], conversation: object, effort: object) -> _Report | None:
    """`counts` name the prompt's tokens, the read, the write and the output."""
    prompt, read, write, output = (_count(facts.get(name)) for name in counts)
    if not prompt:
        return None
    return _Report(
        conversation=_name(conversation),
        thread=MAIN,  # a subagent is a conversation of its own
        model=_name(facts.get("model")),
        usage=Usage(prompt, read, write, output),
        effort=_named("reasoning.effort", effort),
        tier=_named("service_tier", facts.get("service_tier")),
    )


def _gemini_call(facts: Json) -> _Report | None:
    names = "input", "cached_content", "output", "thoughts"
    prompt, read, output, thoughts = (_count(facts.get(f"{name}_token_count")) or 0 for name in names)
    compacting = facts.get("role") == "utility_compressor"
    if not prompt:
        return None
    return _Report(
        conversation=_name(facts.get("session.id")),
        thread=MAIN if compacting or facts.get("role") == "main" else None,  # its subagents have no ids here
        compacting=compacting,
        model=_name(facts.get("model")),
        usage=Usage(prompt, read, None, output + thoughts),
    )


def _note(agent: str, record: Span, conversation: object, pre: object = None, post: object = None) -> CompactionNote:
    origin, (started, ended) = _origin(agent, record, _name(conversation), MAIN), _times(record)
    return CompactionNote(
        origin,
        ended,
        id=made_up_id(agent, origin.conversation, ended),
        failed=record.error is not None,
        duration=ended - started if ended and started else None,
        pre_tokens=_count(pre),
        post_tokens=_count(post),
    )


def _origin(agent: str, record: Span, conversation: str | None, thread: str | None) -> Origin:
    # Gemini CLI gives Node's version as its own.
    release = None if agent == "gemini-cli" else _name(record.resource.get("service.version"))
    service = _name(record.resource.get("service.name"))
    return Origin(agent, conversation, thread, line=record.line or None, service=service, release=release)


def _times(record: Span) -> tuple[float | None, float | None]:
    """An event is stamped as what it reports ends."""
    lasted = (_count(record.attributes.get("duration_ms")) or 0) / 1000 if record.is_event else 0
    return moment(record.start and record.start - lasted), moment(record.end)


def _count(value: object) -> int | None:
    """The agents write some counts as strings."""
    if value is None:
        return None
    try:
        if 0 <= (number := float(str(value))) < _LARGEST_COUNT:
            return int(number)
    except ValueError:
        pass
    raise Damaged("a coding agent's record holds a count that is not one")


def _name(value: object) -> str | None:
    return value[:_LONGEST_NAME] or None if isinstance(value, str) else None


def _named(name: str, value: object) -> dict[str, str]:
    return {name: found} if (found := _name(value)) else {}
