"""stella report"""

import io
from typing import cast

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.core.errors import UsageError
from stella.core.text import counted, one_line
from stella.evidence.assessment import Assessment, as_text, assess
from stella.evidence.reading import read_report


@click.command("report", cls=StellaCommand, failure_keys=lambda _: {"reports": []})
@click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, shell_complete=click.Path().shell_complete
)
@click.option(
    "--check",
    is_flag=True,
    help="Exit 1 unless each command ran and passed, was confined with denials recorded, "
    "and broke no rule.",
)
@click.pass_obj
def command(invocation: Invocation, files: tuple[str, ...], check: bool) -> int:
    """Show or check reports from `exec --report`, or the JSON of `run`. `-` reads stdin."""
    stdout, unreadable = invocation.stdout, 0
    reports: list[dict[str, object]] = []
    for name in files:
        try:
            assessment = _assess_file(name)
        except UsageError as error:
            assessment, unreadable = Assessment(None, (str(error),), {}), unreadable + 1
            invocation.say(f"{one_line(name)}: {error}")
        else:
            if not invocation.wants_json:
                verdict = stdout.paint(
                    assessment.verdict, "red" if assessment.problems else "green"
                )
                heading = f"{stdout.paint(one_line(name), 'bold')}: {verdict}"
                stdout.line("\n".join([*[""] * bool(reports), heading, *as_text(assessment)]))
        reports.append(
            {"path": name, "ok": not assessment.problems, "problems": assessment.problems}
        )
    failed = sum(not each["ok"] for each in reports) if check else unreadable
    if failed:
        what = "did not pass the check" if check else "could not be read"
        message = f"{failed} of {counted(len(files), 'report')} {what}"
        return invocation.fail(message, 1, reports=reports)
    if invocation.wants_json:
        invocation.document({"reports": reports, "status": "completed", "reason": None})
    return 0


def _assess_file(name: str) -> Assessment:
    try:
        with open(0 if name == "-" else name, "rb", closefd=name != "-") as file:
            return assess(read_report(cast("io.BufferedIOBase", file)))
    except OSError as error:
        advice = "check the path, and that its step ran to the end"
        raise UsageError(f"{error.strerror}; {advice}") from None
