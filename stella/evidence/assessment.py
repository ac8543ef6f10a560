"""What a report shows, and whether it passes `--check`, as text and as GitHub's Markdown."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from stella.core.guarantees import Guarantee
from stella.core.report import Denial, Violation
from stella.core.text import counted, head_and_tail, one_line, printable

_MAX_ITEMS = 20
_ITEM_WIDTH = 2000
# GitHub drops a step's whole summary if it is past 1 MiB.
_BLOCK_BYTES = 8 << 10
_EARLIER_RELEASE = (
    "an earlier Stella wrote it, without the keys that the check needs; run the step again"
)

Document = Mapping[str, Any]


class Assessment(NamedTuple):
    """One report, for a person. Only `problems` and the rows' labels are Stella's own words."""

    command: str | None
    # Why it fails `--check`.
    problems: tuple[str, ...]
    rows: Mapping[str, Sequence[str]]

    @property
    def verdict(self) -> str:
        return "not passed" if self.problems else "passed"


def assess(report: Document) -> Assessment:
    """Of a report from `stella exec`, or the JSON of `stella run`."""
    is_exec = "exit_code" in report
    sandbox = report if is_exec else report["sandbox"]
    problems = [*(_exec_problems if is_exec else _run_problems)(report)]
    if "records_denials" not in sandbox:
        problems.append(_EARLIER_RELEASE)
    if report.get("started", True):
        problems += _confinement_problems(sandbox)
    if violations := [Violation(each["rule"], each["detail"]) for each in report["violations"]]:
        problems.append(f"it has {counted(len(violations), 'violation')}")
    denials = [
        Denial(each["call"], each["address"], each["program"], each.get("name"))
        for each in sandbox["denials"]
    ]
    denied, others = each_denial_once(denials, violations)
    rows = {
        **(_exec_rows if is_exec else _run_rows)(report),
        "Backend": _present(sandbox["backend"]),
        "Guarantees": [", ".join(sandbox["guarantees"]) or "none"],
        "Policy": [*_policy_items(report.get("policy") or {})],
        "Connected": [*map(_connection, sandbox.get("connections", ()))],
        "Denied": denied,
        "Violations": [f"{each.rule}: {each.detail}" for each in others],
        "Changed": [
            f"{''.join(each['crud_events'])} {each['path']}"
            for each in (*report.get("files_touched", ()), *report.get("shell_changes", ()))
            if each["crud_events"] != ["R"]
        ],
    }
    command = shlex.join(report["command"]) if "command" in report else None
    return Assessment(command, tuple(problems), {label: x for label, x in rows.items() if x})


def each_denial_once(
    denials: Iterable[Denial], violations: Iterable[Violation]
) -> tuple[list[str], list[Violation]]:
    """A line for each different denial, and the violations that do not just repeat one."""
    counts, broken = Counter(denials), dict.fromkeys(violations)
    lines = []
    for denial, count in counts.items():
        notes = [f"{count:,} times"] * (count > 1)
        notes += ["a denial violation"] * (denial.as_violation() in broken)
        lines.append(denial.describe_with_program() + (f" ({', '.join(notes)})" if notes else ""))
    repeated = {denial.as_violation() for denial in counts}
    return lines, [each for each in broken if each not in repeated]


def as_text(assessment: Assessment) -> Iterator[str]:
    rows = {
        "Problems": assessment.problems,
        "Command": _present(assessment.command),
        **assessment.rows,
    }
    for label, items in rows.items():
        shown, more = _shortened(items)
        for index, item in enumerate([*shown, *more]):
            yield f"  {'' if index else label:12}{item}"


def as_markdown(assessment: Assessment) -> str:
    """All but Stella's own words is code, where no markup, link, mention or emoji takes effect."""
    # It starts with an empty line, to end any paragraph or list that the file ends with.
    lines = ["", f"### Stella: {assessment.verdict}", ""]
    lines += [code_block(assessment.command), ""] if assessment.command else []
    lines += [f"- **Problem:** {each}" for each in assessment.problems]
    for label, items in assessment.rows.items():
        shown, more = _shortened(items)
        first, *rest = [*map(_code_span, shown), *more]
        below = [f"  - {each}" for each in (first, *rest)]
        lines += [f"- **{label}:**", *below] if rest else [f"- **{label}:** {first}"]
    return "\n".join([*lines, ""])


def code_block(text: str) -> str:
    text = head_and_tail(printable(text), _BLOCK_BYTES)
    fence = _backticks_around(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def _code_span(line: str) -> str:
    fence = _backticks_around(line, 1)
    # Markdown takes one space off each end.
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"


def _backticks_around(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _shortened(items: Sequence[str]) -> tuple[list[str], list[str]]:
    """The first few, each as one line, and a count of any others."""
    more = [f"and {len(items) - _MAX_ITEMS:,} more"] * (len(items) > _MAX_ITEMS)
    return [one_line(each, _ITEM_WIDTH) for each in items[:_MAX_ITEMS]], more


def _exec_problems(report: Document) -> Iterator[str]:
    if not report.get("started", True):
        yield f"the command did not start (exit code {report['exit_code']})"
    elif report["timed_out"]:
        yield "the command timed out"
    elif report["exit_code"]:
        yield f"it ended with exit code {report['exit_code']}"


def _run_problems(report: Document) -> Iterator[str]:
    sandbox = report["sandbox"]
    if report["status"] != "completed":
        yield "the run did not complete"
    if count := sandbox["unconfined_launches"]:
        yield f"{counted(count, 'command')} ran outside the sandbox"
    elif sandbox["scope"] == "foundry":
        yield "it ran without --sandbox all"


def _confinement_problems(sandbox: Document) -> Iterator[str]:
    if {Guarantee.NETWORK, Guarantee.ALLOWLIST}.isdisjoint(sandbox["guarantees"]):
        yield "the network was neither denied nor limited to a list"
    if sandbox.get("records_denials") is False:
        yield "denials were not recorded"


def _exec_rows(report: Document) -> dict[str, list[str]]:
    undone = f", undone by run {report['undo_run_id']}" if report.get("undo_run_id") else ""
    took = f" after {report['duration_ms'] / 1000:,.2f} s" if report["duration_ms"] else ""
    version = " on ".join(_present(report.get("stella_version"), report.get("platform")))
    return {
        "Result": [f"exit code {report['exit_code']}{took}{undone}"],
        "Started": _present(report.get("started_at")),
        "Folder": _present(report.get("cwd")),
        "Commit": _present(report.get("commit")),
        "Stella": _present(version),
    }


def _run_rows(report: Document) -> dict[str, list[str]]:
    return {
        "Result": [": ".join(_present(report["status"], report.get("reason")))],
        "Model": _present(report.get("model")),
    }


def _policy_items(policy: Document) -> Iterator[str]:
    """Each setting but the empty ones, which say nothing."""
    for key, value in policy.items():
        if isinstance(value, list):
            value = ", ".join(map(str, value))
        if value or (key, value) == ("track", False):
            yield f"{key}: {str(value).lower() if isinstance(value, bool) else value}"


def _connection(each: Document) -> str:
    times = f" ({each['count']:,} times)" if each["count"] > 1 else ""
    return f"{each['host']}:{each['port']} by {each['program'] or 'a program'}{times}"


def _present(*values: str | None) -> list[str]:
    return [each for each in values if each]
