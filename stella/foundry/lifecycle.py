"""Adopt, enable, disable and roll back. A person and the end of a turn use the same code."""

import os
import re
import time
from dataclasses import dataclass, replace

from stella.config.options import TOOL_NAME
from stella.core.errors import StellaError
from stella.core.text import one_line
from stella.foundry.context import FoundryContext
from stella.foundry.gate import Gate, breaker_reason
from stella.foundry.history import finish_placing, install, unstage
from stella.foundry.pairs import Pair, digests_in, is_present, paths_of, read_pair, write_pair
from stella.foundry.witness import run_witness
from stella.store import tools
from stella.store.tools import ToolState, Version, Witness
from stella.tools.custom.manifest import parse_manifest, read_tool_file


@dataclass(frozen=True)
class Adoption:
    witness: Witness
    # None if the witness failed.
    state: ToolState | None


@dataclass(frozen=True)
class Review:
    """What a person is shown before enabling a tool."""

    state: ToolState
    script: bytes
    witness: Witness


def adopt(workshop: FoundryContext, name: str) -> Adoption:
    """Witness the staged pair, or else the one in place. A pass makes it the current version."""
    folders = workshop.staging_folder, workshop.tools_folder
    _require_name(name)
    if not any(is_present(each, name) for each in folders):
        raise StellaError(
            f"there is no {name} to adopt; stage {name}.toml and {name}.sh in {folders[0]}"
        )
    finish_placing(workshop)
    with workshop.locked():
        folder = folders[0] if is_present(folders[0], name) else folders[1]
        pair = read_pair(folder, name)
    witness = run_witness(workshop, folder, name, pair, is_manual=True)
    if witness.result != "passed":
        tools.save_witness(workshop.store, name, witness)
        return Adoption(witness, None)
    return Adoption(witness, record_adoption(workshop, name, pair, witness))


def record_adoption(workshop: FoundryContext, name: str, pair: Pair, witness: Witness) -> ToolState:
    """Append the very bytes that passed `witness`, and move them into place. The tool stays off."""
    assert witness.result == "passed"
    assert (witness.manifest_digest, witness.script_digest) == pair.digests
    table = parse_manifest(pair.manifest, workshop.tools_folder / f"{name}.toml").foundry
    assert table is not None
    with workshop.locked():
        now = tools.tool_state(workshop.store, name)
        _refuse_to_overwrite(workshop, name, pair, now)
        witness_id = tools.save_witness(workshop.store, name, witness)
        if now and not now.tripped and (now.manifest_digest, now.script_digest) == pair.digests:
            # Adopted already, perhaps by another process a moment ago.
            if digests_in(workshop.tools_folder, name) != pair.digests:
                write_pair(workshop.tools_folder, name, pair)
            unstage(workshop, name, pair)
            return now
        number = now.version + 1 if now else 1
        version = Version(
            number, None, *pair.digests, table.gap_id, table.signature, witness_id, time.time()
        )
        is_disabled = now is not None and now.switch == "disabled"
        install(workshop, name, version, pair, "disabled" if is_disabled else "new", True)
        return _adopted(workshop, name)


def review(workshop: FoundryContext, name: str) -> Review:
    """Refuses a tool that could not be enabled."""
    _adopted(workshop, name)
    finish_placing(workshop)
    state = _adopted(workshop, name)
    script = _enablable(workshop, state)
    return Review(state, script, tools.load_witness(workshop.store, state.witness_id))


def enable(workshop: FoundryContext, seen: ToolState, *, by_person: bool) -> bool:
    """Turn on the version that was `seen`. Only a person undoes a person's `disable`."""
    with workshop.locked():
        state = _adopted(workshop, seen.name)
        if state.version != seen.version:
            raise StellaError(f"{seen.name} got a new version meanwhile; look at that one first")
        _enablable(workshop, state)
        if state.switch == "disabled" and not by_person:
            return False
        tools.set_switch(workshop.store, state.name, "on", not workshop.not_enforced)
        return True


def disable(workshop: FoundryContext, name: str) -> None:
    _adopted(workshop, name)
    with workshop.locked():
        tools.set_switch(workshop.store, name, "disabled", _adopted(workshop, name).needs_isolation)


def rollback(workshop: FoundryContext, name: str, to: int | None) -> Version:
    """Returns the version that it appended."""
    _adopted(workshop, name)
    with workshop.locked():
        state, versions = _adopted(workshop, name), tools.versions_of(workshop.store, name)
        if to is None:
            to = max((versions[-1].source or state.version) - 1, 1)
        if not 1 <= to <= state.version:
            raise StellaError(f"{name} has no version {to}; it has 1 to {state.version}")
        source, pair = versions[to - 1], Pair(*tools.bytes_of(workshop.store, name, to))
        if pair.digests != (source.manifest_digest, source.script_digest):
            raise StellaError(f"version {to} of {name} is damaged in the store; choose another")
        version = replace(source, version=state.version + 1, source=to, created_at=time.time())
        # A rollback shows no warning, so it never gives up isolation that the tool had.
        needs_isolation = state.needs_isolation or not workshop.not_enforced
        install(workshop, name, version, pair, "on", needs_isolation)
        return version


def _refuse_to_overwrite(
    workshop: FoundryContext, name: str, pair: Pair, now: ToolState | None
) -> None:
    """A file in the pair's place may be somebody's only copy."""
    saved = tools.bytes_of(workshop.store, name, now.version) if now else (None, None)
    places, staged = paths_of(workshop.tools_folder, name), paths_of(workshop.staging_folder, name)
    staged_at = max((os.path.getmtime(each) for each in staged if os.path.exists(each)), default=0)
    for path, *known in zip(places, (pair.manifest, pair.script), saved, strict=True):
        if not os.path.isfile(path) or read_tool_file(path) in known:
            continue
        if now is None:
            raise StellaError(f"adopting {name} would overwrite {path}; move that away first")
        # Staging a pair after an edit is a choice of the pair. An edit after that is not.
        if os.path.getmtime(path) > staged_at:
            raise StellaError(
                f"adopting {name} would overwrite a later edit of {path}; to adopt that edit, "
                f"remove {name}.* from {workshop.staging_folder} and run this again"
            )


def _adopted(workshop: FoundryContext, name: str) -> ToolState:
    if state := workshop.states().get(name):
        return state
    _require_name(name)
    raise StellaError(
        f"{name} is not an adopted foundry tool; `stella tools --foundry` lists those, and "
        f"`stella tools --adopt {name}` adopts a staged pair"
    )


def _require_name(name: str) -> None:
    if not re.fullmatch(TOOL_NAME, name):
        raise StellaError(
            f"'{one_line(name, 80)}' is not a tool's name; give one that matches {TOOL_NAME}, "
            "with no folder and no suffix"
        )


def _enablable(workshop: FoundryContext, state: ToolState) -> bytes:
    if state.tripped:
        raise StellaError(f"{state.name} cannot be enabled: {breaker_reason(state)}")
    return Gate(workshop, state.name).witnessed(state)[1]
