"""Folders that a project's checks fill by themselves, and that not every project ignores.

What changes in them is recorded like anything else, but it is nobody's work.
"""

_NAMES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})


def cache_folder(path: str) -> str | None:
    """The cache folder that holds this workspace path, if one does."""
    folders = path.split("/")[:-1]
    for depth, name in enumerate(folders, 1):
        if name in _NAMES:
            return "/".join(folders[:depth])
    return None
