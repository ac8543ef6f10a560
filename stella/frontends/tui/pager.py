"""The pager: a full-size view of a tool call's input and output, or a file's touches and diff."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar, TypeAlias

from textual.binding import Binding
from textual.content import Content
from textual.strip import Strip

from stella.config.locations import StoreLocation
from stella.core.events import FileChange
from stella.core.text import counted, one_line
from stella.diff.review import FileReview, ReviewLimits, StyledLine, review_files
from stella.frontends.tui.blocks import CallBlock
from stella.frontends.tui.files import LETTER_STYLES, FilesPanel, TouchedFile
from stella.frontends.tui.rows import BLANK, RowView, diffstat, hard_wrap, row
from stella.fs.paths import cache_folder
from stella.ledger.history import net_patch

_REASON_CHARACTERS = 400
# The view scrolls and pans, so it can hold more than a terminal's output should.
_LIMITS = ReviewLimits(lines=20_000, width=4000, size=4 << 20)
_DIFF_TITLE = "Changes in this chat"
# Each file takes a look at the store, and a command can change a great many.
_DIFF_FILES = 200

# Given a width, the rows above the diff.
_Layout: TypeAlias = Callable[[int], Sequence[Strip | tuple[str, str]]]


class ChatDiff:
    """The net change of every file that the chat has changed."""


PagerSubject: TypeAlias = CallBlock | TouchedFile | ChatDiff


class Pager(RowView, can_focus=True):
    """Shows one call, one file or the whole diff, in place of the transcript and the panel."""

    BINDINGS: ClassVar = [
        Binding("q", "screen.escape"),
        Binding("space", "page_down"),
        Binding("j", "scroll_down"),
        Binding("k", "scroll_up"),
        Binding("left", "pan(-20)"),
        Binding("right", "pan(20)"),
        Binding("left_square_bracket", "screen.step_pager(-1)"),
        Binding("right_square_bracket", "screen.step_pager(1)"),
    ]

    def __init__(self, files: FilesPanel, store: StoreLocation, run_ids: Sequence[int]) -> None:
        super().__init__()
        # None while the pager is closed.
        self.subject: PagerSubject | None = None
        self._files, self._store, self._run_ids = files, store, run_ids
        self._lay_out: _Layout = lambda _width: []
        self._head: Sequence[Strip | tuple[str, str]] = []
        self._diff: Sequence[StyledLine] = ()
        self._widest = 0

    def show(self, subject: PagerSubject) -> None:
        self.subject = subject
        if isinstance(subject, CallBlock):
            self._set_content(subject.title, subject.pager_lines, ())
        elif isinstance(subject, ChatDiff):
            self._set_content(_DIFF_TITLE, lambda _: [("Comparing…", "dim")], ())
            self.run_worker(self._load_chat_diff(subject), exclusive=True)
        else:
            self._show_file(subject.path, "Comparing…")
            self.run_worker(self._load_diff(subject), exclusive=True)

    def row_at(self, index: int) -> Strip:
        if index < len(self._head):
            line = self._head[index]
            return line if isinstance(line, Strip) else row(line)
        spans = self._diff[index - len(self._head)]
        strip = row(*((text.replace("\t", "    "), style) for text, style in spans))
        self._widest = max(self._widest, strip.cell_length)
        return strip

    def on_resize(self) -> None:
        self._head = self._lay_out(self.content_width)
        self.set_virtual_size(len(self._head) + len(self._diff))

    def action_pan(self, step: int) -> None:
        # Only the lines that have been in view are measured.
        self.set_virtual_size(self.virtual_size.height, self._widest)
        self.scroll_to(x=self.scroll_x + step, animate=False, force=True, immediate=True)

    async def _load_diff(self, file: TouchedFile) -> None:
        has_colour = not self.app.no_color

        def load() -> list[StyledLine] | str:
            review = self._review(file.path)
            return review if isinstance(review, str) else list(review.lines(colour=has_colour))

        diff = await asyncio.to_thread(load)
        if self.subject is file:
            self._show_file(file.path, diff)

    async def _load_chat_diff(self, subject: ChatDiff) -> None:
        changed = {entry.path for entry in self._files.entries if entry.crud != "R"}
        paths = sorted(path for path in changed if not cache_folder(path))
        has_colour = not self.app.no_color

        def load() -> list[StyledLine]:
            lines: list[StyledLine] = []
            shown = 0
            for path in paths[:_DIFF_FILES]:
                if len(lines) > _LIMITS.lines or self.subject is not subject:
                    break
                if isinstance(review := self._review(path), str):
                    lines += [[(f"{one_line(path)}: ", "bold"), (one_line(review), "dim")], []]
                else:
                    lines += [review.heading(), *review.lines(colour=has_colour), []]
                shown += 1
            if more := len(changed) - shown:
                lines.append([(f"… and {counted(more, 'more file')}, which /files opens", "dim")])
            return lines or [[("This chat has changed no file.", "dim")]]

        diff = await asyncio.to_thread(load)
        if self.subject is subject:
            self._set_content(_DIFF_TITLE, lambda _: [], diff)

    def _review(self, path: str) -> FileReview | str:
        """A file's net change, or why there is none to show. For any thread."""
        patch = net_patch(self._store, tuple(self._run_ids), path)
        if isinstance(patch, str):
            return patch
        return replace(next(review_files([patch], _LIMITS)), path=path)

    def _show_file(self, path: str, diff: list[StyledLine] | str) -> None:
        touches = self._files.touches_of(path)

        def lay_out(width: int) -> list[Strip]:
            rows = [each for touch in touches for each in _touch_rows(touch, width)]
            remark = hard_wrap(diff, width) if isinstance(diff, str) else []
            return [*rows, BLANK, *(row((line, "dim")) for line in remark)]

        self._set_content(one_line(path), lay_out, () if isinstance(diff, str) else diff)

    def _set_content(self, title: str, lay_out: _Layout, diff: Sequence[StyledLine]) -> None:
        self.border_title = Content(title)
        self._lay_out, self._diff, self._widest = lay_out, diff, 0
        self.on_resize()
        self.scroll_to(0, 0, animate=False, force=True, immediate=True)


def _touch_rows(touch: FileChange, width: int) -> list[Strip]:
    counts = diffstat(touch.lines_added, touch.lines_removed) if touch.counted else ("not counted",)
    stats = () if touch.event == "R" else (*counts, " ")
    prefix = row((touch.event, LETTER_STYLES[touch.event]), " ", *stats).extend_cell_length(12)
    reason = ("$ " if touch.source == "shell" else "") + one_line(touch.reason, _REASON_CHARACTERS)
    indent = row(" " * prefix.cell_length)
    lines = hard_wrap(reason, width - prefix.cell_length)
    return [Strip.join([indent if at else prefix, row(line)]) for at, line in enumerate(lines)]
