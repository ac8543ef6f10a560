"""What a run did, as every front end reports it."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import Literal, TypeAlias

from stella.core.errors import Interrupted, as_interrupted
from stella.core.events import (
    Crud,
    Denied,
    Event,
    FileChange,
    Judged,
    Source,
    Stage,
    TaskClass,
    Text,
    Usage,
)
from stella.core.frozen import frozen
from stella.core.text import one_line


@frozen
class Denial:
    """One attempt to reach an address that the sandbox refused.

    `name` is the host that was asked for, if any. For a lookup, `address` is the resolver's.
    """

    call: str
    address: str | None
    program: str | None
    name: str | None = None

    @classmethod
    def of_event(cls, event: Denied) -> "Denial":
        return cls(event.call, event.address, event.program, event.name)

    @property
    def is_lookup(self) -> bool:
        host, _, port = (self.address or "").rpartition(":")
        return self.name not in (None, host) and port == "53"

    def describe(self) -> str:
        """What was refused, as in "a lookup of example.com" or "connect to 192.0.2.7:443"."""
        if self.is_lookup:
            return f"a lookup of {self.name}"
        address = self.address or "an unknown address"
        if self.name is None or address.rpartition(":")[0] == self.name:
            return f"{self.call} to {address}"
        return f"{self.call} to {self.name} at {address}"

    def describe_with_program(self) -> str:
        return f"{self.describe()} by {self.program or 'a program'}"

    def as_violation(self) -> "Violation":
        """What it is under `--fail-on-denial`, unless it was expected."""
        detail = f"{self.program or 'a program'} was refused {self.describe()}"
        return Violation("denial", one_line(detail))


@frozen
class Connection:
    """How many times one program connected to one allowed host and port."""

    host: str
    port: int
    program: str | None
    count: int


@frozen
class Violation:
    """A broken rule. Any violation makes its run an error."""

    rule: Literal["only-write", "denial", "control-files"]
    detail: str


@frozen
class SandboxReport:
    """How a run's commands were confined. The guarantees held for every confined one."""

    # None for a run that could not start, whose settings may not have been read.
    scope: str | None
    backend: str | None
    guarantees: tuple[str, ...]
    unconfined_launches: int
    denials: tuple[Denial, ...]
    connections: tuple[Connection, ...] = ()
    # Whether the backend sees denials. If not, an empty list of them shows nothing.
    records_denials: bool = False


Status: TypeAlias = Literal["completed", "verification_failed", "aborted", "error"]
NOTHING_LAUNCHED = SandboxReport(None, None, (), 0, ())


@frozen
class Touch:
    """One read or change of a file, within its `FileRecord`."""

    counted = True
    event: Crud
    reason: str
    lines_added: int
    lines_removed: int


@frozen
class UncountedTouch(Touch):
    """A change whose lines are not known."""

    counted: bool = False


@frozen
class FileRecord:
    """Everything that a run did to one path. The totals are the sums over its events."""

    counted = True
    path: str
    crud_events: tuple[Crud, ...]
    lines_added: int
    lines_removed: int
    events: tuple[Touch, ...]

    @classmethod
    def of(cls, path: str, touches: Iterable[Touch]) -> "FileRecord":
        events = tuple(touches)
        if len(events) == 1 and (only := events[0]).counted:
            # Several times quicker, for a command that makes 200,000 files.
            return cls(path, (only.event,), only.lines_added, only.lines_removed, events)
        return (cls if all(touch.counted for touch in events) else UncountedRecord)(
            path,
            crud_events=tuple(dict.fromkeys(touch.event for touch in events)),
            lines_added=sum(touch.lines_added for touch in events),
            lines_removed=sum(touch.lines_removed for touch in events),
            events=events,
        )


@frozen
class UncountedRecord(FileRecord):
    """A record whose totals lack the lines of an uncounted touch."""

    counted: bool = False


@frozen
class Verdict:
    """Whether the work passed. `deterministic` means that no model decided."""

    passed: bool
    deterministic: bool
    summary: str


@frozen
class Summary:
    """What a run did. The pipeline's figures come from the events, however the run ended."""

    run_id: int | None
    status: Status
    text: str = ""
    cost_usd: float | None = 0.0
    reason: str | None = None
    model: str | None = None
    events: tuple[Event, ...] = ()
    sandbox: SandboxReport = NOTHING_LAUNCHED
    violations: tuple[Violation, ...] = ()
    files_touched: tuple[FileRecord, ...] = ()
    shell_changes: tuple[FileRecord, ...] = ()

    @property
    def task_class(self) -> TaskClass | None:
        return next((stage.task_class for stage in self._stages() if stage.task_class), None)

    @property
    def verdict(self) -> Verdict | None:
        """The last verdict, or None if there was none or the work went on after it."""
        for event in reversed(self.events):
            if isinstance(event, Judged):
                return Verdict(event.passed, event.deterministic, event.summary)
            if isinstance(event, Stage) and event.name == "execute":
                break
        return None

    @property
    def revisions(self) -> int:
        return sum(stage.name == "execute" and stage.revision > 0 for stage in self._stages())

    @property
    def candidates_run(self) -> int:
        return max((stage.candidate for stage in self._stages()), default=0)

    def _stages(self) -> list[Stage]:
        return [event for event in self.events if isinstance(event, Stage)]


class RunInterrupted(Interrupted):
    """An interruption of a run. The ledger is saved, and `summary` says how far it got."""

    summary: Summary

    @classmethod
    def of(cls, stop: KeyboardInterrupt, summary: Summary) -> "RunInterrupted":
        interrupted = cls(as_interrupted(stop).by)
        interrupted.args, interrupted.summary = as_interrupted(stop).args, summary
        return interrupted


def records_of(events: Iterable[Event], source: Source) -> tuple[FileRecord, ...]:
    """One record per path, in first-touch order."""
    touches: dict[str, list[Touch]] = {}
    # A bulk change has few different ones.
    shared = lru_cache(lambda kind, *fields: kind(*fields))
    for event in events:
        if isinstance(event, FileChange) and event.source == source:
            kind = Touch if event.counted else UncountedTouch
            touch = shared(kind, event.event, event.reason, event.lines_added, event.lines_removed)
            touches.setdefault(event.path, []).append(touch)
    return tuple(FileRecord.of(path, log) for path, log in touches.items())


def merge_connections(connections: Iterable[Connection]) -> tuple[Connection, ...]:
    """One for each host, port and program, with the sum of its counts, in first-seen order."""
    counts: Counter[tuple[str, int, str | None]] = Counter()
    for each in connections:
        counts[each.host, each.port, each.program] += each.count
    return tuple(Connection(*key, count) for key, count in counts.items())


def cost_of(events: Iterable[Event]) -> float | None:
    """The total cost in US dollars, or None if any reply had no known price."""
    costs = [event.cost_usd for event in events if isinstance(event, Usage)]
    return None if None in costs else round(sum(cost or 0.0 for cost in costs) + 0.0, 9)


def join_text(events: Iterable[Event]) -> tuple[Event, ...]:
    """The events, with the streamed pieces of each reply joined into one."""
    whole: list[Event] = []
    for is_text, group in groupby(events, lambda event: isinstance(event, Text)):
        if is_text:
            whole.append(Text("".join(each.text for each in group if isinstance(each, Text))))
        else:
            whole += group
    return tuple(whole)
