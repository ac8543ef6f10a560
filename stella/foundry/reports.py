"""What `stella tools` shows. Looking never creates a store."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from stella.core.calls import ToolSpec
from stella.core.events import Emit
from stella.foundry.catalog import Catalog, HeldBack, Listing
from stella.foundry.context import FoundryContext
from stella.foundry.pairs import digests_in
from stella.policy import PathPolicy
from stella.runtime import CommandRunner
from stella.store.bash_calls import drafts, repeated_shapes, tally
from stella.store.tools import (
    InvocationRow,
    ToolState,
    Version,
    Witness,
    count_launches,
    latest_launches,
    load_witness,
    versions_of,
    witness_of,
)
from stella.tools.builtin import builtin_tools
from stella.tools.custom.manifest import manifests_in

RECENT_LAUNCHES = 10
NEAR_MISSES = 10


@dataclass(frozen=True)
class ListedTool:
    name: str
    source: str
    description: str
    read_only: bool
    input_schema: Mapping[str, Any]


@dataclass(frozen=True)
class ToolStatus:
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
class Staged:
    name: str
    # None if these files have not been witnessed.
    witness: Witness | None


@dataclass(frozen=True)
class NearMiss:
    id: str
    signature: str
    occurrences: int
    missed: list[str]


def list_tools(
    workshop: FoundryContext, other_builtins: Iterable[ToolSpec]
) -> tuple[list[ListedTool], tuple[HeldBack, ...]]:
    listing = Catalog(workshop).listing()
    with closing(CommandRunner(PathPolicy(workshop.root), workshop.settings.sandbox)) as commands:
        specs = [("builtin", each.spec) for each in builtin_tools(commands, workshop.settings.run)]
    specs += [("builtin", spec) for spec in other_builtins]
    specs += [(each.source, each.manifest.spec) for each in listing.tools.values()]
    tools = [
        ListedTool(spec.name, source, spec.description, spec.read_only, spec.input_schema)
        for source, spec in specs
    ]
    return tools, listing.held_back


def tool_statuses(workshop: FoundryContext) -> list[ToolStatus]:
    states = workshop.states()
    listing = Catalog(workshop).listing()
    return [_status(workshop, state, listing) for state in states.values()]


def staged_pairs(workshop: FoundryContext) -> list[Staged]:
    staged = []
    for path in manifests_in(workshop.staging_folder):
        digests = digests_in(path.parent, path.stem)
        if digests and workshop.has_store and path.stem.isascii():
            staged.append(Staged(path.stem, witness_of(workshop.store, path.stem, digests)))
        else:
            staged.append(Staged(path.stem, None))
    return staged


def gap_report(
    workshop: FoundryContext, emit: Emit
) -> tuple[list[Mapping[str, Any]], list[NearMiss]]:
    """The gaps that have no tool and no draft, and the shapes that came closest to being gaps."""
    if not workshop.has_store:
        return [], []
    from stella.foundry.detect import missed_thresholds, window_of
    from stella.foundry.gaps import load_gap, read_gaps

    store, window = workshop.store, window_of(workshop)
    recorded, tried = read_gaps(store, emit), drafts(store)
    built = {state.gap_id for state in workshop.states().values()}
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
            near.append((shape, counts, [*missed_thresholds(workshop.policy, counts)]))
    misses = []
    for shape, counts, missed in sorted(near, key=lambda each: len(each[2]))[:NEAR_MISSES]:
        if gap := load_gap(workshop, shape, window):
            misses.append(NearMiss(shape, gap.signature, counts.occurrences, missed))
    return waiting, misses


def _status(workshop: FoundryContext, state: ToolState, listing: Listing) -> ToolStatus:
    store, name = workshop.store, state.name
    versions = versions_of(store, name)
    adopted = max(each.version for each in versions if each.source is None)
    return ToolStatus(
        name,
        name in listing.tools,
        listing.why_not(name),
        state.version,
        state.signature,
        load_witness(store, state.witness_id),
        count_launches(store, name, adopted),
        versions,
        latest_launches(store, name, RECENT_LAUNCHES),
    )
