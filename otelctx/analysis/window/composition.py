"""What fills the window. Sizes are weights (see `Block`), until the last step scales them to the provider's count."""

from collections.abc import Collection, Iterable, Mapping

from otelctx.records.prompt import Block, Message, Prompt

PARTS = {
    "system_stable": "System text, stable",
    "system_changing": "System text, changing",
    "tools": "Built-in tool schemas",
    "mcp": "MCP schemas",
    "user": "User text",
    "assistant": "Assistant text and tool calls",
    "thinking": "Thinking",
    "tool_result": "Tool results",
    "images": "Images",
    "reminders": "Reminders and memory files",
    "summary": "Summary",
    "other": "Items of other types",
    "unseen": "Not visible (held by the server, or absent from a transcript)",
}
HEAD_PARTS = ("system_stable", "system_changing", "tools", "mcp")
_BY_KIND = {"tool_call": "assistant", "image": "images", "reminder": "reminders", "summary_request": "user"}


def is_result(block: Block) -> bool:
    """An image is one too, if it answers a tool call."""
    return block.kind in ("tool_result", "hosted_result", "cleared") or (block.kind == "image" and block.ref != 0)


def mcp_server(tool: str) -> str | None:
    return tool.split("__")[1] if tool.startswith("mcp__") else None


def _schema_part(tool: Block) -> str:
    return f"mcp:{server}" if (server := mcp_server(tool.name)) else "tools"


def history_sizes(messages: Iterable[Message], summary: Collection[int], before: dict[str, int]) -> dict[str, int]:
    """`before`, plus the sizes of the blocks in `messages`."""
    sizes = before.copy()
    called: dict[int, str] = {}
    for message in messages:
        for block in message.blocks:
            if is_result(block):
                part = f"tool_result:{block.name or called.get(block.ref) or 'unknown'}"
            elif block.kind == "tool":
                part = _schema_part(block)
            else:
                part = "summary" if block.digest in summary else _BY_KIND.get(block.kind, block.kind)
                if block.kind == "tool_call":
                    called[block.ref] = block.name
            sizes[part] = sizes.get(part, 0) + (block.weight or block.size)
    return sizes


def head_sizes(prompt: Prompt, changing: Mapping[str, int], summary: Collection[int]) -> dict[str, int]:
    """`changing` has the characters that have been seen to change, by system block."""
    sizes: dict[str, int] = {}
    for tool in prompt.tools:
        part = _schema_part(tool)
        sizes[part] = sizes.get(part, 0) + (tool.weight or tool.size)
    # What follows a globally scoped marker is particular to one conversation.
    shared = max((marker.position for marker in prompt.markers if marker.scope), default=None)
    for position, block in enumerate(prompt.system, len(prompt.tools)):
        weight = block.weight or block.size
        if block.digest in summary and block is not prompt.system[0]:  # the first holds the instructions too
            parts = {"summary": weight}
        elif block.kind in ("tool", "other"):  # the Responses API can send these among the opening messages
            parts = {_schema_part(block) if block.kind == "tool" else "other": weight}
        else:
            varies = block.size if shared is not None and position > shared else changing.get(block.where, 0)
            varies = weight * min(varies, block.size) // max(block.size, 1)
            parts = {"system_changing": varies, "system_stable": weight - varies}
        sizes |= {part: sizes.get(part, 0) + size for part, size in parts.items() if size}
    return sizes


def scaled(sizes: dict[str, int], tokens: int, unseen: int) -> dict[str, int]:
    """Whole tokens that add up to `tokens`, of which `unseen` belong to no size."""
    total = sum(sizes.values())
    if not total:
        return {"unseen": tokens}
    parts, largest, most = {}, "", 0
    rest = seen = tokens - unseen
    for part, size in sizes.items():
        if share := size * seen // total:
            parts[part] = share
            rest -= share
        if size > most:
            largest, most = part, size
    parts[largest] = parts.get(largest, 0) + rest
    if unseen:
        parts["unseen"] = unseen
    return parts
