"""Whether a store holds a copy of a denied file, for a sandbox that cannot hide the store.

A run that did not deny the file may have saved it. The copy is then named by a run or by the tree
index, or is garbage in a pack. Finding out takes a garbage collection, so the answer is kept in a
note, with the rules that it is for. A run under any other rules removes the note as it starts.
"""

import os
from collections.abc import Callable
from pathlib import Path

from stella.config.locations import PRIVATE_FOLDER
from stella.core import log
from stella.fs.files import AtomicReplace, read_regular
from stella.fs.paths import lexists
from stella.store import blobs, chunks, collection, runs, tree_index
from stella.store.database import Database, load_path

_NOTE = "denied-copies"
_MAX_NOTE_BYTES = 1 << 20
_UNKNOWN = "may hold a copy of a denied file, saved by a run that did not deny it"


def why_exposed(folder: str | Path, rules: str) -> str | None:
    """None if the store in this folder is known to hold no copy under these rules."""
    its_rules, _, why = _read_note(f"{folder}/{PRIVATE_FOLDER}/{_NOTE}").partition("\n")
    if its_rules != rules:
        return f"{_UNKNOWN}, and no run under these rules has checked it since"
    return why or None


def forget_unless(store: Database, rules: str) -> None:
    """Call this before a run under these rules saves anything."""
    note = str(store.private / _NOTE)
    if lexists(note) and _read_note(note).partition("\n")[0] != rules:
        with log.suppress(FileNotFoundError):
            os.unlink(note)


def check(store: Database, rules: str, is_denied: Callable[[str], bool]) -> None:
    """Drop the copies that no run needs, and note whether any is left. Hold the write lock."""
    why = ""
    if chunks.bytes_on_disk(store):
        why = _needed_copy(store, is_denied) or _drop_garbage(store, is_denied)
    note = store.private / _NOTE
    with log.suppress(OSError), AtomicReplace(note, f"{note}.tmp") as replacement:
        replacement.discard()
        replacement.write([os.fsencode(f"{rules}\n{why}")], mode=0o600)
        replacement.commit()


def _needed_copy(store: Database, is_denied: Callable[[str], bool]) -> str:
    for column, *digests in store.query("SELECT path, old_digest, new_digest FROM transitions"):
        # An empty file's copy tells nothing.
        sizes = (blobs.size_of(store, digest) for digest in digests if digest)
        if is_denied(path := load_path(column)) and any(sizes):
            return f"holds an earlier copy of {path}"
    return ""


def _drop_garbage(store: Database, is_denied: Callable[[str], bool]) -> str:
    with store.transaction():
        if runs.unfinished_runs(store):
            return f"{_UNKNOWN}, and cannot be checked while another run is going"
        tree_index.remove_all_baselines(store)
        tree_index.remove_folders_holding(store, is_denied)
        swept = collection.sweep(store, collection.NO_CAP, None, ())
    is_done = swept and collection.compact(store, collection.NO_CAP, swept, thorough=True)
    return "" if is_done else f"{_UNKNOWN}, and the disk is too full to drop it"


def _read_note(path: str) -> str:
    with log.suppress(OSError):
        return os.fsdecode(read_regular(path, _MAX_NOTE_BYTES, follow=False))
    return ""
