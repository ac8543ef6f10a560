"""stella doctor"""

import re
from collections.abc import Iterator, Mapping, Sequence

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.streams import Stream
from stella.config.loading import load_settings
from stella.config.locations import find_workspace
from stella.core.guarantees import Guarantee
from stella.core.jsonform import dumps
from stella.core.text import one_line
from stella.frontends.hooks.install import InstalledHooks, installed_hooks
from stella.sandbox.diagnostics import BackendReport, Diagnosis, diagnose
from stella.store import check_store

_NAME_WIDTH = 12
_SHARED_LOOPBACK = (
    "it is TCP only, its ports are shared with the host, and a process on the host can connect in"
)


@click.command(
    "doctor", cls=StellaCommand, failure_keys=lambda _: {"backend": None, "backends": {}}
)
@click.pass_obj
def command(invocation: Invocation) -> int:
    """Show what this machine really enforces, by a live probe."""

    root = find_workspace(invocation.named_workspace)
    loaded = load_settings(root, invocation.flags, Progress(invocation))
    diagnosis, store = diagnose(root, loaded.sandbox), check_store(invocation.store())
    settings = {name: dict(vars(section)) for name, section in vars(loaded).items()}
    settings["model"]["base_url"] = _without_login(loaded.model.base_url)
    default = Guarantee.ALLOWLIST if loaded.sandbox.allow_hosts else Guarantee.NETWORK
    reads = [Guarantee.READS] if loaded.sandbox.denies_reads else []
    required = default, *reads, *loaded.sandbox.require
    settings["sandbox"]["require"] = tuple(dict.fromkeys(required))
    hooks = [*installed_hooks(root)]
    if invocation.wants_json:
        keys = {"workspace": root, "settings": settings, "store": store, "hooks": hooks}
        invocation.document({**vars(diagnosis), **keys})
        return int(bool(diagnosis.problems))

    stdout = invocation.stdout
    lines = [
        *_table(stdout, diagnosis),
        "",
        stdout.paint("Limitations", "bold"),
        *_limitations(diagnosis.backends),
    ]
    lines += ["", stdout.paint(f"Settings in force for {one_line(str(root))}", "bold")]
    for name, section in settings.items():
        values = ((key, value) for key, value in section.items() if value is not None)
        lines += [f"  [{name}] {key} = {dumps(value)}" for key, value in values]
    lines += ["", stdout.paint("Store", "bold")]
    lines += [one_line(f"  {store.path}: {store.status} ({store.detail})"), ""]
    lines += [stdout.paint("Hooks", "bold"), *_hooks(stdout, hooks), ""]
    stdout.line("\n".join([*lines, *_verdict(stdout, diagnosis)]))
    return int(bool(diagnosis.problems))


def _table(stdout: Stream, diagnosis: Diagnosis) -> Iterator[str]:
    yield stdout.paint("  ".join([f"  {'backend':{_NAME_WIDTH}}", *Guarantee, "denials"]), "bold")
    for name, backend in diagnosis.backends.items():
        cells = [f"{'*' if name == diagnosis.backend else ' '} {name:{_NAME_WIDTH}}"]
        if backend.available:
            for each in Guarantee:
                word, style = ("yes", "green") if each in backend.guarantees else ("no", "red")
                cells.append(stdout.paint(word.ljust(len(each)), style))
            cells.append("recorded" if backend.records_denials else "no")
        else:
            cells.append(stdout.paint("not available", "dim"))
        yield "  ".join(cells)


def _limitations(backends: Mapping[str, BackendReport]) -> Iterator[str]:
    for name, backend in backends.items():
        if backend.why_not:
            yield one_line(f"  {name}: {backend.why_not}")
        for limitation in dict.fromkeys(backend.gaps.values()):
            lacked = [each for each, why in backend.gaps.items() if why == limitation]
            what = ", ".join(lacked) if backend.guarantees else "everything"
            yield one_line(f"  {name} lacks {what}: {limitation}")
        if name == "seccomp" and Guarantee.PRIVATE_LOOPBACK in backend.guarantees:
            yield f"  {name} has {Guarantee.PRIVATE_LOOPBACK}, but {_SHARED_LOOPBACK}"


def _hooks(stdout: Stream, hooks: Sequence[InstalledHooks]) -> Iterator[str]:
    if not hooks:
        yield "  none; `stella hooks install AGENT` puts Stella beneath another agent"
    for each in hooks:
        yield one_line(f"  {each.agent}, in {each.file}: {each.command}")
        if each.problem:
            yield stdout.paint(one_line(f"    {each.problem}"), "red")


def _verdict(stdout: Stream, diagnosis: Diagnosis) -> Iterator[str]:
    for warning in diagnosis.warnings:
        yield stdout.paint(one_line(f"Warning: {warning}"), "yellow")
    for problem in diagnosis.problems:
        yield stdout.paint(one_line(f"No confined command will start: {problem}"), "red")
    if not diagnosis.problems:
        yield stdout.paint(f"Every required guarantee holds on {diagnosis.backend}.", "green")


def _without_login(url: str | None) -> str | None:
    """The URL without its login and query, since this report gets pasted into tickets and logs."""
    return url and re.sub(r"//[^/]*@", "//", url).partition("?")[0]
