"""An MCP server over HTTP. Its tool `shout` upper-cases text, and `shred` exists to be disabled."""

import json
from contextlib import AbstractContextManager

from harness import Json
from harness.mock_server import MockServer, Request, Response, run_mock_server

TOKEN = "dummy-mcp-token-90b3d1e2"
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = [{"name": name, "description": f"Can {name} a text.", "inputSchema": SCHEMA} for name in ("shout", "shred")]


def handle_method(method: str, params: Json) -> Json:
    match method:
        case "initialize":
            server_info = {"serverInfo": {"name": "demo", "version": "1"}, "capabilities": {"tools": {}}}
            return {"result": {"protocolVersion": params["protocolVersion"], **server_info}}
        case "tools/list":
            return {"result": {"tools": TOOLS}}
        case "tools/call":
            return {"result": {"content": [{"type": "text", "text": params["arguments"]["text"].upper()}]}}
        case _:
            return {"error": {"code": -32601, "message": "no such method"}}


def respond(request: Request) -> Response:
    if request.headers["Authorization"] != f"Bearer {TOKEN}":
        return Response(status=401)
    if request.body is None:
        return Response(status=405)
    if "id" not in request.body:
        return Response("", status=202)
    reply = handle_method(request.body["method"], request.body.get("params", {}))
    return Response(json.dumps({"jsonrpc": "2.0", "id": request.body["id"], **reply}))


def run_mcp_server() -> AbstractContextManager[MockServer]:
    return run_mock_server(respond)
