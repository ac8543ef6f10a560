"""Find what is wrong with a tool's files without running them."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stella.core.errors import StellaError
from stella.core.text import one_line
from stella.fs.encoding import declared_encoding
from stella.shell.syntax import syntax_error, unquoted_inputs
from stella.tools import InputCheck
from stella.tools.custom.command import interpreter_of, script_of
from stella.tools.custom.manifest import (
    SHELLS,
    Manifest,
    ManifestError,
    badly_saved,
    parse_manifest,
    read_tool_file,
)

_SHELLCHECK_TIMEOUT_S = 20


@dataclass(frozen=True)
class Finding:
    level: Literal["error", "warning", "note"]
    message: str


def lint_manifest(path: Path, root: Path) -> tuple[Manifest | None, list[Finding]]:
    manifest = None
    findings: list[Finding] = []
    try:
        manifest = parse_manifest(read_tool_file(path), path)
        if manifest.foundry:
            findings += lint_foundry_tool(manifest, read_tool_file(path.with_suffix(".sh")))
        else:
            findings += (Finding("warning", each) for each in manifest.warnings)
            findings += _lint_hand_written(manifest, root)
    except ManifestError as error:
        findings.append(Finding("error", str(error).removeprefix(f"{path}: ")))
    return manifest, findings


def lint_foundry_tool(manifest: Manifest, script: bytes) -> Iterator[Finding]:
    assert manifest.foundry is not None
    yield from (Finding("warning", each) for each in manifest.warnings)
    try:
        InputCheck(manifest.spec).checked(manifest.foundry.witness_input)
    except StellaError as error:
        advice = "Set [foundry] witness_input, or give each required property an example."
        yield Finding("error", f"the witness has no valid input: {error} {advice}")
    named = [word for word in manifest.command[:1] if os.path.basename(word) in SHELLS]
    yield from _lint_script(f"{manifest.name}.sh", script, tuple(named) or interpreter_of(script))


def _lint_hand_written(manifest: Manifest, root: Path) -> Iterator[Finding]:
    program, *rest = manifest.command
    if "/" not in program and not shutil.which(program, path=manifest.env.get("PATH")):
        yield Finding(
            "error", f"the program {program} is not on PATH; install it, or give its path"
        )
    if os.path.basename(program) in SHELLS and rest[:1] == ["-c"] and rest[1:]:
        yield from _lint_script("the -c text", rest[1].encode(), (program,))
    elif any("$STELLA_" in word or "${STELLA_" in word for word in manifest.command):
        yield Finding("warning", "command has no shell, so variables in it are not expanded")
    script = script_of(manifest, root)
    if script is None:
        return
    if not os.path.isfile(script):
        yield Finding("error", f"the script {script} is missing; paths start at the workspace root")
        return
    is_direct = script == root / program
    if is_direct and not os.access(script, os.X_OK):
        yield Finding("error", f"the script {script} is not executable; run chmod +x on it")
    try:
        source = read_tool_file(script)
    except ManifestError:
        # Too large for a script, or a program that may be run but not read.
        return
    if b"\0" not in source or declared_encoding(source).bom:
        interpreter = interpreter_of(source) if is_direct else (program,)
        yield from _lint_script(script.name, source, interpreter, is_direct=is_direct)


def _lint_script(
    title: str, source: bytes, interpreter: tuple[str, ...], *, is_direct: bool = False
) -> Iterator[Finding]:
    words = [os.path.basename(word) for word in " ".join(interpreter).split()]
    shell = next((word for word in words if word in SHELLS), None)
    if (shell or is_direct) and (fault := badly_saved(source)):
        yield Finding("error", f"{title} {fault}")
        return
    if is_direct and not source.startswith(b"#!"):
        yield Finding("error", f"{title} has no #! line; start it with #!/bin/sh")
    elif source.startswith(b"#!") and not shutil.which(interpreter[0]):
        yield Finding("error", f"{title} needs {interpreter[0]}, which is not installed")
    if shell in ("sh", "bash", "dash"):
        if error := syntax_error(source):
            yield Finding("error", f"{title}: {error}")
            return
        for line, name in unquoted_inputs(source):
            yield Finding("warning", f'{title}: line {line}: ${name} is unquoted; write "${name}"')
        yield from _shellcheck(title, source, shell)


def _shellcheck(title: str, source: bytes, shell: str) -> Iterator[Finding]:
    argv = ["shellcheck", "--norc", "--format=gcc", "--severity=error", f"--shell={shell}", "-"]
    try:
        done = subprocess.run(
            argv, input=source, capture_output=True, timeout=_SHELLCHECK_TIMEOUT_S, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return
    for line in done.stdout.decode(errors="replace").splitlines():
        yield Finding("warning", f"ShellCheck: {title}{one_line(line.removeprefix('-'), 300)}")
