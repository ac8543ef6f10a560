"""Find what is wrong with a tool's files without running them."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeAlias

from stella.core import log
from stella.core.errors import StellaError
from stella.core.text import one_line
from stella.fs.encoding import declared_encoding
from stella.shell.syntax import unquoted_inputs
from stella.tools import InputCheck
from stella.tools.custom.command import encoding_problem, interpreter_of, script_of
from stella.tools.custom.manifest import SHELLS, Manifest, ManifestError, read_tool_file

_BASH_TIMEOUT_S = 10
_SHELLCHECK_TIMEOUT_S = 20
# A level and a text. Only an error makes a tool invalid.
LintMessage: TypeAlias = tuple[Literal["error", "warning", "note"], str]


def lint_tool(manifest: Manifest, root: Path) -> Iterator[LintMessage]:
    try:
        if manifest.foundry:
            yield from lint_foundry_tool(manifest, read_tool_file(manifest.path.with_suffix(".sh")))
        else:
            yield from _lint_hand_written(manifest, root)
    except ManifestError as error:
        yield "error", str(error)


def lint_foundry_tool(manifest: Manifest, script: bytes) -> Iterator[LintMessage]:
    assert manifest.foundry is not None
    yield from (("warning", each) for each in manifest.warnings)
    try:
        InputCheck(manifest.spec).checked(manifest.foundry.witness_input)
    except StellaError as error:
        advice = "Set [foundry] witness_input, or give each required property an example."
        yield "error", f"the witness has no valid input: {error} {advice}"
    named = [word for word in manifest.command[:1] if os.path.basename(word) in SHELLS]
    yield from _lint_script(f"{manifest.name}.sh", script, tuple(named) or interpreter_of(script))


def syntax_error(script: bytes) -> str | None:
    """The first error from `bash -n`, which reads the script and runs none of it."""
    try:
        done = subprocess.run(
            ["bash", "-n"], input=script, capture_output=True, timeout=_BASH_TIMEOUT_S, check=False
        )
    except FileNotFoundError as error:
        log.ignored(error)
        return None
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bash -n could not check it: {error}"
    message = done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("bash: ")
    return one_line(message or "bash -n refuses it", 300) if done.returncode else None


def _lint_hand_written(manifest: Manifest, root: Path) -> Iterator[LintMessage]:
    yield from (("warning", each) for each in manifest.warnings)
    program, *rest = manifest.command
    if "/" not in program and not shutil.which(program, path=manifest.env.get("PATH")):
        yield "error", f"the program {program} is not on PATH; install it, or give its path"
    if os.path.basename(program) in SHELLS and rest[:1] == ["-c"] and rest[1:]:
        yield from _lint_script("the -c text", rest[1].encode(), (program,))
    elif any("$STELLA_" in word or "${STELLA_" in word for word in manifest.command):
        yield "warning", "command has no shell, so variables in it are not expanded"
    script = script_of(manifest, root)
    if script is None:
        return
    if not os.path.isfile(script):
        yield "error", f"the script {script} is missing; paths start at the workspace root"
        return
    is_direct = script == root / program
    if is_direct and not os.access(script, os.X_OK):
        yield "error", f"the script {script} is not executable; run chmod +x on it"
    # It may be too large for a script, or a program that may be run but not read.
    with log.suppress(ManifestError):
        source = read_tool_file(script)
        if b"\0" not in source or declared_encoding(source).bom:
            interpreter = interpreter_of(source) if is_direct else (program,)
            yield from _lint_script(script.name, source, interpreter, is_direct=is_direct)


def _lint_script(
    title: str, source: bytes, interpreter: tuple[str, ...], *, is_direct: bool = False
) -> Iterator[LintMessage]:
    words = [os.path.basename(word) for word in " ".join(interpreter).split()]
    shell = next((word for word in words if word in SHELLS), None)
    if (shell or is_direct) and (problem := encoding_problem(source)):
        yield "error", f"{title} {problem}"
        return
    if is_direct and not source.startswith(b"#!"):
        yield "error", f"{title} has no #! line; start it with #!/bin/sh"
    elif source.startswith(b"#!") and not shutil.which(interpreter[0]):
        yield "error", f"{title} needs {interpreter[0]}, which is not installed"
    if shell in ("sh", "bash", "dash"):
        if error := syntax_error(source):
            yield "error", f"{title}: {error}"
            return
        for line, name in unquoted_inputs(source):
            yield "warning", f'{title}: line {line}: ${name} is unquoted; write "${name}"'
        yield from _shellcheck(title, source, shell)


def _shellcheck(title: str, source: bytes, shell: str) -> Iterator[LintMessage]:
    argv = ["shellcheck", "--norc", "--format=gcc", "--severity=error", f"--shell={shell}", "-"]
    with log.suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            argv, input=source, capture_output=True, timeout=_SHELLCHECK_TIMEOUT_S, check=False
        )
        for line in done.stdout.decode(errors="replace").splitlines():
            yield "warning", f"ShellCheck: {title}{one_line(line.removeprefix('-'), 300)}"
