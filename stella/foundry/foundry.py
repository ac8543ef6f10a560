"""What a session asks of the foundry, at the start and the end of each turn."""

from stella.config.settings import Settings
from stella.core.errors import StellaError
from stella.core.events import Notice
from stella.foundry.catalog import Catalog, Listing
from stella.foundry.workshop import Workshop
from stella.policy import PathPolicy
from stella.store.bash_calls import unread_calls
from stella.tools import Context, Toolbox
from stella.tools.command import Commands
from stella.tools.script import hand_written_tool


class Foundry:
    def __init__(
        self, paths: PathPolicy, settings: Settings, commands: Commands, toolbox: Toolbox
    ) -> None:
        self._root = paths.root
        self._settings = settings
        self._commands = commands
        self._toolbox = toolbox
        self._opened: tuple[Workshop, Catalog] | None = None
        self._said: set[str] = set()
        toolbox.explain_absence = self._explain_absence

    def start_turn(self, context: Context) -> None:
        """Offer the toolbox the custom tools, and the foundry tools that pass the gate."""
        listing = self._offer(context)
        messages = [
            *(f"{e.name} is held back: {e.reason}" for e in listing.held_back if e.is_fault),
            *(
                f"{t.manifest.path}: {w}"
                for t in listing.tools.values()
                for w in t.manifest.warnings
            ),
        ]
        for message in messages:
            if message not in self._said:
                self._said.add(message)
                context.emit(Notice(message))

    def end_turn(self, context: Context) -> None:
        """Detect, author, validate, adopt and enable. Raises nothing but a stop."""
        store = context.run.store
        # A temporary store means that `.stella` cannot be written.
        if self._settings.foundry.min_occurrences <= 1 or store.is_temporary:
            return
        try:
            if new_calls := unread_calls(store, context.run.id):
                self._learn_from(new_calls, context)
        except Exception as error:  # noqa: BLE001 - the turn's own work is done, and must be saved
            cause = str(error) if isinstance(error, StellaError) else f"internal error: {error!r}"
            context.emit(Notice(f"foundry: stopped for this turn: {cause}"))

    def _learn_from(self, new_calls: list[tuple[int, str]], context: Context) -> None:
        """Each step is loaded only once it has work, and most turns end after the first."""
        from stella.foundry.detect import due_shapes, read_calls

        workshop, _ = self._open(context)
        # Only a shape that was just used can have become a gap.
        shapes = read_calls(workshop.store, new_calls)
        if due_shapes(workshop, shapes, context.run.id):
            from stella.foundry.pipeline import work_on_shapes

            work_on_shapes(workshop, context, shapes)

    def _open(self, context: Context) -> tuple[Workshop, Catalog]:
        if self._opened is None:
            workshop = Workshop(self._root, self._settings, context.run.store)
            self._opened = workshop, Catalog(workshop)
        return self._opened

    def _offer(self, context: Context) -> Listing:
        listing = self._open(context)[1].listing()
        tools = (
            each.gate.tool(each.manifest, self._commands)
            if each.gate
            else hand_written_tool(each.manifest, self._commands)
            for each in listing.tools.values()
        )
        self._toolbox.offer("custom", tools)
        return listing

    def _explain_absence(self, name: str, context: Context) -> str | None:
        """Looks again, since the tool may have been enabled or restored during the turn."""
        why = self._offer(context).why_not(name)
        return why and f"{name} is held back: {why}"
