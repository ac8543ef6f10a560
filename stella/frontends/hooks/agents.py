"""How each agent names its settings, its events and its tools, and how it wants a reply."""

import os
from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Literal, NamedTuple

from stella.core.frozen import frozen

_NO_SHELL_STATE = (
    "Stella runs each shell command in a sandbox of its own, so the working directory does not "
    "persist between commands, and a background process ends with its command. "
    "Put a `cd` in the same command as what depends on it."
)


class Phase(Enum):
    """What an event says has happened."""

    PROMPT = auto()
    BEFORE_TOOL = auto()
    AFTER_TOOL = auto()
    TURN_END = auto()
    TURN_FAILURE = auto()
    INTERRUPT = auto()
    SESSION_END = auto()
    SETTINGS_CHANGE = auto()

    @property
    def is_guarded(self) -> bool:
        """Whether a confining hook must block it on any failure."""
        return self in (Phase.BEFORE_TOOL, Phase.SETTINGS_CHANGE)


class AgentTool(NamedTuple):
    """One of an agent's tools. `key` is the argument that holds its path, or a shell's folder.

    `read` shows one file or lists names, and `search` shows the contents of a whole folder.
    """

    kind: Literal["shell", "edit", "patch", "read", "search", "mcp"]
    key: str = ""


@frozen
class AgentDialect:
    """One agent's dialect. As it stands, it is that of Claude Code, which the others follow."""

    name: str
    title: str
    events: Mapping[str, Phase]
    tools: Mapping[str, AgentTool]
    # The first holds the hooks, and the others can turn them off.
    file_names: tuple[str, ...]
    # It moves the user's folder.
    home_variable: str
    # It holds the folder where the agent started, if the agent's own can change.
    project_variable: str | None = None
    timeout_units_per_s: int = 1
    # Whether a hook can ask that its own failure, such as a timeout, blocks the call.
    has_on_failure: bool = True
    # Whether it misses a project's settings when it starts in a subfolder.
    needs_top_folder: bool = False
    # Whether its model is told that a `cd` holds for the next command.
    keeps_cwd: bool = False
    # It is set inside a sandbox of the agent's own, in which Stella's cannot start.
    sandbox_variable: str = ""
    after_install: str = ""
    after_confining_install: str = ""

    def folder(self, root: Path | None) -> Path:
        """Where a project's settings are, or for None the user's."""
        moved = None if root else os.environ.get(self.home_variable)
        return Path(os.path.abspath(moved)) if moved else (root or Path.home()) / f".{self.name}"

    def hooks_file(self, root: Path | None) -> Path:
        return self.folder(root) / self.file_names[0]

    def control_files(self, root: Path) -> tuple[str, ...]:
        """Each file that decides whether the hooks run."""
        folders = self.folder(root), self.folder(None)
        return tuple(f"{folder}/{name}" for folder in folders for name in self.file_names)

    def confinement_context(self) -> dict[str, object]:
        """The reply to a prompt. Without it, `cd out` and then `rm *` would empty the project."""
        context = {"hookEventName": "UserPromptSubmit", "additionalContext": _NO_SHELL_STATE}
        return {"hookSpecificOutput": context} if self.keeps_cwd else {}

    def refusal(self, reason: str) -> dict[str, object]:
        return _before_tool(permissionDecision="deny", permissionDecisionReason=reason)

    def rewrite(self, tool_input: Mapping[str, object]) -> dict[str, object]:
        # With "allow", Claude Code would ask for no approval.
        return _before_tool(updatedInput=tool_input)


class _Codex(AgentDialect):
    def rewrite(self, tool_input: Mapping[str, object]) -> dict[str, object]:
        # Codex takes a rewrite only with "allow", and then still applies its own rules.
        return _before_tool(permissionDecision="allow", updatedInput=tool_input)


class _Gemini(AgentDialect):
    def folder(self, root: Path | None) -> Path:
        # Its variable stands for the home folder.
        moved = None if root else os.environ.get(self.home_variable)
        return super().folder(Path(os.path.abspath(moved)) if moved else root)

    def refusal(self, reason: str) -> dict[str, object]:
        return {"decision": "deny", "reason": reason}

    def rewrite(self, tool_input: Mapping[str, object]) -> dict[str, object]:
        return {"hookSpecificOutput": {"hookEventName": "BeforeTool", "tool_input": tool_input}}


def _before_tool(**keys: object) -> dict[str, object]:
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **keys}}


_COMMON_EVENTS = {
    "UserPromptSubmit": Phase.PROMPT,
    "PreToolUse": Phase.BEFORE_TOOL,
    "PostToolUse": Phase.AFTER_TOOL,
    "Stop": Phase.TURN_END,
    "SessionEnd": Phase.SESSION_END,
}
_CLAUDE = AgentDialect(
    "claude",
    "Claude Code",
    {
        **_COMMON_EVENTS,
        "PostToolUseFailure": Phase.AFTER_TOOL,
        "StopFailure": Phase.TURN_FAILURE,
        "ConfigChange": Phase.SETTINGS_CHANGE,
    },
    {
        "Bash": AgentTool("shell"),
        "Monitor": AgentTool("shell"),
        "Edit": AgentTool("edit", "file_path"),
        "MultiEdit": AgentTool("edit", "file_path"),
        "Write": AgentTool("edit", "file_path"),
        "NotebookEdit": AgentTool("edit", "notebook_path"),
        "Read": AgentTool("read", "file_path"),
        "Glob": AgentTool("read", "path"),
        "Grep": AgentTool("search", "path"),
    },
    ("settings.json", "settings.local.json"),
    "CLAUDE_CONFIG_DIR",
    "CLAUDE_PROJECT_DIR",
    keeps_cwd=True,
    needs_top_folder=True,
)
_CODEX = _Codex(
    "codex",
    "Codex",
    {**_COMMON_EVENTS, "Interrupt": Phase.INTERRUPT},
    {
        "Bash": AgentTool("shell"),
        "apply_patch": AgentTool("patch", "command"),
        "view_image": AgentTool("read", "path"),
    },
    ("hooks.json", "config.toml"),
    "CODEX_HOME",
    sandbox_variable="CODEX_SANDBOX_NETWORK_DISABLED",
    after_install="Codex skips a new or changed hook until you trust it: run /hooks in Codex.",
    after_confining_install="Stella's sandbox starts inside Codex's only if config.toml has "
    "sandbox_workspace_write.network_access = true; Stella then limits the network.",
)
_GEMINI = _Gemini(
    "gemini",
    "Gemini CLI",
    {
        "BeforeAgent": Phase.PROMPT,
        "BeforeTool": Phase.BEFORE_TOOL,
        "AfterTool": Phase.AFTER_TOOL,
        "AfterAgent": Phase.TURN_END,
        "SessionEnd": Phase.SESSION_END,
    },
    {
        "run_shell_command": AgentTool("shell", "dir_path"),
        "replace": AgentTool("edit", "file_path"),
        "write_file": AgentTool("edit", "file_path"),
        "read_file": AgentTool("read", "file_path"),
        "list_directory": AgentTool("read", "dir_path"),
        "glob": AgentTool("read", "dir_path"),
        "grep_search": AgentTool("search", "dir_path"),
        "read_many_files": AgentTool("search"),
    },
    ("settings.json",),
    "GEMINI_CLI_HOME",
    timeout_units_per_s=1000,
    has_on_failure=False,
    needs_top_folder=True,
    after_install="Gemini CLI runs hooks only in a folder that you have trusted.",
)
AGENTS = {each.name: each for each in (_CLAUDE, _CODEX, _GEMINI)}
# How every agent starts the name of an MCP server's tool.
MCP_PREFIX = "mcp_"
