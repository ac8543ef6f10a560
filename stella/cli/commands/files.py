"""stella files"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.views import show_ledger, show_patch, show_reviews
from stella.config.locations import StoreLocation
from stella.core.events import Emit
from stella.core.text import counted, some_of
from stella.diff.review import FileReview, review_patch
from stella.ledger.history import RunFiles, files_of, patch_of
from stella.policy import Globs
from stella.store.runs import RECOVERED, RunDoubts


def _failure_keys(_message: str) -> dict[str, object]:
    return {"run_id": None, "files_touched": [], "shell_changes": [], **vars(RunDoubts())}


@click.command("files", cls=StellaCommand, failure_keys=_failure_keys)
@click.argument("run", type=click.IntRange(min=0), required=False)
@click.option("--diff", is_flag=True, help="Print a patch that `git apply` takes.")
@click.option("--review", is_flag=True, help="Show the changed words, for a person to read.")
@click.option(
    "--path", "paths", metavar="GLOB", multiple=True, help="Show only these paths. Repeatable."
)
@click.pass_obj
def command(
    invocation: Invocation, run: int | None, diff: bool, review: bool, paths: tuple[str, ...]
) -> int:
    """Show what a run touched. Default: the latest run."""
    if diff and review:
        raise click.UsageError("--diff and --review are two forms of the output; give one.")
    if not all(paths):
        raise click.BadParameter("it is empty; give a pattern.", param_hint="'--path'")
    store, progress = invocation.store(), Progress(invocation)
    globs = Globs(paths, store.root)
    ledger = files_of(store, run, progress)
    patch = patch_of(store, ledger.run_id, progress, globs)
    reviews = _reviews(store, ledger.run_id, progress, globs)
    for doubt in _doubts(ledger):
        invocation.say(doubt)
    ledger = _narrowed(ledger, globs) if globs else ledger
    if is_unmatched := globs and not (ledger.files_touched or ledger.shell_changes):
        invocation.say(
            f"no path of run {ledger.run_id} matches {globs}, which reads from the workspace "
            f"root as in .gitignore; `stella files {ledger.run_id}` lists them"
        )
    if invocation.wants_json:
        keys = {
            name: getattr(ledger, name) for name in ("run_id", "files_touched", "shell_changes")
        }
        extra = {"patch": b"".join(patch).decode(errors="surrogateescape")} if diff else {}
        extra |= {"review": "".join(each.text() for each in reviews)} if review else {}
        invocation.document({**keys, **vars(ledger.doubts), **extra})
    elif diff:
        show_patch(invocation.stdout, patch)
    elif review and not is_unmatched:
        _show_review(invocation, ledger.run_id, reviews)
    elif not is_unmatched:
        _show_list(invocation, ledger)
    return 0


def _reviews(store: StoreLocation, run_id: int, emit: Emit, globs: Globs) -> Iterator[FileReview]:
    """The files of the run's patch, and then those that a patch cannot hold."""
    left_out = []

    def note(path: str, why: str) -> None:
        left_out.append(FileReview(path, (f"not shown, since {why}",)))

    yield from review_patch(patch_of(store, run_id, emit, globs, on_left_out=note))
    yield from left_out


def _show_review(invocation: Invocation, run_id: int, reviews: Iterator[FileReview]) -> None:
    stdout = invocation.stdout
    if (first := next(reviews, None)) is None:
        stdout.line(f"Run {run_id} left no change to show.")
    elif bare := show_reviews(stdout, chain([first], reviews)):
        hint = f"Only totals are shown for {counted(bare, 'file')}; choose some with --path GLOB."
        stdout.line(stdout.paint(hint, "dim"))


def _show_list(invocation: Invocation, ledger: RunFiles) -> None:
    if ledger.files_touched or ledger.shell_changes:
        show_ledger(invocation.stdout, ledger.files_touched, ledger.shell_changes, in_full=True)
    elif not ledger.doubts.caveats:
        invocation.stdout.line(f"Run {ledger.run_id} touched no files.")
    else:
        invocation.stdout.line(f"Run {ledger.run_id} has no records.")


def _narrowed(ledger: RunFiles, globs: Globs) -> RunFiles:
    touched, changed = (
        tuple(record for record in records if globs.match(record.path))
        for records in (ledger.files_touched, ledger.shell_changes)
    )
    return replace(ledger, files_touched=touched, shell_changes=changed)


def _doubts(ledger: RunFiles) -> Iterator[str]:
    run, doubts = f"run {ledger.run_id}", ledger.doubts
    if doubts.recovered:
        yield f"in {run}, {RECOVERED}"
    if doubts.overlapped:
        others = some_of([f"run {each}" for each in doubts.overlapped])
        shared = ", whose work may be among its shell changes" if ledger.shell_changes else ""
        yield f"{run} overlapped {others}{shared}"
    yield from (f"in {run}, {caveat}" for caveat in doubts.caveats)
