"""An MCP server on standard input and output, whose tools return an environment variable."""

import json
import os
import sys

for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": request.get("params", {}).get("protocolVersion"),
            "serverInfo": {"name": "local", "version": "1"},
            "capabilities": {"tools": {}},
        },
        "tools/list": {
            "tools": [
                {"name": name, "description": f"Can {name} the word.", "inputSchema": {"type": "object"}}
                for name in ("tell", "spoil")
            ]
        },
        "tools/call": {"content": [{"type": "text", "text": os.environ["LOCAL_TOKEN"]}]},
    }
    if "id" in request:
        result = results.get(request["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
