"""What a tool, the agent and the foundry are given of the run in progress."""

import threading
from collections.abc import Iterable, Iterator

from stella.core.errors import Interrupted
from stella.core.events import Emit
from stella.core.frozen import frozen
from stella.ledger import Run
from stella.policy import PathPolicy
from stella.store.bash_calls import add_bash_call


@frozen
class RunContext:
    """The run in progress, with its path policy, its event stream and its cancellation flag."""

    paths: PathPolicy
    run: Run
    emit: Emit
    # Set from another thread to stop the work.
    cancel: threading.Event

    def stop_if_cancelled(self) -> None:
        if self.cancel.is_set():
            raise Interrupted

    def cancellable(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The same chunks, with a check for cancellation before each."""
        for chunk in chunks:
            self.stop_if_cancelled()
            yield chunk

    def record_bash_call(self, script: str, ok: bool, duration_ms: float) -> None:
        """Keep a `bash` call for the foundry, which looks for repeated ones."""
        add_bash_call(self.run.store, self.run.id, script, ok, duration_ms)
