"""One confined command as a run of its own, with no session, toolbox or model around it."""

import shlex
import threading
from contextlib import closing

from stella.config.settings import Settings
from stella.core.errors import StellaError, as_interrupted
from stella.core.events import Emit, Event, Notice
from stella.core.frozen import frozen
from stella.core.report import Denial, FileRecord, Violation, records_of
from stella.ledger import Ledger
from stella.policy import PathPolicy
from stella.sandbox import Command
from stella.tools.command import Commands
from stella.tools.tool import Context

_TIMED_OUT = 124


@frozen
class Execution:
    run_id: int
    exit_code: int
    timed_out: bool
    duration_ms: float
    backend: str
    guarantees: tuple[str, ...]
    denials: tuple[Denial, ...]
    violations: tuple[Violation, ...]
    shell_changes: tuple[FileRecord, ...]


def execute(paths: PathPolicy, settings: Settings, command: Command, emit: Emit) -> Execution:
    events: list[Event] = []

    def record(event: Event) -> None:
        events.append(event)
        emit(event)

    with (
        closing(Ledger(paths, record, settings.ledger, has_one_command=True)) as ledger,
        closing(Commands(paths, settings.sandbox)) as commands,
    ):
        run = ledger.start_run("exec", shlex.join(command.argv))
        context = Context(paths, run, record, lambda _: True, threading.Event())
        try:
            outcome = commands.run(command, context, confined=True)
        except StellaError as error:
            ledger.end_run(run, "error", str(error))
            raise
        except KeyboardInterrupt as stop:
            for violation in commands.take_account(run)[1]:
                emit(Notice(f"{violation.rule} violation: {violation.detail}"))
            ledger.end_run(run, "aborted", str(as_interrupted(stop)))
            raise
        _, violations = commands.take_account(run)
        code = _TIMED_OUT if outcome.timed_out else outcome.exit_code or int(bool(violations))
        ledger.end_run(run, "error" if code else "completed", f"exit code {code}" if code else None)
    for hint in outcome.hints:
        emit(Notice(hint))
    return Execution(
        run.id,
        code,
        outcome.timed_out,
        round(outcome.duration * 1000, 3),
        outcome.backend,
        outcome.guarantees,
        outcome.denials,
        violations,
        records_of(events, "shell"),
    )
