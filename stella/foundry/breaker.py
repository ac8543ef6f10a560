"""Turn off a version of a tool that keeps failing."""

from stella.core.settings import FoundrySettings
from stella.core.text import counted
from stella.store import Store
from stella.store.invocations import latest_verdicts
from stella.store.tools import ToolState, trip


def check_breaker(store: Store, policy: FoundrySettings, state: ToolState) -> str | None:
    """Why it tripped, if it did. Call it after a success too, which can fill the window."""
    in_a_row, size = policy.breaker_consecutive_failures, policy.breaker_window
    verdicts = latest_verdicts(store, state.name, state.version, max(in_a_row, size))
    failures = verdicts[:size].count(False)
    if verdicts[:in_a_row].count(False) == in_a_row:
        reason = f"{counted(in_a_row, 'failure')} in a row"
    elif len(verdicts) >= size and failures / size > policy.breaker_failure_rate:
        reason = f"{failures} of the last {size} launches failed"
    else:
        return None
    trip(store, state.name, state.version, reason)
    return reason
