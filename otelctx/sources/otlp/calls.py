"""Spans to exchanges, one for each model call.

A call often has two spans: one from the provider's SDK, and one from a framework or instrumentation around it. They
need not share a trace. The span with the most content stands for the call, and the others add any counts that it lacks.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.json import encode

from otelctx.providers.dialect import Answer, Json, count, word
from otelctx.providers.errors import read_overflow
from otelctx.records.call import Usage
from otelctx.records.exchange import Exchange, Origin
from otelctx.records.tags import Tags, picked
from otelctx.sources import retold
from otelctx.sources.jsonl import moment
from otelctx.sources.otlp import content, conventions
from otelctx.sources.otlp.agents import AgentTelemetry, agent_of
from otelctx.sources.otlp.spans import Span
from otelctx.sources.source import Batch, Damaged

_BORROWED = ("response_id", "prompt", "output", "read", "write", "write_long", "first_chunk")
_CUT_OFF = re.compile(r"length|max_tokens|max_output_tokens", re.IGNORECASE)
_STATUS = re.compile(r"(?:code|status|HTTP)\W{1,3}([45]\d\d)\b", re.IGNORECASE)
_CLOCK_STEP = 0.002  # seconds; JavaScript starts a span on a whole millisecond
_LONGEST_NAME = 256
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
_UNREADABLE = "a model call's span does not follow its convention"


class _Account(Struct, frozen=True):
    """What one span says of a call."""

    span: Span
    facts: Json
    request: Json | None


def add_to(batch: Batch, spans: list[Span], agents: AgentTelemetry, tag_keys: Sequence[str] = ()) -> list[Span]:
    """Returns the records that look like calls, and were not understood."""
    spans = [span for span in spans if not span.scope.startswith("otelctx")]
    accounts, unknown = [], list(agents.add_to(batch, spans, tag_keys))
    for span in (span for span in spans if not agent_of(span)):
        if span.is_event or not conventions.is_call(span.attributes):
            unknown.append(span)
            continue
        try:
            accounts.append(_account(span))
        except _MALFORMED:
            batch.damaged.append((span.line, _UNREADABLE))
    for call in _joined(accounts):
        try:
            batch.add(_exchange(call, tag_keys))
        except _MALFORMED as error:
            batch.damaged.append((call[0].span.line, str(error) if isinstance(error, Damaged) else _UNREADABLE))
    return [span for span in unknown if conventions.looks_like_call(span.attributes)]


def _account(span: Span) -> _Account:
    facts = conventions.facts(span.attributes)
    try:
        return _Account(span, facts, content.request(span))
    except content.NotWhole:
        return _Account(span, facts, None)


def _joined(accounts: list[_Account]) -> list[list[_Account]]:
    """The accounts of each call, the outermost first. Two spans of one call report the same prompt size."""
    calls: list[list[_Account]] = []
    running: defaultdict[int | None, list[list[_Account]]] = defaultdict(list)  # by prompt size
    for account in sorted(accounts, key=lambda account: (account.span.start, -account.span.end)):
        alike = running[_prompt_tokens(account.facts)]
        alike[:] = [call for call in alike if call[0].span.end + _CLOCK_STEP >= account.span.start]
        if call := next((call for call in alike if _belongs(account, call)), None):
            call.append(account)
        else:
            calls.append([account])
            alike.append(calls[-1])
    return calls


def _belongs(account: _Account, call: list[_Account]) -> bool:
    span, response_id = account.span, account.facts.get("response_id")
    if any(other.span.scope == span.scope for other in call):
        return any(span.id and other.span.id == span.id for other in call)  # the same span, exported again
    if any(span.parent_id and other.span.id == span.parent_id for other in call):
        return True  # a framework may give the call an id of its own
    ids = [other.facts["response_id"] for other in call if "response_id" in other.facts]
    return response_id in ids if response_id and ids else span.end <= call[0].span.end + _CLOCK_STEP


def _exchange(call: list[_Account], tag_keys: Sequence[str]) -> Exchange:
    best = max(call, key=lambda it: (bool(it.request), bool(it.request and it.request["tools"])))
    span, facts = best.span, dict(best.facts)
    for other in call:
        facts = {name: other.facts[name] for name in _BORROWED if name in other.facts} | facts
    model, answer = word(facts.get("model")) or "unknown", _answer(facts, span)
    request = retold.unseen_request(model)
    if best.request:
        stated = {"max_tokens": count(facts.get("max_tokens")), "previous_response_id": facts.get("previous_id")}
        # An instrumentation serialises content anew, so the order of its keys says nothing about the request's.
        request = encode(stated | best.request | {"model": model}, order="sorted")
    status, response = (200, retold.response(answer)) if span.error is None or answer.usage else _failure(call)
    first_chunk = facts.get("first_chunk")
    return Exchange(
        url=f"https://{_host(span, facts)}/v1/messages",
        request=request,
        response=response,
        status=status,
        started=moment(span.start),
        duration=span.end - span.start if span.end > span.start > 0 else None,
        first_byte=first_chunk
        if isinstance(first_chunk, float) and 0 <= first_chunk <= span.end - span.start
        else None,
        origin=_origin(span, facts, picked(tag_keys, *(it.span.attributes for it in call), span.resource)),
        visible="messages" if best.request else "usage",
    )


def _host(span: Span, facts: Json) -> str:
    host, port = word(span.attributes.get("server.address")), count(span.attributes.get("server.port"))
    if not host:
        return retold.usual_host(word(facts.get("provider")) or "")
    return host if port in (None, 80, 443) else f"{host}:{port}"


def _answer(facts: Json, span: Span) -> Answer:
    blocks = content.reply(span.attributes)
    answer = Answer(
        id=word(facts.get("response_id")),
        model=word(facts.get("answering_model")),
        texts=[block["text"] for block in blocks if block["type"] == "text"],
        tool_calls={str(it["id"]): str(it["name"]) for it in blocks if it["type"] == "tool_use" and it["id"]},
        summed=1 + sum(block["type"] == "server_tool_use" for block in blocks),
        truncated=bool(_CUT_OFF.search(str(facts.get("finish")))),
        splits_writes="write_long" in facts,
    )
    read, write, output, long = (count(facts.get(name)) for name in ("read", "write", "output", "write_long"))
    if write and read is None:  # Pydantic AI and OpenInference leave out a count of zero
        read = 0
    if (prompt := _prompt_tokens(facts)) is not None:
        answer.usage = Usage(prompt, read, write, output, long or 0)
    return answer


def _prompt_tokens(facts: Json) -> int | None:
    """Older instrumentations copy Anthropic's `input_tokens`, which leaves cached tokens out."""
    prompt, cached = count(facts.get("prompt")), sum(count(facts.get(name)) or 0 for name in ("read", "write"))
    return prompt + cached if prompt is not None and prompt < cached else prompt


def _failure(call: list[_Account]) -> tuple[int | None, bytes]:
    message = " ".join(account.span.error or "" for account in call)
    stated = [account.span.attributes.get("http.response.status_code") for account in call]
    status = next((n for n in map(count, [*stated, *_STATUS.findall(message)]) if n in range(400, 600)), None)
    return status or (400 if read_overflow(400, message.encode()) else None), message.encode()


def _origin(span: Span, facts: Json, tags: Tags) -> Origin:
    def name(value: object) -> str | None:
        return value[:_LONGEST_NAME] or None if isinstance(value, str) else None

    service, ids = name(span.resource.get("service.name")), None
    with suppress(ValueError):
        ids = int.from_bytes(bytes.fromhex(span.trace_id)[:16]), int.from_bytes(bytes.fromhex(span.id)[:8]), 1
    return Origin(
        agent=name(facts.get("agent")) or Origin().agent,
        conversation=name(facts.get("conversation")),
        run=name(span.trace_id),
        line=span.line or None,
        span=ids,
        service=None if not service or service.startswith("unknown_service") else service,
        host=name(span.resource.get("host.name")),
        release=name(span.resource.get("service.version")),
        tags=tags,
    )
