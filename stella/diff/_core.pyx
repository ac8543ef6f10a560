"""Line counts, hunks and digests."""

import os
from io import BytesIO

from stella.core import limits
from stella.core.errors import LimitError


cdef list _changes(list old, list new):
    """Myers' greedy search. Each change is [old start, old end, new start, new end]."""
    cdef Py_ssize_t n = len(old), m = len(new), cost, k, x, y
    furthest = {1: (0, None)}
    for cost in range(n + m + 1):
        for k in range(-cost, cost + 1, 2):
            if k == -cost or (k != cost and furthest[k - 1][0] < furthest[k + 1][0]):
                x, path = furthest[k + 1]
                path = (path, [x, x, x - k - 1, x - k]) if cost else None
            else:
                x, path = furthest[k - 1]
                x += 1
                path = (path, [x - 1, x, x - k, x - k])
            y = x - k
            while x < n and y < m and old[x] == new[y]:
                x += 1
                y += 1
            furthest[k] = (x, path)
            if x >= n and y >= m:
                found = []
                while path:
                    path, change = path
                    if found and found[-1][0] == change[1]:
                        found[-1][0], found[-1][2] = change[0], change[2]
                    else:
                        found.append(change)
                return found[::-1]


def _lines(data):
    *ended, last = bytes(memoryview(data)).replace(b"\r\n", b"\n").split(b"\n")
    return [*ended, last] if last else ended


def _read(path):
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > limits.MAX_FILE_BYTES:
            raise LimitError(f"{os.fsdecode(path)} is over the 2 GiB limit for a diff; split it")
        return file.read()


def count_buffers(old, new):
    old, new = _lines(old), _lines(new)
    shared = set(old) & set(new)
    changes = _changes([x for x in old if x in shared], kept := [x for x in new if x in shared])
    common = len(kept) - sum(change[3] - change[2] for change in changes)
    return len(new) - common, len(old) - common


def count_files(old_path, new_path, progress):
    old, new = _read(old_path), _read(new_path)
    return (*count_buffers(old, new), old == new)


def _range(start, end):
    return b"%d" % end if end - start == 1 else b"%d,%d" % (start + (end > start), end - start)


def _marked(mark, lines):
    note = b"\n\\ No newline at end of file\n"
    return [mark + line + (b"" if line.endswith(b"\n") else note) for line in lines]


def patch_buffers(old, new, header, text_only):
    if bytes(old) == bytes(new):
        return b""
    if text_only and (is_binary(old) or is_binary(new)):
        return None
    old, new = BytesIO(old).readlines(), BytesIO(new).readlines()
    groups, out = [], [header]
    for change in _changes(old, new):
        if not groups or change[0] - groups[-1][-1][1] > 6:
            groups.append([])
        groups[-1].append(change)
    for group in groups:
        first, last = group[0], group[-1]
        before, after = min(3, first[0]), min(3, len(old) - last[1])
        at = first[0] - before
        ranges = _range(at, last[1] + after), _range(first[2] - before, last[3] + after)
        out.append(b"@@ -%b +%b @@\n" % ranges)
        for a, b, c, d in group:
            out += _marked(b" ", old[at:a]) + _marked(b"-", old[a:b]) + _marked(b"+", new[c:d])
            at = b
        out += _marked(b" ", old[at : at + after])
    return b"".join(out)


def patch_files(old_path, new_path, header, progress):
    return patch_buffers(_read(old_path), _read(new_path), header, True)


def count_lines(data):
    return len(_lines(data))


def is_binary(data):
    return b"\0" in bytes(memoryview(data)[:8000])


def digest(data):
    from hashlib import sha256

    return sha256(data).hexdigest()


def file_digest(path):
    import hashlib

    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
