"""Find the shapes that were reused enough to be gaps. The cost does not grow with the history."""

from collections.abc import Iterator

from stella.config.settings import FoundrySettings
from stella.foundry.context import FoundryContext
from stella.foundry.detect.shape import shape_of
from stella.store import Store
from stella.store.bash_calls import Tally, Window, drafts, recent_window, save_shapes, tally

# Of each shape, only this many of the latest calls count.
_CALLS_PER_SHAPE = 500


def assign_shapes(store: Store, calls: list[tuple[int, str]]) -> list[str]:
    """Save the shape of each new `bash` call, and return the distinct shape ids."""
    shapes = {command: shape_of(command) for command in {command for _, command in calls}}
    rows = [
        (call, shape.id, shape.arguments) if (shape := shapes[command]) else (call, "", ())
        for call, command in calls
    ]
    save_shapes(store, rows)
    return [*dict.fromkeys(shape_id for _, shape_id, _ in rows if shape_id)]


def detection_window(
    foundry: FoundryContext, run_id: int | None = None, *, all_sessions: bool = False
) -> Window:
    settings = foundry.settings
    depth = max(_CALLS_PER_SHAPE, settings.min_occurrences, settings.min_distinct_arguments)
    return recent_window(
        foundry.store, -1 if all_sessions else settings.history_sessions, depth, run_id
    )


def missed_thresholds(settings: FoundrySettings, counts: Tally) -> Iterator[str]:
    calls, distinct = counts.occurrences, counts.distinct_arguments
    if settings.min_occurrences <= 1:
        yield f"min_occurrences: {settings.min_occurrences} turns detection off"
    elif calls < settings.min_occurrences:
        yield f"min_occurrences: {calls} of {settings.min_occurrences}"
    if distinct < settings.min_distinct_arguments:
        yield f"min_distinct_arguments: {distinct} of {settings.min_distinct_arguments}"
    if distinct and calls / distinct < settings.min_reuse_ratio:
        yield f"min_reuse_ratio: {calls * 100 // distinct / 100:g} of {settings.min_reuse_ratio:g}"
    if settings.require_success and not counts.successes:
        yield "require_success: no call succeeded"


def qualifying_shapes(
    foundry: FoundryContext, shapes: list[str], run_id: int
) -> list[tuple[str, Window]]:
    """The shapes that pass the thresholds and were not yet drafted, the most used first."""
    if not shapes:
        return []
    recent, drafted = detection_window(foundry, run_id), drafts(foundry.store)
    tools = {state.gap_id: state for state in foundry.states().values()}
    qualifying = []
    for shape in shapes:
        window = recent
        if state := tools.get(shape):
            if not state.tripped or state.switch == "disabled":
                continue
            # A tool that the breaker turned off gets another chance, from later calls alone.
            last_draft = drafted[shape].after_call if shape in drafted else 0
            window = recent.after(max(state.tripped_after_call or 0, last_draft))
        elif shape in drafted:
            continue
        counts = tally(foundry.store, shape, window)
        if counts.occurrences and not any(missed_thresholds(foundry.settings, counts)):
            qualifying.append((counts.occurrences, shape, window))
    return [(shape, window) for _, shape, window in sorted(qualifying, key=lambda each: -each[0])]
