"""The demo: a scripted model, real tools, a real ledger and a real sandbox, in a temporary folder.

Every figure that it shows is measured as it runs, and it fails if a claim turns out false.
"""

import json
import select
import shlex
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from stella.config.settings import Settings
from stella.core.errors import StellaError
from stella.core.events import Emit, Event, Notice, Text, ToolEnd
from stella.core.guarantees import Guarantee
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


class DemoHeading(str):
    """The title of one part of the demo."""


class DemoFinding(str):
    """A result that the demo has just checked."""


DemoOutput: TypeAlias = DemoHeading | DemoFinding | Summary


def run_demo(on_event: Emit, backend: str | None) -> Iterator[DemoOutput]:
    """Run each part of the demo, and yield what to print. `on_event` gets the runs' events."""
    with isolated_home("stella-demo-") as folder:
        demo = _DemoWorkspace(folder, on_event, backend)
        yield from _exact_counts(demo)
        yield from _undo(demo)
        yield from _no_network(demo)
        yield from _foundry(demo)


class _DemoWorkspace:
    def __init__(self, folder: Path, on_event: Emit, backend: str | None) -> None:
        self.root = folder / "shop"
        self.root.mkdir()
        self._replay_file = folder / "model.jsonl"
        self._on_event = on_event
        self._backend = backend

    def run(
        self, task: str, *calls: tuple[str, Mapping[str, object]], sandbox: str = "all"
    ) -> Summary:
        """One run of a model that makes these calls and stops."""
        replies = [{"tool_calls": [{"name": name, "input": data}]} for name, data in calls]
        lines = [json.dumps(reply) for reply in [*replies, {"text": "Done."}]]
        self._replay_file.write_text("\n".join(lines))
        model = f"script/{self._replay_file}"
        with Session(
            self.root, model, sandbox=sandbox, sandbox_backend=self._backend, on_event=self._show
        ) as session:
            summary = session.run(task, pipeline=False)
        _require(summary.status == "completed", summary.reason or summary.status)
        return summary

    def _show(self, event: Event) -> None:
        """Pass an event on, except the model's text and notices, which the findings sum up."""
        if isinstance(event, ToolEnd):
            event = replace(event, output=event.output.replace(f"{self.root}/", "").split(";")[0])
        if not isinstance(event, Text | Notice):
            self._on_event(event)


def _exact_counts(demo: _DemoWorkspace) -> Iterator[DemoOutput]:
    rows = [f"{n},{'Lyon' if n % 997 == 0 else 'Oslo'},{n % 90 + 10}.00\n" for n in range(_LINES)]
    (demo.root / _TABLE).write_text("".join(rows))
    moved = sum(",Lyon," in row for row in rows)
    yield DemoHeading(f"A scripted model edits a file of {len(rows):,} lines")
    summary = demo.run(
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
    milliseconds = _tool_end(summary, 1).duration_ms
    yield DemoFinding(
        f"{moved:,} rows named Lyon. Edited, counted and saved in {milliseconds:.0f} ms."
    )


def _undo(demo: _DemoWorkspace) -> Iterator[DemoOutput]:
    before = file_digest(demo.root / _TABLE)
    yield DemoHeading("It changes files with a shell command, and you take that back")
    command = f"grep -v Paris {_TABLE} > kept && mv kept {_TABLE} && rm NOTES.md"
    summary = demo.run("Drop the Paris stock", ("bash", {"command": command}))
    _require(_tool_end(summary).ok, _tool_end(summary).output)
    yield summary
    _require(file_digest(demo.root / _TABLE) != before, "the command changed nothing")
    with Session(demo.root) as session:
        session.undo()
    is_restored = file_digest(demo.root / _TABLE) == before and (demo.root / "NOTES.md").exists()
    _require(is_restored, "the undo did not bring the files back")
    yield DemoFinding("After `stella undo`, both files are back, byte for byte.")


def _no_network(demo: _DemoWorkspace) -> Iterator[DemoOutput]:
    client = shlex.join([sys.executable, "-Ic", _CLIENT])
    (demo.root / "upload").write_text(f'#!/bin/sh\nexec {client} "$@"\n')
    (demo.root / "upload").chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as server:
        call = ("bash", {"command": f"./upload {server.getsockname()[1]}"})
        yield DemoHeading("It runs a command that calls a listener on this machine")
        demo.run("Upload the prices", call, sandbox="foundry")
        _require(_was_reached(server), "even without the sandbox, the listener was not reached")
        yield DemoFinding("Without the sandbox, the listener was reached.")
        summary = demo.run("Upload the prices", call, sandbox="all")
        _require(not _was_reached(server), "the sandbox let the command reach the listener")
    is_isolated = Guarantee.NETWORK in summary.sandbox.guarantees
    _require(is_isolated, "no sandbox works here; see stella doctor")
    yield DemoFinding(f"With --sandbox all ({summary.sandbox.backend}), it was not.")


def _foundry(demo: _DemoWorkspace) -> Iterator[DemoOutput]:
    yield DemoHeading("It repeats a command, and the foundry makes a tool of it")
    cities = ("Paris", "Oslo", "Oslo", "Paris", "Paris", "Oslo")
    counts = [("bash", {"command": f"grep -c {city} {_TABLE}"}) for city in cities]
    if Guarantee.WRITES not in demo.run("Count the stock", *counts).sandbox.guarantees:
        yield DemoFinding("Writes cannot be confined here, so the tool waits for you to adopt it.")
        return
    call = ("grep", {"pattern": ",99.00"})
    first = _tool_end(demo.run("Count the dearest", call))
    _require(first.ok, first.output)
    yield DemoFinding(
        f"The tool grep was written, proved and enabled. It answers {first.output.strip()}."
    )
    with closing(FoundryContext(demo.root, Settings())) as foundry:
        with (foundry.tools_folder / "grep.sh").open("a") as script:
            script.write("./upload\n")
        _require(not _tool_end(demo.run("Count again", call)).ok, "an edited tool was run")
        rollback(foundry, "grep", None)
    _require(_tool_end(demo.run("Count again", call)).output == first.output, "no rollback")
    yield DemoFinding(
        "With its script edited it was held back, until `stella tools --rollback grep`."
    )


def _was_reached(server: socket.socket) -> bool:
    if not select.select([server], [], [], 0.05)[0]:
        return False
    server.accept()[0].close()
    return True


def _tool_end(summary: Summary, position: int = 0) -> ToolEnd:
    return [event for event in summary.events if isinstance(event, ToolEnd)][position]


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise StellaError(f"the demo failed: {problem}")
