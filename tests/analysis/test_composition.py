"""Whose tokens are whose: a tool's results are its own, whoever ran it and whatever they hold."""

import pytest

from otelctx.analysis.window.composition import history_sizes
from otelctx.providers.dialect import IMAGE_SIZE
from tests.support.exchanges import GEMINI, HELLO, MESSAGES, RESPONSES, read

TEXT = "x" * 9000
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def claude(*content, after=HELLO):
    return MESSAGES, {"messages": [*HELLO, {"role": "assistant", "content": content}, *after]}


def gpt(item):
    return RESPONSES, {"input": [*HELLO, item, *HELLO]}


REQUESTS = {
    "web_search": claude(
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [{"encrypted_content": TEXT}]},
    ),
    "mcp__wiki__ask": claude(
        {"type": "mcp_tool_use", "id": "m1", "name": "ask", "server_name": "wiki", "input": {}},
        {"type": "mcp_tool_result", "tool_use_id": "m1", "content": TEXT},
    ),
    "screenshot": claude(
        {"type": "tool_use", "id": "t1", "name": "screenshot", "input": {}},
        after=[{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": [PICTURE]}]}],
    ),
    "mcp__docs__find": gpt({"type": "mcp_call", "server_label": "docs", "name": "find", "output": TEXT}),
    "file_search": gpt({"type": "file_search_call", "results": [{"text": TEXT}]}),
    "code_execution": (GEMINI, {"contents": [{"role": "model", "parts": [{"codeExecutionResult": {"output": TEXT}}]}]}),
}


def sizes(url, request):
    return history_sizes(read(url, {"model": "any"} | request, {}).prompt.messages, (), {})


@pytest.mark.parametrize("tool", REQUESTS)
def test_a_result_is_counted_under_its_tool(tool):
    found = sizes(*REQUESTS[tool])
    assert found.pop(f"tool_result:{tool}") >= IMAGE_SIZE > 10 * sum(found.values())


def test_a_users_image_is_no_result():
    assert sizes(MESSAGES, {"messages": [{"role": "user", "content": [PICTURE]}]}) == {"images": IMAGE_SIZE}
