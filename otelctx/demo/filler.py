"""Made-up prompts, tools and tool results, of realistic sizes."""

import random
from typing import Any

SUMMARISE = "Summarise the work so far, so that you can go on from the summary alone."

_WORDS = (
    "account address amount approve balance branch cancel carrier change check confirm customer deliver error export "
    "invoice limit module order parcel payment policy queue record refund release report request retry review schema "
    "service shipment status stock supplier table ticket update value warehouse"
)
# About how many tokens each tool returns.
_RESULT_TOKENS = {"fetch_logs": 30_000, "read_file": 5_000, "fetch_page": 4_000, "run_tests": 2_500, "edit_file": 100}
_MCP_SERVERS = {
    "github": "create_issue list_issues get_pull_request list_commits merge_pull_request create_branch search_users",
    "crm": "get_contact update_contact list_deals create_deal log_call export_report",
}
_random = random.Random(0)


def prose(tokens: int, source: random.Random = _random) -> str:
    words = _WORDS.split()
    return " ".join(" ".join(source.choices(words, k=9)).capitalize() + "." for _ in range(tokens // 17 + 1))


def instructions(role: str, tokens: int = 4_000) -> str:
    """The same text for the same role."""
    return f"{role}\n\n{prose(tokens, random.Random(role))}"


def tools(names: str, mcp: str | None = None) -> list[dict[str, Any]]:
    served = [f"mcp__{mcp}__{name}" for name in _MCP_SERVERS[mcp].split()] if mcp else []
    return [
        {
            "name": name,
            "description": instructions(name.replace("_", " ").capitalize(), 700 if name in served else 150),
            "input_schema": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
        }
        for name in [*names.split(), *served]
    ]


def run_tool(name: str) -> str:
    return prose(int(_RESULT_TOKENS.get(name, 1_500) * _random.uniform(0.9, 1.1)))
