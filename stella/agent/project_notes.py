"""What a project tells its agents: the AGENTS.md at its root, and those in its folders."""

import os
from collections.abc import Iterable, Sequence

from stella.agent.prompts import NOT_UTF8, REPLACEMENT_CHARACTER, prompt, read_for_model
from stella.core.events import Emit, FileChange, Notice
from stella.core.text import one_line
from stella.fs.paths import cache_folder, folders_above
from stella.policy import PathPolicy
from stella.providers.messages import AssistantMessage, Message, ToolMessage

MAX_NOTES_BYTES = 32 << 10
# A folder's notes are in the first of these that it has.
_NAMES = ("AGENTS.md", "CLAUDE.md")
# One command can change files in any number of folders. The rest wait for a later call.
_MAX_FILES_PER_CALL = 4


def root_notes(paths: PathPolicy, emit: Emit) -> str:
    """For the system prompt."""
    file = _notes_file(paths, "")
    text = _read(file, paths, emit) if file else ""
    return prompt("agents_md", file=file, notes=text) if text else ""


def new_folder_notes(
    changes: Iterable[FileChange], messages: Sequence[Message], paths: PathPolicy, emit: Emit
) -> list[str]:
    """The notes of the folders that hold these files, outermost first, unless a message has them.

    The messages are the only record of what was given, so notes that compaction has dropped are
    given again, and those in a resumed conversation are not.
    """
    # What a command creates, such as an installed package, is not the project's to be followed.
    touched = (x.path for x in changes if x.source == "file_tool" or x.event == "U")
    folders = {each for path in touched if not cache_folder(path) for each in folders_above(path)}
    found: list[str] = []
    for folder in sorted(folders):
        file = _notes_file(paths, f"{folder}/")
        if file is None or _holds(messages, tag := f'<agents_md file="{one_line(file)}">'):
            continue
        if text := _read(file, paths, emit):
            found.append(prompt("folder_notes", folder=one_line(folder), tag=tag, notes=text))
        if len(found) == _MAX_FILES_PER_CALL:
            break
    return found


def _notes_file(paths: PathPolicy, prefix: str) -> str | None:
    files = (prefix + name for name in _NAMES)
    return next((each for each in files if os.path.lexists(paths.root / each)), None)


def _holds(messages: Sequence[Message], text: str) -> bool:
    return any(
        text in (each.result.output if isinstance(each, ToolMessage) else each.text)
        for each in messages
        if not isinstance(each, AssistantMessage)
    )


def _read(file: str, paths: PathPolicy, emit: Emit) -> str:
    shown = one_line(file)
    try:
        text, is_whole = read_for_model(paths.root / file, MAX_NOTES_BYTES, paths)
    except OSError as error:
        emit(Notice(f"{shown} is left out of the prompt: {error.strerror or error}"))
        return ""
    # The last character may have been cut in two.
    if REPLACEMENT_CHARACTER in text[:-1]:
        emit(Notice(f"{shown} {NOT_UTF8}"))
    if is_whole:
        return text.strip()
    emit(Notice(f"only the first {MAX_NOTES_BYTES >> 10} KiB of {shown} is in the prompt"))
    return f"{text}\n[{shown} goes on. Read the rest if you need it.]"
