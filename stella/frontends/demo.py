"""The tour: a scripted model, real tools, a real ledger and a real sandbox, in a temporary folder.

Every figure that it shows is measured as it runs, and it fails if a promise does not hold.
"""

import json
import select
import shlex
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from stella.config.settings import Settings
from stella.core.errors import StellaError
from stella.core.events import Emit, Event, Notice, Text, ToolEnd
from stella.core.report import Summary
from stella.diff import file_digest
from stella.foundry.context import FoundryContext
from stella.foundry.lifecycle import rollback
from stella.frontends.isolated_home import isolated_home
from stella.session import Session

_LINES = 1_000_000
_TABLE = "prices.csv"
_CLIENT = """\
import socket, sys
try:
    socket.create_connection(("127.0.0.1", int(sys.argv[1])), timeout=5)
except OSError as error:
    sys.exit(f"could not connect: {error}")
"""


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Finding:
    text: str


Scene: TypeAlias = Heading | Finding | Summary


def tour(listener: Emit, backend: str | None) -> Iterator[Scene]:
    """The story, scene by scene. `listener` gets the runs' events in between."""
    with isolated_home("stella-demo-") as folder:
        stage = _Stage(folder, listener, backend)
        yield from _exact_counts(stage)
        yield from _undo(stage)
        yield from _no_network(stage)
        yield from _foundry(stage)


class _Stage:
    def __init__(self, folder: Path, listener: Emit, backend: str | None) -> None:
        self.root = folder / "shop"
        self.root.mkdir()
        self._script = folder / "model.jsonl"
        self._listener = listener
        self._backend = backend

    def run(
        self, task: str, *calls: tuple[str, Mapping[str, object]], sandbox: str = "all"
    ) -> Summary:
        """One run of a model that makes these calls and stops."""
        replies = [{"tool_calls": [{"name": name, "input": given}]} for name, given in calls]
        lines = [json.dumps(reply) for reply in [*replies, {"text": "Done."}]]
        self._script.write_text("\n".join(lines))
        model = f"script/{self._script}"
        with Session(
            self.root, model, sandbox=sandbox, sandbox_backend=self._backend, on_event=self._show
        ) as session:
            summary = session.run(task, pipeline=False)
        _require(summary.status == "completed", summary.reason or summary.status)
        return summary

    def _show(self, event: Event) -> None:
        """The findings say what the script's words and the notices would, in fewer lines."""
        if isinstance(event, ToolEnd):
            event = replace(event, output=event.output.replace(f"{self.root}/", "").split(";")[0])
        if not isinstance(event, Text | Notice):
            self._listener(event)


def _exact_counts(stage: _Stage) -> Iterator[Scene]:
    rows = [f"{n},{'Lyon' if n % 997 == 0 else 'Oslo'},{n % 90 + 10}.00\n" for n in range(_LINES)]
    (stage.root / _TABLE).write_text("".join(rows))
    moved = sum(",Lyon," in row for row in rows)
    yield Heading(f"A scripted model edits a file of {len(rows):,} lines")
    summary = stage.run(
        "Move the Lyon stock to Paris, and note it",
        ("read_file", {"path": _TABLE, "limit": 5, "reason": "see the columns"}),
        (
            "edit_file",
            {"path": _TABLE, "old_string": ",Lyon,", "new_string": ",Paris,", "replace_all": True},
        ),
        ("write_file", {"path": "NOTES.md", "content": "# Notes\n\nLyon moved to Paris.\n"}),
    )
    yield summary
    counted = [(record.lines_added, record.lines_removed) for record in summary.files_touched]
    _require(counted[:1] == [(moved, moved)], f"{moved} rows moved, but the ledger has {counted}")
    milliseconds = _result(summary, 1).duration_ms
    yield Finding(f"{moved:,} rows named Lyon. Edited, counted and saved in {milliseconds:.0f} ms.")


def _undo(stage: _Stage) -> Iterator[Scene]:
    before = file_digest(stage.root / _TABLE)
    yield Heading("It changes files with a shell command, and you take that back")
    command = f"grep -v Paris {_TABLE} > kept && mv kept {_TABLE} && rm NOTES.md"
    summary = stage.run("Drop the Paris stock", ("bash", {"command": command}))
    _require(_result(summary).ok, _result(summary).output)
    yield summary
    _require(file_digest(stage.root / _TABLE) != before, "the command changed nothing")
    with Session(stage.root) as session:
        session.undo()
    is_back = file_digest(stage.root / _TABLE) == before and (stage.root / "NOTES.md").exists()
    _require(is_back, "the undo did not bring the files back")
    yield Finding("After `stella undo`, both files are back, byte for byte.")


def _no_network(stage: _Stage) -> Iterator[Scene]:
    (stage.root / "upload").write_text(f'#!/bin/sh\nexec {_python(_CLIENT)} "$@"\n')
    (stage.root / "upload").chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as server:
        call = ("bash", {"command": f"./upload {server.getsockname()[1]}"})
        yield Heading("It runs a command that calls a listener on this machine")
        stage.run("Upload the prices", call, sandbox="foundry")
        _require(_was_reached(server), "even without the sandbox, the listener was not reached")
        yield Finding("Without the sandbox, the listener was reached.")
        summary = stage.run("Upload the prices", call, sandbox="all")
        _require(not _was_reached(server), "the sandbox let the command reach the listener")
    _require("network" in summary.sandbox.guarantees, "no sandbox works here; see stella doctor")
    yield Finding(f"With --sandbox all ({summary.sandbox.backend}), it was not.")


def _foundry(stage: _Stage) -> Iterator[Scene]:
    yield Heading("It repeats a command, and the foundry makes a tool of it")
    cities = ("Paris", "Oslo", "Oslo", "Paris", "Paris", "Oslo")
    counts = [("bash", {"command": f"grep -c {city} {_TABLE}"}) for city in cities]
    if "writes" not in stage.run("Count the stock", *counts).sandbox.guarantees:
        yield Finding("Writes cannot be confined here, so the tool waits for you to adopt it.")
        return
    call = ("grep", {"pattern": ",99.00"})
    first = _result(stage.run("Count the dearest", call))
    _require(first.ok, first.output)
    yield Finding(
        f"The tool grep was written, proved and enabled. It answers {first.output.strip()}."
    )
    with closing(FoundryContext(stage.root, Settings())) as workshop:
        with (workshop.tools_folder / "grep.sh").open("a") as script:
            script.write("./upload\n")
        _require(not _result(stage.run("Count again", call)).ok, "an edited tool was run")
        rollback(workshop, "grep", None)
    _require(_result(stage.run("Count again", call)).output == first.output, "no rollback")
    yield Finding("With its script edited it was held back, until `stella tools --rollback grep`.")


def _python(program: str) -> str:
    return shlex.join([sys.executable, "-Ic", program])


def _was_reached(server: socket.socket) -> bool:
    if not select.select([server], [], [], 0.05)[0]:
        return False
    server.accept()[0].close()
    return True


def _result(summary: Summary, position: int = 0) -> ToolEnd:
    return [event for event in summary.events if isinstance(event, ToolEnd)][position]


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise StellaError(f"the demo failed: {otherwise}")
