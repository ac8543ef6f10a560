"""A report as lines of text, with bars in whatever room is left."""

from collections.abc import Callable, Iterator, Mapping
from textwrap import wrap

from stella.core.text import counted, one_line
from stella.frontends.bench.contenders import BARE
from stella.frontends.bench.race import ENOUGH_FOR_P99, PAUSE_S, Report, Timing

_NAME_WIDTH = 26
_BAR_COLUMN = 54
_EIGHTHS = " ▏▎▍▌▋▊▉"
_PEERS = (BARE, "unshare -rn", "bubblewrap", "sandlock")


def lines(
    report: Report, paint: Callable[[str, str], str], width: int, *, has_command: bool
) -> Iterator[str]:
    paced = {row.name: row.paced for row in report.launches}
    back_to_back = {row.name: row.back_to_back for row in report.launches}
    # One scale, so that the two tables can be compared by eye.
    longest = max(each.ratio for each in (*paced.values(), *back_to_back.values()))
    scale = max(0, width - _BAR_COLUMN) / longest
    yield from _table(f"{PAUSE_S * 1000:.0f} ms apart", paced, scale, paint)
    yield from _table("Back to back", back_to_back, scale, paint)
    counts = paced[BARE].samples, back_to_back[BARE].samples
    notes = [f"Each row is {counted(counts[0], 'sample')} paced, and {counts[1]:,} back to back."]
    if counts[0] < ENOUGH_FOR_P99:
        notes.append(f"A 99th percentile needs {ENOUGH_FOR_P99}.")
    if has_command:
        notes.append("A foundry call runs the command from a script, so it pays for a shell too.")
    yield from (paint(line, "dim") for line in wrap(" ".join(notes), width))
    for each in report.left_out:
        said = one_line(f"Left out {each.name}: {each.reason}")
        yield from wrap(said, width, subsequent_indent="  ")


def _table(
    title: str, timings: Mapping[str, Timing], scale: float, paint: Callable[[str, str], str]
) -> Iterator[str]:
    yield paint(f"{title:{_NAME_WIDTH}}{'median ms':>10}{'p99 ms':>8}{'x bare':>8}", "bold")
    for name, timing in timings.items():
        p99 = "-" if timing.p99_ms is None else f"{timing.p99_ms:.2f}"
        row = f"{'  ' + name:{_NAME_WIDTH}}{timing.median_ms:10.2f}{p99:>8}{timing.ratio:8.2f}"
        bar = _bar(timing.ratio * scale)
        yield f"{row}  {paint(bar, 'dim' if name in _PEERS else 'cyan')}" if bar else row
    yield ""


def _bar(columns: float) -> str:
    whole, eighths = divmod(round(columns * 8), 8)
    return ("█" * whole + _EIGHTHS[eighths]).rstrip()
