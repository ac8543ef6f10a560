"""Add to a JSON file and remove from it, and keep its comments, layout and line endings."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

# The keys and indexes that lead to a value.
Pointer: TypeAlias = Sequence[str | int]

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*"|//[^\r\n]*|/\*.*?\*/', re.DOTALL)
_SEPARATORS = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class _Item(NamedTuple):
    """A member of an object or an array, by its places in the text."""

    key: str | int
    start: int
    value: int
    end: int


class JsonDocument:
    """A JSON text that may have comments. One that is invalid is a `ValueError`."""

    def __init__(self, text: str) -> None:
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indented = re.search(r'^([ \t]+)"', text, re.MULTILINE)
        self._indent = indented[1] if indented else "  "
        self._load(text)

    def append(self, pointer: Pointer, value: object, key: str | None = None) -> None:
        """Add a last member to an array, or under `key` to an object."""
        container, text = self._find(pointer), self.text
        items, close = self._items(container), container.end - 1
        outer = self._newline + self._indent * len(pointer)
        inner = outer + self._indent
        new = json.dumps(value, indent=self._indent).replace("\n", inner)
        new = inner + (new if key is None else f"{json.dumps(key)}: {new}")
        # After any comment on the last member.
        place = len(text[:close].rstrip())
        text = text[:place] + new + ("" if items or place < close else outer) + text[place:]
        self._load(f"{text[: items[-1].end]},{text[items[-1].end :]}" if items else text)

    def remove(self, pointer: Pointer) -> None:
        item, text, plain = self._find(pointer), self.text, self._plain
        items = self._items(self._find(pointer[:-1]))
        start, end = len(text[: item.start].rstrip()), item.end
        cuts = []
        if item != items[-1]:
            cuts.append(plain.index(",", end))
        elif len(items) > 1:
            cuts.append(plain.rindex(",", 0, start))
        follows_comment = plain[start - 1] != text[start - 1]
        if follows_comment and not re.match(r",?[\r\n]", text[end:]):
            start = item.start
        elif len(items) == 1 and not follows_comment and not text[end:].lstrip().startswith("/"):
            end = len(text) - len(text[end:].lstrip())
        for first, last in sorted([(start, end), *((cut, cut + 1) for cut in cuts)], reverse=True):
            text = text[:first] + text[last:]
        self._load(text)

    def _load(self, text: str) -> None:
        self.text = text
        # Each comment is blanked out, so that every place is the same in both.
        self._plain = _STRING_OR_COMMENT.sub(
            lambda x: x[0] if x[0][0] == '"' else re.sub(r"[^\r\n]", " ", x[0]), text
        )
        self.value: Any = json.loads(self._plain)

    def _find(self, pointer: Pointer) -> _Item:
        start = self._skip(0)
        item = _Item("", start, start, len(self._plain.rstrip()))
        for key in pointer:
            # Of two equal keys, the last counts.
            item = {each.key: each for each in self._items(item)}[key]
        return item

    def _items(self, container: _Item) -> list[_Item]:
        items: list[_Item] = []
        end = container.value + 1
        while (start := self._skip(end)) < container.end - 1:
            key: str | int = len(items)
            value = start
            if self._plain[container.value] == "{":
                key, end = _DECODER.raw_decode(self._plain, start)
                value = self._skip(end)
            _, end = _DECODER.raw_decode(self._plain, value)
            items.append(_Item(key, start, value, end))
        return items

    def _skip(self, place: int) -> int:
        found = _SEPARATORS.match(self._plain, place)
        assert found
        return found.end()
