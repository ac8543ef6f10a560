"""A stdio MCP server that misbehaves on request. It is plain JSON-RPC, so that it starts quickly.

Run it as `mcp_server.py MODE [MARK]`. The mark only makes its processes easy to find.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

MODE = sys.argv[1] if __name__ == "__main__" else None
OPEN = {"type": "object"}
NAMES = [
    "echo",
    "write",
    "variable",
    "connect",
    "die",
    "hang",
    "flood",
    "image",
    "refuse",
    "endless",
]
ODD_TOOLS = [
    *({"name": name, "inputSchema": OPEN} for name in ("a.b", "a_b", "a/b", "größe", "x" * 99)),
    {"name": "broken", "inputSchema": {**OPEN, "properties": {"n": {"type": "whole"}}}},
    {"name": "odata", "inputSchema": {**OPEN, "properties": {"$top": {"type": "integer"}}}},
    {"name": "either", "inputSchema": {**OPEN, "oneOf": [{"properties": {"n": {"minimum": 1}}}]}},
]


def configure(folder, **servers):
    """Write `folder/mcp.toml`. A server is a mode of this script, or its own table."""
    lines = []
    for name, server in servers.items():
        table = table_for(server, folder) if isinstance(server, str) else server
        lines.append(f"[servers.{name}]")
        for key, value in table.items():
            if isinstance(value, dict):
                lines += [f"{key}.{each} = {json.dumps(text)}" for each, text in value.items()]
            else:
                lines.append(f"{key} = {json.dumps(value)}")
    folder.mkdir(exist_ok=True)
    (folder / "mcp.toml").write_text("\n".join(lines) + "\n")


def table_for(mode, mark):
    return {"transport": "stdio", "cmd": sys.executable, "args": ["-S", __file__, mode, str(mark)]}


def _text(text, **more):
    return {"content": [{"type": "text", "text": text}], **more}


def _in_workspace(path):
    return Path(os.environ["STELLA_WORKSPACE"], path)


def _leave_a_child():
    sleeper = [sys.executable, "-S", "-c", "import time; time.sleep(600)", *sys.argv[1:]]
    subprocess.Popen(sleeper, start_new_session=True)


def _call(name, given):
    if name == "write":
        _in_workspace(given["path"]).write_text(given["text"])
    elif name == "variable":
        facts = {**os.environ, "cwd": os.getcwd(), "mark": sys.argv[-1]}
        return _text(facts.get(given["name"], "unset"))
    elif name == "connect":
        with socket.socket() as client:
            return _text(
                "refused" if client.connect_ex(("127.0.0.1", given["port"])) else "reached"
            )
    elif name == "die":
        # The child keeps the pipes open.
        _leave_a_child()
        sys.exit("out of cheese")
    elif name == "hang":
        _in_workspace("hanging").touch()
        return None
    elif name == "flood":
        sys.stderr.write("noise " * (4 << 20))
    elif name == "image":
        return {"content": [{"type": "image", "mimeType": "image/png", "data": "AAAA" * 1000}]}
    elif name == "refuse":
        return _text("no such city", isError=True)
    while name == "endless":
        sys.stdout.write("x" * (1 << 20))
    return given.get("raw") or _text(f"{name} {json.dumps(given)}")


def _tools(cursor):
    tools = ODD_TOOLS if MODE == "odd" else [{"name": n, "inputSchema": OPEN} for n in NAMES]
    start = int(cursor or 0)
    more = {"nextCursor": str(start + 3)} if start + 3 < len(tools) else {}
    return {"tools": tools[start : start + 3], **more}


def _answer(method, params):
    capabilities = {"capabilities": {"tools": {}}}
    if method == "initialize" and MODE != "modern":
        info = {"name": MODE, "version": "1"}
        return {"protocolVersion": "2025-06-18", "serverInfo": info, **capabilities}
    if method == "server/discover" and MODE == "modern":
        return {"supportedVersions": ["2026-07-28"], **capabilities}
    if method == "tools/list":
        return _tools(params.get("cursor"))
    if method == "tools/call":
        return _call(params["name"], params.get("arguments", {}))
    raise LookupError(method)


def _serve():
    print("Listening on stdio, and saying so where it should not", flush=True)
    modern = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    for line in sys.stdin:
        message = json.loads(line)
        if message["method"] == "notifications/cancelled":
            _in_workspace("cancelled").touch()
        if "id" not in message:
            continue
        given = message.get("params", {}).get("arguments", {})
        if "first" in given:
            print(given["first"].replace("ID", json.dumps(message["id"])), flush=True)
        try:
            result = _answer(message["method"], message.get("params", {}))
            reply = result and {"result": {**result, **(modern if MODE == "modern" else {})}}
        except LookupError:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
        if reply:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)


if __name__ == "__main__":
    if MODE == "eager":
        Path(sys.argv[2], "started").touch()
    if MODE != "silent":
        _serve()
    if MODE in ("silent", "stubborn"):
        _leave_a_child()
        time.sleep(600)
