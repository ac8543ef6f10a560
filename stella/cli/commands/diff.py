"""stella diff"""

import os

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.views import show_patch, show_reviews
from stella.core.errors import StellaError
from stella.diff import compare_files, diff_files, quote_name

_PATH = click.Path(readable=False)


def _failure_keys(_message: str) -> dict[str, object]:
    return dict.fromkeys(("same", "lines_added", "lines_removed", "patch", "review"))


@click.command("diff", cls=StellaCommand, failure_keys=_failure_keys, trouble_code=2)
@click.argument("old", type=_PATH)
@click.argument("new", type=_PATH)
@click.option("--numstat", is_flag=True, help="Print only the lines added and removed.")
@click.option("--review", is_flag=True, help="Show the changed words, for a person to read.")
@click.pass_obj
def command(invocation: Invocation, old: str, new: str, numstat: bool, review: bool) -> int:
    """Print a minimal diff of two files.

    Exits 0 if their bytes are the same, 1 if they differ, and 2 on trouble.
    """
    if numstat and review:
        raise click.UsageError("--numstat and --review are two forms of the output; give one.")
    meter = _ProgressMeter(invocation)
    old_path, new_path = ("/dev/stdin" if path == "-" else path for path in (old, new))
    try:
        if numstat:
            (added, removed), same = compare_files(old_path, new_path, progress=meter)
        else:
            patch = diff_files(old_path, new_path, progress=meter)
            same = not patch
    except OSError as error:
        name = os.fsdecode(error.filename or f"{old} or {new}")
        raise StellaError(f"cannot read {name}: {error.strerror}; give two files") from None
    finally:
        meter.clear()
    if numstat and invocation.wants_json:
        invocation.document({"same": same, "lines_added": added, "lines_removed": removed})
    elif numstat:
        invocation.stdout.write(b"%d\t%d\t%s\n" % (added, removed, quote_name(new_path)))
    elif review:
        _show_review(invocation, patch)
    elif invocation.wants_json:
        invocation.document({"same": same, "patch": patch.decode(errors="surrogateescape")})
    else:
        show_patch(invocation.stdout, [patch])
    return 0 if same else 1


def _show_review(invocation: Invocation, patch: bytes) -> None:
    # At the top, this would slow the start of every other `stella diff`.
    from stella.diff.review import review_patch

    reviews = review_patch([patch])
    if invocation.wants_json:
        invocation.document({"same": not patch, "review": "".join(x.text() for x in reviews)})
    else:
        show_reviews(invocation.stdout, reviews)


class _ProgressMeter:
    """Progress on stderr, for the rare search that runs long."""

    def __init__(self, invocation: Invocation) -> None:
        self._stderr = invocation.stderr
        self._is_shown = False

    def __call__(self, done: float) -> None:
        if self._stderr.is_terminal:
            self._stderr.write(f"\rstella: comparing, {done:4.0%}")
        elif not self._is_shown:
            self._stderr.line("stella: these files have little order in common; still comparing")
        self._is_shown = True

    def clear(self) -> None:
        if self._is_shown and self._stderr.is_terminal:
            self._stderr.write("\r" + " " * 24 + "\r")
