"""Record a turn's new gaps, then draft, adopt and enable tools as far as `autonomy` allows."""

from collections.abc import Iterator

from stella.core.errors import StellaError, StoreError
from stella.core.events import Notice
from stella.core.log import suppress
from stella.core.text import counted, one_line
from stella.foundry.build import choose_name, propose
from stella.foundry.build.author import AuthorError, author
from stella.foundry.context import FoundryContext
from stella.foundry.detect import detection_window, qualifying_shapes
from stella.foundry.detect.gaps import Gap, append_gap, load_gap, read_gaps
from stella.foundry.detect.widening import gap_behind, widened
from stella.foundry.lifecycle import enable, record_adoption
from stella.foundry.registry.versions import ToolFiles, digests_in, digests_of, has_files
from stella.runtime import RunContext
from stella.store.bash_calls import calls_of, drafts, save_draft
from stella.store.tools import ToolState, bytes_of, versions_of
from stella.tools.custom.manifest import Manifest, parse_manifest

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
        if foundry.settings.autonomy != "off":
            gaps += _wider_gaps(foundry, shapes, context.run.id)
        if gaps:
            context.emit(Notice(_build_tools(foundry, gaps, {*recorded}, context)))


def _wider_gaps(foundry: FoundryContext, shapes: list[str], run_id: int) -> Iterator[Gap]:
    """For each tool of these shapes that `bash` was needed for since its draft, a wider gap."""
    store, drafted = foundry.store, drafts(foundry.store)
    for state in foundry.states().values():
        if state.gap_id in shapes and (gap := _gap_to_widen(foundry, state)):
            last_draft = drafted[gap.id].after_call if gap.id in drafted else 0
            later = calls_of(store, gap.id, detection_window(foundry, run_id).after(last_draft))
            if wider := widened(gap, later, foundry.root, foundry.settings.max_examples):
                yield wider


def _gap_to_widen(foundry: FoundryContext, state: ToolState) -> Gap | None:
    """None if the tool is off, has a draft waiting, or is as a person chose it to be."""
    name = state.name
    if (
        state.switch != "on"
        or state.tripped
        or has_files(foundry.proposed_folder, name)
        or name in foundry.settings.network_allowlist
        or versions_of(foundry.store, name)[-1].source is not None
        or digests_in(foundry.tools_folder, name) != digests_of(state)
    ):
        return None
    adopted = _parsed(foundry, name, bytes_of(foundry.store, name, state.version))
    # An adopted edit shows as a difference from what the author would write.
    with suppress(AuthorError):
        if (gap := gap_behind(adopted[0])) and _parsed(foundry, name, author(gap, name)) == adopted:
            return gap
    return None


def _parsed(
    foundry: FoundryContext, name: str, files: tuple[bytes, bytes]
) -> tuple[Manifest, bytes]:
    """For comparing two versions, so that a higher count of calls alone is no difference."""
    return parse_manifest(files[0], foundry.tools_folder / f"{name}.toml"), files[1]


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
        return f"widened {title}" if old and not old.tripped else f"built and enabled {title}"
    return f"built {title}, which stays disabled"


def _why_not_rebuild(foundry: FoundryContext, old: ToolState, files: ToolFiles) -> str | None:
    if digests_in(foundry.tools_folder, old.name) != digests_of(old):
        return "its files were changed by hand, and a new draft would replace them"
    before = _parsed(foundry, old.name, bytes_of(foundry.store, old.name, old.version))
    return "a new draft came out the same" if before == _parsed(foundry, old.name, files) else None
