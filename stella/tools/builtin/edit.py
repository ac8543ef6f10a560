"""The `write_file`, `edit_file` and `delete_file` tools. The ledger does the I/O and records it.

An edit leaves every other byte as it was, the encoding and the line endings included.
"""

from collections.abc import Iterable

from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import ToolError
from stella.core.text import counted
from stella.diff import is_binary
from stella.fs.blob import PIECE_BYTES, Blob, BlobSlice, MemoryBlob
from stella.ledger import VERBS, Splice, WriteResult
from stella.runtime import RunContext
from stella.tools import Arguments, Tool, encoded_argument, object_schema, with_notes
from stella.tools.builtin.read import PATH_SCHEMA, REASON_SCHEMA
from stella.tools.builtin.text import charsets, foreign_text
from stella.tools.builtin.text.charsets import ENCODING_SCHEMA
from stella.tools.builtin.text.line_endings import (
    CR,
    NEWLINE_SCHEMA,
    changed_endings,
    converted,
    named_newline,
    style_of,
)
from stella.tools.builtin.text.replace import replace_all, replace_one, replacements
from stella.tools.builtin.text.spans import CRLF, LF

_KEPT_CRLF = "it keeps its CRLF line endings; set newline to change them"


def _write(arguments: Arguments, context: RunContext) -> ToolResult:
    path, files = arguments["path"], context.run.files
    content = encoded_argument(arguments, "content")
    codec, newline = charsets.named_codec(arguments), named_newline(arguments)
    remarks: list[str | None] = []
    notes: list[str] = []

    def transform(old: Blob) -> Splice:
        encoding, before = charsets.for_overwriting(old, codec)
        if codec:
            foreign_text.refuse_copied_escapes(old, content)
        elif not old.declared_encoding().codec:
            foreign_text.refuse_unsafe_write(old, content)
        # A BOM in the content would otherwise be written twice.
        text = content.removeprefix("\ufeff".encode()) if encoding.bom else content
        has_cr = before.find(CR) >= 0
        if newline:
            text = converted(text, newline)
        elif has_cr and LF in text and CRLF not in text and keeps_crlf(before):
            text = converted(text, CRLF)
            notes.append(_KEPT_CRLF)
        if (has_cr or CR in text) and not is_binary(before.read(0, PIECE_BYTES)):
            remarks.append(changed_endings(before, [text]))
        texts = (before, MemoryBlob(text)) if encoding.codec else None
        return Splice(0, old.size, [charsets.encoded(text, encoding)], texts)

    def keeps_crlf(before: Blob) -> bool:
        return files.was_read_with_crs(path) and style_of(before.pieces()) == "CRLF"

    result = _result(files.write(path, arguments.get("reason"), transform), remarks=remarks)
    return ToolResult(True, result.output, with_notes(result.output, notes))


def _edit(arguments: Arguments, context: RunContext) -> ToolResult:
    old_string = encoded_argument(arguments, "old_string")
    new_string = encoded_argument(arguments, "new_string")
    codec, replaces_all = charsets.named_codec(arguments), arguments.get("replace_all", False)
    remarks: list[str | None] = []
    places = 0

    def replace(text: Blob) -> Splice:
        nonlocal places
        if not replaces_all:
            return replace_one(text, old_string, new_string)
        splice, places = replace_all(text, old_string, new_string)
        return splice

    def replace_in_bytes(text: Blob) -> Splice:
        foreign_text.refuse_unsafe_edit(text, old_string, new_string)
        try:
            splice = replace(text)
        except ToolError:
            # This may be why there are several matches.
            foreign_text.refuse_split_character(text, old_string, 0, text.size)
            raise
        foreign_text.refuse_split_character(text, old_string, splice.start, splice.end)
        return splice

    def transform(old: Blob) -> Splice:
        encoding = charsets.encoding_of(old, codec)
        bom = len(encoding.bom)
        raw = BlobSlice(old, bom, old.size)
        text = charsets.decoded(raw, encoding) if encoding.codec else raw
        # Any bytes can be edited as UTF-8, so no decoding fails to show that this name is wrong.
        is_named = codec and (encoding.codec or bom or not foreign_text.is_mostly_foreign(raw))
        if is_named:
            foreign_text.refuse_mixing(raw, encoding, old_string, new_string)
        splice = replace(text) if is_named or encoding.codec else replace_in_bytes(text)
        if CR in old_string + new_string:
            # A splice can be read only once.
            remarks.append(changed_endings(text, replace(text).applied(text)))
        if not encoding.codec:
            return Splice(bom + splice.start, bom + splice.end, splice.pieces)
        after = MemoryBlob(b"".join(splice.applied(text)))
        edits = replacements(text, old_string, new_string)
        data = charsets.reencoded(raw.read(), encoding.codec, text.read(), after.read(), edits)
        return Splice(bom, old.size, [data], (text, after))

    written = context.run.files.edit(arguments["path"], arguments.get("reason"), transform)
    return _result(written, f" in {counted(places, 'place')}" if replaces_all else "", remarks)


def _delete(arguments: Arguments, context: RunContext) -> ToolResult:
    return _result(context.run.files.delete(arguments["path"], arguments.get("reason")))


def _result(
    written: WriteResult, detail: str = "", remarks: Iterable[str | None] = ()
) -> ToolResult:
    change = written.change
    counts = f"+{change.lines_added} -{change.lines_removed}"
    counts = counts if change.counted else "too much differs to count the lines"
    parts = [f"{VERBS[change.event]} {change.path}{detail} ({counts})", *filter(None, remarks)]
    if written.other_names:
        others = counted(written.other_names, "other name")
        parts.append(f"it was a hard link, and only this name changed, not its {others}")
    return ToolResult(ok=True, output="; ".join(parts))


WRITE_FILE = Tool(
    ToolSpec(
        "write_file",
        "Create a file, or replace all of it. Makes parent folders.",
        object_schema(
            ["path", "content"],
            path=PATH_SCHEMA,
            content={"type": "string"},
            reason=REASON_SCHEMA,
            newline=NEWLINE_SCHEMA,
            encoding=ENCODING_SCHEMA,
        ),
    ),
    _write,
)
EDIT_FILE = Tool(
    ToolSpec(
        "edit_file",
        "Replace exact text in a file. old_string must match once, unless replace_all is set.",
        object_schema(
            ["path", "old_string", "new_string"],
            path=PATH_SCHEMA,
            old_string={"type": "string", "minLength": 1},
            new_string={"type": "string"},
            replace_all={"type": "boolean"},
            reason=REASON_SCHEMA,
            encoding=ENCODING_SCHEMA,
        ),
    ),
    _edit,
)
DELETE_FILE = Tool(
    ToolSpec(
        "delete_file",
        "Delete one file.",
        object_schema(["path"], path=PATH_SCHEMA, reason=REASON_SCHEMA),
    ),
    _delete,
)
