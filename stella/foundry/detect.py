"""Find the shapes that were reused enough, at a cost that does not grow with the history."""

from collections.abc import Iterator

from stella.core.settings import FoundrySettings
from stella.foundry.gaps import Gap, gap_of
from stella.foundry.shape import shape_of
from stella.foundry.workshop import Workshop
from stella.store import Store
from stella.store.bash_calls import Tally, Window, calls_of, recent_window, save_shapes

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


def window_of(workshop: Workshop, run_id: int | None = None, *, is_whole: bool = False) -> Window:
    policy = workshop.policy
    depth = max(DEPTH, policy.min_occurrences, policy.min_distinct_arguments)
    return recent_window(workshop.store, -1 if is_whole else policy.history_sessions, depth, run_id)


def missed_thresholds(policy: FoundrySettings, tally: Tally) -> Iterator[str]:
    calls, sets = tally.occurrences, tally.distinct_arguments
    if policy.min_occurrences <= 1:
        yield f"min_occurrences: {policy.min_occurrences} turns detection off"
    elif calls < policy.min_occurrences:
        yield f"min_occurrences: {calls} of {policy.min_occurrences}"
    if sets < policy.min_distinct_arguments:
        yield f"min_distinct_arguments: {sets} of {policy.min_distinct_arguments}"
    if sets and calls / sets < policy.min_reuse_ratio:
        yield f"min_reuse_ratio: {calls * 100 // sets / 100:g} of {policy.min_reuse_ratio:g}"
    if policy.require_success and not tally.successes:
        yield "require_success: no call succeeded"


def load_gap(workshop: Workshop, shape_id: str, window: Window) -> Gap | None:
    calls = calls_of(workshop.store, shape_id, window)
    return gap_of(shape_id, calls, workshop.root, workshop.policy.max_examples)
