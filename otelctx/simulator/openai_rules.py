"""How OpenAI turns a Chat Completions or Responses request into a prefix, and what it reads and writes."""

import re
from collections.abc import Iterator
from itertools import takewhile

from otelctx.simulator.cache import CHARS_PER_TOKEN, Bill, Piece, Turn, picture, prefixes, render, size, spelt
from otelctx.simulator.script import Failure, Json

MINIMUM = 1_024
# GPT-5.6 and later cache at breakpoints, and bill writes.
BREAKPOINTS = r"gpt-(5\.[6-9]|[6-9])"
LIFETIMES = {"30m": 1_800, "12h": 43_200}
MAX_WRITES = 4
LOOKBACK = 20
# Earlier models cache at fixed intervals. These are the low ends of their lifetimes.
RETENTION = {"in_memory": 300, "24h": 1_800}
INTERVALS = {r"gpt-5\.5": 2_048, r"": 128}
WINDOWS = {r"gpt-(4\.1|5\.[4-9]|[6-9])": 1_000_000, r"gpt-5": 272_000, r"": 128_000}


def error(failure: Failure) -> Json:
    kind = "invalid_request_error" if failure.status < 500 else "server_error"
    return {"error": {"message": failure.message, "type": kind, "param": None, "code": failure.code}}


def _for_model(table: dict[str, int], model: str) -> int:
    return next(value for pattern, value in table.items() if re.search(pattern, model))


def bills_writes(model: str) -> bool:
    return bool(re.search(BREAKPOINTS, model))


def _item(item: Json, default_ttl: str) -> Iterator[Piece]:
    """A message or an input item: its content part by part, then the rest, which ends it."""
    role: str = item.get("role") or item["type"]
    content = item.get("content") or item.get("output") or []
    parts: list[Json] = [{"text": content}] if isinstance(content, str) else content
    for part in parts:
        marker = part.get("prompt_cache_breakpoint")
        if "image_url" in part:
            text = picture(part["image_url"])
        else:
            text = part["text"] if "text" in part else render(part, "prompt_cache_breakpoint")
        yield Piece(text, role, LIFETIMES[marker.get("ttl") or default_ttl] if marker else None)
    rest = item | {"tool_calls": [render(c | c.get("function", {}), "function") for c in item.get("tool_calls") or []]}
    ignored = ["role", "type", "id", "status", "content", "output", "annotations"]
    kind = {"function_call_output": "tool", "system": "developer"}.get(role, role)
    yield Piece(render({name: value or None for name, value in rest.items()}, *ignored), role, kind=kind)


def prompt(body: Json, items: list[Json], turn: Turn) -> list[Piece]:
    text = body.get("text") or {}
    settings = {
        "model": body["model"],
        # It partitions the cache on later models. On earlier ones it picks the machine, to the same effect.
        "key": body.get("prompt_cache_key"),
        "parallel": body.get("parallel_tool_calls") is not False,
        "format": text.get("format") or body.get("response_format"),
        "effort": (body.get("reasoning") or {}).get("effort") or body.get("reasoning_effort"),
        "verbosity": text.get("verbosity") or body.get("verbosity"),
    }
    default_ttl = (body.get("prompt_cache_options") or {}).get("ttl") or "30m"
    tools = [tool | tool.get("function", {}) for tool in body.get("tools") or [] if not tool.get("defer_loading")]
    pieces = [
        Piece("", render(settings)),
        *(Piece(render(tool, "function", "cache_control")) for tool in tools),
        *(piece for item in items for piece in _item(item, default_ttl)),
    ]
    if size(pieces) > (window := turn.window or _for_model(WINDOWS, body["model"])):
        message = f"This model's maximum context length is {window} tokens. However, your messages resulted in "
        raise Failure(400, f"{message}{size(pieces)} tokens.", "context_length_exceeded")
    return pieces


def bill(pieces: list[Piece], turn: Turn) -> Bill:
    return (_at_breakpoints if bills_writes(turn.request.body["model"]) else _at_intervals)(pieces, turn)


def _at_intervals(pieces: list[Piece], turn: Turn) -> Bill:
    body = turn.request.body
    step = _for_model(INTERVALS, body["model"]) * CHARS_PER_TOKEN
    text = "".join(spelt(piece.text) for piece in pieces)
    spans = (Piece(text[end - step : end], pieces[0].salt) for end in range(step, len(text) + 1, step))
    ends = [end for end in prefixes(spans, lambda _: step // CHARS_PER_TOKEN) if end.tokens >= MINIMUM]
    read = turn.cache.read(reversed(ends), turn.request.time)
    ttl = RETENTION[body.get("prompt_cache_retention") or "24h"]
    turn.write([(end, ttl) for end in ends], size(pieces), read, LIFETIMES["12h"])
    return Bill(size(pieces), read)


def _at_breakpoints(pieces: list[Piece], turn: Turn) -> Bill:
    options = turn.request.body.get("prompt_cache_options") or {}
    ends = prefixes(pieces)
    marked = {index: piece.ttl for index, piece in enumerate(pieces) if piece.ttl}
    searched = {*list(marked)[:2], *list(marked)[-50:]}
    if options.get("mode") != "explicit":
        closing = [(index, piece.kind) for index, piece in enumerate(pieces) if piece.kind]
        opening = [index for index, _ in takewhile(lambda end: end[1] == "developer", closing)][-1:]
        following = [kind for _, kind in closing[1:]] + [""]
        eligible = opening + [
            index
            for (index, kind), after in zip(closing, following, strict=False)
            if kind == "user" or (kind == "tool" and after != "tool")
        ]
        searched |= {*opening, *eligible[-1 - LOOKBACK :]}
        marked |= dict.fromkeys(eligible[-1:], LIFETIMES[options.get("ttl") or "30m"])
    writes = [(ends[i], marked[i]) for i in sorted(marked)[-MAX_WRITES:] if ends[i].tokens >= MINIMUM]
    # Moving an entry to a longer lifetime is billed as a write, not as a read.
    shortest = min(marked.values(), default=0)
    read = turn.cache.read((ends[index] for index in sorted(searched, reverse=True)), turn.request.time, shortest)
    return turn.write(writes, size(pieces), read, LIFETIMES["12h"])
