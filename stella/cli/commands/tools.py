"""stella tools"""

import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from stella.agent.skills import Skills
from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.streams import confirmed
from stella.cli.toolviews import ToolViews
from stella.config.loading import load_settings
from stella.core.errors import StellaError, UsageError
from stella.foundry.catalog import Catalog
from stella.foundry.checking import check_manifests
from stella.foundry.context import FoundryContext
from stella.foundry.drafting import draft_by_id
from stella.foundry.lifecycle import adopt, disable, enable, review, rollback
from stella.foundry.reports import gap_report, list_tools, staged_pairs, tool_statuses
from stella.policy import PathPolicy
from stella.tools import Toolbox

# `--validate` with no folder. No path can hold a NUL.
_BOTH_SCOPES = "\0"


@click.command("tools", cls=StellaCommand, failure_keys=lambda _: {"ok": False})
@click.option(
    "--validate",
    metavar="[DIR]",
    is_flag=False,
    flag_value=_BOTH_SCOPES,
    help="Check every manifest in both scopes, or in DIR.",
)
@click.option("--draft", metavar="GAP_ID", help="Author and validate one gap, and stop.")
@click.option("--adopt", metavar="NAME", help="Run a pair's witness, and on a pass adopt it.")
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
    with closing(FoundryContext(root, settings)) as workshop:
        action, subject = next(iter(chosen.items()), ("list", None))
        is_ok = getattr(_Actions(invocation, workshop, yes, to), action)(subject)
    return 0 if is_ok else 1


class _Actions:
    """One method for each flag. Each takes the flag's value, and says whether it succeeded."""

    def __init__(
        self, invocation: Invocation, workshop: FoundryContext, yes: bool, to: int | None
    ) -> None:

        self._invocation, self._workshop, self._yes, self._to = invocation, workshop, yes, to
        self._views = ToolViews(invocation.stdout, workshop.root)

    def list(self, _: None) -> bool:

        # `use_skill` is there only when a skill is.
        toolbox = Toolbox(())
        Skills(PathPolicy(self._workshop.root), toolbox).refresh(Progress(self._invocation))
        tools, held = list_tools(self._workshop, toolbox.specs())
        keys = {"tools": tools, "held_back": [{"name": e.name, "reason": e.reason} for e in held]}
        return self._show(keys, self._views.listing(tools, held))

    def validate(self, folder: str) -> bool:

        files = check_manifests(self._workshop, None if folder == _BOTH_SCOPES else Path(folder))
        ok = not any(each.errors for each in files)
        return self._show({"ok": ok, "files": files}, self._views.checks(files))

    def draft(self, gap_id: str) -> bool:

        draft = draft_by_id(self._workshop, gap_id)
        keys = {"name": draft.name, "signature": draft.signature, "witness": draft.witness}
        text = self._views.draft(draft, self._workshop.staging_folder)
        return self._show({"ok": draft.witness.result != "failed", **keys}, text)

    def adopt(self, name: str) -> bool:

        adoption = adopt(self._workshop, name)
        state, missing = adoption.state, self._workshop.not_enforced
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

        invocation, workshop = self._invocation, self._workshop
        seen, missing = review(workshop, name), workshop.not_enforced
        if not self._yes and not os.isatty(0):
            raise StellaError(f"there is no terminal to ask on; pass --yes to enable {name} unseen")
        # Whoever is asked must see the script, even if stdout goes elsewhere.
        is_aside = invocation.wants_json or not (self._yes or invocation.stdout.is_terminal)
        stream = invocation.stderr if is_aside else invocation.stdout
        stream.line(self._views.review(seen, missing, name in workshop.policy.network_allowlist))
        if not (self._yes or confirmed(stream, f"Enable {name}?")):
            raise StellaError(f"{name} was not enabled")
        enable(workshop, seen.state, by_person=True)
        keys = {"name": name, "version": seen.state.version, "enabled": True}
        return self._show({"ok": True, **keys, "not_enforced": missing}, f"{name} is enabled.")

    def disable(self, name: str) -> bool:

        disable(self._workshop, name)
        keys = {"ok": True, "name": name, "enabled": False}
        return self._show(keys, f"{name} is disabled. Its witness is kept.")

    def rollback(self, name: str) -> bool:

        made = rollback(self._workshop, name, self._to)
        why_not = Catalog(self._workshop).listing().why_not(name)
        keys = {"name": name, "version": made.version, "source": made.source, "reason": why_not}
        text = self._views.rollback(name, made, why_not, self._workshop.not_enforced)
        return self._show({"ok": True, **keys, "enabled": why_not is None}, text)

    def foundry(self, _: bool) -> bool:

        tools, staged = tool_statuses(self._workshop), staged_pairs(self._workshop)
        brief = [
            {key: value for key, value in vars(each).items() if key not in ("versions", "launches")}
            for each in tools
        ]
        return self._show({"tools": brief, "staged": staged}, self._views.foundry(tools, staged))

    def status(self, _: bool) -> bool:

        workshop, autonomy = self._workshop, self._workshop.policy.autonomy
        tools, staged = tool_statuses(workshop), staged_pairs(workshop)
        gaps, near = gap_report(workshop, Progress(self._invocation))
        missing = workshop.not_enforced
        keys = {
            "autonomy": "draft-only" if autonomy == "auto" and missing else autonomy,
            "not_enforced": missing,
            "gaps_waiting": len(gaps),
            "gaps": gaps,
            "near_misses": near,
            "tools": tools,
            "staged": staged,
        }
        return self._show(keys, self._views.status(autonomy, missing, tools, staged, gaps, near))

    def _show(self, keys: Mapping[str, object], text: str) -> bool:
        if self._invocation.wants_json:
            self._invocation.document(keys)
        else:
            self._invocation.stdout.line(text)
        return bool(keys.get("ok", True))
