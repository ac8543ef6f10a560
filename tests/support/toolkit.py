"""Write tools, and take them through the foundry in this process."""

import sqlite3
import sys
from contextlib import closing, contextmanager

import pytest

import stella
from stella.config.loading import load_settings
from stella.foundry import lifecycle
from stella.foundry.context import FoundryContext

SCHEMA = """
[input_schema]
type = "object"
required = ["path"]
properties.path = { type = "string", examples = ["notes.txt"] }
"""
COUNT = '#!/bin/sh\nwc -l < "$STELLA_INPUT_PATH" | tr -d " "\n'
FIRST_LINE = '#!/bin/sh\nhead -n 1 < "$STELLA_INPUT_PATH"\n'
NOTES = {"path": "notes.txt"}

needs_seccomp = pytest.mark.skipif(sys.platform != "linux", reason="needs the seccomp backend")


@contextmanager
def foundry_context(root, **flags):
    with closing(FoundryContext(root, load_settings(root, flags, lambda _: None))) as foundry:
        yield foundry


def write_tool(folder, name, script, *, keys="", schema=SCHEMA):
    """A hand-written tool."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.sh"
    path.write_text(script)
    path.chmod(0o755)
    header = f'name = "{name}"\ndescription = "A tool"\ncommand = ["{path}"]\n'
    (folder / f"{name}.toml").write_text(f"{header}{keys}\n{schema}")
    return path


def propose(root, name="count", script=COUNT, *, keys="", foundry=""):
    folder = root / ".stella/tools/proposed"
    folder.mkdir(parents=True, exist_ok=True)
    (root / "notes.txt").write_text("one\ntwo\nthree\n")
    (folder / f"{name}.sh").write_text(script)
    (folder / f"{name}.toml").write_text(
        f'name = "{name}"\ndescription = "A tool"\n{keys}\n{SCHEMA}\n[foundry]\n{foundry}\n'
    )
    return folder


def adopt(root, name="count", **flags):
    with foundry_context(root, **flags) as foundry:
        return lifecycle.adopt(foundry, name)


def enable(root, name="count", **flags):
    with foundry_context(root, **flags) as foundry:
        state, _, _ = lifecycle.review(foundry, name)
        lifecycle.enable(foundry, state, by_person=True)


def disable(root, name="count"):
    with foundry_context(root) as foundry:
        lifecycle.disable(foundry, name)


def rollback(root, name="count", to=None):
    with foundry_context(root) as foundry:
        return lifecycle.rollback(foundry, name, to)


def install(root, name="count", script=COUNT, **details):
    """Propose, adopt and enable a tool, and give its script's path."""
    propose(root, name, script, **details)
    adoption = adopt(root, name)
    assert adoption.state, adoption.witness.reason
    enable(root, name)
    return root / ".stella/tools" / f"{name}.sh"


def call(root, name, arguments, **flags):
    with stella.Session(root, **flags) as session:
        return session.call(name, arguments)


def turn(root, commands, **flags):
    """Run the commands as one session's bash calls, and give the notices."""
    with stella.Session(root, **flags) as session:
        for command in commands:
            session.call("bash", {"command": command})
        return notices(session.end_turn())


def notices(summary):
    return "\n".join(event.message for event in summary.events if event.type == "notice")


def rows(root, sql):
    with closing(sqlite3.connect(root / ".stella/store.db")) as database, database:
        return database.execute(sql).fetchall()
