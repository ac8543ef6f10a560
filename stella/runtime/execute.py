"""`stella exec`: one confined command as a run of its own, with no session, toolbox or model."""

import shlex

from stella.core.events import Notice
from stella.core.frozen import frozen
from stella.core.report import Denial, FileRecord, Violation
from stella.runtime.lifecycle import RunResult, Runtime
from stella.sandbox import Command

# As `timeout` of GNU coreutils exits.
_TIMED_OUT = 124


@frozen
class ExecReport:
    """What `stella exec --report` writes."""

    run_id: int | None
    exit_code: int
    timed_out: bool = False
    duration_ms: float = 0
    backend: str | None = None
    guarantees: tuple[str, ...] = ()
    denials: tuple[Denial, ...] = ()
    violations: tuple[Violation, ...] = ()
    shell_changes: tuple[FileRecord, ...] = ()


def execute(runtime: Runtime, command: Command) -> ExecReport:
    runtime.commands.check_settings()
    line = shlex.join(command.argv)
    context = runtime.start_run("exec", line)
    try:
        outcome = runtime.commands.run(command, context, reason=line, always_confine=True)
    except BaseException as error:
        # There will be no report to list them.
        for violation in runtime.end_run(RunResult.of_error(error)).violations:
            runtime.emit(Notice(f"{violation.rule} violation: {violation.detail}"))
        raise
    code = _TIMED_OUT if outcome.timed_out else outcome.exit_code
    summary = runtime.end_run(RunResult("error", f"exit code {code}") if code else RunResult())
    for hint in outcome.hints:
        runtime.emit(Notice(hint))
    return ExecReport(
        run_id=summary.run_id,
        exit_code=code or int(bool(summary.violations)),
        timed_out=outcome.timed_out,
        duration_ms=round(outcome.duration * 1000, 3),
        backend=outcome.backend,
        guarantees=outcome.guarantees,
        denials=outcome.denials,
        violations=summary.violations,
        shell_changes=summary.shell_changes,
    )
