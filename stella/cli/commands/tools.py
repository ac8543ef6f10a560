"""`stella tools`: list, validate and manage the custom and foundry tools."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from stella.agent.skills import Skills
from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.streams import confirmed
from stella.config.loading import load_settings
from stella.config.settings import Settings
from stella.core.errors import StellaError, UsageError
from stella.core.guarantees import Guarantee
from stella.core.text import counted, one_line, printable
from stella.foundry import lifecycle, reports
from stella.foundry.context import FoundryContext
from stella.foundry.reports import ProposedTool, ToolStatus
from stella.policy import PathPolicy
from stella.runtime import CommandRunner
from stella.store.tools import InvocationRow, Witness
from stella.tools.builtin import builtin_toolbox

# `--validate` with no folder. No path can hold a NUL.
_BOTH_SCOPES = "\0"
_WIDTH = 80
_SHOWN_OUTPUT_LINES = 10
# The fields of a `ToolStatus` that only `--status` shows.
_HISTORY = ("versions", "launches")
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
    store = invocation.store()
    settings = load_settings(store.root, invocation.flags, Progress(invocation))
    with closing(FoundryContext(store.root, settings, store.state_dir)) as foundry:
        action, subject = next(iter(chosen.items()), ("listing", None))
        is_ok = getattr(_Actions(invocation, settings, foundry, yes, to), action)(subject)
    return 0 if is_ok else 1


@dataclass
class _Actions:
    """One method for each flag. Each takes the flag's value, and says whether it succeeded."""

    invocation: Invocation
    settings: Settings
    context: FoundryContext
    yes: bool
    to: int | None

    def listing(self, _: None) -> bool:
        # The toolbox that a session would have: it has `use_skill` only if there is a skill.
        paths = PathPolicy(self.context.root, state_dir=self.context.location.state_dir)
        with closing(CommandRunner(paths, self.settings.sandbox)) as commands:
            toolbox = builtin_toolbox(commands, self.settings.run)
        Skills(paths, toolbox).refresh(Progress(self.invocation))
        specs, held = reports.list_tools(self.context, toolbox.specs())
        tools, rows = [], []
        for source, spec in specs:
            keys = {"name": spec.name, "source": source, "description": spec.description}
            tools.append({**keys, "read_only": spec.read_only, "input_schema": spec.input_schema})
            access = "read-only" if spec.read_only else "writes"
            rows.append((spec.name, source, access, one_line(spec.description, _WIDTH)))
        text = _paragraphs(
            self._table(("NAME", "SOURCE", "ACCESS", "DESCRIPTION"), rows),
            self._section("Held back", [f"{each['name']}: {each['reason']}" for each in held]),
            "MCP tools are not listed. .stella/mcp.toml can add some: see `stella mcp list`.",
        )
        return self._show({"tools": tools, "held_back": held}, text)

    def validate(self, folder: str) -> bool:
        path = None if folder == _BOTH_SCOPES else Path(folder)
        files = reports.validate_manifests(self.context, path)
        lines, paint = [], self.invocation.stdout.paint
        for file in files:
            verdict = paint("invalid", "red") if file.errors else paint("ok", "green")
            lines.append(f"{self._line(str(file.path))}: {verdict}")
            lines += [f"  error: {self._line(text)}" for text in file.errors]
            lines += [f"  warning: {self._line(text)}" for text in file.warnings]
            lines += [f"  note: {self._line(text)}" for text in file.notes]
        errors = counted(sum(len(file.errors) for file in files), "error")
        warnings = counted(sum(len(file.warnings) for file in files), "warning")
        lines.append(f"{counted(len(files), 'manifest')} checked: {errors}, {warnings}.")
        return self._show({"ok": not any(file.errors for file in files), "files": files}, *lines)

    def draft(self, gap_id: str) -> bool:
        name, gap, witness = lifecycle.draft(self.context, gap_id)
        keys = {"name": name, "signature": gap.signature, "witness": witness}
        return self._show(
            {"ok": witness.result != "failed", **keys},
            self._line(f"Staged {name} in {self.context.proposed_folder}: {gap.signature}"),
            *self._witness(witness),
            f"Read it, then run `stella tools --adopt {name}`.",
        )

    def adopt(self, name: str) -> bool:
        witness, state = lifecycle.adopt(self.context, name)
        if state is None:
            result = f"{name} was not adopted. Fix it, and run this again."
        elif state.switch == "on":
            result = f"{name} is already adopted as version {state.version}, and is on."
        else:
            result = f"Adopted {name} as version {state.version}. "
            result += f"It is off until `stella tools --enable {name}`."
        keys = {
            "ok": state is not None,
            "name": name,
            "version": state and state.version,
            "enabled": state is not None and state.switch == "on",
            "reason": witness.reason,
            "witness": witness,
            "not_enforced": self.context.not_enforced,
        }
        return self._show(keys, *self._witness(witness), *self._not_enforced(), result)

    def enable(self, name: str) -> bool:
        state, script, witness = lifecycle.review(self.context, name)
        if not self.yes and not os.isatty(0):
            raise StellaError(f"there is no terminal to ask on; pass --yes to enable {name} unseen")
        limits = [
            "The witness shows that one call worked. It does not prove that the script is safe,",
            "or right for other input. The tool can read what you can, and change the workspace.",
        ]
        if name in self.context.settings.network_allowlist:
            reach = ", ".join(self.settings.sandbox.allow_hosts) or "the network"
            limits.append(f"It is in network_allowlist, so it can reach {reach}.")
        stdout = self.invocation.stdout
        review = _paragraphs(
            stdout.paint(f"{name}.sh, version {state.version}", "bold"),
            printable(script.decode(errors="surrogateescape")).rstrip("\n"),
            "\n".join(self._witness(witness)),
            "\n".join([*limits, *self._not_enforced()]),
        )
        # Whoever is asked must see the script, even if stdout goes elsewhere.
        use_stderr = self.invocation.wants_json or not (self.yes or stdout.is_terminal)
        stream = self.invocation.stderr if use_stderr else stdout
        stream.line(review)
        if not (self.yes or confirmed(stream, f"Enable {name}?")):
            raise StellaError(f"{name} was not enabled")
        lifecycle.enable(self.context, state, by_person=True)
        keys = {"ok": True, "name": name, "version": state.version, "enabled": True}
        return self._show(
            {**keys, "not_enforced": self.context.not_enforced}, f"{name} is enabled."
        )

    def disable(self, name: str) -> bool:
        lifecycle.disable(self.context, name)
        keys = {"ok": True, "name": name, "enabled": False}
        return self._show(keys, f"{name} is disabled. Its witness is kept.")

    def rollback(self, name: str) -> bool:
        made = lifecycle.rollback(self.context, name, self.to)
        [tool] = (each for each in reports.tool_statuses(self.context) if each.name == name)
        done = f"Restored version {made.source} of {name}, as version {made.version}."
        if tool.enabled:
            lines = [*self._not_enforced(), f"{done} It is enabled."]
        else:
            lines = [self._line(f"{done} It is held back: {tool.reason}")]
        keys = {"ok": True, "name": name, "version": made.version, "source": made.source}
        return self._show({**keys, "reason": tool.reason, "enabled": tool.enabled}, *lines)

    def foundry(self, _: bool) -> bool:
        tools, rows = [], []
        for tool in reports.tool_statuses(self.context):
            tools.append({key: value for key, value in vars(tool).items() if key not in _HISTORY})
            uses = counted(tool.uses, "use")
            rows.append((tool.name, tool.witness.result, _switch(tool), str(tool.version), uses))
        proposed = list(reports.proposed_tools(self.context))
        table = self._table(("NAME", "WITNESS", "STATE", "VERSION", "SINCE ADOPTION"), rows)
        text = _paragraphs(table if tools else "No foundry tools yet.", self._proposed(proposed))
        return self._show({"tools": tools, "staged": proposed}, text)

    def status(self, _: bool) -> bool:
        tools = list(reports.tool_statuses(self.context))
        proposed = list(reports.proposed_tools(self.context))
        gaps, near = reports.gap_report(self.context, Progress(self.invocation))
        autonomy, missing, why = self.context.settings.autonomy, self.context.not_enforced, ""
        if autonomy == "auto" and missing:
            autonomy = "draft-only"
            why = f", not auto: the sandbox does not enforce {' or '.join(missing)}"
        waiting, nearly = [], []
        for gap in gaps:
            note = gap["reason"] or f"{gap.get('occurrences', '?')} calls"
            waiting.append(f"{gap['id']}  {one_line(gap['signature'], _WIDTH)}  ({note})")
        for miss in near:
            note = "; ".join(miss.missed) or "qualifies at its next use"
            nearly.append(f"{miss.id}  {one_line(miss.signature, _WIDTH)}  ({note})")
        text = _paragraphs(
            f"Autonomy: {autonomy}{why}",
            _paragraphs(*map(self._tool_status, tools)) or "No foundry tools yet.",
            self._proposed(proposed),
            self._section(f"{counted(len(gaps), 'gap')} waiting", waiting) or "No gaps waiting.",
            self._section("Nearly qualified", nearly),
            "`stella tools --draft ID` drafts one." if gaps or near else "",
        )
        keys = {
            "autonomy": autonomy,
            "not_enforced": missing,
            "gaps_waiting": len(gaps),
            "gaps": gaps,
            "near_misses": near,
            "tools": tools,
            "staged": proposed,
        }
        return self._show(keys, text)

    def _show(self, keys: Mapping[str, object], *lines: str) -> bool:
        if self.invocation.wants_json:
            self.invocation.document(keys)
        else:
            self.invocation.stdout.advise("\n".join(lines))
        return bool(keys.get("ok", True))

    def _not_enforced(self) -> Iterator[str]:
        for each in self.context.not_enforced:
            yield f"Not enforced here: {each}. The script can {_RISKS[each]}."

    def _tool_status(self, tool: ToolStatus) -> str:
        lines = [tool.reason] if tool.reason else []
        for each in tool.versions:
            origin = f"rollback to version {each.source}" if each.source else "adopted"
            when, script = _when(each.created_at), each.script_digest[:12]
            lines.append(f"version {each.version}  {when}  {script}  {origin}")
        lines += [*map(_launch, tool.launches)] or ["no launches yet"]
        return self._section(f"{tool.name}: {_switch(tool)}", lines)

    def _proposed(self, proposed: Sequence[ProposedTool]) -> str:
        lines = [f"{each.name}: {_witness_result(each.witness)}" for each in proposed]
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
        return "\n".join([self.invocation.stdout.paint(title, "bold"), *body]) if lines else ""

    def _table(self, heading: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
        widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
        top, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in (heading, *rows))
        return "\n".join([self.invocation.stdout.paint(top, "bold"), *lines])

    def _line(self, text: str) -> str:
        return one_line(text.replace(f"{self.context.root}/.stella/", ".stella/"))


def _witness_result(witness: Witness | None) -> str:
    if witness is None:
        return "no witness yet"
    return f"witness {witness.result}" + (f": {witness.reason}" if witness.reason else "")


def _launch(launch: InvocationRow) -> str:
    ending = "interrupted" if launch.ok is None else f"exit {launch.exit_status}"
    return (
        f"launch     {_when(launch.started_at)}  version {launch.version}  "
        f"{'timed out' if launch.timed_out else ending}  {launch.duration_ms:.1f} ms  "
        f"{counted(launch.output_bytes, 'byte')}  {counted(launch.denials, 'denial')}"
    )


def _switch(tool: ToolStatus) -> str:
    return "on" if tool.enabled else "off"


def _when(seconds: float) -> str:
    return time.strftime("%F %R", time.localtime(seconds))


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
