"""The file tools: read, write, edit and delete. The ledger does the I/O and records it."""

from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import ToolError
from stella.core.text import counted
from stella.fs.encoding import Encoding, declared_encoding, to_utf8, utf8_chunks
from stella.ledger import VERBS, Splice, WriteResult
from stella.runtime import RunContext
from stella.tools.builtin.excerpt import DEFAULT_LINES, excerpt
from stella.tools.builtin.replacement import replace_all, replace_one
from stella.tools.tool import Arguments, Tool, object_schema

_PATH = {"type": "string", "minLength": 1, "description": "Relative to the workspace"}
_REASON = {"type": "string", "description": "Why, in a few words"}


def _read(arguments: Arguments, context: RunContext) -> ToolResult:
    offset, limit = int(arguments.get("offset", 1)), int(arguments.get("limit", DEFAULT_LINES))
    with context.run.files.open(arguments["path"], arguments.get("reason")) as file:
        return ToolResult(
            ok=True, output=excerpt(context.cancellable(utf8_chunks(file)), offset, limit)
        )


def _write(arguments: Arguments, context: RunContext) -> ToolResult:
    content = _utf8(arguments, "content")

    def transform(old: bytes) -> bytes:
        encoding = to_utf8(old)[1]
        # A BOM in the content would otherwise be written twice.
        text = content.removeprefix("\ufeff".encode()) if encoding.bom else content
        return _encoded(text, encoding)

    return _report(context.run.files.write(arguments["path"], arguments.get("reason"), transform))


def _edit(arguments: Arguments, context: RunContext) -> ToolResult:
    old_string, new_string = _utf8(arguments, "old_string"), _utf8(arguments, "new_string")
    everywhere = arguments.get("replace_all", False)
    places = 0

    def transform(old: bytes) -> bytes | Splice:
        nonlocal places
        text, encoding = _editable(old, old_string)
        if everywhere:
            edited, places = replace_all(text, old_string, new_string)
            return _encoded(edited, encoding)
        splice = replace_one(text, old_string, new_string)
        return _encoded(splice.applied(text), encoding) if encoding.bom else splice

    written = context.run.files.edit(arguments["path"], arguments.get("reason"), transform)
    return _report(written, f" in {counted(places, 'place')}" if everywhere else "")


def _editable(data: bytes, old_string: bytes) -> tuple[bytes, Encoding]:
    declared = declared_encoding(data)
    if not declared.codec and old_string[0] not in declared.bom:
        # No match can start in the BOM, and leaving it in place saves two copies of the file.
        return data, Encoding()
    text, encoding = to_utf8(data)
    if encoding != declared:
        # Edited as bytes, every character after the change could be misaligned.
        raise ToolError(
            f"the file's byte order mark says {declared.codec}, but the rest is not valid as "
            "that; repair it with a shell command, or replace it with write_file"
        )
    return text, encoding


def _delete(arguments: Arguments, context: RunContext) -> ToolResult:
    return _report(context.run.files.delete(arguments["path"], arguments.get("reason")))


def _utf8(arguments: Arguments, key: str) -> bytes:
    try:
        return str.encode(arguments[key], errors="surrogateescape")
    except UnicodeEncodeError:
        raise ToolError(f"{key} holds half of a surrogate pair; send whole characters") from None


def _encoded(text: bytes, encoding: Encoding) -> bytes:
    try:
        return encoding.encode(text)
    except UnicodeDecodeError:
        raise ToolError(f"the file is {encoding.codec}, so the new text must be Unicode") from None


def _report(written: WriteResult, detail: str = "") -> ToolResult:
    change = written.change
    counts = f"+{change.lines_added} -{change.lines_removed}"
    output = f"{VERBS[change.event]} {change.path}{detail} ({counts})"
    if written.other_names:
        others = counted(written.other_names, "other name")
        output += f"; it was a hard link, and only this name changed, not its {others}"
    return ToolResult(ok=True, output=output)


READ_FILE = Tool(
    ToolSpec(
        "read_file",
        f"Read a file as numbered lines, {DEFAULT_LINES} at a time. Read a large file by range.",
        object_schema(
            ["path"],
            path=_PATH,
            offset={"type": "integer", "minimum": 1, "description": "The first line, from 1"},
            limit={"type": "integer", "minimum": 1, "description": "How many lines"},
            reason=_REASON,
        ),
        read_only=True,
    ),
    _read,
)
WRITE_FILE = Tool(
    ToolSpec(
        "write_file",
        "Create a file, or replace all of it. Makes parent folders.",
        object_schema(["path", "content"], path=_PATH, content={"type": "string"}, reason=_REASON),
    ),
    _write,
)
EDIT_FILE = Tool(
    ToolSpec(
        "edit_file",
        "Replace exact text in a file. old_string must match once, unless replace_all is set.",
        object_schema(
            ["path", "old_string", "new_string"],
            path=_PATH,
            old_string={"type": "string", "minLength": 1},
            new_string={"type": "string"},
            replace_all={"type": "boolean"},
            reason=_REASON,
        ),
    ),
    _edit,
)
DELETE_FILE = Tool(
    ToolSpec(
        "delete_file", "Delete one file.", object_schema(["path"], path=_PATH, reason=_REASON)
    ),
    _delete,
)
