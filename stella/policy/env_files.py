"""Find a workspace's `.env` files, which git usually ignores, with one walk for a whole session."""

import os

from stella.config.locations import PRIVATE_FOLDER, STATE_FOLDER
from stella.core import log
from stella.fs.folder_watch import FolderWatch
from stella.fs.paths import is_within

_TEMPLATE_WORDS = frozenset({"example", "sample", "template", "dist"})
# A published package's `.env` is a fixture, and these folders hold most of a tree's files.
_SKIPPED_NAMES = frozenset({".git", "node_modules", "site-packages"})
_SKIPPED_ENDS = (f"/{STATE_FOLDER}/{PRIVATE_FOLDER}",)
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")


def is_env_name(name: str) -> bool:
    """`.env`, or `.env.local` and the like, in any case."""
    return name[:5].lower() in (".env", ".env.") and not is_template_name(name)


def is_template_name(name: str) -> bool:
    """`.env.example` and the like, which are written to be shared."""
    return name[:5].lower() == ".env." and not _TEMPLATE_WORDS.isdisjoint(name.lower().split("."))


class EnvFileFinder:
    """Keeps the list up to date from the changes that a `FolderWatch` reports."""

    def __init__(self, root: str, watch: FolderWatch) -> None:
        self._root, self._watch = root, watch
        self._walked: set[str] = set()
        # All that have such a name, and some that are gone or are folders.
        self.paths: set[str] = set()
        # A command can lock a folder of its own, and open it again once it has been passed over.
        self.unlisted: set[str] = set()
        self._walk(root, again=True)

    def apply(self, changes: list[tuple[str, str | None]]) -> bool:
        """Returns whether any of the paths may have changed."""
        before = self.paths.copy(), self.unlisted.copy()
        for folder in before[1]:
            self._walk(folder, again=True)
        is_touched = False
        for folder, name in changes:
            path = os.path.join(folder, name) if name else folder
            is_touched = is_touched or any(is_within(each, path) for each in before[0])
            if name and is_within(self._root, path):
                self._walk(self._root, again=True)
            elif folder in self._walked and name is None:
                self._walk(folder, again=False)
            elif folder in self._walked and name:
                self._note_entry(path, name)
        return is_touched or before != (self.paths, self.unlisted)

    def _note_entry(self, path: str, name: str) -> None:
        if is_env_name(name):
            self.paths.add(path)
        if _is_searched(path, name) and (path in self._walked or os.path.isdir(path)):
            self._walk(path, again=True)

    def _walk(self, top: str, *, again: bool) -> None:
        """List a folder, and the folders below it: all if `again`, and otherwise the new ones."""
        stack = [top]
        while stack:
            for entry in self._list(stack.pop()):
                name = entry.name
                if name[0] == "." and is_env_name(name):
                    self.paths.add(entry.path)
                if (
                    entry.is_dir(follow_symlinks=False)
                    and (again or entry.path not in self._walked)
                    and _is_searched(entry.path, name)
                ):
                    stack.append(entry.path)

    def _list(self, folder: str) -> list[os.DirEntry[str]]:
        self._watch.add(folder)
        self._walked.add(folder)
        self.unlisted.discard(folder)
        try:
            if not os.path.islink(folder):
                with os.scandir(folder) as entries:
                    return list(entries)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            log.ignored(error)
            self.unlisted.add(folder)
            return []
        self._watch.forget(folder)
        self._walked.discard(folder)
        return []


def is_env_file(root: str, path: str) -> bool:
    """Whether this real path is where the finder looks, and is or would be such a file."""
    folder, _, name = path.rpartition("/")
    return (
        is_env_name(name)
        and is_within(path, root)
        and _SKIPPED_NAMES.isdisjoint(folder[len(root) :].split("/"))
        # A virtual environment often has this name. A symlink counts for where it leads.
        and not (os.path.islink(path) or os.path.isdir(path))
    )


def _is_searched(path: str, name: str) -> bool:
    return not (name in _SKIPPED_NAMES or path.endswith(_SKIPPED_ENDS) or path in _KERNEL_FOLDERS)
