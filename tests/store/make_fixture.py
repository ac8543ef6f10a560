"""Make the fixture of the present store format, by using Stella until every table is filled.

Run it once for each new format, on Linux: `python tests/store/make_fixture.py`. The fixture of a
released format is never made again, since it stands for the stores that users have.
"""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import stella
from stella.cli import main
from stella.frontends.hooks.agents import AGENTS
from stella.frontends.hooks.handler import HookHandler
from stella.frontends.hooks.options import HookOptions
from stella.store.store import FORMAT

COMMAND = Path(sys.executable).with_name("stella")
FILES = {
    ".gitignore": "*.log\n",
    "app.txt": "one\ntwo\n",
    # Just too large for one chunk.
    "large.txt": ("." * 1023 + "\n") * 257,
    "stray.log": "moved in\n",
    "box/kept.log": "moved with its folder\n",
    os.fsdecode(b"caf\xe9"): "a name that is not UTF-8\n",
}
CALLS = [
    ("read_file", {"path": r"caf\xe9"}),
    (
        "edit_file",
        {"path": "app.txt", "old_string": "two", "new_string": "2\n3", "reason": "count"},
    ),
    ("delete_file", {"path": "large.txt"}),
    ("write_file", {"path": "notes/new.txt", "content": "größe\n"}),
    ("bash", {"command": "mv *.log stray.txt"}),
    ("bash", {"command": "mv box crate; mkfifo pipe; truncate -s 65G huge"}),
    ("bash", {"command": "mv crate box; rm pipe huge"}),
    *[("bash", {"command": f"wc -l {name}"}) for name in ("app.txt", "stray.txt") * 3],
]


def run(*arguments):
    subprocess.run([COMMAND, *arguments], stdin=subprocess.DEVNULL, check=True)


def die_after_the_next_rename():
    rename = os.replace

    def rename_and_die(*given, **named):
        rename(*given, **named)
        os.kill(os.getpid(), signal.SIGKILL)

    os.replace = rename_and_die


def in_child(action):
    if (child := os.fork()) == 0:
        action()
        os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


def die_in_an_undo():
    die_after_the_next_rename()
    main(["undo", "--yes"])


def die_in_an_undo_and_a_write():
    """The session opens first, or opening it would finish the undo."""
    session = stella.Session()
    for _ in range(45):
        session.call("read_file", {"path": "app.txt"})
    session.call("bash", {"command": "true"})
    run("--watch", "*.log", "exec", "--", "true")
    in_child(die_in_an_undo)
    die_after_the_next_rename()
    session.call("write_file", {"path": "late.txt", "content": "late\n"})


def take_another_agents_turn():
    """Its call never reports its end."""

    def send(name, **keys):
        event = json.dumps({"hook_event_name": name, "session_id": "one", **keys})
        HookHandler(AGENTS["claude"], HookOptions("stella", {})).handle(event)

    send("UserPromptSubmit", prompt="write a scratch file")
    send("PreToolUse", tool_name="Write", tool_input={"file_path": "scratch"}, tool_use_id="1")
    Path("scratch").write_text("undone")
    send("Stop")


def use_stella():
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    replies = [{"tool_calls": [{"name": name, "input": given}]} for name, given in CALLS]
    Path("../model.jsonl").write_text("\n".join(map(json.dumps, [*replies, {"text": "Counted."}])))
    run("run", "--no-pipeline", "--model", "script/../model.jsonl", "count the lines")
    os.remove(b"caf\xe9")
    run("call", "wc", '{"path": "app.txt"}')
    with socket.create_server(("127.0.0.1", 0)) as listener:
        addresses = f"127.0.0.1/{listener.getsockname()[1]} example.com/80"
        connect = f"for to in {addresses}; do (: > /dev/tcp/$to); done; echo 1 | tee a > b"
        run("--sandbox-backend", "seccomp", "exec", "--", "bash", "-c", connect)
    take_another_agents_turn()
    run("undo", "--yes")
    run("exec", "--", "sh", "-c", "echo 2 | tee a > b")
    in_child(die_in_an_undo_and_a_write)


def save(fixture):
    with closing(sqlite3.connect(".stella/store.db")) as database:
        pragmas = [
            f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("auto_vacuum", "application_id", "user_version", "journal_mode")
        ]
        dump = "\n".join([*pragmas, *database.iterdump()]) + "\n"
    assert os.getcwd() not in dump
    shutil.copytree(".", fixture / "tree", ignore=shutil.ignore_patterns(".stella"))
    # Stella makes these again, and its .gitignore would hide the fixture from git.
    remade = shutil.ignore_patterns("store.db*", "*.lock", "reserve", ".gitignore")
    shutil.copytree(".stella", fixture / "state", ignore=remade)
    (fixture / "store.sql").write_text(dump)


if __name__ == "__main__":
    fixture = Path(__file__).resolve().with_name(f"format{FORMAT}")
    fixture.mkdir()
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STELLA_HOME"] = f"{folder}/home"
        os.environ["STELLA_WORKSPACE"] = f"{folder}/workspace"
        os.mkdir(f"{folder}/workspace")
        os.chdir(f"{folder}/workspace")
        use_stella()
        save(fixture)
