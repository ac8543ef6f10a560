"""What follows detection at the end of a turn: record, author, validate, adopt and enable."""

from stella.core.errors import StellaError, StoreError
from stella.core.events import Notice
from stella.core.text import counted, one_line
from stella.foundry.author import author
from stella.foundry.context import FoundryContext
from stella.foundry.detect import due_shapes
from stella.foundry.drafting import choose_name, stage
from stella.foundry.gaps import Gap, append_gap, load_gap, read_gaps
from stella.foundry.lifecycle import enable, record_adoption
from stella.foundry.pairs import Pair, digests_in
from stella.runtime import RunContext
from stella.store.bash_calls import drafts, save_draft
from stella.store.tools import ToolState, bytes_of
from stella.tools.custom.manifest import parse_manifest

MAX_GAPS_PER_TURN = 2
_SIGNATURE_WIDTH = 80


def work_on_shapes(workshop: FoundryContext, context: RunContext, shapes: list[str]) -> None:
    with workshop.locked("drafting"):
        # Asked under the lock, since another session may be at the same gap.
        due = due_shapes(workshop, shapes, context.run.id)
        recorded = read_gaps(workshop.store, context.emit)
        if workshop.policy.autonomy == "off":
            due = [(shape, window) for shape, window in due if shape not in recorded]
        gaps = [gap for shape, window in due if (gap := load_gap(workshop, shape, window))]
        for gap in gaps:
            if gap.id not in recorded:
                append_gap(workshop.store, gap)
        if gaps:
            context.emit(Notice(_work_on(workshop, gaps, {*recorded}, context)))


def _handled_gaps(workshop: FoundryContext) -> set[str | None]:
    return {*drafts(workshop.store), *(state.gap_id for state in workshop.states().values())}


def _work_on(
    workshop: FoundryContext, gaps: list[Gap], recorded: set[str], context: RunContext
) -> str:
    """Returns the notice."""
    autonomy, said = workshop.policy.autonomy, []
    if autonomy == "off":
        said.append(f"found {counted(len(gaps), 'new gap')}")
    else:
        if autonomy == "auto" and workshop.not_enforced:
            said.append("with no isolation here, auto drops to draft-only")
        for gap in gaps[:MAX_GAPS_PER_TURN]:
            try:
                said.append(_build(workshop, gap, context))
            except StoreError:
                raise
            except StellaError as error:
                if gap.id not in _handled_gaps(workshop):
                    save_draft(workshop.store, gap.id, None, str(error))
                said.append(f"could not build `{_brief(gap)}`: {error}")
    if waiting := len({*recorded, *(gap.id for gap in gaps)} - _handled_gaps(workshop)):
        verb = "waits" if waiting == 1 else "wait"
        said.append(f"{counted(waiting, 'gap')} {verb} for `stella tools --draft` (see --status)")
    return f"foundry: {'; '.join(said)}"


def _build(workshop: FoundryContext, gap: Gap, context: RunContext) -> str:
    name = choose_name(workshop, gap)
    pair, old = author(gap, name), workshop.states().get(name)
    if old and (why := _why_not_again(workshop, old, pair)):
        save_draft(workshop.store, gap.id, name)
        return f"{name} stays off: {why}"
    # A turn that was cancelled still gets its witness, which a second stop ends.
    draft = stage(workshop, gap, name, pair, None if context.cancel.is_set() else context.cancel)
    witness, title = draft.witness, f"{name} (`{_brief(gap)}`)"
    if witness.result == "failed":
        return f"left {title} staged, as its witness failed: {witness.reason}"
    if witness.result == "not run" or workshop.policy.autonomy != "auto":
        return f"staged {title} for `stella tools --adopt {name}`: {witness.reason or 'it passed'}"
    if enable(workshop, record_adoption(workshop, name, pair, witness), by_person=False):
        return f"built and enabled {title}"
    return f"built {title}, which stays disabled"


def _why_not_again(workshop: FoundryContext, old: ToolState, pair: Pair) -> str | None:
    if digests_in(workshop.tools_folder, old.name) != (old.manifest_digest, old.script_digest):
        return "its files were changed by hand, and a new draft would replace them"
    # Parsed, so that a higher count of calls alone is not taken for a new tool.
    manifest, script = bytes_of(workshop.store, old.name, old.version)
    path = workshop.tools_folder / f"{old.name}.toml"
    before, after = (parse_manifest(each, path) for each in (manifest, pair.manifest))
    return "a new draft came out the same" if (before, script) == (after, pair.script) else None


def _brief(gap: Gap) -> str:
    return one_line(gap.signature, _SIGNATURE_WIDTH)
