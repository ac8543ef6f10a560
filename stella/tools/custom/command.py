"""Turn a manifest and a call's input into a command, and the command's outcome into a result."""

import json
import os
import shlex
from dataclasses import replace
from pathlib import Path

from stella.core.calls import ToolResult
from stella.core.errors import ToolError
from stella.core.limits import COMMAND_OUTPUT_BYTES, MAX_TIMEOUT_MS
from stella.core.log import suppress
from stella.core.text import one_line, plain_output, whole_tail
from stella.fs.encoding import declared_encoding
from stella.policy import NetworkPolicy
from stella.runtime import CommandRunner, RunContext
from stella.sandbox import SCRIPT, Command, Outcome
from stella.tools import Arguments, sandbox_notes, with_notes
from stella.tools.custom.manifest import Manifest, ManifestError, input_variable, read_tool_file

_FAILURE_BYTES = 8 << 10
# Linux takes no variable past 128 KiB, and macOS no environment past 1 MiB.
_VARIABLE_BYTES = 127 << 10
_ENVIRONMENT_BYTES = 512 << 10
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".rb", ".pl")
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def script_of(manifest: Manifest, root: Path) -> Path | None:
    """The file that holds a hand-written tool's code, if its command names one."""
    program, *rest = manifest.command
    if rest and rest[0].endswith(_SCRIPT_SUFFIXES) and not program.endswith(_SCRIPT_SUFFIXES):
        is_interpreter = "/" not in program or os.path.isabs(program)
        if is_interpreter and not rest[0].startswith("-"):
            return root / rest[0]
    return root / program if "/" in program else None


def interpreter_of(script: bytes) -> tuple[str, ...]:
    """The words of the `#!` line, split as Linux splits them."""
    if not script.startswith(b"#!"):
        return ("/bin/sh",)
    line = script[2:256].partition(b"\n")[0].replace(b"\0", b"")
    return tuple(map(os.fsdecode, line.strip().split(None, 1))) or ("/bin/sh",)


def encoding_problem(script: bytes) -> str | None:
    """A BOM or CRLF, as Windows editors write, which keeps a script from running."""
    if declared_encoding(script).bom:
        return "starts with a BOM; save it as UTF-8 without one"
    if b"\r\n" in script or (b"\r" in script and b"\n" not in script):
        return "has CRLF line endings; save it with LF"
    return None


class CommandTemplate:
    """The part of a tool's command that is the same for every call."""

    def __init__(
        self, manifest: Manifest, root: Path, script: bytes | None = None, bash_timeout_ms: int = 0
    ) -> None:
        """A foundry tool's `script` is given as bytes, since its file could change meanwhile."""
        needed = manifest.foundry and manifest.foundry.min_timeout_ms
        self.timeout_ms = manifest.timeout_ms or min(
            max(bash_timeout_ms, needed or 0), MAX_TIMEOUT_MS
        )
        self.manifest, self.script, self._root = manifest, script, root
        self._argv = manifest.command
        if script is not None:
            position = manifest.script_position() or 0
            interpreter = manifest.command[:position] or interpreter_of(script)
            self._argv = (*interpreter, SCRIPT, *manifest.command[position + 1 :])
        self._env = {**manifest.env, "STELLA_TOOL_DIR": os.path.dirname(manifest.path)}

    def command(
        self, arguments: Arguments, network: NetworkPolicy = NetworkPolicy.LISTED
    ) -> Command:
        variables, omitted = _input_variables(self.manifest, arguments)
        if omitted:
            self._refuse_if_used(omitted)
        return Command(
            argv=self._argv,
            cwd=self._root,
            timeout=self.timeout_ms / 1000,
            stdin=_as_json(arguments),
            env=self._env | variables,
            output_limit=COMMAND_OUTPUT_BYTES,
            script=self.script,
            network=network,
        )

    def _refuse_if_used(self, omitted: list[str]) -> None:
        """Any value reaches a tool on stdin, but one that reads the variable would get nothing."""
        code = self.script or os.fsencode(" ".join(self.manifest.command))
        if not self.script and (path := script_of(self.manifest, self._root)):
            with suppress(ManifestError):
                code += read_tool_file(path)
        for key in omitted:
            if input_variable(key).encode() in code:
                raise ToolError(
                    f"{one_line(key, 80)} holds a NUL or is past the limit of 127 KiB for a "
                    "variable; send a shorter value with no NUL"
                )


def result_of(template: CommandTemplate, outcome: Outcome) -> ToolResult:
    manifest = template.manifest
    notes = sandbox_notes(outcome) if outcome.denials or outcome.hints else []
    if outcome.exit_code in manifest.ok_exit_codes and not outcome.timed_out:
        # An accepted exit code with output only on stderr would look like an empty result.
        shown = outcome.stdout or (outcome.stderr if outcome.exit_code else b"")
        return _result(True, shown.decode(errors="replace"), notes)
    tails = [
        f"{title}:\n{'[...]' * (len(data) > _FAILURE_BYTES)}"
        + whole_tail(data[-_FAILURE_BYTES:]).decode(errors="replace").removesuffix("\n")
        for title, data in (("stdout", outcome.stdout), ("stderr", outcome.stderr))
        if data
    ]
    if outcome.timed_out:
        notes.append(f"{manifest.name} timed out after {template.timeout_ms} ms")
    else:
        notes.append(f"{manifest.name} failed with exit code {outcome.exit_code}")
    return _result(False, "\n".join(tails), notes)


def _result(is_ok: bool, printed: str, notes: list[str]) -> ToolResult:
    return ToolResult(is_ok, with_notes(printed, notes), with_notes(plain_output(printed), notes))


def call_hand_written(
    manifest: Manifest, commands: CommandRunner, arguments: Arguments, context: RunContext
) -> ToolResult:
    root = context.paths.root
    template = CommandTemplate(manifest, root)
    command = template.command(arguments)
    shown = f"{shlex.join(command.argv)} <<< {shlex.quote(command.stdin.decode().rstrip())}"
    outcome = commands.run(command, context, reason=f"tool {manifest.name}", shown_as=shown)
    if outcome.exit_code not in manifest.ok_exit_codes and (script := script_of(manifest, root)):
        # A `#!` line with a BOM or CRLF otherwise shows only as "command not found".
        with suppress(ManifestError):
            source = read_tool_file(script)
            if b"#!" in source[:8].replace(b"\0", b"") and (problem := encoding_problem(source)):
                outcome = replace(outcome, hints=(*outcome.hints, f"{script.name} {problem}"))
    return result_of(template, outcome)


def _as_json(arguments: Arguments) -> bytes:
    try:
        return _encode(arguments).encode() + b"\n"
    except (TypeError, ValueError) as error:
        raise ToolError(f"the input is not JSON ({one_line(str(error), 200)}); fix it") from None


def _input_variables(manifest: Manifest, arguments: Arguments) -> tuple[dict[str, str], list[str]]:
    """The variables, and the keys whose values no variable can hold."""
    declared = manifest.spec.input_schema["properties"]
    variables, omitted = {}, []
    room = _ENVIRONMENT_BYTES
    for key, value in arguments.items():
        if not isinstance(value, (str, int, float)):
            continue
        name = input_variable(key)
        # Or an unchecked "Path" would stand in for the "path" that the schema checks.
        if key not in declared and name in map(input_variable, declared):
            continue
        text = _as_text(value)
        size = len(name) + len(text.encode(errors="replace"))
        if "\0" in text or size > min(room, _VARIABLE_BYTES):
            omitted.append(key)
        else:
            variables[name] = text
            room -= size
    return variables, omitted


def _as_text(value: str | float) -> str:
    if isinstance(value, str):
        return value
    # JSON Schema takes 3.0 for an integer, and a script would not.
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)
