"""What a launch costs on this machine: bare, in each backend, and under other wrappers.

The launch methods are timed in interleaved batches, so that noise affects all of them alike.
"""

import math
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median
from textwrap import wrap

from stella.core.errors import StellaError
from stella.core.text import counted, one_line
from stella.frontends.bench.methods import BARE, COLD, TRIAL_TIMEOUT_S, Launch, Workload, methods
from stella.frontends.isolated_home import isolated_home

# A model takes far longer than this between calls.
_PAUSE_S = 0.02
# With fewer samples, the 99th percentile would be only the worst one.
_MIN_SAMPLES_FOR_P99 = 100
_PACED_PER_BATCH = 10
# Back-to-back samples need no pause, and a longer series shows the cost of the kernel's teardown.
_BACK_TO_BACK_FACTOR = 2
# Untimed. It takes two for `run_sandboxed` to see that it is in a loop.
_WARM_UPS = 2
# A slow command gets shorter batches, and fewer of them.
_BATCH_S = 0.3
_ALLOWED_S_PER_SAMPLE = 0.5

_NAME_WIDTH = 26
_BAR_COLUMN = 54
_EIGHTHS = " ▏▎▍▌▋▊▉"
_PEERS = (BARE, "unshare -rn", "bubblewrap", "sandlock")


@dataclass(frozen=True)
class Latency:
    """The statistics of one set of samples."""

    median_ms: float
    p99_ms: float | None
    # This median divided by the bare spawn's.
    ratio: float
    samples: int


@dataclass(frozen=True)
class BenchRow:
    """One method's latency, with a pause before each launch and with none."""

    name: str
    paced: Latency
    back_to_back: Latency


@dataclass(frozen=True)
class LeftOut:
    """A method that could not be timed."""

    name: str
    reason: str


@dataclass(frozen=True)
class BenchReport:
    """What `stella bench` prints. The fields are keys of its JSON."""

    launches: tuple[BenchRow, ...]
    left_out: tuple[LeftOut, ...]


@dataclass
class _Samples:
    name: str
    launch: Launch
    paced: list[float] = field(default_factory=list)
    back_to_back: list[float] = field(default_factory=list)

    def run_batch(self, count: int) -> None:
        # The kernel may still be tearing down the previous method's sandboxes.
        time.sleep(_PAUSE_S)
        # A whole batch of cold starts would take longer than all the other rows.
        warm_ups, count = (0, 1) if self.name == COLD else (_WARM_UPS, count)
        for _ in range(warm_ups):
            self.launch(None)
        for _ in range(count * _BACK_TO_BACK_FACTOR):
            self.back_to_back.append(self._milliseconds())
        for _ in range(count):
            time.sleep(_PAUSE_S)
            self.paced.append(self._milliseconds())

    def row(self, bare: "_Samples") -> BenchRow:
        paced = latency(self.paced, bare.paced)
        return BenchRow(self.name, paced, latency(self.back_to_back, bare.back_to_back))

    def _milliseconds(self) -> float:
        started = time.perf_counter()
        self.launch(None)
        return (time.perf_counter() - started) * 1000


def measure(
    argv: Sequence[str] = (),
    samples: int = _MIN_SAMPLES_FOR_P99,
    on_progress: Callable[[float], None] = lambda _: None,
) -> BenchReport:
    """Time `argv`, or else a two-line script. `on_progress` is told the share that is done."""
    active: list[_Samples] = []
    left_out: list[LeftOut] = []
    with isolated_home("stella-bench-") as top, ExitStack() as stack:
        workload = Workload(argv, top)
        affordable = int(_BATCH_S / workload.trial_run() / (1 + _BACK_TO_BACK_FACTOR))
        for name, set_up in methods(workload, stack):
            try:
                launch = set_up()
                launch(TRIAL_TIMEOUT_S)
                active.append(_Samples(name, launch))
            except StellaError as error:
                left_out.append(_leave_out(name, error))
        count = max(1, min(_PACED_PER_BATCH, affordable))
        left_out += _run_rounds(active, samples, count, on_progress)
    rows = (each.row(bare=active[0]) for each in active)
    return BenchReport(tuple(rows), tuple(left_out))


def _run_rounds(
    active: list[_Samples], samples: int, count: int, on_progress: Callable[[float], None]
) -> list[LeftOut]:
    """Run rounds of one batch each, in a new order. A method that fails leaves `active`."""
    left_out, order, began = [], random.Random(0), time.monotonic()
    allowed_s = max(samples, _MIN_SAMPLES_FOR_P99) * _ALLOWED_S_PER_SAMPLE
    rounds = math.ceil(samples / count)
    for done in range(rounds):
        spent_s = time.monotonic() - began
        if done and spent_s + spent_s / done > allowed_s:
            break
        batches = order.sample(active, len(active))
        for index, entry in enumerate(batches):
            by_time = (time.monotonic() - began) / allowed_s
            on_progress(min(1, max(by_time, (done + index / len(batches)) / rounds)))
            try:
                entry.run_batch(min(count, samples - done * count))
            except StellaError as error:
                left_out.append(_leave_out(entry.name, error))
                active.remove(entry)
    return left_out


def _leave_out(name: str, error: StellaError) -> LeftOut:
    if name == BARE:
        raise StellaError(f"the command failed: {error}; give one that can be run many times")
    return LeftOut(name, str(error))


def latency(times: list[float], bare: list[float]) -> Latency:
    count, middle = len(times), median(times)
    p99 = None
    if count >= _MIN_SAMPLES_FOR_P99:
        p99 = round(sorted(times)[math.ceil(count * 0.99) - 1], 3)
    return Latency(round(middle, 3), p99, round(middle / median(bare), 3), count)


def format_report(
    report: BenchReport, paint: Callable[[str, str], str], width: int, *, has_command: bool
) -> Iterator[str]:
    """The report as lines of text, with bars in whatever width is left."""
    paced = {row.name: row.paced for row in report.launches}
    back_to_back = {row.name: row.back_to_back for row in report.launches}
    # One scale, so that the two tables can be compared by eye.
    timings = (*paced.items(), *back_to_back.items())
    longest = max(timing.ratio for name, timing in timings if name != COLD)
    scale = max(0, width - _BAR_COLUMN) / longest
    yield from _table(f"{_PAUSE_S * 1000:.0f} ms apart", paced, scale, paint)
    yield from _table("Back to back", back_to_back, scale, paint)
    counts = paced[BARE].samples, back_to_back[BARE].samples
    notes = [f"Each row is {counted(counts[0], 'sample')} paced, and {counts[1]:,} back to back."]
    if COLD in paced:
        notes.append("The cold start has fewer, and is too long for a bar.")
    if counts[0] < _MIN_SAMPLES_FOR_P99:
        notes.append(f"A 99th percentile needs {_MIN_SAMPLES_FOR_P99}.")
    if has_command:
        notes.append("A foundry call runs the command from a script, so it pays for a shell too.")
    yield from (paint(line, "dim") for line in wrap(" ".join(notes), width))
    for each in report.left_out:
        text = one_line(f"Left out {each.name}: {each.reason}")
        yield from wrap(text, width, subsequent_indent="  ")


def _table(
    title: str, timings: Mapping[str, Latency], scale: float, paint: Callable[[str, str], str]
) -> Iterator[str]:
    yield paint(f"{title:{_NAME_WIDTH}}{'median ms':>10}{'p99 ms':>8}{'x bare':>8}", "bold")
    for name, timing in timings.items():
        p99 = "-" if timing.p99_ms is None else f"{timing.p99_ms:.2f}"
        row = f"{'  ' + name:{_NAME_WIDTH}}{timing.median_ms:10.2f}{p99:>8}{timing.ratio:8.2f}"
        bar = "" if name == COLD else _bar(timing.ratio * scale)
        yield f"{row}  {paint(bar, 'dim' if name in _PEERS else 'cyan')}" if bar else row
    yield ""


def _bar(columns: float) -> str:
    whole, eighths = divmod(round(columns * 8), 8)
    return ("█" * whole + _EIGHTHS[eighths]).rstrip()
