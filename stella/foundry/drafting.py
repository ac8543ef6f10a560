"""Author one gap into the staging folder, and validate it there."""

import threading
from dataclasses import dataclass

from stella.core.errors import StellaError
from stella.core.text import one_line
from stella.foundry.author import author, name_for
from stella.foundry.catalog import Catalog
from stella.foundry.context import FoundryContext
from stella.foundry.detect import window_of
from stella.foundry.gaps import Gap, load_gap
from stella.foundry.pairs import Pair, digests_in, is_present, write_pair
from stella.foundry.witness import run_witness
from stella.store.bash_calls import drafts, save_draft
from stella.store.tools import Witness, save_witness, witness_of
from stella.tools.builtin import BUILTIN_NAMES
from stella.tools.custom.manifest import manifests_in


@dataclass(frozen=True)
class Draft:
    name: str
    signature: str
    pair: Pair
    witness: Witness


def draft_by_id(workshop: FoundryContext, gap_id: str) -> Draft:
    """A gap, or a shape that has not qualified."""
    gap = None
    if workshop.has_store and gap_id.isalnum():
        gap = load_gap(workshop, gap_id, window_of(workshop))
        gap = gap or load_gap(workshop, gap_id, window_of(workshop, is_whole=True))
    if gap is None:
        raise StellaError(
            f"there is no gap {one_line(gap_id, 80)}; `stella tools --status` has ids"
        )
    with workshop.locked("drafting"):
        name = choose_name(workshop, gap)
        return stage(workshop, gap, name, author(gap, name))


def choose_name(workshop: FoundryContext, gap: Gap) -> str:
    """The name that this gap already has, or else one that nothing else does."""
    states, earlier = workshop.states(), drafts(workshop.store).get(gap.id)
    if adopted := [name for name, state in states.items() if state.gap_id == gap.id]:
        return adopted[0]
    folders = workshop.tools_folder, workshop.user_folder
    taken = {*BUILTIN_NAMES, *states, *(each.name for each in Catalog(workshop).hand_written())}
    taken |= {path.stem for folder in folders for path in manifests_in(folder)}
    taken |= {path.stem for path in workshop.tools_folder.glob("*.sh")}
    if earlier and earlier.tool and earlier.tool not in taken:
        return earlier.tool
    taken |= {each.tool for each in drafts(workshop.store).values() if each.tool}
    return name_for(gap.shape, taken | {path.stem for path in workshop.staging_folder.glob("*")})


def stage(
    workshop: FoundryContext, gap: Gap, name: str, pair: Pair, cancel: threading.Event | None = None
) -> Draft:
    """The witness runs unless a person has to decide that."""
    store, folder = workshop.store, workshop.staging_folder
    why_not = _why_a_person_must(workshop, gap)
    witness = Witness(*pair.digests, "not run", why_not or "its witness was interrupted")
    with workshop.locked():
        if is_present(folder, name):
            digests = digests_in(folder, name)
            if digests is None or witness_of(store, name, digests) is None:
                raise StellaError(
                    f"{folder / name}.* holds somebody's edits; move it away to draft it again"
                )
        write_pair(folder, name, pair)
        save_draft(store, gap.id, name)
        save_witness(store, name, witness)
    if why_not is None:
        witness = run_witness(workshop, folder, name, pair, cancel=cancel)
        save_witness(store, name, witness)
    return Draft(name, gap.signature, pair, witness)


def _why_a_person_must(workshop: FoundryContext, gap: Gap) -> str | None:
    if risk := gap.shape.risk:
        return f"{risk}, so a person must look first"
    if missing := workshop.not_enforced:
        return f"the sandbox here does not enforce {' or '.join(missing)}"
    return None
