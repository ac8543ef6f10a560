"""Text that looks the same and is not: compare it, and say what differs."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby, takewhile
from operator import eq

from stella.core.text import counted, well_formed

# Zero-width characters, the soft hyphen, direction marks and variation selectors.
_INVISIBLE = "\xad\u034f\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
_SPACES = "\xa0\u1680\u2000-\u200a\u202f\u205f\u3000"
# What a word processor, or a phone, turns each of these into.
_TYPOGRAPHY = {
    "'": "\u2018\u2019\u201a\u201b\u2032\u02bc",
    '"': "\u201c\u201d\u201e\u201f",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
}
_NAMES = {" ": "space", "\t": "tab", "\n": "line break", "\r": "CR"}
_MAX_CLUSTER = 40


def name_key(name: str) -> str:
    """Equal for two file names that a listing does not tell apart."""
    plain = re.sub(f"[{_SPACES}]", " ", _plain(name))
    return unicodedata.normalize("NFC", plain).strip()


def skeleton(text: str) -> str:
    """What is left without spacing, case, typography or Unicode form.

    Its length is the sum of those of its characters' skeletons.
    """
    if not text.isascii():
        text = _plain(unicodedata.normalize("NFKD", text))
    return "".join(text.casefold().split())


def differences(actual: str, given: str) -> Iterator[tuple[int, str, str]]:
    """Where two texts with one skeleton differ: the place in `actual`, and each one's part."""
    at = other = 0
    while True:
        same = sum(1 for _ in takewhile(bool, map(eq, actual[at:], given[other:])))
        if (at + same, other + same) == (len(actual), len(given)):
            return
        ahead = actual[at + same : at + same + 1], given[other + same : other + same + 1]
        # A run of spaces is told as a whole, and a letter with its accents.
        if any(x and unicodedata.combining(x) for x in ahead):
            same = max(same - 1, 0)
        elif {" ", "\t"}.intersection(ahead):
            same = len(actual[at : at + same].rstrip(" \t"))
        at, other = at + same, other + same
        end, other_end = _realigned(actual, at, given, other)
        yield at, actual[at:end], given[other:other_end]
        at, other = end, other_end


def contrast(actual: str, given: str, whose: str) -> str:
    """Such as "1 tab where old_string has 4 spaces"."""
    composed = unicodedata.normalize("NFC", actual)
    if composed == unicodedata.normalize("NFC", given):
        one, other = (
            f"NF{'C' if x == composed else 'D'} ({_code_points(x)})" for x in (actual, given)
        )
        return f"{composed} in Unicode form {one} where {whose} has {other}"
    return f"{_spelled(actual)} where {whose} has {_spelled(given)}"


def revealed(text: str) -> str:
    """One line, with each tab and each character that cannot be seen written as in JSON."""
    hidden = f"[\0-\x1f\x7f-\x9f\u2028\u2029{_SPACES}{_INVISIBLE}]"
    short = {"\t": r"\t", "\r": r"\r", "\n": r"\n"}
    return well_formed(re.sub(hidden, lambda x: short.get(x[0], f"\\u{ord(x[0]):04x}"), text))


def _plain(text: str) -> str:
    for plain, fancy in _TYPOGRAPHY.items():
        for each in fancy:
            text = text.replace(each, plain)
    return re.sub(f"[{_INVISIBLE}]", "", text)


def _realigned(one: str, start: int, other: str, other_start: int) -> tuple[int, int]:
    """The ends of the shortest parts from these starts that have the same skeleton."""
    ends = _after_spacing(one, start), _after_spacing(other, other_start)
    if ends != (start, other_start):
        return ends
    end, other_end = start + 1, other_start + 1
    for _ in range(_MAX_CLUSTER):
        end, other_end = _after_marks(one, end), _after_marks(other, other_end)
        excess = len(skeleton(one[start:end])) - len(skeleton(other[other_start:other_end]))
        if not excess:
            break
        end, other_end = end + (excess < 0), other_end + (excess > 0)
    return min(end, len(one)), min(other_end, len(other))


def _after_spacing(text: str, at: int) -> int:
    while at < len(text) and not skeleton(text[at]):
        at += 1
    return at


def _after_marks(text: str, at: int) -> int:
    while at < len(text) and unicodedata.combining(text[at]):
        at += 1
    return at


def _spelled(part: str) -> str:
    runs = [_spelled_run(character, len(list(run))) for character, run in groupby(part)]
    return " and ".join(runs[:3]) + " and more" * (len(runs) > 3) or "nothing"


def _spelled_run(character: str, count: int) -> str:
    if character in _NAMES:
        return counted(count, _NAMES[character])
    shown = character * count if character.isprintable() else f"{count} of" * (count > 1)
    if character.isascii() and character.isprintable():
        return shown
    name = f"{_code_points(character)} {unicodedata.name(character, '').lower()}".strip()
    return f"{shown} ({name})" if character.isprintable() else f"{shown} {name}".strip()


def _code_points(text: str) -> str:
    return " ".join(f"U+{ord(each):04X}" for each in text)
