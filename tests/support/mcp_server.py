"""An MCP server on standard input and output, with long schemas and one tool whose result is long too."""

import json
import sys

TOOLS = [
    {
        "name": f"query_{number}",
        "description": f"Query table {number} of the garden's records, by bed, plant and date. " * 20,
        "inputSchema": {"type": "object", "properties": {"bed": {"type": "string"}}},
        "annotations": {"readOnlyHint": True},
    }
    for number in range(12)
]
COMMAND = [sys.executable, __file__]

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        version = request.get("params", {}).get("protocolVersion")
        about = {"name": "db", "version": "1"}
        results = {
            "initialize": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about},
            "tools/list": {"tools": TOOLS},
            "tools/call": {"content": [{"type": "text", "text": "Bed 4 has leeks, sown in March.\n" * 600}]},
        }
        if "id" in request:
            found = results.get(request["method"])
            answer = {"result": found} if found else {"error": {"code": -32601, "message": "No such method"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
