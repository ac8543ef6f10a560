"""Decide which custom and foundry tools register, and why the others do not."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from stella.foundry.context import FoundryContext
from stella.foundry.gate import Gate, HeldBackError
from stella.foundry.history import finish_placing, needs_placing
from stella.store.tools import ToolState
from stella.tools.custom.command import script_of
from stella.tools.custom.manifest import (
    Manifest,
    ManifestError,
    manifests_in,
    parse_manifest,
    read_tool_file,
)


class Registered(NamedTuple):
    source: Literal["project", "user", "foundry"]
    manifest: Manifest
    gate: Gate | None = None


@dataclass(frozen=True)
class HeldBack:
    name: str
    reason: str
    # False where someone meant it to be off, so a session need not mention it.
    is_fault: bool = True


class Listing(NamedTuple):
    tools: Mapping[str, Registered]
    held_back: tuple[HeldBack, ...]

    def why_not(self, name: str) -> str | None:
        reasons = (each.reason for each in self.held_back if each.name == name)
        return None if name in self.tools else next(reasons, None)


class Catalog:
    def __init__(self, workshop: FoundryContext) -> None:
        self._workshop = workshop
        self._gates: dict[str, Gate] = {}

    def listing(self) -> Listing:
        """Foundry tools as they are now, and hand-written ones as they were at the first look."""
        states = self._workshop.states()
        if needs_placing(self._workshop, states.values()):
            finish_placing(self._workshop)
        entries = [*map(self._gated, states.values())]
        owners = {name: self._workshop.tools_folder / f"{name}.toml" for name in states}
        for path, found in self._manifests.items():
            # An adopted tool's manifest stays gated, whatever it says now.
            if owners.get(path.stem) != path:
                entries.append(self._ungated(path, found, owners))
        return Listing(
            {each.manifest.name: each for each in entries if isinstance(each, Registered)},
            tuple(each for each in entries if isinstance(each, HeldBack)),
        )

    def hand_written(self) -> Iterator[Manifest]:
        adopted = {self._workshop.tools_folder / f"{name}.toml" for name in self._workshop.states()}
        for path, found in self._manifests.items():
            if isinstance(found, Manifest) and not found.foundry and path not in adopted:
                yield found

    @cached_property
    def _manifests(self) -> dict[Path, Manifest | ManifestError]:
        """Read once: a manifest that a confined command plants later must not get to run."""
        found: dict[Path, Manifest | ManifestError] = {}
        for folder in dict.fromkeys((self._workshop.tools_folder, self._workshop.user_folder)):
            try:
                scope = {path: _load(path) for path in manifests_in(folder)}
            except ManifestError as error:
                scope = {folder: error}
            # The first to claim a name has it, so a stray copy comes after the file of that name.
            found |= sorted(scope.items(), key=lambda item: _name_of(*item) != item[0].stem)
        return found

    def _gated(self, state: ToolState) -> Registered | HeldBack:
        if state.name not in self._gates:
            self._gates[state.name] = Gate(self._workshop, state.name)
        gate = self._gates[state.name]
        try:
            return Registered("foundry", gate.admit(state)[0], gate)
        except HeldBackError as held:
            return HeldBack(state.name, held.reason, state.switch == "on" and not state.tripped)

    def _ungated(
        self, path: Path, found: Manifest | ManifestError, owners: dict[str, Path]
    ) -> Registered | HeldBack:
        name = _name_of(path, found)
        owner = owners.setdefault(name, path)
        is_project = path.parent == self._workshop.tools_folder
        if isinstance(found, ManifestError):
            return HeldBack(name, str(found))
        if owner != path:
            return HeldBack(name, f"{path} is hidden by {owner}", owner.parent == path.parent)
        if found.foundry:
            step = "" if is_project else f"stage it in {self._workshop.staging_folder}, then "
            reason = f"{path} was never adopted here; {step}run `stella tools --adopt {name}`"
            return HeldBack(name, reason, is_fault=False)
        script = script_of(found, self._workshop.root)
        if script and not os.path.exists(script):
            return HeldBack(name, f"{path}: its script {script} is missing; restore it")
        return Registered("project" if is_project else "user", found)


def _load(path: Path) -> Manifest | ManifestError:
    try:
        return parse_manifest(read_tool_file(path), path)
    except ManifestError as error:
        return error


def _name_of(path: Path, found: Manifest | ManifestError) -> str:
    return found.name if isinstance(found, Manifest) else path.stem
