"""What a session with no model loads."""

import subprocess
import sys

PROGRAM = """
import sys, stella
with stella.Session(sys.argv[1]) as session:
    assert session.call("bash", {"command": "true"}).ok
print(*sys.modules)
"""


def test_a_tool_call_loads_no_provider_no_loop_and_no_sdk(root):
    argv = [sys.executable, "-c", PROGRAM, root]
    loaded = set(subprocess.run(argv, capture_output=True, text=True, check=True).stdout.split())

    assert "stella.agent.skills" in loaded
    ours = {"stella.providers", "stella.agent.turn", "stella.mcp.connection"}
    assert not loaded & {*ours, "anthropic", "openai", "mcp", "yaml", "tomlkit"}
