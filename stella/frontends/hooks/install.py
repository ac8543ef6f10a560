"""Stella's entries in an agent's settings: what they are, and how they are added and removed."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stella.core import log
from stella.core.errors import StellaError
from stella.core.frozen import frozen
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.frontends.hooks.agents import AGENTS, MCP_PREFIX, AgentDialect, Phase
from stella.frontends.hooks.jsonc import JsonDocument
from stella.frontends.hooks.options import HookOptions
from stella.fs.encoding import to_utf8
from stella.fs.files import AtomicReplace, Metadata, open_regular, read_regular

# The first event in a large tree saves all of it.
_TIMEOUT_S = 600
# An agent that is leaving allows no more.
_LAST_TIMEOUT_S = 3
# For a `stella` that is missing or has crashed. Codex and Gemini CLI block only with a text.
_BLOCK = "echo Stella failed, so this call was blocked. >&2; exit 2"
_WARN = "echo Stella failed, so this step was not recorded. >&2; exit 1"
TWICE = (
    "both your settings and the project's have these hooks, so a prompt may be recorded twice, "
    "and a command may get the flags of either; uninstall one of them"
)


@frozen
class InstalledHooks:
    """One settings file that has Stella's hooks. The fields are keys of `doctor`'s JSON."""

    agent: str
    scope: str
    file: Path
    command: str
    # Why they will not work as they are.
    problem: str | None = None


def hook_settings(agent: AgentDialect, options: HookOptions) -> dict[str, list[dict[str, Any]]]:
    """By event, what goes under the `hooks` key."""
    return {
        name: [_group(agent, phase, options)]
        for name, phase in agent.events.items()
        if options.confines or phase is not Phase.SETTINGS_CHANGE
    }


def install(agent: AgentDialect, file: Path, options: HookOptions) -> bool:
    """Returns whether the file changed."""
    settings, wanted = _SettingsFile(file), hook_settings(agent, options)
    document = settings.document
    present = [(x, document.value["hooks"][x][group]) for x, group, _ in _own(agent, document)]
    if len(present) == len(wanted) and all(wanted.get(x) == [group] for x, group in present):
        return False
    _remove_own(agent, document)
    if "hooks" not in document.value:
        document.append([], {}, "hooks")
    for event, groups in wanted.items():
        if event not in document.value["hooks"]:
            document.append(["hooks"], groups, event)
        elif isinstance(document.value["hooks"][event], list):
            document.append(["hooks", event], groups[0])
        else:
            raise _unusable(file, f"hooks.{event} is not a list")
    settings.save()
    return True


def uninstall(agent: AgentDialect, file: Path) -> bool:
    """Returns whether the file had any of Stella's hooks."""
    settings = _SettingsFile(file)
    if had_any := _remove_own(agent, settings.document):
        settings.save()
    return had_any


def installed_hooks(root: Path) -> Iterator[InstalledHooks]:
    for agent in AGENTS.values():
        yield from hooks_of(agent, root)


def hooks_of(agent: AgentDialect, root: Path) -> list[InstalledHooks]:
    """The project's, and then the user's."""
    installed: list[InstalledHooks] = []
    files = {agent.hooks_file(root): "project", agent.hooks_file(None): "user"}
    for file, scope in files.items():
        with log.suppress(StellaError):
            document = _SettingsFile(file).document
            hooks = document.value.get("hooks")
            found = {x: hooks[x][i]["hooks"][j]["command"] for x, i, j in _own(agent, document)}
            if found:
                line = next(iter(found.values()))
                command = line.rpartition(" || ")[0] or line
                problem = _problem(agent, command, set(found)) or (TWICE if installed else None)
                installed.append(InstalledHooks(agent.name, scope, file, command, problem))
    return installed


def _problem(agent: AgentDialect, command: str, events: set[str]) -> str | None:
    with log.suppress(ValueError):
        if os.path.isabs(program := shlex.split(command)[0]) and not os.access(program, os.X_OK):
            return f"{program} cannot be run; install them again"
    needed = (x for x, phase in agent.events.items() if phase is not Phase.SETTINGS_CHANGE)
    if missing := [each for each in needed if each not in events]:
        return f"there is none for {missing[0]}; install them again"
    return None


def _group(agent: AgentDialect, phase: Phase, options: HookOptions) -> dict[str, Any]:
    blocks = options.confines and phase.is_guarded
    fallback = _BLOCK if blocks else _WARN
    is_last = phase in (Phase.SESSION_END, Phase.INTERRUPT)
    handler: dict[str, Any] = {
        "type": "command",
        "command": f"{options.command_line('handle', agent.name)} || sh -c '{fallback}'",
        "timeout": (_LAST_TIMEOUT_S if is_last else _TIMEOUT_S) * agent.timeout_units_per_s,
    }
    if blocks and agent.has_on_failure:
        handler["onFailure"] = "block"
    if phase is Phase.SETTINGS_CHANGE:
        return {"matcher": "project_settings|local_settings", "hooks": [handler]}
    if phase not in (Phase.BEFORE_TOOL, Phase.AFTER_TOOL):
        return {"hooks": [handler]}
    names = (x for x, tool in agent.tools.items() if blocks or tool.kind not in ("read", "search"))
    return {"matcher": f"^({'|'.join(names)}|{MCP_PREFIX}.*)$", "hooks": [handler]}


def _own(agent: AgentDialect, document: JsonDocument) -> Iterator[tuple[str, int, int]]:
    """Each of Stella's handlers: its event, its group's index, and its own in that group."""
    pattern = re.compile(rf"\bstella(-python)?['\"]? hooks handle {agent.name}\b")
    for event, groups in document.value.get("hooks", {}).items():
        for index, group in enumerate(groups if isinstance(groups, list) else ()):
            handlers = group.get("hooks") if isinstance(group, dict) else None
            for place, handler in enumerate(handlers if isinstance(handlers, list) else ()):
                if isinstance(handler, dict) and pattern.search(str(handler.get("command"))):
                    yield event, index, place


def _remove_own(agent: AgentDialect, document: JsonDocument) -> bool:
    """Also remove each container that held nothing else."""
    own = [*_own(agent, document)]
    for event, index, place in reversed(own):
        hooks = document.value["hooks"]
        if len(hooks[event][index]["hooks"]) > 1:
            document.remove(["hooks", event, index, "hooks", place])
        elif len(hooks[event]) > 1:
            document.remove(["hooks", event, index])
        else:
            document.remove(["hooks", event] if len(hooks) > 1 else ["hooks"])
    return bool(own)


class _SettingsFile:
    """It keeps its encoding, mode and owner, and a symlink to it stays one."""

    def __init__(self, path: Path) -> None:
        self._path, self._real = path, Path(os.path.realpath(path))
        try:
            data = read_regular(self._real, MAX_SETTINGS_BYTES)
        except FileNotFoundError:
            data = b""
        except OSError as error:
            raise _unusable(path, f"it cannot be read ({error.strerror})") from None
        if len(data) > MAX_SETTINGS_BYTES:
            raise _unusable(path, f"it is past the limit of {MAX_SETTINGS_BYTES >> 20} MiB")
        data, self._encoding = to_utf8(data)
        try:
            text = data.decode(errors="surrogateescape")
            self.document = JsonDocument(text if text.strip() else "{}\n")
        except json.JSONDecodeError as error:
            raise _unusable(path, f"line {error.lineno} is not JSON ({error.msg})") from None
        except (ValueError, RecursionError) as error:
            raise _unusable(path, f"it is not JSON ({error})") from None
        if not isinstance(self.document.value, dict):
            raise _unusable(path, "it is not a JSON object")
        if not isinstance(self.document.value.get("hooks", {}), dict):
            raise _unusable(path, "its `hooks` is not an object")

    def save(self) -> None:
        real, like = self._real, None
        data = self._encoding.encode(self.document.text.encode(errors="surrogateescape"))
        try:
            if real.exists():
                # For writing, since a rename would get around a read-only mode.
                with open(open_regular(real, os.O_RDWR)[0], "rb") as old:
                    like = Metadata.of(old.fileno())
            real.parent.mkdir(parents=True, exist_ok=True)
            with AtomicReplace(real, real.with_name(f".stella-{os.urandom(8).hex()}.tmp")) as new:
                new.write([data], like=like)
                new.commit()
        except OSError as error:
            raise _unusable(self._path, f"it cannot be written ({error.strerror})") from None


def _unusable(file: Path, why: str) -> StellaError:
    advice = "fix that, or add what `stella hooks print` shows by hand"
    return StellaError(f"{file} was left as it is, since {why}; {advice}")
