"""Tools, witnesses and gaps, as a person reads them."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from stella.cli.streams import Stream
from stella.core.text import counted, one_line, printable
from stella.foundry.catalog import HeldBack
from stella.foundry.checking import CheckedFile
from stella.foundry.drafting import Draft
from stella.foundry.lifecycle import Adoption, Review
from stella.foundry.reports import ListedTool, NearMiss, Staged, ToolStatus
from stella.store.tools import InvocationRow, Version, Witness

_WIDTH = 80
_SHOWN_OUTPUT_LINES = 10
_RISKS = {"network": "reach the network", "writes": "change files outside the workspace"}


class ToolViews:
    def __init__(self, stream: Stream, root: Path) -> None:
        self._paint = stream.paint
        self._root = root

    def listing(self, tools: Sequence[ListedTool], held: Sequence[HeldBack]) -> str:
        rows = [
            (e.name, e.source, "read-only" if e.read_only else "writes", _brief(e.description))
            for e in tools
        ]
        parts = [
            self._table(("NAME", "SOURCE", "ACCESS", "DESCRIPTION"), rows),
            self._section("Held back", [f"{each.name}: {each.reason}" for each in held]),
            "MCP tools are not listed. .stella/mcp.toml can add some: see `stella mcp list`.",
        ]
        return _joined(parts)

    def checks(self, files: Sequence[CheckedFile]) -> str:
        lines = []
        for file in files:
            verdict = self._paint(*(("invalid", "red") if file.errors else ("ok", "green")))
            lines.append(f"{self._line(str(file.path))}: {verdict}")
            levels = {"error": file.errors, "warning": file.warnings, "note": file.notes}
            lines += [f"  {level}: {self._line(m)}" for level, said in levels.items() for m in said]
        errors, warnings = (
            sum(len(getattr(f, key)) for f in files) for key in ("errors", "warnings")
        )
        totals = counted(len(files), "manifest"), counted(errors, "error")
        lines.append(f"{totals[0]} checked: {totals[1]}, {counted(warnings, 'warning')}.")
        return "\n".join(lines)

    def draft(self, draft: Draft, folder: Path) -> str:
        staged = self._line(f"Staged {draft.name} in {folder}: {draft.signature}")
        step = f"Read it, then run `stella tools --adopt {draft.name}`."
        return "\n".join([staged, *self._witness(draft.witness), step])

    def adoption(self, name: str, adoption: Adoption, missing: Sequence[str]) -> str:
        state = adoption.state
        if state is None:
            result = f"{name} was not adopted. Mend it, and run this again."
        elif state.switch == "on":
            result = f"{name} is already adopted as version {state.version}, and is on."
        else:
            result = (
                f"Adopted {name} as version {state.version}. "
                f"It is off until `stella tools --enable {name}`."
            )
        return "\n".join([*self._witness(adoption.witness), *_not_enforced(missing), result])

    def review(self, review: Review, missing: Sequence[str], has_network: bool) -> str:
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
        self, name: str, made: Version, why_not: str | None, missing: Sequence[str]
    ) -> str:
        done = f"Restored version {made.source} of {name}, as version {made.version}."
        if why_not:
            return self._line(f"{done} It is held back: {why_not}")
        return "\n".join([*_not_enforced(missing), f"{done} It is enabled."])

    def foundry(self, tools: Sequence[ToolStatus], staged: Sequence[Staged]) -> str:
        rows = [
            (e.name, e.witness.result, _switch(e), str(e.version), counted(e.uses, "use"))
            for e in tools
        ]
        table = self._table(("NAME", "WITNESS", "STATE", "VERSION", "SINCE ADOPTION"), rows)
        return _joined([table if tools else "No foundry tools yet.", self._staged(staged)])

    def status(
        self,
        autonomy: str,
        missing: Sequence[str],
        tools: Sequence[ToolStatus],
        staged: Sequence[Staged],
        gaps: Sequence[Mapping[str, Any]],
        near: Sequence[NearMiss],
    ) -> str:
        if autonomy == "auto" and missing:
            autonomy = f"draft-only, not auto: the sandbox does not enforce {' or '.join(missing)}"
        waiting = [
            f"{gap['id']}  {_brief(gap['signature'])}  ({gap['reason'] or _calls(gap)})"
            for gap in gaps
        ]
        nearly = [
            f"{e.id}  {_brief(e.signature)}  ({'; '.join(e.missed) or 'qualifies at its next use'})"
            for e in near
        ]
        parts = [
            f"Autonomy: {autonomy}",
            *([*map(self._tool_status, tools)] or ["No foundry tools yet."]),
            self._staged(staged),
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

    def _staged(self, staged: Sequence[Staged]) -> str:
        lines = [
            f"{e.name}: {_verdict(e.witness) if e.witness else 'no witness yet'}" for e in staged
        ]
        return self._section("Staged for `stella tools --adopt NAME`", lines)

    def _witness(self, witness: Witness) -> Iterator[str]:
        yield self._line(_verdict(witness).replace("witness", "Witness", 1))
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


def _not_enforced(missing: Sequence[str]) -> list[str]:
    return [f"Not enforced here: {each}. The script can {_RISKS[each]}." for each in missing]


def _verdict(witness: Witness) -> str:
    return f"witness {witness.result}" + (f": {witness.reason}" if witness.reason else "")


def _launch(launch: InvocationRow) -> str:
    ending = "interrupted" if launch.ok is None else f"exit {launch.exit_status}"
    return (
        f"launch     {_when(launch.started_at)}  version {launch.version}  "
        f"{'timed out' if launch.timed_out else ending}  {launch.duration_ms:.1f} ms  "
        f"{counted(launch.output_bytes, 'byte')}  {counted(launch.denials, 'denial')}"
    )


def _calls(gap: Mapping[str, Any]) -> str:
    return f"{gap.get('occurrences', '?')} calls"


def _switch(tool: ToolStatus) -> str:
    return "on" if tool.enabled else "off"


def _when(seconds: float) -> str:
    return time.strftime("%F %R", time.localtime(seconds))


def _brief(text: str) -> str:
    return one_line(text, _WIDTH)


def _joined(parts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, parts))
