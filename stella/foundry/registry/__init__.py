"""Decide which hand-written and foundry tools may be called, and why the others are held back."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from stella.foundry.context import FoundryContext
from stella.foundry.registry.gate import Gate, HeldBackError
from stella.foundry.registry.versions import recover
from stella.store.tools import ToolState
from stella.tools.custom.command import script_of
from stella.tools.custom.manifest import Manifest, ManifestError, load_manifest, manifests_in


class RegisteredTool(NamedTuple):
    """A tool that may be called. Only a foundry tool has a gate."""

    source: Literal["project", "user", "foundry"]
    manifest: Manifest
    gate: Gate | None = None


class HeldBackTool(NamedTuple):
    """A tool that exists, but may not be called."""

    name: str
    reason: str
    # False where someone meant it to be off, so a session need not mention it.
    is_error: bool = True


class ToolListing(NamedTuple):
    """Every custom tool, at one moment."""

    tools: Mapping[str, RegisteredTool]
    held_back: tuple[HeldBackTool, ...]

    def why_held_back(self, name: str) -> str | None:
        reasons = (each.reason for each in self.held_back if each.name == name)
        return None if name in self.tools else next(reasons, None)


class Registry:
    """Finds the tools of the project scope and the user scope, and keeps the gates."""

    def __init__(self, foundry: FoundryContext) -> None:
        self._foundry = foundry
        self._gates: dict[str, Gate] = {}

    def listing(self) -> ToolListing:
        """Foundry tools as they are now, and hand-written ones as they were first read."""
        recover(self._foundry)
        states = self._foundry.states()
        entries = [*map(self._foundry_tool, states.values())]
        owners = {name: self._foundry.tools_folder / f"{name}.toml" for name in states}
        for path, parsed in self._manifests.items():
            # An adopted tool's manifest stays gated, whatever it says now.
            if owners.get(path.stem) != path:
                entries.append(self._unadopted_tool(path, parsed, owners))
        return ToolListing(
            {each.manifest.name: each for each in entries if isinstance(each, RegisteredTool)},
            tuple(each for each in entries if isinstance(each, HeldBackTool)),
        )

    def hand_written(self) -> Iterator[Manifest]:
        adopted = {self._foundry.tools_folder / f"{name}.toml" for name in self._foundry.states()}
        for path, parsed in self._manifests.items():
            if isinstance(parsed, Manifest) and not parsed.foundry and path not in adopted:
                yield parsed

    @cached_property
    def _manifests(self) -> dict[Path, Manifest | ManifestError]:
        """Read once: a manifest that a confined command plants later must not get to run."""
        parsed: dict[Path, Manifest | ManifestError] = {}
        for folder in dict.fromkeys((self._foundry.project_folder, self._foundry.user_folder)):
            try:
                loaded = {path: load_manifest(path) for path in manifests_in(folder)}
            except ManifestError as error:
                loaded = {folder: error}
            # The first manifest with a name wins, so NAME.toml goes before any stray copy.
            parsed |= sorted(loaded.items(), key=lambda item: _name_of(*item) != item[0].stem)
        return parsed

    def _foundry_tool(self, state: ToolState) -> RegisteredTool | HeldBackTool:
        gate = self._gates.setdefault(state.name, Gate(self._foundry, state.name))
        try:
            return RegisteredTool("foundry", gate.admit(state).manifest, gate)
        except HeldBackError as error:
            is_meant_to_run = state.switch == "on" and not state.tripped
            return HeldBackTool(state.name, error.reason, is_error=is_meant_to_run)

    def _unadopted_tool(
        self, path: Path, parsed: Manifest | ManifestError, owners: dict[str, Path]
    ) -> RegisteredTool | HeldBackTool:
        name = _name_of(path, parsed)
        owner = owners.setdefault(name, path)
        is_project = path.parent == self._foundry.project_folder
        if isinstance(parsed, ManifestError):
            return HeldBackTool(name, str(parsed))
        if owner != path:
            return HeldBackTool(name, f"{path} is hidden by {owner}", owner.parent == path.parent)
        if parsed.foundry:
            step = "" if is_project else f"stage it in {self._foundry.proposed_folder}, then "
            reason = f"{path} was never adopted here; {step}run `stella tools --adopt {name}`"
            return HeldBackTool(name, reason, is_error=False)
        script = script_of(parsed, self._foundry.root)
        if script and not os.path.exists(script):
            return HeldBackTool(name, f"{path}: its script {script} is missing; restore it")
        return RegisteredTool("project" if is_project else "user", parsed)


def _name_of(path: Path, parsed: Manifest | ManifestError) -> str:
    return parsed.name if isinstance(parsed, Manifest) else path.stem
