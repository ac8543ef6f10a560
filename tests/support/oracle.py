"""Independent answers to check the diff core against. Nothing here imports Stella."""

import re
from io import BytesIO

from rapidfuzz.distance import LCSseq

_HUNK = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@\n")
_NO_NEWLINE = b"\\ No newline at end of file\n"


def lines(data):
    """The lines that counts compare: without their endings."""
    *ended, last = data.replace(b"\r\n", b"\n").split(b"\n")
    return [*ended, last] if last else ended


def ended_lines(data):
    """The lines that patches compare: with their endings."""
    return BytesIO(data).readlines()


def rapidfuzz_length(old, new, *, at_least=0):
    """The length of a longest common subsequence, or 0 if it is under `at_least`."""
    # Given the lines themselves, rapidfuzz would compare only their hashes.
    ids = {}
    old, new = ([ids.setdefault(line, len(ids)) for line in side] for side in (old, new))
    return LCSseq.similarity(old, new, score_cutoff=at_least)


def table_length(old, new):
    """The textbook dynamic program, for small inputs."""
    row = [0] * (len(new) + 1)
    for line in old:
        above, row = row, [0]
        for at, other in enumerate(new):
            row.append(above[at] + 1 if line == other else max(above[at + 1], row[at]))
    return row[-1]


def delta(old, new, *, split=lines, length=rapidfuzz_length):
    """The fewest lines added and removed between two byte strings."""
    old, new = split(old), split(new)
    common = length(old, new)
    return len(new) - common, len(old) - common


def apply_hunks(old, hunks):
    """The patched bytes, and the lines added and removed. Any inexact hunk is an error."""
    source, result, used, added, removed = ended_lines(old), [], 0, 0, 0
    for header, body in _parse(hunks):
        old_at, old_count, new_at, new_count = (int(n or 1) for n in header.groups())
        before = [line[1:] for line in body if line[:1] != b"+"]
        after = [line[1:] for line in body if line[:1] != b"-"]
        start = old_at - bool(old_count)
        assert start >= used
        result += source[used:start]
        used = start + old_count
        assert source[start:used] == before
        assert (len(result), len(after)) == (new_at - bool(new_count), new_count)
        result += after
        added += len(body) - len(before)
        removed += len(body) - len(after)
    return b"".join(result + source[used:]), (added, removed)


def _parse(hunks):
    parsed = []
    for line in ended_lines(hunks):
        if header := _HUNK.fullmatch(line):
            parsed.append((header, body := []))
        elif line == _NO_NEWLINE:
            body[-1] = body[-1][:-1]
        else:
            assert line[:1] in b" -+"
            body.append(line)
    return parsed
