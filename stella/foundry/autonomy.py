"""Record a turn's new gaps, then draft, adopt and enable tools as far as `autonomy` allows."""

from stella.core.errors import StellaError, StoreError
from stella.core.events import Notice
from stella.core.text import counted, one_line
from stella.foundry.build import choose_name, propose
from stella.foundry.build.author import author
from stella.foundry.context import FoundryContext
from stella.foundry.detect import qualifying_shapes
from stella.foundry.detect.gaps import Gap, append_gap, load_gap, read_gaps
from stella.foundry.lifecycle import enable, record_adoption
from stella.foundry.registry.versions import ToolFiles, digests_in, digests_of
from stella.runtime import RunContext
from stella.store.bash_calls import drafts, save_draft
from stella.store.tools import ToolState, bytes_of
from stella.tools.custom.manifest import parse_manifest

MAX_GAPS_PER_TURN = 2
_SIGNATURE_WIDTH = 80


def handle_gaps(foundry: FoundryContext, context: RunContext, shapes: list[str]) -> None:
    with foundry.locked("drafting"):
        # Asked under the lock, since another session may be at the same gap.
        qualifying = qualifying_shapes(foundry, shapes, context.run.id)
        recorded = read_gaps(foundry.store, context.emit)
        if foundry.settings.autonomy == "off":
            qualifying = [(shape, window) for shape, window in qualifying if shape not in recorded]
        gaps = [gap for shape, window in qualifying if (gap := load_gap(foundry, shape, window))]
        for gap in gaps:
            if gap.id not in recorded:
                append_gap(foundry.store, gap)
        if gaps:
            context.emit(Notice(_build_tools(foundry, gaps, {*recorded}, context)))


def _handled_gaps(foundry: FoundryContext) -> set[str | None]:
    return {*drafts(foundry.store), *(state.gap_id for state in foundry.states().values())}


def _build_tools(
    foundry: FoundryContext, gaps: list[Gap], recorded: set[str], context: RunContext
) -> str:
    """Returns the notice that says what was done."""
    autonomy, notes = foundry.settings.autonomy, []
    if autonomy == "off":
        notes.append(f"found {counted(len(gaps), 'new gap')}")
    else:
        if autonomy == "auto" and foundry.not_enforced:
            notes.append("with no isolation here, auto drops to draft-only")
        for gap in gaps[:MAX_GAPS_PER_TURN]:
            signature = one_line(gap.signature, _SIGNATURE_WIDTH)
            try:
                notes.append(_build_tool(foundry, gap, signature, context))
            except StoreError:
                raise
            except StellaError as error:
                if gap.id not in _handled_gaps(foundry):
                    save_draft(foundry.store, gap.id, None, str(error))
                notes.append(f"could not build `{signature}`: {error}")
    if waiting := len({*recorded, *(gap.id for gap in gaps)} - _handled_gaps(foundry)):
        verb = "waits" if waiting == 1 else "wait"
        notes.append(f"{counted(waiting, 'gap')} {verb} for `stella tools --draft` (see --status)")
    return f"foundry: {'; '.join(notes)}"


def _build_tool(foundry: FoundryContext, gap: Gap, signature: str, context: RunContext) -> str:
    name = choose_name(foundry, gap)
    files, old = author(gap, name), foundry.states().get(name)
    if old and (why := _why_not_rebuild(foundry, old, files)):
        save_draft(foundry.store, gap.id, name)
        return f"{name} stays off: {why}"
    # A turn that was cancelled still gets its witness, which a second interrupt ends.
    cancel = None if context.cancel.is_set() else context.cancel
    witness = propose(foundry, gap, name, files, cancel)
    title = f"{name} (`{signature}`)"
    if witness.result == "failed":
        return f"left {title} staged, as its witness failed: {witness.reason}"
    if witness.result == "not run" or foundry.settings.autonomy != "auto":
        return f"staged {title} for `stella tools --adopt {name}`: {witness.reason or 'it passed'}"
    if enable(foundry, record_adoption(foundry, name, files, witness), by_person=False):
        return f"built and enabled {title}"
    return f"built {title}, which stays disabled"


def _why_not_rebuild(foundry: FoundryContext, old: ToolState, files: ToolFiles) -> str | None:
    if digests_in(foundry.tools_folder, old.name) != digests_of(old):
        return "its files were changed by hand, and a new draft would replace them"
    # Parsed, so that a higher count of calls alone is not taken for a new tool.
    manifest, script = bytes_of(foundry.store, old.name, old.version)
    path = foundry.tools_folder / f"{old.name}.toml"
    before, after = (parse_manifest(each, path) for each in (manifest, files.manifest))
    return "a new draft came out the same" if (before, script) == (after, files.script) else None
