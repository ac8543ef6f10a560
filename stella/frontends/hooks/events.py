"""One event of an agent's, in terms that are the same for every agent."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from blake3 import blake3

from stella.core.errors import UsageError
from stella.core.text import one_line, well_formed
from stella.frontends.hooks.agents import MCP_PREFIX, AgentDialect, AgentTool, Phase

_PATCHED_PATH = re.compile(r"^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.MULTILINE)
_SUBJECT_WIDTH = 80


class HookEvent(NamedTuple):
    """An event that Stella acts on. `keys` is all of it, as the agent sent it."""

    phase: Phase
    # It is unique among all agents.
    session: str
    cwd: str
    keys: Mapping[str, Any]
    tool: AgentTool | None = None

    @classmethod
    def parse(cls, agent: AgentDialect, text: str) -> "HookEvent | None":
        """None for an event or a tool that is of no concern."""
        try:
            keys = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise _malformed(f"it is not JSON ({error})") from None
        if not isinstance(keys, dict):
            raise _malformed("it is not a JSON object")
        name = _text(keys, "hook_event_name")
        if (phase := agent.events.get(name)) is None:
            return None
        if phase is Phase.PROMPT and not _is_from_user(keys):
            return None
        tool = None
        if phase in (Phase.BEFORE_TOOL, Phase.AFTER_TOOL):
            name = _text(keys, "tool_name")
            tool = AgentTool("mcp") if name.startswith(MCP_PREFIX) else agent.tools.get(name)
            if tool is None:
                return None
            if tool.kind != "mcp" and not isinstance(keys.get("tool_input"), dict):
                raise _malformed("its tool_input is not an object")
        session = f"{agent.name}:{well_formed(_text(keys, 'session_id'))}"
        return cls(phase, session, os.path.abspath(_text(keys, "cwd", ".")), keys, tool)

    @property
    def prompt(self) -> str:
        return str(self.keys.get("prompt") or "").strip() or "(a prompt with no text)"

    @property
    def tool_name(self) -> str:
        return str(self.keys["tool_name"])

    @property
    def tool_input(self) -> Mapping[str, Any]:
        given: Mapping[str, Any] = self.keys["tool_input"]
        return given

    @property
    def script(self) -> str:
        return _text(self.tool_input, "command")

    @property
    def call_id(self) -> str:
        """The same before the call and after it. Gemini CLI gives none."""
        assert self.tool
        if given := self.keys.get("tool_use_id"):
            return well_formed(str(given))
        # Not all of the input, since the user may change an edit while approving it.
        keys = () if self.tool.kind == "mcp" else ("command", self.tool.key)
        return blake3(ascii([self.tool_name, *map(self._given, keys)]).encode()).hexdigest()

    @property
    def parent_id(self) -> str | None:
        """Codex turns a shell's `apply_patch` into a call of its own, and ends only that one."""
        given = self.keys.get("parent_tool_use_id")
        return well_formed(str(given)) if given and self.tool_name == "apply_patch" else None

    @property
    def runs_here(self) -> bool:
        """Codex also reports a call that it only reviews, or runs on another machine."""
        return not (self.keys.get("review_only") or self.keys.get("tool_target_is_remote"))

    @property
    def subject(self) -> str:
        """What the event is about, for a message."""
        if self.tool is None:
            return "this turn"
        detail = self._given("command" if self.tool.kind == "shell" else self.tool.key)
        shown = "" if self.tool.kind in ("patch", "mcp") else f" {detail or ''}"
        return f"`{one_line(f'{self.tool_name}{shown}'.strip(), _SUBJECT_WIDTH)}`"

    def named_paths(self) -> list[str]:
        """The files that a file tool names, or the folder of a shell, as they were given."""
        assert self.tool
        if self.tool.kind == "patch":
            return [each.strip() for each in _PATCHED_PATH.findall(self.script)]
        return [_text(self.tool_input, self.tool.key, None if self.tool.kind == "edit" else ".")]

    def paths(self) -> list[str]:
        """Each absolute path that the tool may take those for, and any that its result names."""
        named, shown = self.named_paths(), self.keys.get("tool_response")
        for key in ("returnDisplay", "filePath"):
            shown = shown.get(key) if isinstance(shown, dict) else None
        # Gemini CLI looks elsewhere for a file to edit that is not where the model says.
        named += [shown] if isinstance(shown, str) else []
        joined = (os.path.join(self.cwd, each) for path in named for each in _readings(path))
        return [*dict.fromkeys(each for path in joined for each in (path, os.path.normpath(path)))]

    def _given(self, key: str) -> object:
        given = self.keys.get("tool_input")
        return given.get(key) if isinstance(given, dict) else None


def _is_from_user(keys: Mapping[str, Any]) -> bool:
    """A Codex subagent's task and Claude Code's news of a background task are prompts too."""
    return not (keys.get("agent_id") or str(keys.get("prompt")).startswith("<task-notification>"))


def _readings(path: str) -> Iterator[str]:
    """Claude Code trims a path and expands `~`. Gemini CLI drops an `@`, and decodes a URL."""
    yield path
    yield os.path.expanduser(path.strip())
    bare = path[1:].lstrip("/") if path.startswith("@") else path.removeprefix("file://")
    yield bare
    if "%" in path:
        from urllib.parse import unquote

        yield from (unquote(each) for each in (path, bare))


def _text(keys: Mapping[str, Any], key: str, default: str | None = None) -> str:
    value = keys.get(key)
    value = default if value in (None, "") else value
    if not isinstance(value, str) or "\0" in value:
        raise _malformed(f"its {key} is missing or is not text")
    return value


def _malformed(why: str) -> UsageError:
    return UsageError(f"the event on stdin cannot be used, since {why}")
