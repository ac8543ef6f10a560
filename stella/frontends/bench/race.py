"""Time the contenders by turns, so that a noisy moment falls on all of them alike."""

import math
import random
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median

from stella.core.errors import StellaError
from stella.frontends.bench.contenders import BARE, Launch, contenders
from stella.frontends.bench.job import TRIAL_TIMEOUT_S, make_job, try_out
from stella.frontends.isolated_home import isolated_home

# A model takes far longer than this between calls.
PAUSE_S = 0.02
# With fewer samples, the 99th percentile would be only the worst one.
ENOUGH_FOR_P99 = 100
_PACED_A_TURN = 10
# These cost no pause, and a longer run of them shows what the kernel has to clear up.
_BACK_TO_BACK_FACTOR = 2
# Untimed. It takes two for `run_sandboxed` to see that it is in a loop.
_WARM_UPS = 2
# A slow command gets shorter turns, and fewer of them.
_TURN_S = 0.3
_ALLOWED_S_A_SAMPLE = 0.5


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p99_ms: float | None
    # Of this median to the bare spawn's.
    ratio: float
    samples: int


@dataclass(frozen=True)
class Row:
    name: str
    paced: Timing
    back_to_back: Timing


@dataclass(frozen=True)
class LeftOut:
    name: str
    reason: str


@dataclass(frozen=True)
class Report:
    launches: tuple[Row, ...]
    left_out: tuple[LeftOut, ...]


@dataclass
class _Runner:
    name: str
    launch: Launch
    paced: list[float] = field(default_factory=list)
    back_to_back: list[float] = field(default_factory=list)

    def take_turn(self, count: int) -> None:
        # The kernel may still be clearing up behind the last contender.
        time.sleep(PAUSE_S)
        for _ in range(_WARM_UPS):
            self.launch(None)
        for _ in range(count * _BACK_TO_BACK_FACTOR):
            self.back_to_back.append(self._milliseconds())
        for _ in range(count):
            time.sleep(PAUSE_S)
            self.paced.append(self._milliseconds())

    def _milliseconds(self) -> float:
        started = time.perf_counter()
        self.launch(None)
        return (time.perf_counter() - started) * 1000


def measure(
    argv: Sequence[str] = (),
    samples: int = ENOUGH_FOR_P99,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Report:
    """Time `argv`, or else a two-line script. `on_progress` is told the share that is done."""
    runners: list[_Runner] = []
    left_out: list[LeftOut] = []
    with isolated_home("stella-bench-") as top, ExitStack() as stack:
        job = make_job(argv, top)
        affordable = int(_TURN_S / try_out(job) / (1 + _BACK_TO_BACK_FACTOR))
        for name, set_up in contenders(job, stack):
            try:
                launch = set_up()
                launch(TRIAL_TIMEOUT_S)
                runners.append(_Runner(name, launch))
            except StellaError as error:
                left_out.append(_leave_out(name, error))
        count = max(1, min(_PACED_A_TURN, affordable))
        left_out += _race(runners, samples, count, on_progress)
    bare = runners[0]
    rows = (
        Row(e.name, _timing(e.paced, bare.paced), _timing(e.back_to_back, bare.back_to_back))
        for e in runners
    )
    return Report(tuple(rows), tuple(left_out))


def _race(
    runners: list[_Runner], samples: int, count: int, on_progress: Callable[[float], None]
) -> list[LeftOut]:
    """Whole rounds, each in a new order. One that fails is taken out of `runners`."""
    left_out, order, began = [], random.Random(0), time.monotonic()
    allowed_s = max(samples, ENOUGH_FOR_P99) * _ALLOWED_S_A_SAMPLE
    rounds = math.ceil(samples / count)
    for done in range(rounds):
        spent_s = time.monotonic() - began
        if done and spent_s + spent_s / done > allowed_s:
            break
        turns = order.sample(runners, len(runners))
        for turn, runner in enumerate(turns):
            by_time = (time.monotonic() - began) / allowed_s
            on_progress(min(1, max(by_time, (done + turn / len(turns)) / rounds)))
            try:
                runner.take_turn(min(count, samples - done * count))
            except StellaError as error:
                left_out.append(_leave_out(runner.name, error))
                runners.remove(runner)
    return left_out


def _leave_out(name: str, error: StellaError) -> LeftOut:
    if name == BARE:
        raise StellaError(f"the command failed: {error}; give one that can be run many times")
    return LeftOut(name, str(error))


def _timing(times: list[float], bare: list[float]) -> Timing:
    count, middle = len(times), median(times)
    p99 = round(sorted(times)[math.ceil(count * 0.99) - 1], 3) if count >= ENOUGH_FOR_P99 else None
    return Timing(round(middle, 3), p99, round(middle / median(bare), 3), count)
