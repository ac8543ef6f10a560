"""What a session asks of the foundry, at the start and the end of each turn."""

from stella.config.settings import Settings
from stella.core.errors import StellaError
from stella.core.events import Emit, Notice
from stella.foundry.catalog import Catalog, HeldBack, Listing
from stella.foundry.context import FoundryContext
from stella.policy import PathPolicy
from stella.runtime import CommandRunner, RunContext
from stella.store import Store
from stella.store.bash_calls import unread_calls
from stella.tools import Toolbox
from stella.tools.custom.command import hand_written_tool


class Foundry:
    def __init__(
        self, paths: PathPolicy, settings: Settings, commands: CommandRunner, toolbox: Toolbox
    ) -> None:
        self.held_back: tuple[HeldBack, ...] = ()
        self._settings = settings
        self._commands = commands
        self._toolbox = toolbox
        self._workshop = FoundryContext(paths.root, settings)
        self._catalog = Catalog(self._workshop)
        self._said: set[str] = set()
        toolbox.on_unknown_tool = self._explain_absence

    def refresh(self, store: Store | None, emit: Emit) -> None:
        """Offer the toolbox the custom tools, and the foundry tools that pass the gate."""
        if store:
            self._workshop.use_store(store)
        listing = self._offer()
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
                emit(Notice(message))

    def end_turn(self, context: RunContext) -> None:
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

    def _learn_from(self, new_calls: list[tuple[int, str]], context: RunContext) -> None:
        """Each step is loaded only once it has work, and most turns end after the first."""
        from stella.foundry.detect import due_shapes, read_calls

        workshop = self._workshop
        # Only a shape that was just used can have become a gap.
        shapes = read_calls(workshop.store, new_calls)
        if due_shapes(workshop, shapes, context.run.id):
            from stella.foundry.pipeline import work_on_shapes

            work_on_shapes(workshop, context, shapes)

    def _offer(self) -> Listing:
        listing = self._catalog.listing()
        self.held_back = listing.held_back
        tools = (
            each.gate.tool(each.manifest, self._commands)
            if each.gate
            else hand_written_tool(each.manifest, self._commands)
            for each in listing.tools.values()
        )
        self._toolbox.register("custom", tools)
        return listing

    def _explain_absence(self, name: str, context: RunContext) -> str | None:
        """Looks again, since the tool may have been enabled or restored during the turn."""
        why = self._offer().why_not(name)
        return why and f"{name} is held back: {why}"
