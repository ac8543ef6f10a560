"""The tools that every session has."""

from stella.config.settings import RunSettings
from stella.runtime import CommandRunner
from stella.tools import Tool, Toolbox
from stella.tools.builtin.bash import Bash
from stella.tools.builtin.edit import DELETE_FILE, EDIT_FILE, WRITE_FILE
from stella.tools.builtin.notebooks import restoring_images
from stella.tools.builtin.read import READ_FILE
from stella.tools.builtin.search import SEARCH
from stella.tools.builtin.search import list_files as list_files

FILE_WRITERS = (restoring_images(WRITE_FILE), restoring_images(EDIT_FILE), DELETE_FILE)
# No manifest may use one of these names, whether or not this session has the tool.
BUILTIN_NAMES = frozenset(
    ("read_file", "write_file", "edit_file", "delete_file", "search", "bash", "use_skill")
)


def builtin_toolbox(
    commands: CommandRunner, settings: RunSettings, *, has_background: bool = True
) -> Toolbox:
    """Where each call is a run of its own, nothing can be left in the background."""

    def register(tool: Tool) -> None:
        toolbox.register("builtin", (*tools, tool))

    bash = Bash(commands, settings.bash_timeout_ms, register if has_background else None)
    tools = READ_FILE, *FILE_WRITERS, SEARCH, bash.tool
    toolbox = Toolbox(tools)
    return toolbox
