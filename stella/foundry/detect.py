"""Find the shapes that were reused enough, at a cost that does not grow with the history."""

from collections.abc import Iterator

from stella.config.settings import FoundrySettings
from stella.foundry.context import FoundryContext
from stella.foundry.shape import shape_of
from stella.store import Store
from stella.store.bash_calls import Tally, Window, drafts, recent_window, save_shapes, tally

# Of each shape, only this many of the latest calls count.
DEPTH = 500


def read_calls(store: Store, calls: list[tuple[int, str]]) -> list[str]:
    """Give each call its shape, once, and return the shapes."""
    shapes = {command: shape_of(command) for command in {command for _, command in calls}}
    rows = [
        (call, shape.id, shape.arguments) if (shape := shapes[command]) else (call, "", ())
        for call, command in calls
    ]
    save_shapes(store, rows)
    return [*dict.fromkeys(shape_id for _, shape_id, _ in rows if shape_id)]


def window_of(
    workshop: FoundryContext, run_id: int | None = None, *, is_whole: bool = False
) -> Window:
    policy = workshop.policy
    depth = max(DEPTH, policy.min_occurrences, policy.min_distinct_arguments)
    return recent_window(workshop.store, -1 if is_whole else policy.history_sessions, depth, run_id)


def missed_thresholds(policy: FoundrySettings, counts: Tally) -> Iterator[str]:
    calls, sets = counts.occurrences, counts.distinct_arguments
    if policy.min_occurrences <= 1:
        yield f"min_occurrences: {policy.min_occurrences} turns detection off"
    elif calls < policy.min_occurrences:
        yield f"min_occurrences: {calls} of {policy.min_occurrences}"
    if sets < policy.min_distinct_arguments:
        yield f"min_distinct_arguments: {sets} of {policy.min_distinct_arguments}"
    if sets and calls / sets < policy.min_reuse_ratio:
        yield f"min_reuse_ratio: {calls * 100 // sets / 100:g} of {policy.min_reuse_ratio:g}"
    if policy.require_success and not counts.successes:
        yield "require_success: no call succeeded"


def due_shapes(
    workshop: FoundryContext, shapes: list[str], run_id: int
) -> list[tuple[str, Window]]:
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
