"""Draft a tool for a gap: name it, write its files to `proposed/`, and run its witness there."""

import threading

from stella.core.errors import StellaError
from stella.foundry.build.author import name_for
from stella.foundry.build.witness import run_witness
from stella.foundry.context import FoundryContext
from stella.foundry.detect.gaps import Gap
from stella.foundry.registry import Registry
from stella.foundry.registry.versions import ToolFiles, digests_in, has_files, write_files
from stella.store.bash_calls import drafts, save_draft
from stella.store.tools import Witness, save_witness, witness_of
from stella.tools.builtin import BUILTIN_NAMES
from stella.tools.custom.manifest import manifests_in


def choose_name(foundry: FoundryContext, gap: Gap) -> str:
    """The name that this gap already has, or else one that nothing else does."""
    states, earlier = foundry.states(), drafts(foundry.store).get(gap.id)
    if adopted := [name for name, state in states.items() if state.gap_id == gap.id]:
        return adopted[0]
    taken = {*BUILTIN_NAMES, *states, *(each.name for each in Registry(foundry).hand_written())}
    taken |= {path.stem for folder in foundry.installed_folders for path in manifests_in(folder)}
    taken |= {path.stem for path in foundry.tools_folder.glob("*.sh")}
    if earlier and earlier.tool and earlier.tool not in taken:
        return earlier.tool
    taken |= {each.tool for each in drafts(foundry.store).values() if each.tool}
    return name_for(gap.shape, taken | {path.stem for path in foundry.proposed_folder.glob("*")})


def propose(
    foundry: FoundryContext,
    gap: Gap,
    name: str,
    files: ToolFiles,
    cancel: threading.Event | None = None,
) -> Witness:
    """Write the files, and run the witness unless a person must review the script first."""
    store, folder = foundry.store, foundry.proposed_folder
    why_not = None
    if risk := gap.shape.risk:
        why_not = f"{risk}, so a person must look first"
    elif missing := foundry.not_enforced:
        why_not = f"the sandbox here does not enforce {' or '.join(missing)}"
    witness = Witness(*files.digests, "not run", why_not or "its witness was interrupted")
    with foundry.locked():
        if has_files(folder, name):
            digests = digests_in(folder, name)
            if digests is None or witness_of(store, name, digests) is None:
                raise StellaError(
                    f"{folder / name}.* holds somebody's edits; move it away to draft it again"
                )
        write_files(folder, name, files)
        save_draft(store, gap.id, name)
        save_witness(store, name, witness)
    if why_not is None:
        witness = run_witness(foundry, folder, name, files, cancel=cancel)
        save_witness(store, name, witness)
    return witness
