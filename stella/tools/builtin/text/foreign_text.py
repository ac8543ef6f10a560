r"""A file that is not UTF-8, has no BOM, and whose encoding the call does not name.

Its encoding is never guessed. It is shown with `\xNN` for each byte that is not UTF-8, and a write
is allowed only if it is right in whichever of the common encodings the file may have.
"""

import codecs
import re
from collections.abc import Iterator

from stella.core.errors import ToolError
from stella.diff import is_binary
from stella.diff.blobs import count_newlines
from stella.fs.blob import PIECE_BYTES, Blob, BlobSlice
from stella.fs.encoding import Encoding, is_utf8, transcoded
from stella.tools.builtin.text.charsets import EXAMPLES
from stella.tools.builtin.text.spans import LF, spans

_GIVE_ENCODING = f"give its encoding, {EXAMPLES} (or utf-8, if most of its non-ASCII text is)"
_ESCAPE = r"\\x([89a-fA-F][0-9a-fA-F])"
# As much as git looks at to call a file binary.
_HEAD_BYTES = 8000
# In these, a character's later bytes may be ASCII: 表 ends in a backslash in Shift-JIS.
_MULTIBYTE = ("cp932", "shift_jis_2004", "gb18030", "cp950", "big5hkscs", "cp949", "johab")
# None of them has a byte below this inside a character, so decoding can start after one.
_LOWEST_TRAIL_BYTE = 0x30
_RUN_BYTES = 1024
# ISO-2022 writes Japanese as ASCII letters, from one of these to the next escape.
_SHIFT_IN = rb"\x1b\$[@AB(]"
_MAX_ESCAPES_CHECKED = 20


def has_escape(shown: str) -> bool:
    return re.search(_ESCAPE, shown) is not None


def is_mostly_foreign(file: Blob) -> bool:
    """Whether it has more bytes that are not UTF-8 than characters that are, besides ASCII."""
    if is_utf8(file.pieces()):
        return False
    balance = 0
    for text in codecs.iterdecode(file.pieces(), "utf-8", "surrogateescape"):
        stray = len(text) - len(text.encode(errors="ignore").decode())
        balance += 2 * stray - (len(text) - len(text.encode("ascii", "ignore")))
    return balance > 0


def warning(file: Blob, encoding: Encoding, end: int) -> str | None:
    """What a reader must be told, if the text before `end` is not in the encoding."""
    head = b"" if encoding.codec else file.read(0, _HEAD_BYTES)
    if _may_be_wide(head):
        return "this file is not UTF-8; if it is text, give its encoding, such as utf-16-le"
    if is_binary(head):
        return None
    if re.search(_SHIFT_IN, head):
        return "this file is not UTF-8; give its encoding, such as iso-2022-jp"
    if encoding.codec and not encoding.bom and _reads_as_utf8(file.read(0, _HEAD_BYTES)):
        return "this file is also valid UTF-8; if the text looks wrong, leave out encoding"
    # The text is cut and not the bytes, or a decoder would take the last character for a bad one.
    text = transcoded(file.pieces(len(encoding.bom)), encoding.codec)
    if is_utf8(_first(text, end * 3 if encoding.codec else end), is_whole=end >= file.size):
        return None
    advice = f"; give its encoding, {EXAMPLES}" * (not encoding.bom)
    return rf"this file is not {encoding.codec or 'UTF-8'}, and \xNN stands for a byte{advice}"


def refuse_unsafe_write(file: Blob, content: bytes) -> None:
    """For `write_file` with no `encoding`. ASCII is safe, and so is any text over a binary file."""
    head = file.read(0, _HEAD_BYTES)
    if _may_be_wide(head):
        raise _refusal("this would change its encoding")
    if is_binary(head) or (content.isascii() and not _escapes(content)):
        return
    if _is_foreign(file, head):
        _refuse_escapes(file, content, kept=b"")
        if _has_non_ascii(content):
            raise _refusal("this would change its encoding")


def refuse_unsafe_edit(text: Blob, old: bytes, new: bytes) -> None:
    """For `edit_file` with no `encoding`. An edit in ASCII reads only the file's start."""
    head = text.read(0, _HEAD_BYTES)
    if _may_be_wide(head):
        raise _refusal("an edit of its bytes could break its characters")
    is_plain = not (_has_non_ascii(old + new) or _escapes(old + new))
    if not is_plain and _is_foreign(text, head):
        if _has_non_ascii(old + new):
            raise _refusal("text that is not ASCII has other bytes in it")
        if next(spans(text, old, overlapping=False), None) is None:
            _refuse_escapes(text, old, kept=b"")
        _refuse_escapes(text, new, kept=old)


def refuse_split_character(text: Blob, old: bytes, start: int, end: int) -> None:
    """For the same, once the range that holds the matches is known."""
    if (place := _split_character(text, old, start, end)) is not None:
        line = count_newlines(text, place) + 1
        raise _refusal(f"the match in line {line} may be part of another character")


def refuse_mixing(data: Blob, encoding: Encoding, old: bytes, new: bytes) -> None:
    """For `edit_file` with an `encoding`, when `old_string` does nothing to confirm it."""
    if not old.isascii():
        return
    refuse_copied_escapes(data, new)
    if new.isascii() or (encoding.codec or "utf").startswith("utf"):
        return
    if is_utf8(data.pieces()) and not all(piece.isascii() for piece in data.pieces()):
        raise ToolError(
            f"the file is valid UTF-8, and {encoding.codec} would mix two encodings in it; "
            "leave out encoding, or convert it with write_file"
        )


def refuse_copied_escapes(file: Blob, new: bytes) -> None:
    r"""With an `encoding`, `\xNN` may be meant, unless its word is one that was shown with it."""
    if not _escapes(new) or is_utf8(file.pieces()):
        return
    words = dict.fromkeys(word for word in new.split() if _escapes(word))
    for word in list(words)[:_MAX_ESCAPES_CHECKED]:
        raw = re.sub(_ESCAPE.encode(), lambda match: bytes([int(match[1], 16)]), word)
        if file.find(word) < 0 <= file.find(raw):
            raise ToolError(
                f"{_only_shown(_escapes(word)[0])}; read the file again with encoding, and write "
                "the character itself"
            )


def _refuse_escapes(file: Blob, text: bytes, kept: bytes) -> None:
    for byte in _escapes(text):
        if byte not in _escapes(kept) and file.find(bytes([byte])) >= 0:
            raise ToolError(f"{_only_shown(byte)}; read the file again and {_GIVE_ENCODING}")


def _only_shown(byte: int) -> str:
    return rf"\x{byte:02x} is only how a byte that is not UTF-8 is shown"


def _refusal(why: str) -> ToolError:
    return ToolError(f"the file is not UTF-8, and {why}; {_GIVE_ENCODING}")


def _escapes(text: bytes) -> list[int]:
    return [int(digits, 16) for digits in dict.fromkeys(re.findall(_ESCAPE.encode(), text))]


def _has_non_ascii(text: bytes) -> bool:
    """Only characters count. A program that sends raw bytes knows the encoding already."""
    return not text.decode(errors="ignore").isascii()


def _is_foreign(file: Blob, head: bytes) -> bool:
    return bool(re.search(_SHIFT_IN, head)) or not is_utf8(file.pieces())


def _reads_as_utf8(head: bytes) -> bool:
    return b"\0" not in head and _has_non_ascii(head) and is_utf8([head], is_whole=False)


def _first(pieces: Iterator[bytes], size: int) -> Iterator[bytes]:
    for piece in pieces:
        yield piece
        if (size := size - len(piece)) <= 0:
            return


def _may_be_wide(head: bytes) -> bool:
    """Whether what passes for binary reads as lines, or mostly as ASCII, in UTF-16 or UTF-32."""
    for codec in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be") if b"\0" in head else ():
        # The last character may be cut.
        text = head.decode(codec, "replace").removesuffix("\ufffd")
        ascii_count = len(text.encode("ascii", "ignore"))
        is_mostly_ascii = ascii_count >= max(2, len(text) / 2)
        is_likely = is_mostly_ascii or text.endswith("\n") or ("\n" in text and ascii_count > 1)
        if is_likely and not re.search("[\0-\x08\x0e-\x19\x1c-\x1f\ufffd]", text):
            return True
    return False


def _split_character(text: Blob, old: bytes, start: int, end: int) -> int | None:
    """Where a match starts inside a character, in an encoding that the text may have."""
    if re.search(_SHIFT_IN, text.read(0, _HEAD_BYTES)):
        for at, _ in spans(text, old, overlapping=False):
            escape = text.rfind(b"\x1b", max(at - _HEAD_BYTES, 0), at)
            if escape >= 0 and (at < escape + 3 or text.read(escape + 1, escape + 2) == b"$"):
                return at
    if old[0] < _LOWEST_TRAIL_BYTE:
        return None
    # Whichever is quicker to rule it out: a look at one match, or at the whole of a valid text.
    if end - start > PIECE_BYTES and is_utf8(text.pieces()):
        return None
    places = _after_high_byte(text, old, start, end)
    place = next((each for each in places if _is_inside_character(text, each)), None)
    return None if place is None or is_utf8(text.pieces()) else place


def _after_high_byte(text: Blob, old: bytes, start: int, end: int) -> Iterator[int]:
    """Each match in a range that follows a byte that is not ASCII."""
    line = old.partition(LF)[0][:_RUN_BYTES]
    for low in range(max(start - 1, 0), end, PIECE_BYTES):
        window = text.read(low, min(low + PIECE_BYTES + len(line), end))
        at = 0 if not window.isascii() else len(window)
        while (at := window.find(line, at + 1)) > 0:
            if window[at - 1] < 0x80:
                continue
            place = low + at
            rest = BlobSlice(text, place, min(place + 2 * len(old), text.size))
            if next(spans(rest, old, overlapping=False), (-1,))[0] == 0:
                yield place


def _is_inside_character(text: Blob, place: int) -> bool:
    run = re.compile(rb"[\x%02x-\xff]*" % _LOWEST_TRAIL_BYTE)
    backwards = text.read(max(place - _RUN_BYTES, 0), place)[::-1]
    before = run.findall(backwards)[0][::-1]
    if len(before) == _RUN_BYTES:
        return True
    after = text.read(place, place + 3)
    return any(
        not _is_valid(before, codec) and any(_is_valid(before + after[:n], codec) for n in (1, 3))
        for codec in _MULTIBYTE
    )


def _is_valid(data: bytes, codec: str) -> bool:
    return "\ufffd" not in data.decode(codec, "replace")
