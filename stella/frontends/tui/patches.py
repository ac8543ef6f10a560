"""A file's net change over a session, indexed so that any line of a huge patch is found at once."""

import re
import stat
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from stella.core.errors import StellaError
from stella.diff import hunks, is_binary
from stella.ledger.history import content_of
from stella.store import Store
from stella.store.records import load_transition

_BLOCK_BYTES = 1 << 14
_HEADER = re.compile(rb"@@ -\d+(?:,\d+)? \+(\d+)")


@dataclass(frozen=True)
class Line:
    text: bytes
    # Its number in the new file, if it is there.
    number: int | None


class Patch:
    """Splitting a million lines would hold the GIL for too long, so blocks are split on demand."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        # For each block: its offset, its first row, and the new file's line number there.
        self._offsets, self._rows, self._numbers = [0], [0], [1]
        self._split: dict[int, list[Line]] = {}
        while (start := self._offsets[-1]) < len(data):
            end = data.find(b"\n", start + _BLOCK_BYTES) + 1 or len(data)
            self._offsets.append(end)
            self._rows.append(self._rows[-1] + data.count(b"\n", start, end))
            self._numbers.append(_number_after(b"\n" + data[start:end], self._numbers[-1]))
        self.last_number = self._numbers[-1]

    def __len__(self) -> int:
        return self._rows[-1]

    def __getitem__(self, index: int) -> Line:
        block = bisect_right(self._rows, index) - 1
        if block not in self._split:
            neighbours = {at: lines for at, lines in self._split.items() if abs(at - block) < 64}
            self._split = {**neighbours, block: self._lines_of(block)}
        return self._split[block][index - self._rows[block]]

    def _lines_of(self, block: int) -> list[Line]:
        lines, number = [], self._numbers[block]
        for text in self._data[self._offsets[block] : self._offsets[block + 1]].split(b"\n"):
            if header := _HEADER.match(text):
                number = int(header[1])
            is_in_new = text[:1] in (b" ", b"+")
            lines.append(Line(text, number if is_in_new else None))
            number += is_in_new
        return lines


def net_change(root: Path, run_ids: Sequence[int], path: str) -> Patch | str:
    """The patch, or why there is none. It has its own connection, so it works during a turn."""
    # Opening would make an empty one, where a command has removed a store that is to be revived.
    if not Store.exists(root):
        return "The diff cannot be shown, because the workspace has no store."
    try:
        with closing(Store(root)) as store:
            steps = [step for run in run_ids if (step := load_transition(store, run, path))]
            if not steps:
                return "It was only read."
            before, after = steps[0].old, steps[-1].new
            if before == after:
                return "It is as it was before this chat."
            old, new = content_of(root, store, path, before), content_of(root, store, path, after)
    except (StellaError, OSError, MemoryError) as error:
        return f"The diff cannot be shown: {error or 'out of memory'}"
    if old is None or new is None:
        return "The diff cannot be shown, because the file's contents are not saved."
    if is_binary(old) or is_binary(new):
        return f"It is a binary file, which went from {len(old):,} to {len(new):,} bytes."
    if before and after and old == new:
        return f"Its mode went from {stat.filemode(before.mode)} to {stat.filemode(after.mode)}."
    return Patch(hunks(old, new)) if old != new else "It is an empty file."


def _number_after(lines: bytes, number: int) -> int:
    start = max(lines.rfind(b"\n@@"), 0)
    if header := _HEADER.match(lines, start + 1):
        number = int(header[1])
    return number + lines.count(b"\n ", start) + lines.count(b"\n+", start)
