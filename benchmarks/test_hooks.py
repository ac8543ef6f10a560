"""What the hooks add to one tool call of another agent, in a large tree, beside a bare spawn."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import pytest

from stella.frontends import daemon

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs the daemon")

STELLA = str(Path(sys.executable).with_name("stella"))
FILES, CALLS, WARM_UPS, LIMIT = 100_000, 200, 10, 10
# A model takes far longer than this between two calls.
PAUSE_S = 0.02
SMALL = "package0/module0/file0.py"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree").resolve()
    subprocess.run(["git", "init", "-q", root], check=True)
    for number in range(FILES):
        path = root / f"package{number // 2000}/module{number // 50}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value_{number} = {number}\n" * 40)
    with open(root / "large.bin", "wb") as large:
        large.writelines(os.urandom(1_000_000) for _ in range(1000))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        for name in ("STELLA_HOME", "CLAUDE_CONFIG_DIR", "CLAUDE_PROJECT_DIR"):
            patch.delenv(name, raising=False)
        patch.chdir(root)
        yield root
        daemon.stop(root)


def timed(argv, text=""):
    """Its milliseconds, and its output."""
    time.sleep(PAUSE_S)
    start = time.perf_counter()
    done = subprocess.run(argv, input=text.encode(), capture_output=True, check=True)
    return (time.perf_counter() - start) * 1000, done.stdout


def hook_lines(*flags):
    printed = subprocess.check_output([STELLA, "hooks", "print", "claude", *flags])
    return {name: x[0]["hooks"][0]["command"] for name, x in json.loads(printed)["hooks"].items()}


@pytest.mark.parametrize("how", ["as installed", "with no shell", "--sandbox all"])
@pytest.mark.parametrize("tool", ["Edit", "Bash"])
def test_the_hooks_add_at_most_ten_bare_spawns(root, tmp_path, report, tool, how):
    bare = tmp_path / "bare"
    bare.write_text("#!/bin/sh\necho hello\n")
    bare.chmod(0o755)
    lines = hook_lines(*(how.split() if how == "--sandbox all" else ()))

    def send(name, **keys):
        event = json.dumps({"hook_event_name": name, "session_id": "s", "cwd": str(root), **keys})
        direct = shlex.split(lines[name].partition(" || ")[0])
        taken, reply = timed(direct if how == "with no shell" else ["sh", "-c", lines[name]], event)
        return taken, json.loads(reply)

    send("UserPromptSubmit", prompt="work")
    os.sync()
    spawns, hooks = [], []
    for number in range(WARM_UPS + CALLS):
        script = f"echo {tool} {number} > {SMALL}"
        given = {"command": script} if tool == "Bash" else {"file_path": f"{root}/{SMALL}"}
        call = {"tool_name": tool, "tool_use_id": str(number)}
        added, reply = send("PreToolUse", **call, tool_input=given)
        own, _ = timed(["bash", "-c", "true" if reply else script])
        if reply:
            given = reply["hookSpecificOutput"]["updatedInput"]
            added += timed(["bash", "-c", given["command"]])[0] - own
        hooks.append(added + send("PostToolUse", **call, tool_input=given)[0])
        spawns.append(timed([bare])[0])
    send("Stop")

    files = json.loads(subprocess.check_output([STELLA, "files", "--output-format", "json"]))
    [record] = files["shell_changes" if tool == "Bash" else "files_touched"]
    assert len(record["events"]) == WARM_UPS + CALLS
    spawn, added = median(spawns[WARM_UPS:]), median(hooks[WARM_UPS:])
    times = {"bare spawn ms": f"{spawn:.2f}", "hooks ms": f"{added:.2f}"}
    row = {"tool": tool, "hooks": how, **times, "bare spawns": f"{added / spawn:.1f}"}
    report("What the hooks add to a tool call, in 100,000 files and a 1 GB file", row)
    assert how == "--sandbox all" or added <= LIMIT * spawn
