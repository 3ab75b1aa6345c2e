"""OpenAI Responses, with server-held history and compaction items."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from otelctx.providers.dialect import (
    IMAGE_SIZE,
    Answer,
    Ask,
    Dialect,
    Json,
    Piece,
    as_json,
    count,
    dig,
    hosted_name,
    result_piece,
    spread,
    tool_pieces,
    unmarked,
    word,
)
from otelctx.providers.openai_chat import call_piece, content_pieces, read_system, read_usage

_CLIENT_CALLS = ("function_call", "custom_tool_call", "computer_call", "local_shell_call", "apply_patch_call")
_HOSTED_RESULTS = ("output", "outputs", "result", "results")  # a call that the provider ran holds its own result
_DEFAULT_NAMESPACE = "functions"
_CALLED_IN_SCRIPT = re.compile(r"\btools\.(\w+)\s*\(")  # by the JavaScript that Codex gives its tool `exec`


def read_tools(tools: Any, path: str = "tools", namespace: Any = None) -> Iterator[Piece]:
    """A namespace is a block for itself, and one for each of its functions."""
    for piece in tool_pieces(tools, path):
        kind = dig(piece.value, "type")
        if kind == "namespace":
            functions = piece.value.pop("tools", None)
            yield piece
            inner = read_tools(functions, f"{piece.where}.tools", piece.name)
            yield from (replace(function, aside=function.aside or piece.aside) for function in inner)
        else:
            yield replace(piece, name=f"mcp__{piece.name}" if kind == "mcp" else qualified(namespace, piece.name))


def qualified(namespace: Any, name: str) -> str:
    """A tool on an MCP server is `mcp__server__tool`, whichever way it is called."""
    if not word(namespace) or namespace == _DEFAULT_NAMESPACE:
        return name
    return f"{namespace.rstrip('_')}__{name.lstrip('_')}" if namespace.startswith("mcp__") else f"{namespace}.{name}"


def _called(call: Json) -> str:
    """A script that calls one MCP server, and nothing else, stands for that server's tool."""
    name = str(call.get("name", call.get("type")))
    tools = set(_CALLED_IN_SCRIPT.findall(word(call.get("input")) or "")) if name == "exec" else set()
    servers = {tool.rpartition("__")[0] for tool in tools}
    if len(servers) == 1 and (server := servers.pop()).startswith("mcp__"):
        return tools.pop() if len(tools) == 1 else qualified(server, name)
    return qualified(call.get("namespace"), name)


def read_message(item: Json) -> tuple[str, Iterable[Piece]]:
    value, marker = unmarked(item)
    kind = value.get("type", "message")
    if kind == "message":
        return value["role"], content_pieces(value["role"], value.get("content"))
    if kind in ("function_call", "custom_tool_call"):
        return "assistant", [replace(call_piece(value.get("call_id"), value, ""), name=_called(value))]
    if kind == "additional_tools":
        return value.get("role", "developer"), list(read_tools(value.get("tools"), ".tools"))
    if kind == "mcp_list_tools":  # a hosted server's schemas, which the client sends back
        schemas = read_tools(value.pop("tools", None), ".tools", f"mcp__{value.get('server_label')}")
        return "assistant", [Piece("tool", value, name=f"mcp__{value.get('server_label')}"), *schemas]
    if kind == "tool_search_output":
        loaded = [replace(tool, aside=False) for tool in read_tools(value.get("tools"), ".tools")]
        return "tool", [result_piece(value.get("call_id"), "", "", marker), *loaded]
    if kind.endswith("_output"):
        return "tool", [result_piece(value.get("call_id"), _output(value), "", marker)]
    if kind == "reasoning":
        return "assistant", [Piece("thinking", value.get("id") or value, size=len(as_json(value)) // 2)]
    if kind == "compaction_trigger":
        return "other", [Piece("summary_request", value)]
    if kind == "compaction":
        sealed = value["encrypted_content"]
        return "user", [Piece("summary", sealed, text="", size=len(sealed) // 2, ref=sealed)]
    if kind.endswith("_call") and any(value.get(key) for key in _HOSTED_RESULTS):
        name = hosted_name(value.get("server_label"), value.get("name") or kind.removesuffix("_call"))
        size = IMAGE_SIZE if kind == "image_generation_call" else None
        return "assistant", [Piece("hosted_result", value, size=size, name=name)]
    if kind.endswith("_call") or kind == "item_reference":
        return "assistant", [Piece("tool_call", value, name=kind, ref=value.get("call_id", ""))]
    return word(value.get("role")) or "other", [Piece("other", value)]


def _output(item: Json) -> Any:
    if "output" not in item:  # a program has `result`
        return as_json(item.get("result"))
    return [item["output"]] if isinstance(item["output"], dict) else item["output"]  # a screenshot stands alone


def _runs_on_client(call: Json) -> bool:
    if call.get("type") == "shell_call":
        return word(dig(call, "environment", "type")) != "container_reference"
    return call.get("type") in _CLIENT_CALLS or call.get("execution") == "client"


def read_ask(body: Json) -> Ask:
    conversation = word(body.get("conversation")) or word(dig(body, "conversation", "id"))
    params = spread(body, "reasoning", "text", "prompt_cache_options")
    return Ask(params, word(body.get("previous_response_id")), conversation)


def read_answer(stream: Iterable[Json]) -> Answer:
    events = list(stream)
    answer = Answer()
    response = next((event["response"] for event in reversed(events) if "response" in event), None) or events[-1]
    answer.id, answer.model = word(response.get("id")), word(response.get("model"))
    streamed = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    output = response.get("output") or streamed  # some servers leave it out of a stream's last event
    for item in output:
        kind = str(item.get("type"))
        if kind == "message" and item.get("role") != "user":
            answer.texts += [part.get("text") or "" for part in item.get("content") or ()]
        elif kind == "compaction":
            # Each event that shows the item encrypts it anew.
            forms = [item, *(event["item"] for event in events if dig(event, "item", "type") == "compaction")]
            answer.compaction, answer.summaries = "done", [form.get("encrypted_content") or "" for form in forms]
        elif _runs_on_client(item):
            answer.tool_calls[str(item.get("call_id"))] = _called(item)
            answer.arguments.append(word(item.get("arguments")) or "")
        elif kind.endswith("_call"):
            answer.summed += 1
    read_usage(response.get("usage") or {}, "input_tokens", "output_tokens", answer)
    answer.finished = bool(answer.usage) and response.get("status") not in ("in_progress", "failed", "cancelled")
    answer.truncated = dig(response, "incomplete_details", "reason") == "max_output_tokens"
    answer.retention = word(response.get("prompt_cache_retention"))
    if response.get("object") == "response.compaction" or (answer.compaction and len(output) == 1):
        answer.compaction_pass = answer.usage
    if tier := word(response.get("service_tier")):
        answer.tier = {"service_tier": tier}
    if (verdict := response.get("prompt_cache_diagnostics")) and verdict.get("type") != "cache_hit":
        answer.reason = word(verdict.get("reason") or verdict.get("type"))
        answer.missed_tokens = count(verdict.get("cache_missed_tokens"))
    return answer


DIALECT = Dialect(
    "tools",
    "instructions",
    "input",
    read_tools,
    partial(read_system, path="instructions"),
    read_message,
    read_ask,
    read_answer,
    system_in_messages=True,
)
