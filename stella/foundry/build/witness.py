"""Run a tool's witness: one call, on a scratch workspace, that shows the tool is new and works.

It is new if no other tool has its name, script or shape. It works if the call succeeds twice, and
prints more than its own input.
"""

import json
import os
import re
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeAlias

from stella.config.locations import PRIVATE_FOLDER, STATE_FOLDER
from stella.core.errors import LimitError, SandboxError, ToolError
from stella.core.log import suppress
from stella.core.text import head_and_tail, one_line
from stella.diff import digest
from stella.foundry.build.lint import lint_foundry_tool
from stella.foundry.context import FoundryContext
from stella.foundry.registry import Registry
from stella.foundry.registry.versions import ToolFiles, has_files
from stella.fs.files import rmtree
from stella.policy import PathPolicy, is_store_file
from stella.sandbox import Command, Outcome, WorkspaceSandbox
from stella.store.tools import Witness
from stella.tools import Arguments, InputCheck, sandbox_notes
from stella.tools.custom.command import CommandTemplate, result_of, script_of
from stella.tools.custom.manifest import Manifest, ManifestError, parse_manifest, read_tool_file

# Twice, so that a tool that works only by luck or only once is less likely to pass.
_RUNS = 2
_SAVED_OUTPUT_BYTES = 2000
MAX_COPY_BYTES = 256 << 20
MAX_COPY_FILES = 20_000
_View: TypeAlias = Literal["overlay", "copy", "read-only"]
# Each path to copy with its mode, a folder before what is in it.
_Entries: TypeAlias = list[tuple[str, int]]


def run_witness(
    foundry: FoundryContext,
    folder: Path,
    name: str,
    files: ToolFiles,
    *,
    is_manual: bool = False,
    cancel: threading.Event | None = None,
) -> Witness:
    """Only a manual witness may use the network allowlist, or run without isolation."""
    failed = Witness(*files.digests, "failed")
    paths = _path_policy(foundry)
    for file in (folder / f"{name}.toml", folder / f"{name}.sh"):
        # It was read outside the sandbox, and an error in it would quote its lines.
        if not paths.allows_reading(file):
            return replace(failed, reason=f"{file} leads to a file that may not be read")
    try:
        manifest = parse_manifest(files.manifest, folder / f"{name}.toml")
        if reason := next(_reasons_to_reject(foundry, manifest, files, is_manual), None):
            return replace(failed, reason=reason)
        assert manifest.foundry is not None
        failed = replace(failed, input=manifest.foundry.witness_input)
        network = foundry.network_policy(name, use_allowlist=is_manual, must_deny=not is_manual)
        arguments = InputCheck(manifest.spec).checked(failed.input)
        template = foundry.template(manifest, files.script)
        return _try_views(foundry, template, template.command(arguments, network), failed, cancel)
    except (ManifestError, SandboxError, ToolError, LimitError) as error:
        return replace(failed, reason=str(error))


def _reasons_to_reject(
    foundry: FoundryContext, manifest: Manifest, files: ToolFiles, is_manual: bool
) -> Iterator[str]:
    if manifest.foundry is None:
        yield f"{manifest.path} has no [foundry] table; add one to have the tool witnessed"
    for level, text in lint_foundry_tool(manifest, files.script):
        # A person can judge a warning, so it fails only an automatic witness.
        if level == "error" or (level == "warning" and not is_manual):
            yield text
    for other, what in _duplicates(foundry, manifest, digest(files.script)):
        yield f"the call does not fail without it: {other} has the same {what}"


def _duplicates(
    foundry: FoundryContext, manifest: Manifest, script_digest: str
) -> Iterator[tuple[str, str]]:
    """Other tools that duplicate this one, and in what. Its own earlier versions do not count."""
    assert manifest.foundry is not None
    for other in Registry(foundry).hand_written():
        if manifest.name == other.name or other.path == foundry.project_folder / manifest.path.name:
            yield f"the tool in {other.path}", "name"
        with suppress(ManifestError):
            path = script_of(other, foundry.root)
            if path and digest(read_tool_file(path)) == script_digest:
                yield other.name, "script"
    shape = {manifest.foundry.gap_id, manifest.foundry.signature} - {None}
    for name, state in foundry.states().items():
        if name != manifest.name and has_files(foundry.tools_folder, name):
            if state.script_digest == script_digest:
                yield name, "script"
            if shape & {state.gap_id, state.signature}:
                yield name, "shape"


def _try_views(
    foundry: FoundryContext,
    template: CommandTemplate,
    command: Command,
    failed: Witness,
    cancel: threading.Event | None,
) -> Witness:
    failures = []
    for view, entries in _views(foundry):
        for _ in range(_RUNS):
            with (
                _scratch_command(command, view, entries) as scratch,
                _sandbox(foundry, scratch.cwd) as sandbox,
            ):
                outcome = sandbox.run(scratch, confined=True, cancel=cancel, is_last=True)
            witness = _evaluate(template, outcome, view, failed)
            if witness.result == "failed":
                break
        else:
            return witness
        failures.append(witness)
        # Another view would make it no quicker.
        if outcome.timed_out:
            break
    return failures[0]


def _evaluate(template: CommandTemplate, outcome: Outcome, view: _View, failed: Witness) -> Witness:
    result, printed = result_of(template, outcome), outcome.stdout.decode(errors="replace")
    if not result.ok:
        reason = one_line(" ".join(result.output.splitlines()[-4:])[-400:])
    elif outcome.exit_code and (notes := sandbox_notes(outcome)):
        # make exits with 2 for a failed test, and also for a download that was denied.
        reason = f"it exited with {outcome.exit_code}, and {notes[0]}"
    elif not printed.strip():
        reason = "it printed nothing, so there is no result to show"
    elif _only_echoes(printed, failed.input):
        reason = "it only echoes its input"
    else:
        reason = None
    return replace(
        failed,
        result="failed" if reason else "passed",
        reason=reason,
        output=head_and_tail(result.output, _SAVED_OUTPUT_BYTES),
        view=view,
        backend=outcome.backend,
        guarantees=outcome.guarantees,
    )


def _only_echoes(printed: str, given: Arguments) -> bool:
    with suppress(ValueError, RecursionError):
        if json.loads(printed) == given:
            return True
    values = [each if isinstance(each, str) else json.dumps(each) for each in given.values()]
    # Each at most once: asked for the lines that say 1, a file may well have several.
    for value in sorted(values, key=len, reverse=True):
        printed = printed.replace(value, "", 1)
    return bool(values) and not re.search(r"\S", printed)


def _sandbox(foundry: FoundryContext, root: Path) -> closing[WorkspaceSandbox]:
    # A witness ignores `--writable` and `--fail-on-denial`.
    settings = replace(foundry.sandbox_settings, writable=(), fail_on_denial=False)
    if reads := _path_policy(foundry).reads:
        # A sandbox for a copy would not know of the real workspace's files, nor of its store.
        with closing(reads):
            rules = [(Path(path), is_denied) for path, is_denied in reads.refresh().rules]
        others = (path for path, is_denied in rules if is_denied and not path.is_relative_to(root))
        settings = replace(settings, deny_read=(*settings.deny_read, *others))
    return closing(WorkspaceSandbox.standalone(root, settings))


def _path_policy(foundry: FoundryContext) -> PathPolicy:
    return PathPolicy(foundry.root, foundry.sandbox_settings, state_dir=foundry.location.state_dir)


def _views(foundry: FoundryContext) -> Iterator[tuple[_View, _Entries]]:
    """The best view of the workspace that keeps no change, then the one to try if that fails."""
    with _sandbox(foundry, foundry.root) as sandbox:
        has_overlay = sandbox.has_overlay()
    if has_overlay:
        yield "overlay", []
    # An overlay can fail on a folder's rename, on another owner's files and under a submount.
    if (entries := _entries_to_copy(_path_policy(foundry))) is not None:
        yield "copy", entries
    elif not has_overlay:
        yield "read-only", []


@contextmanager
def _scratch_command(command: Command, view: _View, entries: _Entries) -> Iterator[Command]:
    """The command, changed to run on this view. A copy lasts until the block ends."""
    if view != "copy":
        yield replace(command, view=view)
        return
    root, env = command.cwd, dict(command.env)
    temp = Path(os.path.realpath(tempfile.mkdtemp(prefix="stella-witness-")))
    try:
        copy = _copy_into(temp, root, entries)
        if (tool_dir := Path(env["STELLA_TOOL_DIR"])).is_relative_to(root):
            env["STELLA_TOOL_DIR"] = str(copy / tool_dir.relative_to(root))
        if not (copy / ".git").exists() and (root / ".git").exists():
            env |= {"GIT_DIR": str(root / ".git"), "GIT_WORK_TREE": str(copy)}
        yield replace(command, cwd=copy, env=env)
    finally:
        rmtree(str(temp))


def _copy_into(temp: Path, root: Path, entries: _Entries) -> Path:
    copy = temp / "view" / (root.name or "root")
    try:
        # The sandbox opens the nearest git folder to writes. This one hides any real one.
        (temp / ".git").mkdir()
        copy.mkdir(parents=True)
        for path, mode in entries:
            # What cannot be read here, the command could not have read either.
            with suppress(FileNotFoundError, PermissionError):
                if stat.S_ISDIR(mode):
                    (copy / path).mkdir()
                else:
                    shutil.copy2(root / path, copy / path, follow_symlinks=False)
    except OSError as error:
        raise SandboxError(f"cannot copy the workspace to {temp}: {error.strerror}") from None
    return copy


def _entries_to_copy(paths: PathPolicy) -> _Entries | None:
    """None if there is too much to copy."""
    root = paths.root
    if paths.reads:
        paths.reads.refresh()
    found: _Entries = []
    stack, size = [""], 0
    while stack:
        folder = stack.pop()
        with suppress(OSError), os.scandir(root / folder) as entries:
            for entry in entries:
                path, status = folder + entry.name, entry.stat(follow_symlinks=False)
                mode = status.st_mode
                # Not `is_internal`, since a command may need `.git`.
                if is_store_file(path) or path == f"{STATE_FOLDER}/{PRIVATE_FOLDER}":
                    continue
                if paths.is_hidden(path):
                    continue
                if stat.S_ISDIR(mode):
                    stack.append(f"{path}/")
                # A `.git` that is no folder points at a real repository.
                elif path == ".git" or not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
                    continue
                found.append((path, mode))
                size += status.st_size
                if size > MAX_COPY_BYTES or len(found) > MAX_COPY_FILES:
                    return None
    return found
