"""stella diff. The executable in native/cli runs its plain forms without starting Python."""

from typing import TYPE_CHECKING

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.views import show_patch, show_reviews
from stella.core.errors import StellaError
from stella.diff import COLOURS, CONTEXT_LINES, DiffCommand

if TYPE_CHECKING:
    from stella.cli.streams import Stream


def _failure_keys(_message: str) -> dict[str, object]:
    return dict.fromkeys(("same", "lines_added", "lines_removed", "patch", "review"))


class _Command(StellaCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As in git and GNU diff, `--color` takes a value only after `=`. click would take OLD."""
        end = args.index("--") if "--" in args else len(args)
        options = ["--color=always" if word == "--color" else word for word in args[:end]]
        return super().parse_args(ctx, options + args[end:])


@click.command("diff", cls=_Command, failure_keys=_failure_keys, trouble_code=2)
@click.argument("operands", metavar="OLD NEW", nargs=-1, type=click.Path(readable=False))
@click.option(
    "-U",
    "--unified",
    metavar="N",
    type=click.IntRange(min=0),
    default=CONTEXT_LINES,
    help=f"Show N lines of context. Default: {CONTEXT_LINES}.",
)
@click.option("-u", is_flag=True, expose_value=False, help="No effect: the diff is always unified.")
@click.option("-r", "--recursive", is_flag=True, help="Compare two folders.")
@click.option("-q", "--brief", is_flag=True, help="Print only which files differ.")
@click.option("--numstat", is_flag=True, help="Print only the lines added and removed.")
@click.option("--review", is_flag=True, help="Show the changed words, for a person to read.")
@click.option(
    "--color",
    type=click.Choice(COLOURS),
    default="auto",
    help="Write it as --color=WHEN. Alone it means always. Default: auto.",
)
@click.pass_obj
def command(
    invocation: Invocation,
    /,
    operands: tuple[str, ...],
    unified: int,
    recursive: bool,
    color: str,
    **forms: bool,
) -> int:
    """Print a minimal diff of two files or folders.

    Exits 0 if their bytes are the same, 1 if they differ, and 2 on trouble. To make it git's diff:

    \b
        git config diff.external 'stella diff --'
    """
    form, *others = [name for name in sorted(forms) if forms[name]] or ["patch"]
    if others:
        raise click.UsageError(f"--{form} and --{others[0]} are two forms of the output; give one.")
    if form == "review" and recursive:
        raise click.UsageError("--review compares two files; leave out -r.")
    diff = DiffCommand(
        operands,
        form="patch" if form == "review" else form,
        context_lines=unified,
        recursive=recursive,
    )
    if not diff.has_valid_operands:
        raise click.UsageError(f"Give two paths, OLD and NEW, not {len(operands)}.")
    invocation.stdout.has_colour = diff.has_colour(color)
    if invocation.wants_json or form == "review":
        return _collect_and_show(invocation, diff, form)
    stream = invocation.stdout
    is_exact = not (stream.is_terminal or stream.has_colour)
    return diff.run(lambda lines: _print(stream, lines), invocation.say, takes_pieces=is_exact)


def _print(stream: "Stream", lines: bytes) -> int | None:
    """A failure is handed to the core, which decides what it means for the exit code."""
    show_patch(stream, [lines])
    failure, stream.failure = stream.failure, None
    return failure.errno if failure else None


def _collect_and_show(invocation: Invocation, diff: DiffCommand, form: str) -> int:
    def fail(message: str) -> None:
        raise StellaError(message)

    pieces: list[bytes] = []
    code = diff.run(pieces.append, fail)
    document: dict[str, object] = {"same": not diff.differs}
    if form == "review":
        # At the top, this would slow the start of every other `stella diff`.
        from stella.diff.review import review_patch

        if not invocation.wants_json:
            show_reviews(invocation.stdout, review_patch(pieces))
            return code
        document["review"] = "".join(each.text() for each in review_patch(pieces))
    elif form == "numstat":
        document["lines_added"], document["lines_removed"] = diff.counts
    elif form == "patch":
        document["patch"] = b"".join(pieces).decode(errors="surrogateescape")
    invocation.document(document)
    return code
