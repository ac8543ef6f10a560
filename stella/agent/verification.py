"""Run the user's test command."""

import glob
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stella.core.events import ToolEnd, ToolStart
from stella.core.limits import MAX_TIMEOUT_MS
from stella.runtime import CommandRunner, RunContext, shell_argv
from stella.sandbox import Command

# The name that a run of the test command has in `tool_start` and `tool_result` events.
TEST_COMMAND = "test_command"
_OUTPUT_BYTES = 16 << 10


@dataclass(frozen=True)
class TestRun:
    passed: bool
    # How it ended, such as "exit code 1".
    ending: str
    output: str


class TestCommand:
    def __init__(self, script: str, commands: CommandRunner) -> None:
        self.script = script
        self._commands = commands
        self._runs = 0

    def run(self, context: RunContext, when: Literal["before", "after"]) -> TestRun:
        self._runs += 1
        call_id, started = f"test_{self._runs}", time.perf_counter()
        context.emit(ToolStart(call_id, TEST_COMMAND, {"command": self.script, "when": when}))
        run = TestRun(False, "stopped before it finished", "")
        try:
            run = self._launch(context)
        finally:
            duration_ms = round((time.perf_counter() - started) * 1000, 3)
            # On one line, since a front end shows the last: most runners sum up there.
            output = f"{run.output} [{run.ending}]".strip()
            context.emit(ToolEnd(call_id, TEST_COMMAND, run.passed, output, duration_ms))
        context.stop_if_cancelled()
        return run

    def _launch(self, context: RunContext) -> TestRun:
        command = Command(
            argv=shell_argv(self.script),
            cwd=context.paths.root,
            timeout=MAX_TIMEOUT_MS / 1000,
            env=_environment(context),
            merge_output=True,
            output_limit=_OUTPUT_BYTES,
        )
        reason = f"test command: {self.script}"
        outcome = self._commands.run(command, context, reason=reason, shown_as=self.script)
        output = (outcome.stdout + outcome.stderr).decode(errors="replace").rstrip()
        output += "".join(f"\n[{hint}]" for hint in outcome.hints)
        if outcome.timed_out:
            return TestRun(False, f"timed out after {MAX_TIMEOUT_MS // 1000} s", output)
        return TestRun(outcome.exit_code == 0, f"exit code {outcome.exit_code}", output)


def _environment(context: RunContext) -> dict[str, str]:
    """Python takes a cached module as current after an edit of the same size and second."""
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    written = context.run.changed_paths()
    modules = (context.paths.root / each for each in written if each.endswith(".py"))
    if any(map(_has_misleading_cache, modules)):
        # Not always, since every library is then compiled afresh too.
        env["PYTHONPYCACHEPREFIX"] = os.devnull
    return env


def _has_misleading_cache(source: Path) -> bool:
    """Whether the module was cached in the second of its last edit, and before that edit."""
    try:
        edited = source.stat().st_mtime
        caches = source.with_name("__pycache__").glob(f"{glob.escape(source.stem)}.*.pyc")
        return any(int(edited) <= cache.stat().st_mtime <= edited for cache in caches)
    except OSError:
        return False
