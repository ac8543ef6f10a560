"""What the sandbox refused, by run."""

from collections.abc import Sequence

from stella.core.confinement import Denial
from stella.core.text import well_formed
from stella.store.connection import Store


def add_denials(store: Store, run_id: int, denials: Sequence[Denial]) -> None:
    if denials:
        store.execute_many(
            "INSERT INTO denials (run_id, call, address, program) VALUES (?, ?, ?, ?)",
            [(run_id, each.call, _text(each.address), _text(each.program)) for each in denials],
        )


def _text(name: str | None) -> str | None:
    return name and well_formed(name)
