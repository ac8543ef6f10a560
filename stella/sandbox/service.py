"""A long-lived command, supervised by a thread of its own while its caller talks to it."""

import threading
from contextlib import closing

from stella.core.errors import Interrupted, StellaError
from stella.core.log import suppress
from stella.core.text import one_line
from stella.sandbox.running import RunningCommand

_LAST_WORDS_BYTES = 300


class Service:
    def __init__(self, running: RunningCommand) -> None:
        # Taken before the supervisor starts, or it would read the answers as output.
        stdin, stdout = running.take_pipes()
        self.stdin = open(stdin, "wb", buffering=0)  # noqa: SIM115 - closed by `close`
        self.stdout = open(stdout, "rb", buffering=0)  # noqa: SIM115
        self.drain_report = running.drain_report
        self.accept_control_files = running.accept_control_files
        # Why it is gone, as a clause.
        self.ending = "it was stopped"
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._supervise, args=(running,), daemon=True)
        self._thread.start()

    def has_ended(self, within: float = 0.0) -> bool:
        self._thread.join(within)
        return not self._thread.is_alive()

    def close(self, grace: float = 0.0) -> None:
        """End its input, and after `grace` seconds its whole tree."""
        with closing(self.stdout):
            try:
                self.stdin.close()
                self._thread.join(grace)
            finally:
                self._stop.set()
                self._thread.join()

    def _supervise(self, running: RunningCommand) -> None:
        try:
            with suppress(Interrupted):
                outcome = running.wait(self._stop)
                said = outcome.stderr.strip().rpartition(b"\n")[2][-_LAST_WORDS_BYTES:]
                clauses = (said.decode(errors="replace"), *outcome.hints)
                details = one_line("; ".join(filter(None, clauses)))
                self.ending = f"it ended with exit code {outcome.exit_code}"
                self.ending += f" ({details})" if details else ""
        except StellaError as error:
            self.ending = str(error)
