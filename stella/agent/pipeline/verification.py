"""Run the user's test command, and find the changed files that could have altered its result."""

import glob
import os
import re
import shlex
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, groupby, pairwise
from os.path import basename
from pathlib import Path
from typing import Literal

from stella.core.errors import ToolError
from stella.core.events import ToolEnd, ToolStart
from stella.core.limits import MAX_TIMEOUT_MS
from stella.core.log import suppress
from stella.core.text import head_and_tail, plain_output
from stella.runtime import CommandRunner, RunContext, shell_argv
from stella.sandbox import Command
from stella.store.transitions import Transition
from stella.tools import printed_by, sandbox_notes

# The name that a run of the test command has in `tool_start` and `tool_result` events.
TEST_COMMAND = "test_command"
_OUTPUT_BYTES = 16 << 10

_TEST_PATH = re.compile(
    r"""(^|/)((unit|integration)?[_-]?tests?|testing|test[_-]?(data|suite|cases)|specs?|e2e
        |__tests__|__snapshots__|__mocks__)/
    | (^|[/._-])((unit|run)?tests?|spec)[._-][^/]*$
    | (^|/)test\w*\.py$
    | (?-i:[a-z0-9](Tests?|Spec)\.\w+$|(^|/)Test[A-Z]\w*\.\w+$)""",
    re.IGNORECASE | re.VERBOSE,
)
# Even a new one of these changes how the existing tests run, or is imported in the runner's place.
_RUNNER_CONFIG = re.compile(
    r"""(conftest|noxfile|pytest|unittest|sitecustomize)\.py | \.?pytest\.(ini|toml) | tox\.ini
    | \.mocharc.* | (jest|vitest|playwright)\.config\..* | \.rspec | phpunit\.xml.*""",
    re.VERBOSE,
)
_RUNNER_FILES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile"),
    **dict.fromkeys(("pytest", "py.test", "tox", "nox"), ("pyproject.toml", "setup.cfg")),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun", "jest", "mocha"), ("package.json",)),
}
# These run commands that cannot be seen from here, so any runner may be behind them.
_WRAPPER = re.compile(r"make|just|.*\.(sh|bash)")
# What may stand before the program: `if ! CI=1 timeout 60 uv run --frozen PROGRAM`.
_COMMAND_PREFIX = re.compile(
    r"""\w+=.* | -.* | [\d.]+[smh]? | [!{] | if|then|else|elif|do|while|until
    | env|exec|command|time|timeout|nice|nohup|xvfb-run|uv|uvx|poetry|pipenv|pdm|hatch|run|npx
    | bundle""",
    re.DOTALL | re.VERBOSE,
)
_INTERPRETER = re.compile(r"(ba|da|z)?sh|source|\.|(python|pypy)[\d.]*|coverage|node|ruby|perl|php")
# Every file that one of these is given is a test, or its settings.
_RUNNER = re.compile(r"py\.?test|unittest|doctest|jest|vitest|mocha|rspec|phpunit|bats|prove")
_TAKES_A_VALUE = ("-W", "-X", "-o", "-euo", "-eo", "-I", "-r", "--require", "--import")
_SEPARATORS = ";&|()\n"


@dataclass(frozen=True)
class TestRun:
    """The result of one run of the test command."""

    line: str
    passed: bool
    # How it ended, such as "exit code 1".
    status: str
    output: str = ""

    def describe(self, limit: int) -> str:
        """For a prompt, with at most `limit` bytes of the output."""
        return f"$ {self.line}\n{head_and_tail(self.output, limit)}\n[{self.status}]"


class TestCommand:
    """The command line that checks a task. Each run of it is reported as a tool call is."""

    def __init__(self, line: str, commands: CommandRunner) -> None:
        self.line = line
        self._commands = commands
        self._runs = 0

    def run(self, context: RunContext, when: Literal["before", "after"]) -> TestRun:
        self._runs += 1
        call_id, started = f"test_{self._runs}", time.perf_counter()
        context.emit(ToolStart(call_id, TEST_COMMAND, {"command": self.line, "when": when}))
        run = TestRun(self.line, False, "stopped before it finished")
        try:
            run = self._launch(context)
        except ToolError:
            # The command runner words a refusal for the model, but this one is read by the user.
            run = TestRun(self.line, False, "not allowed")
            raise ToolError(
                "you did not allow the test command; allow it, or run without one"
            ) from None
        finally:
            duration_ms = round((time.perf_counter() - started) * 1000, 3)
            # On one line, since a front end shows the last: most runners sum up there.
            output = f"{run.output} [{run.status}]".strip()
            context.emit(ToolEnd(call_id, TEST_COMMAND, run.passed, output, duration_ms))
        context.stop_if_cancelled()
        return run

    def _launch(self, context: RunContext) -> TestRun:
        command = Command(
            argv=shell_argv(self.line),
            cwd=context.paths.root,
            timeout=MAX_TIMEOUT_MS / 1000,
            env=_environment(context),
            merge_output=True,
            output_limit=_OUTPUT_BYTES,
        )
        reason = f"test command: {self.line}"
        outcome = self._commands.run(command, context, reason=reason, shown_as=self.line)
        output = plain_output(printed_by(outcome)).rstrip()
        output += "".join(f"\n[{note}]" for note in sandbox_notes(outcome))
        if outcome.timed_out:
            return TestRun(self.line, False, f"timed out after {MAX_TIMEOUT_MS // 1000} s", output)
        return TestRun(self.line, outcome.exit_code == 0, f"exit code {outcome.exit_code}", output)


def _environment(context: RunContext) -> dict[str, str]:
    """Python reuses cached bytecode if an edit keeps the source's size and its mtime's second."""
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    written = context.run.changed_paths()
    modules = (context.paths.root / each for each in written if each.endswith(".py"))
    if any(map(_has_stale_bytecode, modules)):
        # Not always, since every library is then compiled afresh too.
        env["PYTHONPYCACHEPREFIX"] = os.devnull
    return env


def _has_stale_bytecode(source: Path) -> bool:
    """Whether the module was cached in the second of its last edit, and before that edit."""
    with suppress(OSError):
        edited = source.stat().st_mtime
        caches = source.with_name("__pycache__").glob(f"{glob.escape(source.stem)}.*.pyc")
        return any(int(edited) <= cache.stat().st_mtime <= edited for cache in caches)
    return False


def edited_tests(line: str, changes: Iterable[Transition]) -> list[str]:
    """The changed files that are tests, or that decide how the command line runs them.

    Only base names are compared, since the command may `cd`. A false positive costs one request to
    the judge, while a false negative gives a pass that nobody checked.
    """
    run = {basename(path) for path in _files_run(line)}
    words = {basename(word) for word in re.findall(r"[\w./-]+", line)}
    runners = _RUNNER_FILES if any(map(_WRAPPER.fullmatch, words)) else words
    setup = {name for runner in runners for name in _RUNNER_FILES.get(runner, ())}
    return [
        change.path
        for change in changes
        if _RUNNER_CONFIG.fullmatch(name := basename(change.path))
        or name in setup
        or (change.old and (name in run or _TEST_PATH.search(change.path)))
    ]


def _files_run(line: str) -> Iterator[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    # The fallback is for a lone quote, which is legal in a comment or a here-document.
    words = re.findall(r"[\w./=:-]+|[;&|()\n]", line)
    with suppress(ValueError):
        words = list(lexer)
    for _, command in groupby(words, lambda word: not word.strip(_SEPARATORS)):
        yield from _files_run_by(list(command))


def _files_run_by(command: list[str]) -> Iterator[str]:
    """The program, and those of its arguments that it runs. `grep x app.py` only reads."""
    program, *arguments = [*dropwhile(_COMMAND_PREFIX.fullmatch, command)] or [""]
    yield program
    if _RUNNER.fullmatch(basename(program)):
        for argument in arguments:
            yield argument.partition("::")[0].rpartition("=")[2]
            yield from _module_files(argument) if program == "unittest" else ()
    elif _INTERPRETER.fullmatch(basename(program)):
        for index, (flag, word) in enumerate(pairwise(["", *arguments])):
            if word.startswith("-") or word in ("run", "<") or flag in _TAKES_A_VALUE:
                continue
            if re.fullmatch(r"-\w*c", flag):
                yield from _files_run(word)
            else:
                yield from _module_files(word) if flag == "-m" else ()
                yield from _files_run_by(arguments[index:])
            return


def _module_files(dotted: str) -> list[str]:
    return [f"{part}.py" for part in dotted.split(".")]
