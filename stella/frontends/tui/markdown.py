"""Render streaming Markdown. It is split into short chunks, so that only the last is redrawn."""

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
from stella.frontends.tui.blocks import TranscriptBlock
from stella.frontends.tui.rows import CONSOLE, render_rows

# A chunk this long renders in a few milliseconds. A table that is split would lose its header.
_CHUNK_LINES, _TABLE_LINES, _LINE_CHARACTERS = 20, 60, 4000
_FENCE = re.compile(r" *(`{3,}(?=[^`]*$)|~{3,})")
# Rich drops HTML and images, and an entity or an autolink's %1B could spell a control character.
# So all of them are left as plain text.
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


@dataclass(eq=False)
class MarkdownChunk(TranscriptBlock):
    """A part of a reply that renders on its own."""

    source: str
    # Whether it follows the previous chunk with no blank line between.
    is_continuation: bool = False

    def rows(self, width: int) -> list[Strip]:
        document = _ChatMarkdown("", hyperlinks=False)
        document.parsed = _PARSER.parse(printable(self.source))
        with CONSOLE.use_theme(_THEME):
            rows = render_rows(document, width)
        # Rich puts a blank line before a list or a table, even at the top.
        while rows and not rows[0].text:
            del rows[0]
        return rows

    def needs_gap_after(self, previous: TranscriptBlock) -> bool:
        return not self.is_continuation


class MarkdownSplitter:
    """Splits a reply into chunks: between paragraphs, or within a long one or a code block."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._partial = ""
        self._open_fence = ""
        self._is_continuation = False

    @property
    def tail(self) -> MarkdownChunk:
        """The last chunk, which may still grow."""
        return MarkdownChunk("\n".join([*self._lines, self._partial]), self._is_continuation)

    def feed(self, text: str) -> list[MarkdownChunk]:
        """Add text, and return the chunks that it completes."""
        done: list[MarkdownChunk] = []
        *lines, self._partial = (self._partial + text).split("\n")
        if len(self._partial) > _LINE_CHARACTERS:
            lines.append(self._partial)
            self._partial = ""
        for line in lines:
            for start in range(0, len(line) or 1, _LINE_CHARACTERS):
                done += self._add(line[start : start + _LINE_CHARACTERS].removesuffix("\r"))
        return done

    def _add(self, line: str) -> list[MarkdownChunk]:
        done = []
        lines = self._lines
        is_new = bool(lines and not (self._open_fence or lines[-1].strip()) and line[:1].strip())
        limit = _TABLE_LINES if line.startswith("|") else _CHUNK_LINES
        if is_new or len(lines) >= limit or sum(map(len, lines)) >= 2 * _LINE_CHARACTERS:
            done.append(MarkdownChunk("\n".join(lines) + "\n", self._is_continuation))
            self._lines = [self._open_fence] if self._open_fence else []
            self._is_continuation = not is_new
        self._lines.append(line)
        if fence := _FENCE.match(line):
            opened = _FENCE.match(self._open_fence)
            if opened is None:
                self._open_fence = line
            elif fence[1].startswith(opened[1]) and line.strip() == fence[1]:
                self._open_fence = ""
        return done


class LexerPreloader:
    """Loads code blocks' lexers on the worker's thread, because one takes several frames' time."""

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


class _LeftAlignedHeading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _PlainCodeBlock(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).removesuffix("\n").expandtabs(4)
        if code:
            yield Padding.indent(_highlighter(self.lexer_name).highlight(code)[: len(code)], 2)


class _FoldingTable(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            # Rich would cut a word that is wider than its column, such as a path.
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _ChatMarkdown(markdown.Markdown):
    elements: ClassVar = {
        **markdown.Markdown.elements,
        "heading_open": _LeftAlignedHeading,
        "fence": _PlainCodeBlock,
        "code_block": _PlainCodeBlock,
        "table_open": _FoldingTable,
    }
