"""The demo: a scripted model, real tools, a real ledger and a real sandbox, in a temporary folder.

Every figure that it shows is measured as it runs, and it fails if a claim turns out false.
"""

import json
import re
import select
import shlex
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from stella.config.settings import SandboxSettings, Settings
from stella.core.errors import StellaError
from stella.core.events import Emit, Event, Notice, Text, ToolEnd
from stella.core.guarantees import Guarantee
from stella.core.report import Summary
from stella.diff import file_digest
from stella.foundry.context import FoundryContext
from stella.foundry.lifecycle import rollback
from stella.frontends.isolated_home import isolated_home
from stella.sandbox.diagnostics import diagnose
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
_SELF_TEST = """\
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname(), timeout=5).sendall(b"served")
print(server.accept()[0].recv(6).decode())
"""
_LOOKUP = """\
import socket, sys
try:
    socket.getaddrinfo(sys.argv[1], 443)
except OSError as error:
    sys.exit(f"could not look it up: {error}")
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
        yield from _allowlist(demo)


class _DemoWorkspace:
    def __init__(self, folder: Path, on_event: Emit, backend: str | None) -> None:
        self.root = folder / "shop"
        self.root.mkdir()
        self._replay_file = folder / "model.jsonl"
        self._on_event = on_event
        self._backend = backend

    def run(
        self,
        task: str,
        *calls: tuple[str, Mapping[str, object]],
        sandbox: str = "all",
        allow_host: tuple[str, ...] = (),
    ) -> Summary:
        """One run of a model that makes these calls and stops."""
        replies = [{"tool_calls": [{"name": name, "input": data}]} for name, data in calls]
        lines = [json.dumps(reply) for reply in [*replies, {"text": "Done."}]]
        self._replay_file.write_text("\n".join(lines))
        model = f"script/{self._replay_file}"
        with Session(
            self.root,
            model,
            sandbox=sandbox,
            sandbox_backend=self._backend,
            allow_host=allow_host,
            on_event=self._show,
        ) as session:
            summary = session.run(task, pipeline=False)
        _require(summary.status == "completed", summary.reason or summary.status)
        return summary

    def add_program(self, name: str, python: str) -> None:
        line = shlex.join([sys.executable, "-Ic", python])
        (self.root / name).write_text(f'#!/bin/sh\nexec {line} "$@"\n')
        (self.root / name).chmod(0o755)

    def can_enforce(self, *guarantees: Guarantee) -> bool:
        diagnosis = diagnose(self.root, SandboxSettings(backend=self._backend))
        backend = diagnosis.backends.get(diagnosis.backend or "")
        return backend is not None and set(guarantees) <= set(backend.guarantees)

    def _show(self, event: Event) -> None:
        """Pass an event on, except the model's text and notices, which the findings sum up."""
        if isinstance(event, ToolEnd):
            # Each line's advice, which follows a semicolon, is not for someone who only watches.
            output = re.sub(";.*", "", event.output.replace(f"{self.root}/", ""))
            event = replace(event, output=output)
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
    demo.add_program("upload", _CLIENT)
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


def _allowlist(demo: _DemoWorkspace) -> Iterator[DemoOutput]:
    # Elsewhere no stub answers the lookup, which could then reach a real resolver.
    if not demo.can_enforce(Guarantee.PRIVATE_LOOPBACK, Guarantee.ALLOWLIST):
        return
    yield DemoHeading("In the sandbox it serves on localhost, and reaches just the hosts you list")
    demo.add_program("selftest", _SELF_TEST)
    served = _tool_end(demo.run("Test the shop", ("bash", {"command": "./selftest"})))
    _require(served.output.strip() == "served", served.output)
    yield DemoFinding("The command reached its own server.")

    with (
        socket.create_server(("127.0.0.1", 0)) as listed,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        ports = [each.getsockname()[1] for each in (listed, other)]
        host = f"localhost:{ports[0]}"
        calls = [("bash", {"command": f"./upload {port}"}) for port in ports]
        demo.run("Upload the prices twice", *calls, allow_host=(host,))
        _require(_was_reached(listed), "the allowed listener was not reached")
        _require(not _was_reached(other), "the sandbox let the command reach another listener")
    yield DemoFinding(f"With --allow-host {host}, that listener was reached, and no other.")

    name = "updates.example.com"
    demo.add_program("lookup", _LOOKUP)
    summary = demo.run("Check for updates", ("bash", {"command": f"./lookup {name}"}))
    is_named = any(each.name == name for each in summary.sandbox.denials)
    _require(is_named and name in _tool_end(summary).output, "the refused lookup was not named")
    yield DemoFinding(f"The lookup of {name} was refused, and the model was told so.")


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
