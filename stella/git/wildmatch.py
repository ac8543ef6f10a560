"""Translate git's glob syntax, wildmatch, to regular expressions.

As in git, a pattern matches bytes, so `?` does not match `é`, and only `**` matches a slash.
pathspec and dulwich both disagree with `git check-ignore` on some patterns.
"""

import re

# The POSIX classes as git defines them, in ASCII. Each pair of bytes is a range.
_CLASSES = {
    b"alnum": b"09AZaz",
    b"alpha": b"AZaz",
    b"blank": b"  \t\t",
    b"cntrl": b"\x00\x1f\x7f\x7f",
    b"digit": b"09",
    b"graph": b"!~",
    b"lower": b"az",
    b"print": b" ~",
    b"punct": b"!/:@[`{~",
    b"space": b"  \t\n\r\r",
    b"upper": b"AZ",
    b"xdigit": b"09AFaf",
}
# One item between brackets: a class, or a byte and perhaps the end of its range.
_ITEM = rb"(?s)\[:([^]]{0,255}):]|(\\?+.)(?:-(?!])(\\?+.))?"
_TOKEN = rb"(?s)(?<![^/])\*\*++(\\?/|\Z)|\*+|\[[!^]?|\\.?|[?/]|[^*[\\?/]+"
# What a `**` that is a whole component matches, by what follows it.
_DOUBLE_STARS = {b"/": rb"(?:.*?/)??", b"\\/": rb".*?/", b"": rb".*"}
_STAR = rb"[^/]*?"


def translate(pattern: bytes, *, ignore_case: bool = False) -> bytes | None:
    """An expression for `fullmatch` with `re.DOTALL`; None if the pattern is malformed.

    With `ignore_case`, the text that it is matched against must be in lower case.

    Matching takes polynomial time. What lies between two `*` has a fixed length, and what lies
    between two `**` a fixed number of components, so the first place where it fits is as good as
    any later one. An atomic group keeps the expression from trying those.
    """
    parts: list[bytes] = []
    # Where in `parts` the latest `*` of this component, and the latest `**`, are.
    star = double_star = None
    position, next_token = 0, re.compile(_TOKEN).match
    while match := next_token(pattern, position):
        token, position = match[0], match.end()
        part: bytes | None
        if match[1] is not None:
            _make_atomic(parts, double_star)
            star, double_star, part = None, len(parts), _DOUBLE_STARS[match[1]]
        elif token.startswith(b"*"):
            _make_atomic(parts, star)
            star, part = len(parts), _STAR
        elif token.startswith(b"["):
            members, position = _bracket(pattern, position, ignore_case)
            part = members and b"(?!/)[%s%s]" % (b"^" * (len(token) - 1), re.escape(members))
        elif token.startswith(b"\\"):
            # Git does not fold the case of an escaped letter.
            part = re.escape(token[1:])
        else:
            part = b"[^/]" if token == b"?" else re.escape(token.lower() if ignore_case else token)
        if not part:
            return None
        parts.append(part)
        star = None if part == b"/" else star
    return b"".join(parts)


def matches(pattern: bytes, *texts: bytes, ignore_case: bool = False) -> bool:
    """Whether the pattern matches one of the texts."""
    expression = translate(pattern, ignore_case=ignore_case)
    folded = map(bytes.lower, texts) if ignore_case else texts
    return expression is not None and any(re.fullmatch(expression, x, re.DOTALL) for x in folded)


def _make_atomic(parts: list[bytes], start: int | None) -> None:
    if start is not None:
        parts[start:] = [b"(?>%s)" % b"".join(parts[start:])]


def _bracket(pattern: bytes, start: int, ignore_case: bool) -> tuple[bytes, int]:
    """The bytes that a bracket expression lists, none if it is malformed, and where it ends."""
    members = bytearray()
    for item in re.compile(_ITEM).finditer(pattern, start):
        name, first, last = item.groups()
        if members and first == b"]":
            return bytes(members), item.start() + 1
        if name is not None and name not in _CLASSES:
            break
        ranges = _CLASSES[name] if name else first[-1:] + (last or b"")[-1:]
        # Git folds the case of a range or a class, but not of a single letter.
        members.append(ranges[0])
        for low, high in zip(ranges[::2], ranges[1::2], strict=False):
            span = bytes(range(low, high + 1))
            members += span + span.lower() if ignore_case else span
    return b"", start
