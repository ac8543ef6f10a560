"""How the store spells a path: by its bytes, so that every locale reads back the same file."""

import os


def stored_path(path: str) -> str | bytes:
    """A path as a column holds it."""
    raw = os.fsencode(path)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


def path_to_json(path: str) -> str:
    """JSON has no bytes, so one that is not UTF-8 becomes a lone surrogate."""
    return os.fsencode(path).decode(errors="surrogateescape")


def loaded_path(saved: str | bytes) -> str:
    """The way back from either."""
    return os.fsdecode(saved.encode(errors="surrogateescape") if isinstance(saved, str) else saved)
