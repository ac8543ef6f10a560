"""Show that a call fails with the tools that were there, and has a real result with a new one."""

import json
import re
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from stella.core.errors import LimitError, SandboxError, ToolError
from stella.core.log import suppress
from stella.core.text import head_and_tail, one_line
from stella.diff import digest
from stella.foundry.catalog import Catalog
from stella.foundry.context import FoundryContext
from stella.foundry.lint import lint_foundry_tool
from stella.foundry.pairs import Pair, is_present
from stella.foundry.throwaway import Throwaway, View
from stella.policy import NetworkPolicy
from stella.sandbox import Command, Outcome
from stella.store.tools import Witness
from stella.tools import InputCheck, sandbox_notes
from stella.tools.custom.command import command_for, result_of, script_of
from stella.tools.custom.manifest import Manifest, ManifestError, parse_manifest, read_tool_file

# Twice, so that a tool that works only by luck or only once is less likely to pass.
_RUNS = 2
_SAVED_OUTPUT_BYTES = 2000


def run_witness(
    workshop: FoundryContext,
    folder: Path,
    name: str,
    pair: Pair,
    *,
    is_manual: bool = False,
    cancel: threading.Event | None = None,
) -> Witness:
    """Only a person's own request may use the allowlist, or go ahead with no isolation."""
    failed = Witness(*pair.digests, "failed")
    try:
        manifest = parse_manifest(pair.manifest, folder / f"{name}.toml")
        if reason := next(_objections(workshop, manifest, pair, is_manual), None):
            return replace(failed, reason=reason)
        assert manifest.foundry is not None
        failed = replace(failed, input=manifest.foundry.witness_input)
        network = NetworkPolicy.DENY_IF_POSSIBLE if is_manual else NetworkPolicy.DENY
        if is_manual and name in workshop.policy.network_allowlist:
            network = NetworkPolicy.ALLOW
        command = command_for(
            manifest,
            InputCheck(manifest.spec).checked(failed.input),
            workshop.root,
            pair.script,
            network,
        )
        throwaway = Throwaway(workshop.root, workshop.settings.sandbox, cancel)
        return _try_views(throwaway, manifest, command, failed)
    except (ManifestError, SandboxError, ToolError, LimitError) as error:
        return replace(failed, reason=str(error))


def _objections(
    workshop: FoundryContext, manifest: Manifest, pair: Pair, is_manual: bool
) -> Iterator[str]:
    if manifest.foundry is None:
        yield f"{manifest.path} has no [foundry] table; add one to have the tool witnessed"
    for finding in lint_foundry_tool(manifest, pair.script):
        # A person can weigh a warning. With nobody there, it is enough to stop.
        if finding.level == "error" or (finding.level == "warning" and not is_manual):
            yield finding.message
    for rival, likeness in _rivals(workshop, manifest, digest(pair.script)):
        yield f"the call does not fail without it: {rival} has the same {likeness}"


def _rivals(workshop: FoundryContext, manifest: Manifest, script: str) -> Iterator[tuple[str, str]]:
    """Tools that already answer for this one. Its own earlier versions do not count."""
    assert manifest.foundry is not None
    for other in Catalog(workshop).hand_written():
        if manifest.name == other.name or other.path == workshop.tools_folder / manifest.path.name:
            yield f"the tool in {other.path}", "name"
        with suppress(ManifestError):
            path = script_of(other, workshop.root)
            if path and digest(read_tool_file(path)) == script:
                yield other.name, "script"
    shape = {manifest.foundry.gap_id, manifest.foundry.signature} - {None}
    for name, state in workshop.states().items():
        if name != manifest.name and is_present(workshop.tools_folder, name):
            if state.script_digest == script:
                yield name, "script"
            if shape & {state.gap_id, state.signature}:
                yield name, "shape"


def _try_views(
    throwaway: Throwaway, manifest: Manifest, command: Command, failed: Witness
) -> Witness:
    failures = []
    for view in throwaway.views():
        for _ in range(_RUNS):
            outcome = throwaway.run(command, view)
            witness = _judged(manifest, outcome, view, failed)
            if witness.result == "failed":
                break
        else:
            return witness
        failures.append(witness)
        # Another view would make it no quicker.
        if outcome.timed_out:
            break
    return failures[0]


def _judged(manifest: Manifest, outcome: Outcome, view: View, failed: Witness) -> Witness:
    result, printed = result_of(manifest, outcome), outcome.stdout.decode(errors="replace")
    if not result.ok:
        reason = one_line(" ".join(result.output.splitlines()[-4:])[-400:])
    elif outcome.exit_code and (refusals := sandbox_notes(outcome)):
        # make exits with 2 for a failed test, and also for a download that was denied.
        reason = f"it exited with {outcome.exit_code}, and {refusals[0]}"
    elif not printed.strip():
        reason = "it printed nothing, so there is no result to show"
    elif _only_echoes(printed, failed):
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


def _only_echoes(printed: str, witness: Witness) -> bool:
    with suppress(ValueError, RecursionError):
        if json.loads(printed) == witness.input:
            return True
    values = [
        each if isinstance(each, str) else json.dumps(each) for each in witness.input.values()
    ]
    # Each at most once: asked for the lines that say 1, a file may well have several.
    for value in sorted(values, key=len, reverse=True):
        printed = printed.replace(value, "", 1)
    return bool(values) and not re.search(r"\S", printed)
