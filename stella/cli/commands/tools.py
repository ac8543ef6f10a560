"""`stella tools`: list, validate and manage the custom and foundry tools."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from stella.agent.skills import Skills
from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.streams import Stream, confirmed
from stella.config.loading import load_settings
from stella.config.settings import Settings
from stella.core.errors import StellaError, UsageError
from stella.core.guarantees import Guarantee
from stella.core.text import counted, one_line, printable
from stella.foundry import lifecycle, reports
from stella.foundry.context import FoundryContext
from stella.foundry.lifecycle import Adoption, DraftedTool, ToolReview
from stella.foundry.reports import ListedTool, NearMiss, ProposedTool, ToolStatus, ValidatedManifest
from stella.policy import PathPolicy
from stella.runtime import CommandRunner
from stella.store.tools import InvocationRow, Version, Witness
from stella.tools import Toolbox
from stella.tools.builtin import builtin_tools

# `--validate` with no folder. No path can hold a NUL.
_BOTH_SCOPES = "\0"
_WIDTH = 80
_SHOWN_OUTPUT_LINES = 10
_RISKS = {
    Guarantee.NETWORK: "reach the network",
    Guarantee.WRITES: "change files outside the workspace",
}


@click.command("tools", cls=StellaCommand, failure_keys=lambda _: {"ok": False})
@click.option(
    "--validate",
    metavar="[DIR]",
    is_flag=False,
    flag_value=_BOTH_SCOPES,
    help="Check every manifest in both scopes, or in DIR.",
)
@click.option("--draft", metavar="GAP_ID", help="Author and validate one gap, and stop.")
@click.option("--adopt", metavar="NAME", help="Run a tool's witness, and adopt it if it passes.")
@click.option("--enable", metavar="NAME", help="Show an adopted tool, and ask to turn it on.")
@click.option("--yes", is_flag=True, help="With --enable: do not ask.")
@click.option("--disable", metavar="NAME", help="Turn a foundry tool off.")
@click.option("--rollback", metavar="NAME", help="Restore an earlier version, and turn it on.")
@click.option("--to", type=click.IntRange(min=1), metavar="N", help="With --rollback: the version.")
@click.option("--foundry", is_flag=True, help="Show each foundry tool's witness and uses.")
@click.option("--status", is_flag=True, help="Show versions, launches, gaps and near misses.")
@click.pass_obj
def command(invocation: Invocation, /, yes: bool, to: int | None, **actions: Any) -> int:
    """List the tools, and manage those that the foundry built."""

    chosen = {name: value for name, value in actions.items() if value not in (None, False)}
    if len(chosen) > 1:
        raise UsageError(f"{' and '.join(f'--{name}' for name in chosen)} do not go together")
    if yes and "enable" not in chosen:
        raise UsageError("--yes goes only with --enable")
    if to is not None and "rollback" not in chosen:
        raise UsageError("--to goes only with --rollback")
    root = invocation.workspace()
    settings = load_settings(root, invocation.flags, Progress(invocation))
    with closing(FoundryContext(root, settings)) as foundry:
        action, subject = next(iter(chosen.items()), ("list", None))
        is_ok = getattr(_Actions(invocation, settings, foundry, yes, to), action)(subject)
    return 0 if is_ok else 1


class _Actions:
    """One method for each flag. Each takes the flag's value, and says whether it succeeded."""

    def __init__(
        self,
        invocation: Invocation,
        settings: Settings,
        foundry: FoundryContext,
        yes: bool,
        to: int | None,
    ) -> None:
        self._invocation, self._foundry, self._yes, self._to = invocation, foundry, yes, to
        self._settings = settings
        self._views = _ToolViews(invocation.stdout, foundry.root)

    def list(self, _: None) -> bool:
        paths = PathPolicy(self._foundry.root)
        with closing(CommandRunner(paths, self._settings.sandbox)) as commands:
            toolbox = Toolbox(builtin_tools(commands, self._settings.run))
        # `use_skill` is there only when a skill is.
        Skills(paths, toolbox).refresh(Progress(self._invocation))
        tools, held = reports.list_tools(self._foundry, toolbox.specs())
        return self._show({"tools": tools, "held_back": held}, self._views.listing(tools, held))

    def validate(self, folder: str) -> bool:
        path = None if folder == _BOTH_SCOPES else Path(folder)
        files = reports.validate_manifests(self._foundry, path)
        ok = not any(each.errors for each in files)
        return self._show({"ok": ok, "files": files}, self._views.checks(files))

    def draft(self, gap_id: str) -> bool:
        draft = lifecycle.draft(self._foundry, gap_id)
        keys = {"name": draft.name, "signature": draft.signature, "witness": draft.witness}
        text = self._views.draft(draft, self._foundry.proposed_folder)
        return self._show({"ok": draft.witness.result != "failed", **keys}, text)

    def adopt(self, name: str) -> bool:
        adoption = lifecycle.adopt(self._foundry, name)
        state, missing = adoption.state, self._foundry.not_enforced
        keys = {
            "ok": state is not None,
            "name": name,
            "version": state and state.version,
            "enabled": state is not None and state.switch == "on",
            "reason": adoption.witness.reason,
            "witness": adoption.witness,
            "not_enforced": missing,
        }
        return self._show(keys, self._views.adoption(name, adoption, missing))

    def enable(self, name: str) -> bool:
        invocation, foundry = self._invocation, self._foundry
        review, missing = lifecycle.review(foundry, name), foundry.not_enforced
        if not self._yes and not os.isatty(0):
            raise StellaError(f"there is no terminal to ask on; pass --yes to enable {name} unseen")
        # Whoever is asked must see the script, even if stdout goes elsewhere.
        use_stderr = invocation.wants_json or not (self._yes or invocation.stdout.is_terminal)
        stream = invocation.stderr if use_stderr else invocation.stdout
        stream.line(self._views.review(review, missing, name in foundry.settings.network_allowlist))
        if not (self._yes or confirmed(stream, f"Enable {name}?")):
            raise StellaError(f"{name} was not enabled")
        lifecycle.enable(foundry, review.state, by_person=True)
        keys = {"name": name, "version": review.state.version, "enabled": True}
        return self._show({"ok": True, **keys, "not_enforced": missing}, f"{name} is enabled.")

    def disable(self, name: str) -> bool:
        lifecycle.disable(self._foundry, name)
        keys = {"ok": True, "name": name, "enabled": False}
        return self._show(keys, f"{name} is disabled. Its witness is kept.")

    def rollback(self, name: str) -> bool:
        made = lifecycle.rollback(self._foundry, name, self._to)
        why_not = reports.why_held_back(self._foundry, name)
        keys = {"name": name, "version": made.version, "source": made.source, "reason": why_not}
        text = self._views.rollback(name, made, why_not, self._foundry.not_enforced)
        return self._show({"ok": True, **keys, "enabled": why_not is None}, text)

    def foundry(self, _: bool) -> bool:
        tools = reports.tool_statuses(self._foundry)
        proposed = reports.proposed_tools(self._foundry)
        brief = [
            {key: value for key, value in vars(each).items() if key not in ("versions", "launches")}
            for each in tools
        ]
        text = self._views.foundry(tools, proposed)
        return self._show({"tools": brief, "staged": proposed}, text)

    def status(self, _: bool) -> bool:
        foundry, autonomy = self._foundry, self._foundry.settings.autonomy
        tools, proposed = reports.tool_statuses(foundry), reports.proposed_tools(foundry)
        gaps, near = reports.gap_report(foundry, Progress(self._invocation))
        missing = foundry.not_enforced
        keys = {
            "autonomy": "draft-only" if autonomy == "auto" and missing else autonomy,
            "not_enforced": missing,
            "gaps_waiting": len(gaps),
            "gaps": gaps,
            "near_misses": near,
            "tools": tools,
            "staged": proposed,
        }
        return self._show(keys, self._views.status(autonomy, missing, tools, proposed, gaps, near))

    def _show(self, keys: Mapping[str, object], text: str) -> bool:
        if self._invocation.wants_json:
            self._invocation.document(keys)
        else:
            self._invocation.stdout.line(text)
        return bool(keys.get("ok", True))


class _ToolViews:
    """The text that each action prints."""

    def __init__(self, stream: Stream, root: Path) -> None:
        self._paint = stream.paint
        self._root = root

    def listing(self, tools: Sequence[ListedTool], held: Sequence[Mapping[str, str]]) -> str:
        rows = [
            (e.name, e.source, "read-only" if e.read_only else "writes", _shortened(e.description))
            for e in tools
        ]
        parts = [
            self._table(("NAME", "SOURCE", "ACCESS", "DESCRIPTION"), rows),
            self._section("Held back", [f"{each['name']}: {each['reason']}" for each in held]),
            "MCP tools are not listed. .stella/mcp.toml can add some: see `stella mcp list`.",
        ]
        return _joined(parts)

    def checks(self, files: Sequence[ValidatedManifest]) -> str:
        lines = []
        for file in files:
            verdict = self._paint(*(("invalid", "red") if file.errors else ("ok", "green")))
            lines.append(f"{self._line(str(file.path))}: {verdict}")
            levels = {"error": file.errors, "warning": file.warnings, "note": file.notes}
            lines += [f"  {level}: {self._line(m)}" for level in levels for m in levels[level]]
        errors, warnings = (
            sum(len(getattr(f, key)) for f in files) for key in ("errors", "warnings")
        )
        totals = counted(len(files), "manifest"), counted(errors, "error")
        lines.append(f"{totals[0]} checked: {totals[1]}, {counted(warnings, 'warning')}.")
        return "\n".join(lines)

    def draft(self, draft: DraftedTool, folder: Path) -> str:
        proposed = self._line(f"Staged {draft.name} in {folder}: {draft.signature}")
        step = f"Read it, then run `stella tools --adopt {draft.name}`."
        return "\n".join([proposed, *self._witness(draft.witness), step])

    def adoption(self, name: str, adoption: Adoption, missing: Sequence[Guarantee]) -> str:
        state = adoption.state
        if state is None:
            result = f"{name} was not adopted. Fix it, and run this again."
        elif state.switch == "on":
            result = f"{name} is already adopted as version {state.version}, and is on."
        else:
            result = (
                f"Adopted {name} as version {state.version}. "
                f"It is off until `stella tools --enable {name}`."
            )
        return "\n".join([*self._witness(adoption.witness), *_not_enforced(missing), result])

    def review(self, review: ToolReview, missing: Sequence[Guarantee], has_network: bool) -> str:
        state = review.state
        script = printable(review.script.decode(errors="surrogateescape")).rstrip("\n")
        limits = [
            "The witness shows that one call worked. It does not prove that the script is safe,",
            "or right for other input. The tool can read what you can, and change the workspace.",
            *(["It is in network_allowlist, so it can reach the network."] if has_network else []),
            *_not_enforced(missing),
        ]
        title = self._paint(f"{state.name}.sh, version {state.version}", "bold")
        return _joined([title, script, "\n".join(self._witness(review.witness)), "\n".join(limits)])

    def rollback(
        self, name: str, made: Version, why_not: str | None, missing: Sequence[Guarantee]
    ) -> str:
        done = f"Restored version {made.source} of {name}, as version {made.version}."
        if why_not:
            return self._line(f"{done} It is held back: {why_not}")
        return "\n".join([*_not_enforced(missing), f"{done} It is enabled."])

    def foundry(self, tools: Sequence[ToolStatus], proposed: Sequence[ProposedTool]) -> str:
        rows = [
            (e.name, e.witness.result, _switch(e), str(e.version), counted(e.uses, "use"))
            for e in tools
        ]
        table = self._table(("NAME", "WITNESS", "STATE", "VERSION", "SINCE ADOPTION"), rows)
        return _joined([table if tools else "No foundry tools yet.", self._proposed(proposed)])

    def status(
        self,
        autonomy: str,
        missing: Sequence[Guarantee],
        tools: Sequence[ToolStatus],
        proposed: Sequence[ProposedTool],
        gaps: Sequence[Mapping[str, Any]],
        near: Sequence[NearMiss],
    ) -> str:
        if autonomy == "auto" and missing:
            autonomy = f"draft-only, not auto: the sandbox does not enforce {' or '.join(missing)}"
        waiting = [
            _gap_line(gap["id"], gap["signature"], gap["reason"] or _calls(gap)) for gap in gaps
        ]
        nearly = [
            _gap_line(e.id, e.signature, "; ".join(e.missed) or "qualifies at its next use")
            for e in near
        ]
        parts = [
            f"Autonomy: {autonomy}",
            *([*map(self._tool_status, tools)] or ["No foundry tools yet."]),
            self._proposed(proposed),
            self._section(f"{counted(len(gaps), 'gap')} waiting", waiting) or "No gaps waiting.",
            self._section("Nearly qualified", nearly),
            "`stella tools --draft ID` drafts one." if gaps or near else "",
        ]
        return _joined(parts)

    def _tool_status(self, tool: ToolStatus) -> str:
        lines = [tool.reason] if tool.reason else []
        for each in tool.versions:
            origin = f"rollback to version {each.source}" if each.source else "adopted"
            when, script = _when(each.created_at), each.script_digest[:12]
            lines.append(f"version {each.version}  {when}  {script}  {origin}")
        lines += [*map(_launch, tool.launches)] or ["no launches yet"]
        return self._section(f"{tool.name}: {_switch(tool)}", lines)

    def _proposed(self, proposed: Sequence[ProposedTool]) -> str:
        lines = [
            f"{e.name}: {_witness_result(e.witness) if e.witness else 'no witness yet'}"
            for e in proposed
        ]
        return self._section("Staged for `stella tools --adopt NAME`", lines)

    def _witness(self, witness: Witness) -> Iterator[str]:
        yield self._line(_witness_result(witness).replace("witness", "Witness", 1))
        if witness.view:
            yield f"  ran on:  {witness.view} view of the workspace, {witness.backend} backend"
            yield f"  input:   {one_line(json.dumps(witness.input, ensure_ascii=False), 400)}"
            for number, line in enumerate(witness.output.splitlines()[:_SHOWN_OUTPUT_LINES]):
                yield f"  {'' if number else 'output:':8} {one_line(line, 200)}"

    def _section(self, title: str, lines: Sequence[str]) -> str:
        body = [f"  {self._line(line)}" for line in lines]
        return "\n".join([self._paint(title, "bold"), *body]) if lines else ""

    def _table(self, heading: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
        widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
        top, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in (heading, *rows))
        return "\n".join([self._paint(top, "bold"), *lines])

    def _line(self, text: str) -> str:
        return one_line(text.replace(f"{self._root}/.stella/", ".stella/"))


def _not_enforced(missing: Sequence[Guarantee]) -> list[str]:
    return [f"Not enforced here: {each}. The script can {_RISKS[each]}." for each in missing]


def _witness_result(witness: Witness) -> str:
    return f"witness {witness.result}" + (f": {witness.reason}" if witness.reason else "")


def _launch(launch: InvocationRow) -> str:
    ending = "interrupted" if launch.ok is None else f"exit {launch.exit_status}"
    return (
        f"launch     {_when(launch.started_at)}  version {launch.version}  "
        f"{'timed out' if launch.timed_out else ending}  {launch.duration_ms:.1f} ms  "
        f"{counted(launch.output_bytes, 'byte')}  {counted(launch.denials, 'denial')}"
    )


def _gap_line(gap_id: str, signature: str, note: str) -> str:
    return f"{gap_id}  {_shortened(signature)}  ({note})"


def _calls(gap: Mapping[str, Any]) -> str:
    return f"{gap.get('occurrences', '?')} calls"


def _switch(tool: ToolStatus) -> str:
    return "on" if tool.enabled else "off"


def _when(seconds: float) -> str:
    return time.strftime("%F %R", time.localtime(seconds))


def _shortened(text: str) -> str:
    return one_line(text, _WIDTH)


def _joined(parts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, parts))
