"""What one turn may spend, in steps and in dollars."""

from stella.core.events import Emit, Event, Usage
from stella.core.settings import RunSettings
from stella.core.text import counted


class Allowance:
    """Counts money from the event stream, so a failed attempt that was billed counts too."""

    def __init__(self, settings: RunSettings, emit: Emit) -> None:
        self._settings = settings
        self._emit = emit
        self._steps = 0
        self._spent = 0.0

    def emit(self, event: Event) -> None:
        if isinstance(event, Usage):
            self._spent += event.cost_usd or 0.0
        self._emit(event)

    def count_step(self) -> None:
        self._steps += 1

    def exhausted(self) -> str | None:
        """Why no further step may start, if none may."""
        budget, max_steps = self._settings.budget, self._settings.max_steps
        if budget is not None and self._spent >= budget:
            return (
                f"the budget of ${budget:g} is used up (${self._spent:.4f} spent); "
                "raise --budget to go further"
            )
        if self._steps >= max_steps:
            return (
                f"the step cap was reached after {counted(max_steps, 'step')}; "
                "raise --max-steps to go further"
            )
        return None
