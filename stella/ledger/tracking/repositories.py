"""Say what a run did inside `.git`, which is not watched, and which no undo takes back."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from stella.git.head import Head, describe_move, read_head
from stella.ledger.tracking.scan import Scan
from stella.store.transitions import FolderMove


def read_heads(root: Path, nested: Iterable[str]) -> dict[str, Head]:
    """The HEAD of the repository around the workspace, as "", and of each that is inside it."""
    tops = (top for top in nested if top and os.path.lexists(root / top / ".git"))
    return {
        top: head for top in ("", *tops) if (head := read_head(str(root / top if top else root)))
    }


def moved_heads(root: Path, before: dict[str, Head]) -> Iterator[str]:
    for top, after in read_heads(root, before).items() if before else ():
        for sentence in describe_move(before.get(top, after), after):
            yield f"in {top}: {sentence}" if top else sentence


def made_and_deleted(scan: Scan, moves: Iterable[FolderMove]) -> Iterator[str]:
    """The repositories that a command made or deleted. One that it only moved goes back."""
    moved = {f"{path}/.git" for move in moves for path in move[:2]}
    for path in sorted({each.path for each in scan.departed.values()} - moved):
        if os.path.basename(path) == ".git":
            yield (
                f"the repository {path} was deleted or moved away, and undo cannot bring back its "
                "commits, branches or stashes"
            )
    for path in sorted(set(scan.arrived.values()) - moved):
        if os.path.basename(path) == ".git":
            yield f"the repository {path} is new, and undo does not remove it"
