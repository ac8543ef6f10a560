"""The end of a turn: detect, author, validate, adopt and enable."""

from stella.core.errors import StellaError, StoreError
from stella.core.events import Notice
from stella.core.text import counted, one_line
from stella.foundry.detect import load_gap, missed_thresholds, read_calls, window_of
from stella.foundry.gaps import Gap, append_gap, read_gaps
from stella.foundry.pairs import Pair, digests_in
from stella.foundry.workshop import Workshop
from stella.store.bash_calls import Window, drafts, save_draft, tally
from stella.store.tools import ToolState, bytes_of
from stella.tools import Context
from stella.tools.manifest import parse_manifest

MAX_GAPS_PER_TURN = 2
_SIGNATURE_WIDTH = 80


def finish_turn(workshop: Workshop, context: Context, new_calls: list[tuple[int, str]]) -> None:
    """Only a shape that was just used can have become a gap."""
    shapes = read_calls(workshop.store, new_calls)
    if not _due(workshop, shapes, context.run.id):
        return
    # Asked again under the lock, since another session may be at the same gap.
    with workshop.locked("drafting"):
        due = _due(workshop, shapes, context.run.id)
        recorded = read_gaps(workshop.store, context.emit)
        if workshop.policy.autonomy == "off":
            due = [(shape, window) for shape, window in due if shape not in recorded]
        gaps = [gap for shape, window in due if (gap := load_gap(workshop, shape, window))]
        for gap in gaps:
            if gap.id not in recorded:
                append_gap(workshop.store, gap)
        if gaps:
            context.emit(Notice(_work_on(workshop, gaps, {*recorded}, context)))


def handled_gaps(workshop: Workshop) -> set[str | None]:
    return {*drafts(workshop.store), *(state.gap_id for state in workshop.states().values())}


def _due(workshop: Workshop, shapes: list[str], run_id: int) -> list[tuple[str, Window]]:
    """The shapes that qualify and have not had their turn, the most used first."""
    if not shapes:
        return []
    recent, tried = window_of(workshop, run_id), drafts(workshop.store)
    tools = {state.gap_id: state for state in workshop.states().values()}
    due = []
    for shape in shapes:
        window = recent
        if state := tools.get(shape):
            if not state.tripped or state.switch == "disabled":
                continue
            # A tool that the breaker turned off gets another chance, from later calls alone.
            last_try = tried[shape].after_call if shape in tried else 0
            window = recent.after(max(state.tripped_after_call or 0, last_try))
        elif shape in tried:
            continue
        counts = tally(workshop.store, shape, window)
        if counts.occurrences and not any(missed_thresholds(workshop.policy, counts)):
            due.append((counts.occurrences, shape, window))
    return [(shape, window) for _, shape, window in sorted(due, key=lambda each: -each[0])]


def _work_on(workshop: Workshop, gaps: list[Gap], recorded: set[str], context: Context) -> str:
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
                if gap.id not in handled_gaps(workshop):
                    save_draft(workshop.store, gap.id, None, str(error))
                said.append(f"could not build `{_brief(gap)}`: {error}")
    if waiting := len({*recorded, *(gap.id for gap in gaps)} - handled_gaps(workshop)):
        verb = "waits" if waiting == 1 else "wait"
        said.append(f"{counted(waiting, 'gap')} {verb} for `stella tools --draft` (see --status)")
    return f"foundry: {'; '.join(said)}"


def _build(workshop: Workshop, gap: Gap, context: Context) -> str:
    from stella.foundry.author import author
    from stella.foundry.drafting import choose_name, stage
    from stella.foundry.lifecycle import enable, record_adoption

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


def _why_not_again(workshop: Workshop, old: ToolState, pair: Pair) -> str | None:
    if digests_in(workshop.tools_folder, old.name) != (old.manifest_digest, old.script_digest):
        return "its files were changed by hand, and a new draft would replace them"
    # Parsed, so that a higher count of calls alone is not taken for a new tool.
    manifest, script = bytes_of(workshop.store, old.name, old.version)
    path = workshop.tools_folder / f"{old.name}.toml"
    before, after = (parse_manifest(each, path) for each in (manifest, pair.manifest))
    return "a new draft came out the same" if (before, script) == (after, pair.script) else None


def _brief(gap: Gap) -> str:
    return one_line(gap.signature, _SIGNATURE_WIDTH)
