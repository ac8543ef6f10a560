"""The status line: the model, what it has cost, and what confines commands."""

from rich.style import Style
from textual.strip import Strip
from textual.widget import Widget

from stella.core.events import Usage
from stella.core.text import one_line
from stella.frontends.tui.rows import clipped, row
from stella.frontends.tui.updates import Setup


class StatusLine(Widget):
    ALLOW_SELECT = False

    def __init__(self, workspace: str) -> None:
        super().__init__()
        self._setup: Setup | None = None
        self._paths = one_line(workspace)
        self._cost: float | None = 0.0
        self._tokens = 0

    @property
    def model(self) -> str | None:
        return self._setup.model if self._setup else None

    def show(self, update: Setup | Usage) -> None:
        if isinstance(update, Setup):
            self._setup = update
        else:
            cost = update.cost_usd
            self._cost = None if cost is None or self._cost is None else self._cost + cost
            self._tokens = update.input_tokens + update.output_tokens
        self.refresh()

    def render_line(self, y: int) -> Strip:
        width = self.size.width
        line = self._line(self._setup, width) if self._setup else row(("Starting…", "dim"))
        return line.adjust_cell_length(width, Style())

    def _line(self, setup: Setup, width: int) -> Strip:
        dot = (" · ", "dim")
        cost = "cost unknown" if self._cost is None else f"${self._cost:.4f}"
        if setup.backend in (None, "none"):
            sandbox = ("no sandbox", "bold red")
        else:
            scope = "all commands" if setup.confines_all else "foundry tools"
            sandbox = (f"sandbox: {setup.backend} ({scope})", "none")
        facts = row(dot, cost, dot, sandbox)
        model = (one_line(setup.model), "cyan") if setup.model else ("no model", "bold red")
        line = Strip.join([clipped(row(model), max(width - facts.cell_length, 12)), facts])
        for extra in [f"{self._tokens:,} tokens"] * bool(self._tokens) + [self._paths]:
            if (longer := Strip.join([line, row(dot, (extra, "dim"))])).cell_length <= width:
                line = longer
        return line
