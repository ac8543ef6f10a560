"""What every command shares: the global flags, the output format, and how a failure is reported."""

import os
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stella.cli.streams import Stream
from stella.config.locations import StoreLocation, find_workspace
from stella.config.options import BACKENDS, GUARANTEES, OPTIONS, SCOPES, SWITCH
from stella.core.text import one_line, printable

if TYPE_CHECKING:
    from stella.runtime.warm import WarmCache

FORMATS = ("text", "json", "stream-json")
_FORMAT_VARIABLE = "STELLA_OUTPUT_FORMAT"
_LISTS = {option.keyword: option.type for option in OPTIONS if option.type.is_list}
_CHOICES = {"--sandbox": SCOPES, "--sandbox-backend": BACKENDS, "--require": GUARANTEES}
# `--sandbox` is not among them, since it only chooses what else is confined.
_SANDBOX_FLAGS = {"--workspace", "--state-dir", "--policy"} | {
    each.flag for each in OPTIONS if each.section in ("sandbox", "ledger") and each.key != "scope"
}
# In a script, `--only-write "$UNSET"` must not come to mean every path.
_EMPTY = "it is empty; give a value, or leave the option out."


class Invocation:
    """One run of the `stella` command: its streams, its output format and its global flags."""

    def __init__(self, warm: "WarmCache | None" = None) -> None:
        """`warm` is the daemon's, if that is where this runs."""
        self.warm = warm
        self.stdout, self.stderr = Stream(1), Stream(2)
        self.format = os.environ.get(_FORMAT_VARIABLE) or "text"
        self.named_workspace: str | None = None
        # Keyed as `Session`'s keywords are.
        self.flags: dict[str, Any] = {}
        self.command: StellaCommand | None = None

    @property
    def wants_json(self) -> bool:
        return self.format in FORMATS[1:] and not (self.command and self.command.owns_stdout)

    @property
    def trouble_code(self) -> int | None:
        return self.command.trouble_code if self.command else None

    def workspace(self) -> Path:
        return find_workspace(self.named_workspace)

    def store(self) -> StoreLocation:
        # At the top, this would slow the start of `stella --help` and `stella diff`.
        from stella.config.loading import locate_store

        return locate_store(self.workspace(), self.flags)

    def document(self, keys: Mapping[str, object]) -> None:
        """Print the command's one JSON document."""
        # At the top, this would add 4 ms to `stella --help` and `stella diff`.
        from stella.core.jsonform import dumps

        is_stream = self.format == "stream-json"
        self.stdout.line(dumps({"type": "summary", **keys} if is_stream else keys))

    def say(self, message: str) -> None:
        self.stderr.advise(f"stella: {printable(message)}")

    def fail(self, message: str, code: int, status: str = "error", **known: object) -> int:
        self.say(message)
        if self.wants_json:
            keys = self.command.failure_keys(message) if self.command else {}
            self.document({**keys, **known, "status": status, "reason": message})
        return code

    def recover_from_usage_error(self, arguments: Sequence[str], command: click.Command) -> None:
        """Find what the parser may not have reached: the output format and the command."""
        is_value = False
        for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
            flag, has_value, value = word.partition("=")
            if word == "--" and not isinstance(command, click.Group):
                break
            if flag == "--output-format":
                self.format = value if has_value else following
            elif isinstance(command, click.Group) and not is_value:
                command = command.get_command(click.Context(command), word) or command
            options = (each for each in command.params if isinstance(each, click.Option))
            is_value = any(word in each.opts and not each.is_flag for each in options)
        self.command = command if isinstance(command, StellaCommand) else None

    def finish(self, code: int) -> int:
        """The exit code to use: `code`, unless writing the output failed."""
        if isinstance(self.stdout.failure, BrokenPipeError):
            return code or 128 + signal.SIGPIPE
        if self.stdout.failure:
            self.say(f"cannot write the output: {self.stdout.failure.strerror}")
            return self.trouble_code or code or 1
        return code


class SparseParser(click.Command):
    """Shows click only those global flags that are among the arguments, and `--help` likewise.

    It handles every parameter, given or not, which took a third of a call to the daemon.
    """

    # If true, the callback has defaults of its own, and gets only the options on the command line.
    has_own_defaults = False

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words, everything = {word.partition("=")[0] for word in args}, self.params
        if ctx.resilient_parsing or not words.isdisjoint(ctx.help_option_names):
            return super().parse_args(ctx, args)
        self.params = [x for x in everything if self._is_needed(x) or not words.isdisjoint(x.opts)]
        self.add_help_option = False
        try:
            return super().parse_args(ctx, [*args])
        except click.NoSuchOption:
            # Once more, so that the error can suggest any flag. No callback has run yet.
            self.params, self.add_help_option = everything, True
            return super().parse_args(ctx, args)
        finally:
            self.params, self.add_help_option = everything, True

    def _is_needed(self, parameter: click.Parameter) -> bool:
        return parameter.required or (parameter.expose_value and not self.has_own_defaults)


class StellaCommand(SparseParser):
    """A command that takes the global flags too, and returns its exit code."""

    def __init__(
        self,
        *arguments: Any,
        failure_keys: Callable[[str], Mapping[str, object]] = lambda _: {},
        trouble_code: int | None = None,
        owns_stdout: bool = False,
        lists_sandbox_options: bool = False,
        has_own_defaults: bool = False,
        **options: Any,
    ) -> None:
        """`failure_keys` gives the command's JSON keys for when it fails.

        `trouble_code` is its exit code for Stella's own errors, as `diff` and `env` have one. A
        command that `owns_stdout` never prints JSON there. With `lists_sandbox_options`, its help
        has those of the global flags that bear on a confined command.
        """
        options["epilog"] = "`stella --help` lists the options that every command takes."
        super().__init__(*arguments, **options)
        # Left out of the command's help, but click would leave a hidden one out of completion too.
        self.params += global_options(hidden="_STELLA_COMPLETE" not in os.environ)
        self.failure_keys = failure_keys
        self.trouble_code = trouble_code
        self.owns_stdout = owns_stdout
        self.has_own_defaults = has_own_defaults
        self._lists_sandbox_options = lists_sandbox_options

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_options(ctx, formatter)
        if self._lists_sandbox_options:
            shown = (x for x in global_options(hidden=False) if x.opts[0] in _SANDBOX_FLAGS)
            with formatter.section("Sandbox options"):
                formatter.write_dl([row for x in shown if (row := x.get_help_record(ctx))])

    def invoke(self, ctx: click.Context) -> Any:
        invocation: Invocation = ctx.obj
        invocation.command = self
        if invocation.warm:
            invocation.warm.require_workspace(invocation.named_workspace)
        if invocation.format not in FORMATS:
            wrong, allowed = one_line(invocation.format, 80), ", ".join(FORMATS)
            raise click.UsageError(f"{_FORMAT_VARIABLE} must be one of {allowed}, not {wrong}.")
        return super().invoke(ctx)


def global_options(*, hidden: bool) -> list[click.Parameter]:
    def option(flag: str, help: str, **details: Any) -> click.Option:
        details = {"default": None, "expose_value": False, "callback": _store_flag, **details}
        if details.get("metavar") == "DIR":
            details["shell_complete"] = click.Path(file_okay=False).shell_complete
        elif details.get("metavar") in ("PATH", "FILE"):
            details["shell_complete"] = click.Path().shell_complete
        elif flag in _CHOICES:
            details["shell_complete"] = click.Choice(_CHOICES[flag]).shell_complete
        return click.Option([flag], help=help, hidden=hidden, **details)

    return [
        option("--output-format", "Default: text.", type=click.Choice(FORMATS)),
        option("--workspace", "Default: the project around this folder.", metavar="DIR"),
        option("--state-dir", "Keep the store here, outside the workspace.", metavar="DIR"),
        option("--trust-project", "Obey all of the project's settings.", is_flag=True),
        option("--policy", "Read settings from this file, and protect it.", metavar="FILE"),
        *(
            option(each.flag, each.help, is_flag=True)
            if each.type is SWITCH
            else option(each.flag, each.help, metavar=each.metavar, multiple=each.type.is_list)
            for each in OPTIONS
            if each.flag
        ),
    ]


def _store_flag(ctx: click.Context, parameter: click.Parameter, value: Any) -> None:
    if value is None or value == () or ctx.resilient_parsing:
        return
    invocation: Invocation = ctx.obj
    name = str(parameter.name)
    if name == "output_format":
        invocation.format = value
    elif name in ("workspace", "policy", "state_dir") and not value:
        raise click.BadParameter(_EMPTY)
    elif name == "workspace":
        invocation.named_workspace = value
    elif name in _LISTS:
        items = invocation.flags.setdefault(name, [])
        for text in value:
            if not (parsed := _LISTS[name].parse(text)):
                raise click.BadParameter(_EMPTY)
            items += parsed
    else:
        invocation.flags[name] = value
    if name == "state_dir":
        invocation.stdout.state_dir = invocation.stderr.state_dir = one_line(value)
