"""Draft, adopt, enable, disable and roll back a tool, for a person or at the end of a turn."""

import os
import re
import time
from dataclasses import replace
from typing import NamedTuple

from stella.config.options import TOOL_NAME
from stella.core.errors import StellaError
from stella.core.text import one_line
from stella.foundry.build import choose_name, propose
from stella.foundry.build.author import author
from stella.foundry.build.witness import run_witness
from stella.foundry.context import FoundryContext
from stella.foundry.detect import detection_window
from stella.foundry.detect.gaps import Gap, load_gap
from stella.foundry.registry import versions
from stella.foundry.registry.gate import Gate, breaker_reason
from stella.foundry.registry.versions import ToolFiles, digests_of, has_files, tool_paths
from stella.store import tools
from stella.store.tools import ToolState, Version, Witness
from stella.tools.custom.manifest import PROPOSED_FOLDER, parse_manifest, read_tool_file


class Adoption(NamedTuple):
    """The result of `adopt`. There is no state if the witness failed."""

    witness: Witness
    state: ToolState | None


def draft(foundry: FoundryContext, gap_id: str) -> tuple[str, Gap, Witness]:
    """Propose a tool for a gap, or for a shape short of the thresholds. Returns its name too."""
    gap = None
    if foundry.has_store and gap_id.isalnum():
        gap = load_gap(foundry, gap_id, detection_window(foundry))
        gap = gap or load_gap(foundry, gap_id, detection_window(foundry, all_sessions=True))
    if gap is None:
        raise StellaError(
            f"there is no gap {one_line(gap_id, 80)}; `stella tools --status` has ids"
        )
    with foundry.locked("drafting"):
        name = choose_name(foundry, gap)
        return name, gap, propose(foundry, gap, name, author(gap, name))


def adopt(foundry: FoundryContext, name: str) -> Adoption:
    """Witness the proposed files, or else the installed ones. A pass makes a new version."""
    # The project's are the foundry's own, unless `--state-dir` has moved those.
    installed = foundry.tools_folder, foundry.project_folder
    folders = (*(each / PROPOSED_FOLDER for each in installed), *installed)
    _require_name(name)
    if not any(has_files(each, name) for each in folders):
        raise StellaError(
            f"there is no {name} to adopt; stage {name}.toml and {name}.sh in {folders[0]}"
        )
    versions.recover(foundry)
    with foundry.locked():
        folder = next((each for each in folders if has_files(each, name)), installed[0])
        files = versions.read_files(folder, name)
    witness = run_witness(foundry, folder, name, files, is_manual=True)
    if witness.result != "passed":
        tools.save_witness(foundry.store, name, witness)
        return Adoption(witness, None)
    return Adoption(witness, record_adoption(foundry, name, files, witness))


def record_adoption(
    foundry: FoundryContext, name: str, files: ToolFiles, witness: Witness
) -> ToolState:
    """Install exactly the bytes that passed `witness` as a new version, which is off."""
    assert witness.result == "passed"
    assert digests_of(witness) == files.digests
    table = parse_manifest(files.manifest, foundry.tools_folder / f"{name}.toml").foundry
    assert table is not None
    with foundry.locked():
        current = tools.tool_state(foundry.store, name)
        _refuse_to_overwrite(foundry, name, files, current)
        witness_id = tools.save_witness(foundry.store, name, witness)
        if current and not current.tripped and digests_of(current) == files.digests:
            # Adopted already, perhaps by another process a moment ago.
            if versions.digests_in(foundry.tools_folder, name) != files.digests:
                versions.write_files(foundry.tools_folder, name, files)
            versions.remove_proposed(foundry, name, files)
            return current
        number = current.version + 1 if current else 1
        version = Version(
            number, None, *files.digests, table.gap_id, table.signature, witness_id, time.time()
        )
        switch: tools.Switch = "disabled" if current and current.switch == "disabled" else "new"
        versions.install(foundry, name, version, files, switch, needs_isolation=True)
        return _require_adopted(foundry, name)


def review(foundry: FoundryContext, name: str) -> tuple[ToolState, bytes, Witness]:
    """The state, script and witness to show before `enable`. Raises if that would."""
    versions.recover(foundry)
    state = _require_adopted(foundry, name)
    script = _verified_script(foundry, state)
    return state, script, tools.load_witness(foundry.store, state.witness_id)


def enable(foundry: FoundryContext, reviewed: ToolState, *, by_person: bool) -> bool:
    """Turn on the version that was `reviewed`. Only a person undoes a person's `disable`."""
    with foundry.locked():
        state = _require_adopted(foundry, reviewed.name)
        if state.version != reviewed.version:
            raise StellaError(f"{state.name} got a new version meanwhile; look at that one first")
        _verified_script(foundry, state)
        if state.switch == "disabled" and not by_person:
            return False
        tools.set_switch(foundry.store, state.name, "on", not foundry.not_enforced)
        return True


def disable(foundry: FoundryContext, name: str) -> None:
    _require_adopted(foundry, name)
    with foundry.locked():
        state = _require_adopted(foundry, name)
        tools.set_switch(foundry.store, name, "disabled", state.needs_isolation)


def rollback(foundry: FoundryContext, name: str, to: int | None) -> Version:
    """Append a copy of version `to`, by default the one before, and turn the tool on."""
    _require_adopted(foundry, name)
    with foundry.locked():
        state, history = _require_adopted(foundry, name), tools.versions_of(foundry.store, name)
        if to is None:
            to = max((history[-1].source or state.version) - 1, 1)
        if not 1 <= to <= state.version:
            raise StellaError(f"{name} has no version {to}; it has 1 to {state.version}")
        source, files = history[to - 1], ToolFiles(*tools.bytes_of(foundry.store, name, to))
        if files.digests != digests_of(source):
            raise StellaError(f"version {to} of {name} is damaged in the store; choose another")
        version = replace(source, version=state.version + 1, source=to, created_at=time.time())
        # A rollback shows no warning, so it never gives up isolation that the tool had.
        needs_isolation = state.needs_isolation or not foundry.not_enforced
        versions.install(foundry, name, version, files, "on", needs_isolation)
        return version


def _refuse_to_overwrite(
    foundry: FoundryContext, name: str, files: ToolFiles, current: ToolState | None
) -> None:
    """A file that the new version would replace may be somebody's only copy."""
    saved = tools.bytes_of(foundry.store, name, current.version) if current else (None, None)
    proposed = filter(os.path.exists, tool_paths(foundry.proposed_folder, name))
    proposed_at = max(map(os.path.getmtime, proposed), default=0)
    for path, *known in zip(tool_paths(foundry.tools_folder, name), files, saved, strict=True):
        if not os.path.isfile(path) or read_tool_file(path) in known:
            continue
        if current is None:
            raise StellaError(f"adopting {name} would overwrite {path}; move that away first")
        # Files that were proposed after an edit supersede it, but a later edit must stay.
        if os.path.getmtime(path) > proposed_at:
            raise StellaError(
                f"adopting {name} would overwrite a later edit of {path}; to adopt that edit, "
                f"remove {name}.* from {foundry.proposed_folder} and run this again"
            )


def _require_adopted(foundry: FoundryContext, name: str) -> ToolState:
    """Also called before the lock is taken, since taking it would create a store."""
    if state := foundry.states().get(name):
        return state
    _require_name(name)
    raise StellaError(
        f"{name} is not an adopted foundry tool; `stella tools --foundry` lists those, and "
        f"`stella tools --adopt {name}` adopts a staged tool"
    )


def _require_name(name: str) -> None:
    if not re.fullmatch(TOOL_NAME, name):
        raise StellaError(
            f"'{one_line(name, 80)}' is not a tool's name; give one that matches {TOOL_NAME}, "
            "with no folder and no suffix"
        )


def _verified_script(foundry: FoundryContext, state: ToolState) -> bytes:
    """The tool's script. Raises if its breaker has tripped, or if its files have changed."""
    if state.tripped:
        raise StellaError(f"{state.name} cannot be enabled: {breaker_reason(state)}")
    return Gate(foundry, state.name).verify(state).script or b""
