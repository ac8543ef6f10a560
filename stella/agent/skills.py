"""Find skills in the Agent Skills format, and let the model load one with `use_skill`."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from stella.agent.instructions import NOT_UTF8, UNREADABLE, prompt, read_text
from stella.config.locations import STATE_FOLDER, user_scope
from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import ToolError
from stella.core.events import Emit, Notice
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.log import suppress
from stella.core.text import well_formed
from stella.policy import PathPolicy
from stella.runtime import RunContext
from stella.tools import Arguments, Tool, Toolbox, object_schema

SKILL_FILE = "SKILL.md"
PROJECT_SKILLS = f"{STATE_FOLDER}/skills"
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
    name: str
    description: str
    folder: Path
    # The workspace, for a project's skill: its links may not lead out of there.
    inside: Path | None
    is_garbled: bool


class Skills:
    def __init__(self, paths: PathPolicy, toolbox: Toolbox) -> None:
        self._root = paths.root
        self._toolbox = toolbox
        self._skills: dict[str, Skill] = {}
        self._reported: set[str] = set()

    def refresh(self, emit: Emit) -> None:
        """Read the folders again, and offer `use_skill` if they hold any skill."""
        self._skills = {}
        scopes = ((user_scope() / "skills", None), (self._root / PROJECT_SKILLS, self._root))
        for scope, inside in scopes:
            for folder in _skill_folders(scope):
                try:
                    skill = _load(folder, inside)
                    self._skills[skill.name] = skill
                    if skill.is_garbled:
                        self._report(f"{folder / SKILL_FILE} {NOT_UTF8}", emit)
                except (OSError, ValueError) as error:
                    why = getattr(error, "strerror", None) or error
                    self._report(f"the skill in {folder} is left out: {why}", emit)
        tools = [Tool(_use_skill(list(self._skills)), self._use)] if self._skills else []
        self._toolbox.register("skills", tools)

    def catalogue(self) -> str:
        """For the system prompt. Empty if there is no skill."""
        rows = [f"- {skill.name}: {skill.description}" for skill in self._skills.values()]
        return prompt("skills", skills="\n".join(rows)) if rows else ""

    def _report(self, message: str, emit: Emit) -> None:
        if message not in self._reported:
            self._reported.add(message)
            emit(Notice(message))

    def _use(self, arguments: Arguments, _context: RunContext) -> ToolResult:
        skill, file = self._skills[arguments["name"]], arguments.get("file") or SKILL_FILE
        text = _bundled(skill, file)
        if file != SKILL_FILE:
            return ToolResult(True, _part(text, int(arguments.get("part", 1))))
        header = _HEADER.match(text)
        body = text[header.end() if header else 0 :].strip() or skill.description
        output = _part(body, int(arguments.get("part", 1)))
        if files := list(islice(_other_files(skill.folder), _FILES_LISTED)):
            output += "\n\n" + prompt("bundled", folder=skill.folder, files="\n".join(files))
        return ToolResult(True, output)


def _use_skill(names: list[str]) -> ToolSpec:
    schema = object_schema(
        ["name"],
        name={"type": "string", "enum": names},
        file={"type": "string", "description": "A path in the skill's folder. Default: SKILL.md"},
        part={"type": "integer", "minimum": 1, "description": "Of a long file. Default: 1"},
    )
    description = "Load a skill's instructions, or a file that comes with it."
    return ToolSpec("use_skill", description, schema, read_only=True)


def _skill_folders(scope: Path) -> list[Path]:
    try:
        folders = sorted(scope.iterdir())
    except OSError:
        return []
    return [folder for folder in folders if os.path.lexists(folder / SKILL_FILE)]


def _load(folder: Path, inside: Path | None) -> Skill:
    text, is_whole = read_text(folder / SKILL_FILE, MAX_SETTINGS_BYTES, inside=inside)
    if not is_whole:
        raise ValueError(f"its {SKILL_FILE} is past the limit of 1 MiB; move some to other files")
    header = _HEADER.match(text[:_HEADER_LENGTH])
    fields = _fields(header[1]) if header else {}
    if not fields.get("description"):
        raise ValueError(f"start its {SKILL_FILE} with a `description:` between two `---` lines")
    name = fields.get("name") or well_formed(folder.name)
    description = fields["description"][:_DESCRIPTION_LENGTH]
    return Skill(name[:_NAME_LENGTH], description, folder, inside, UNREADABLE in text)


def _fields(header: str) -> dict[str, str]:
    """The header's plain texts, each on one line."""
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


def _bundled(skill: Skill, file: str) -> str:
    try:
        path = skill.folder / file
        is_own = Path(os.path.realpath(path)).is_relative_to(os.path.realpath(skill.folder))
        if not is_own and file != SKILL_FILE:
            raise OSError("it is outside the skill's folder")
        text, is_whole = read_text(path, MAX_SETTINGS_BYTES, inside=skill.inside)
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
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (os.path.relpath(os.path.join(place, name), folder) for name in sorted(names))
        yield from (path for path in paths if path != SKILL_FILE)
