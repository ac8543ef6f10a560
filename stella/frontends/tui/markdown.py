"""Markdown that streams in: cut into short pieces, so that only the last is ever drawn again."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
from rich.theme import Theme
from textual.strip import Strip

from stella.core.text import printable
from stella.frontends.tui.rows import CONSOLE, rendered

# A piece this long draws in a few milliseconds. A table that is cut would lose its head.
_PIECE_LINES, _TABLE_LINES, _LINE_CHARACTERS = 20, 60, 4000
_FENCE = re.compile(r" *(`{3,}(?=[^`]*$)|~{3,})")
# Rich drops HTML and images, and an entity or an autolink's %1B could spell a control character.
# All stay text.
_PARSER = (
    MarkdownIt("commonmark", {"html": False})
    .enable(["strikethrough", "table"])
    .disable(["autolink", "entity", "image", "reference"])
)
# Only the terminal's own colours, and no backgrounds, so that any scheme reads well.
_THEME = Theme(
    {
        **{f"markdown.h{level}": "bold" for level in range(1, 7)},
        "markdown.code": "cyan",
        "markdown.code_block": "none",
        "markdown.block_quote": "italic",
        "markdown.link": "none",
        "markdown.link_url": "underline",
        "markdown.item.bullet": "dim",
        "markdown.item.number": "dim",
        "markdown.table.border": "dim",
        "markdown.table.header": "bold",
    }
)


@dataclass(frozen=True)
class Piece:
    source: str
    # Whether it goes on from the piece before, with no blank line between.
    is_joined: bool


class Cutter:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._partial = ""
        self._opening = ""
        self._is_joined = False

    @property
    def tail(self) -> Piece:
        """What may still change."""
        return Piece("\n".join([*self._lines, self._partial]), self._is_joined)

    def feed(self, text: str) -> list[Piece]:
        """The pieces that this text completes."""
        done: list[Piece] = []
        *lines, self._partial = (self._partial + text).split("\n")
        if len(self._partial) > _LINE_CHARACTERS:
            lines.append(self._partial)
            self._partial = ""
        for line in lines:
            for start in range(0, len(line) or 1, _LINE_CHARACTERS):
                done += self._add(line[start : start + _LINE_CHARACTERS].removesuffix("\r"))
        return done

    def _add(self, line: str) -> list[Piece]:
        done = []
        lines = self._lines
        is_new = bool(lines and not (self._opening or lines[-1].strip()) and line[:1].strip())
        limit = _TABLE_LINES if line.startswith("|") else _PIECE_LINES
        if is_new or len(lines) >= limit or sum(map(len, lines)) >= 2 * _LINE_CHARACTERS:
            done.append(Piece("\n".join(lines) + "\n", self._is_joined))
            self._lines, self._is_joined = [self._opening] if self._opening else [], not is_new
        self._lines.append(line)
        if fence := _FENCE.match(line):
            opened = _FENCE.match(self._opening)
            if opened is None:
                self._opening = line
            elif fence[1].startswith(opened[1]) and line.strip() == fence[1]:
                self._opening = ""
        return done


class Preloader:
    """Loading a language takes several frames' time, so the thread that has the text does it."""

    def __init__(self) -> None:
        self._recent = ""

    def feed(self, text: str) -> None:
        text = self._recent + text
        self._recent = text[-40:]
        for language in re.findall(r"```([\w+#-]+)\n", text):
            _highlighter(language)


@lru_cache(maxsize=64)
def _highlighter(language: str) -> Syntax:
    lexer = Syntax("", language).lexer
    return Syntax("", lexer or "text", theme="ansi_light")


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).removesuffix("\n").expandtabs(4)
        if code:
            yield Padding.indent(_highlighter(self.lexer_name).highlight(code)[: len(code)], 2)


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            # Rich would cut a word that is wider than its column, such as a path.
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar = {
        **markdown.Markdown.elements,
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }


def markdown_rows(source: str, width: int) -> list[Strip]:
    document = _Markdown("", hyperlinks=False)
    document.parsed = _PARSER.parse(printable(source))
    with CONSOLE.use_theme(_THEME):
        rows = rendered(document, width)
    # Rich puts a blank line before a list or a table, even at the top.
    while rows and not rows[0].text:
        del rows[0]
    return rows
