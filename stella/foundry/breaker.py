"""Turn off a version of a tool that keeps failing."""

from stella.config.settings import FoundrySettings
from stella.core.text import counted
from stella.store import Store
from stella.store.tools import ToolState, latest_verdicts, trip


class Breaker:
    """For one version of one tool. It counts the launches of every process."""

    def __init__(self, store: Store, policy: FoundrySettings, state: ToolState) -> None:
        self._store, self._policy, self._state = store, policy, state
        self._has_seen_full_window = False

    def check(self, *, was_ok: bool) -> str | None:
        """Call it once a launch has its row. Says why it tripped, if it did."""
        # A success can trip it only by filling the window.
        if was_ok and self._has_seen_full_window:
            return None
        policy, name, version = self._policy, self._state.name, self._state.version
        in_a_row, size = policy.breaker_consecutive_failures, policy.breaker_window
        verdicts = latest_verdicts(self._store, name, version, max(in_a_row, size))
        failures = verdicts[:size].count(False)
        self._has_seen_full_window = len(verdicts) >= size
        if verdicts[:in_a_row].count(False) == in_a_row:
            reason = f"{counted(in_a_row, 'failure')} in a row"
        elif self._has_seen_full_window and failures / size > policy.breaker_failure_rate:
            reason = f"{failures} of the last {size} launches failed"
        else:
            return None
        trip(self._store, name, version, reason)
        return reason
