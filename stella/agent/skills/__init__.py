"""Find skills in the Agent Skills format, and let the model load one with `use_skill`."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from stella.agent.prompts import NOT_UTF8, REPLACEMENT_CHARACTER, prompt, read_for_model
from stella.config.locations import STATE_FOLDER, user_scope
from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import ToolError
from stella.core.events import Emit, Notice
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.log import suppress
from stella.core.text import well_formed
from stella.fs.paths import is_within
from stella.policy import PathPolicy
from stella.runtime import RunContext
from stella.tools import Arguments, Tool, Toolbox, object_schema

SKILL_FILE = "SKILL.md"
SKILLS_FOLDER = "skills"
# The format's own limits. Every request carries these two, so longer ones are cut.
_NAME_LENGTH = 64
_DESCRIPTION_LENGTH = 1024
_HEADER_LENGTH = 32 << 10
_FILES_LISTED = 100
# Under the limit on a tool's output, with room for the list of files.
_PART_BYTES = 48 << 10
_HEADER = re.compile(r"\s*^---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    """A folder with a SKILL.md, and the name and description from its header."""

    name: str
    description: str
    folder: Path
    in_project: bool
    has_invalid_utf8: bool


class Skills:
    """The skills in user scope and in project scope, where the project's win."""

    def __init__(self, paths: PathPolicy, toolbox: Toolbox) -> None:
        self._paths = paths
        self._toolbox = toolbox
        self._skills: dict[str, Skill] = {}
        self._notified: set[str] = set()

    def refresh(self, emit: Emit) -> None:
        """Read the folders again, and register `use_skill` if they hold any skill."""
        self._skills = {}
        paths = self._paths
        # Mined skills are beside the store, so the last two are one without `--state-dir`.
        scopes = {user_scope(): False, paths.store.folder: False, paths.root / STATE_FOLDER: True}
        for scope, in_project in scopes.items():
            for folder in _skill_folders(scope / SKILLS_FOLDER):
                try:
                    skill = _load(folder, paths, in_project)
                    self._skills[skill.name] = skill
                    if skill.has_invalid_utf8:
                        self._notify_once(f"{folder / SKILL_FILE} {NOT_UTF8}", emit)
                except (OSError, ValueError) as error:
                    why = getattr(error, "strerror", None) or error
                    self._notify_once(f"the skill in {folder} is left out: {why}", emit)
        tools = [Tool(_tool_spec(list(self._skills)), self._use)] if self._skills else []
        self._toolbox.register("skills", tools)

    def prompt_section(self) -> str:
        """The list of skills for the system prompt. Empty if there are none."""
        rows = [f"- {skill.name}: {skill.description}" for skill in self._skills.values()]
        return prompt("skills", skills="\n".join(rows)) if rows else ""

    def _notify_once(self, message: str, emit: Emit) -> None:
        if message not in self._notified:
            self._notified.add(message)
            emit(Notice(message))

    def _use(self, arguments: Arguments, _context: RunContext) -> ToolResult:
        skill, file = self._skills[arguments["name"]], arguments.get("file") or SKILL_FILE
        text, part = _read_file(skill, file, self._paths), int(arguments.get("part", 1))
        if file != SKILL_FILE:
            return ToolResult(True, _part(text, part))
        header = _HEADER.match(text)
        body = text[header.end() if header else 0 :].strip() or skill.description
        output = _part(body, part)
        others = (
            x for x in _other_files(skill.folder) if self._paths.allows_reading(skill.folder / x)
        )
        if files := list(islice(others, _FILES_LISTED)):
            output += "\n\n" + prompt("skill_files", folder=skill.folder, files="\n".join(files))
        return ToolResult(True, output)


def _tool_spec(names: list[str]) -> ToolSpec:
    schema = object_schema(
        ["name"],
        name={"type": "string", "enum": names},
        file={"type": "string", "description": "A path in the skill's folder. Default: SKILL.md"},
        part={"type": "integer", "minimum": 1, "description": "Of a long file. Default: 1"},
    )
    description = "Load a skill's instructions, or a file that comes with it."
    return ToolSpec("use_skill", description, schema, read_only=True)


def _skill_folders(parent: Path) -> list[Path]:
    if os.path.lexists(parent):
        with suppress(OSError):
            return sorted(each for each in parent.iterdir() if os.path.lexists(each / SKILL_FILE))
    return []


def _load(folder: Path, paths: PathPolicy, in_project: bool) -> Skill:
    file = folder / SKILL_FILE
    text, is_whole = read_for_model(file, MAX_SETTINGS_BYTES, paths, in_project=in_project)
    if not is_whole:
        raise ValueError(f"its {SKILL_FILE} is past the limit of 1 MiB; move some to other files")
    header = _HEADER.match(text[:_HEADER_LENGTH])
    fields = _parse_header(header[1]) if header else {}
    if not fields.get("description"):
        raise ValueError(f"start its {SKILL_FILE} with a `description:` between two `---` lines")
    name = fields.get("name") or well_formed(folder.name)
    description = fields["description"][:_DESCRIPTION_LENGTH]
    has_invalid_utf8 = REPLACEMENT_CHARACTER in text
    return Skill(name[:_NAME_LENGTH], description, folder, in_project, has_invalid_utf8)


def _parse_header(header: str) -> dict[str, str]:
    """The string fields of a YAML header, each joined into one line."""
    import yaml

    found = None
    with suppress(yaml.YAMLError, RecursionError, ValueError, OverflowError):
        # This loader builds only strings, lists and dicts, so `name: 2048` stays as written.
        found = yaml.load(header, yaml.BaseLoader)
    if not isinstance(found, dict):
        # Many published headers are not YAML, mostly for a bare colon in the description.
        pairs = re.findall(r"(?m)^([\w-]+):[ \t]*(?:[|>][+-]?$)?(.*(?:\n[ \t].*)*)", header)
        found = {key: value.strip().strip("\"'") for key, value in pairs}
    return {
        key: well_formed(" ".join(value.split()))
        for key, value in found.items()
        if isinstance(value, str)
    }


def _read_file(skill: Skill, file: str, paths: PathPolicy) -> str:
    try:
        path = skill.folder / file
        is_own = is_within(os.path.realpath(path), os.path.realpath(skill.folder))
        if not is_own and file != SKILL_FILE:
            raise OSError("it is outside the skill's folder")
        text, is_whole = read_for_model(
            path, MAX_SETTINGS_BYTES, paths, in_project=skill.in_project
        )
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise ToolError(
            f"cannot read {file} of {skill.name}: {why}; leave out `file` to list what it has"
        ) from None
    if "\0" in text or not is_whole:
        raise ToolError(f"{path} is binary or past the limit of 1 MiB; use it from a command")
    return text or "[the file is empty]"


def _part(text: str, number: int) -> str:
    data = text.encode()
    for _ in range(number):
        if not data:
            raise ToolError(f"there is no part {number}; the file ends before it")
        part = data[:_PART_BYTES].decode(errors="ignore")
        data = data[len(part.encode()) :]
    return f"{part}\n[more follows; go on with part={number + 1}]" if data else part


def _other_files(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (os.path.relpath(os.path.join(parent, name), folder) for name in sorted(names))
        yield from (path for path in paths if path != SKILL_FILE)
