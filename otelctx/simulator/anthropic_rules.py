"""How Anthropic turns a Messages request into a prefix, and what it reads and writes."""

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise

from otelctx.simulator.cache import Bill, Piece, Turn, picture, prefixes, render, size
from otelctx.simulator.script import Failure, Json

LIFETIMES = {"5m": 300, "1h": 3_600}
MAX_MARKERS = 4
LOOKBACK = 20
# The first pattern that is found in the model's name applies.
MINIMUMS = {
    r"opus-4-[56]|haiku-4-5": 4_096,
    r"opus-4-7|mythos-preview|3-5-haiku": 2_048,
    r"fable|mythos|opus-5|(sonnet|haiku)-5-\d\b": 512,
    r"": 1_024,
}
KEEPS_THINKING = r"opus-(4-[5-9]\b|5)|sonnet-(4-[6-9]\b|5)|haiku-5|fable|mythos"
SMALL_WINDOW = r"claude-3|-4(-[015])?(-\d{8})?$"
THINKING = ("thinking", "redacted_thinking")
WEB_TOOLS = ("web_search", "web_fetch")


def window(model: str) -> int:
    return 200_000 if re.search(SMALL_WINDOW, model) else 1_000_000


def blocks(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _ttl(block: Json) -> int | None:
    inner = blocks(block.get("content")) if block.get("type") == "tool_result" else []
    marker = next((b["cache_control"] for b in (block, *inner) if b.get("cache_control")), None)
    return LIFETIMES[marker.get("ttl", "5m")] if marker else None


def text(block: Json) -> str:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "image":
            return picture(block["source"])
        case "tool_result":
            return render(block, "cache_control", "content") + "".join(map(text, blocks(block.get("content"))))
    return render(block, "cache_control")


def _has_image(content: list[Json]) -> bool:
    return any(
        b["type"] == "image" or (b["type"] == "tool_result" and _has_image(blocks(b.get("content")))) for b in content
    )


def _history(body: Json) -> Iterator[tuple[str, Json]]:
    """The blocks that reach the model, each with its role."""
    found = [(m["role"], block) for m in body["messages"] for block in blocks(m["content"])]
    start = max((i for i, (_, b) in enumerate(found) if b["type"] == "compaction" and b.get("content")), default=0)
    asked = max((i for i, (role, b) in enumerate(found) if role == "user" and b["type"] != "tool_result"), default=0)
    strips = not re.search(KEEPS_THINKING, body["model"])
    for index, (role, block) in enumerate(found[start:], start):
        if not (strips and index < asked and block["type"] in THINKING):
            yield role, block


def prompt(body: Json, strips_billing: bool) -> list[Piece]:
    tools = [tool for tool in body.get("tools") or [] if not tool.get("defer_loading")]
    web = [tool for tool in tools if (tool.get("type") or "").startswith(WEB_TOOLS)]
    system = blocks(body.get("system"))
    if strips_billing and system and system[0]["text"].startswith("x-anthropic-billing-header"):
        system = system[1:]
    history = list(_history(body))

    output = body.get("output_config") or {}
    tools_salt = body["model"]
    system_salt = tools_salt + repr((body.get("speed") == "fast", [tool["type"] for tool in web]))
    messages_salt = system_salt + render(
        {
            "tool_choice": render(body.get("tool_choice") or {"type": "auto"}),
            "thinking": render(body.get("thinking") or {"type": "disabled"}),
            "effort": output.get("effort") or "high",
            "format": output.get("format"),
            "images": _has_image([block for _, block in history]),
        }
    )
    pieces = [
        *(Piece(render(tool, "cache_control"), tools_salt, _ttl(tool)) for tool in tools if tool not in web),
        *(Piece(render(tool, "cache_control"), system_salt, _ttl(tool)) for tool in web),
        *(Piece(text(block), system_salt, _ttl(block)) for block in system),
        *(Piece(text(block), messages_salt + role, _ttl(block), block["type"]) for role, block in history),
    ]
    eligible = [index for index, piece in enumerate(pieces) if piece.text and piece.kind not in THINKING]
    if body.get("cache_control") and eligible:
        pieces[eligible[-1]] = pieces[eligible[-1]]._replace(ttl=_ttl(body))

    ttls = [piece.ttl for piece in pieces if piece.ttl]
    if len(ttls) > MAX_MARKERS:
        raise Failure(400, f"A maximum of {MAX_MARKERS} blocks with cache_control may be provided. Found {len(ttls)}.")
    if ttls != sorted(ttls, reverse=True):
        raise Failure(400, "A ttl='1h' cache_control block must not come after a ttl='5m' cache_control block.")
    return pieces


def bill(pieces: list[Piece], turn: Turn) -> Bill:
    minimum = next(least for pattern, least in MINIMUMS.items() if re.search(pattern, turn.request.body["model"]))
    ends = prefixes(pieces)
    # A run of tool calls, or of tool results, is one position.
    steps = (not (a.kind == b.kind and a.kind in ("tool_use", "tool_result")) for a, b in pairwise(pieces))
    positions = list(accumulate(map(int, steps), initial=0))
    marked = [(index, piece.ttl) for index, piece in enumerate(pieces) if piece.ttl and ends[index].tokens >= minimum]
    read = 0
    for marker, _ in marked:
        reach = (ends[index] for index in range(marker, -1, -1) if positions[marker] - positions[index] < LOOKBACK)
        read = max(read, turn.cache.read(reach, turn.request.time))
    return turn.write([(ends[index], ttl) for index, ttl in marked], size(pieces), read, LIFETIMES["1h"])
