"""What `stella tools` shows. The dataclasses' fields are JSON keys. No report creates a store."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stella.core.calls import ToolSpec
from stella.core.errors import UsageError
from stella.core.events import Emit
from stella.foundry.build.lint import LintMessage, lint_tool
from stella.foundry.context import FoundryContext
from stella.foundry.detect import detection_window, missed_thresholds
from stella.foundry.detect.gaps import load_gap, read_gaps
from stella.foundry.registry import Registry, ToolListing
from stella.foundry.registry.versions import digests_in
from stella.store import tools
from stella.store.bash_calls import drafts, repeated_shapes, tally
from stella.store.tools import InvocationRow, Version, Witness
from stella.tools.custom.manifest import Manifest, load_manifest, manifests_in

RECENT_LAUNCHES = 10
NEAR_MISSES = 10


@dataclass(frozen=True)
class ToolStatus:
    """An adopted tool, with its history."""

    name: str
    enabled: bool
    reason: str | None
    version: int
    signature: str | None
    witness: Witness
    # Launches since the last adoption. A rollback does not start the count again.
    uses: int
    versions: list[Version]
    launches: list[InvocationRow]


@dataclass(frozen=True)
class ProposedTool:
    """A tool that waits for adoption. It has no witness if none ran on these exact files."""

    name: str
    witness: Witness | None


@dataclass(frozen=True)
class NearMiss:
    """A repeated shape that is not a gap, and the thresholds that it missed."""

    id: str
    signature: str
    occurrences: int
    missed: list[str]


@dataclass(frozen=True)
class ValidatedManifest:
    """What `--validate` found in one manifest and its script."""

    path: Path
    name: str | None
    errors: list[str]
    warnings: list[str]
    notes: list[str]


def list_tools(
    foundry: FoundryContext, builtins: Iterable[ToolSpec]
) -> tuple[list[tuple[str, ToolSpec]], list[dict[str, str]]]:
    """The source and spec of each tool that may be called, and why the others are held back."""
    registered, held_back = Registry(foundry).listing()
    specs = [("builtin", spec) for spec in builtins]
    specs += [(each.source, each.manifest.spec) for each in registered.values()]
    return specs, [{"name": each.name, "reason": each.reason} for each in held_back]


def tool_statuses(foundry: FoundryContext) -> Iterator[ToolStatus]:
    listing = Registry(foundry).listing()
    for name, state in foundry.states().items():
        versions = tools.versions_of(foundry.store, name)
        adopted = max(each.version for each in versions if each.source is None)
        yield ToolStatus(
            name=name,
            enabled=name in listing.tools,
            reason=listing.why_held_back(name),
            version=state.version,
            signature=state.signature,
            witness=tools.load_witness(foundry.store, state.witness_id),
            uses=tools.count_launches(foundry.store, name, adopted),
            versions=versions,
            launches=tools.latest_launches(foundry.store, name, RECENT_LAUNCHES),
        )


def proposed_tools(foundry: FoundryContext) -> Iterator[ProposedTool]:
    for path in manifests_in(foundry.proposed_folder):
        digests = digests_in(path.parent, path.stem)
        witness = None
        if digests and foundry.has_store and path.stem.isascii():
            witness = tools.witness_of(foundry.store, path.stem, digests)
        yield ProposedTool(path.stem, witness)


def gap_report(
    foundry: FoundryContext, emit: Emit
) -> tuple[list[Mapping[str, Any]], list[NearMiss]]:
    """The gaps that have no tool and no draft, and the shapes that came closest to being gaps."""
    if not foundry.has_store:
        return [], []
    store, window = foundry.store, detection_window(foundry)
    recorded, tried = read_gaps(store, emit), drafts(store)
    built = {state.gap_id for state in foundry.states().values()}
    built |= {gap_id for gap_id, draft in tried.items() if draft.tool}
    waiting: list[Mapping[str, Any]] = [
        {**record, "reason": tried[gap_id].reason if gap_id in tried else None}
        for gap_id, record in recorded.items()
        if gap_id not in built
    ]
    near = []
    for shape in repeated_shapes(store, window):
        if shape not in recorded and shape not in built:
            counts = tally(store, shape, window)
            near.append((shape, counts, [*missed_thresholds(foundry.settings, counts)]))
    misses = []
    for shape, counts, missed in sorted(near, key=lambda each: len(each[2]))[:NEAR_MISSES]:
        if gap := load_gap(foundry, shape, window):
            misses.append(NearMiss(shape, gap.signature, counts.occurrences, missed))
    return waiting, misses


def validate_manifests(foundry: FoundryContext, folder: Path | None) -> list[ValidatedManifest]:
    """Lint the manifests in `folder`, or else those of both scopes and the proposed ones."""
    if folder is not None and not os.path.isdir(folder):
        raise UsageError(f"{folder} is not a folder; give --validate the folder of the manifests")
    usual = (*foundry.installed_folders, foundry.proposed_folder)
    folders = [folder.resolve()] if folder else dict.fromkeys(usual)
    listing = Registry(foundry).listing()
    return [_validate(foundry, path, listing) for each in folders for path in manifests_in(each)]


def _validate(foundry: FoundryContext, path: Path, listing: ToolListing) -> ValidatedManifest:
    manifest = load_manifest(path)
    if not isinstance(manifest, Manifest):
        return ValidatedManifest(path, None, [str(manifest).removeprefix(f"{path}: ")], [], [])
    messages = list(lint_tool(manifest, foundry.root))
    if not any(level == "error" for level, _ in messages):
        messages += _why_not_registered(manifest, listing, foundry)
    errors, warnings, notes = (
        [text for level, text in messages if level == wanted]
        for wanted in ("error", "warning", "note")
    )
    return ValidatedManifest(path, manifest.name, errors, warnings, notes)


def _why_not_registered(
    manifest: Manifest, listing: ToolListing, foundry: FoundryContext
) -> Iterator[LintMessage]:
    """Why a valid manifest gives no tool."""
    name, folder = manifest.name, manifest.path.parent
    winner = listing.tools.get(name)
    if folder not in foundry.installed_folders:
        is_proposed = folder == foundry.proposed_folder
        if manifest.foundry:
            when = "staged;" if is_proposed else "once staged,"
            yield "note", f"{when} `stella tools --adopt {name}` runs its witness"
        elif is_proposed:
            yield "warning", "it has no [foundry] table, which --adopt needs; add one"
    elif winner is None:
        yield "note", f"held back: {listing.why_held_back(name)}"
    elif winner.manifest.path != manifest.path:
        yield "warning", f"hidden by {winner.manifest.path}, which has the same name"
