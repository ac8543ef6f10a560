"""Know the contents of the workspace's denied files, so that none is saved under another name.

An unconfined command can copy or rename such a file. Git usually ignores it, so the tree index does
not know it, and this digests it before the command runs.
"""

import os
import time
from collections.abc import Iterator
from itertools import islice

from stella.core import log
from stella.core.errors import StoreFull
from stella.fs.files import StatKey, read_regular
from stella.fs.paths import is_within
from stella.policy.env_files import is_env_name, is_template_name
from stella.policy.reads import DeniedPaths
from stella.store import Store, blobs
from stella.store.chunks import digest_of

# Keys are few and small. A denied folder of data must not be read through before each command.
_MAX_FILES = 1000
_MAX_BYTES = 1 << 20


class DeniedContents:
    """The digest of each content that a denied file has had during the session."""

    def __init__(self, root: str, store: Store) -> None:
        self._root, self._store = root, store
        self._keys: dict[str, StatKey] = {}
        self._digests: set[str] = set()

    def note(self, denied: DeniedPaths) -> None:
        """Mark them in the store as credentials. Garbage collection may have removed the marks."""
        for top in denied.secrets:
            for path in islice(_files(top), _MAX_FILES) if is_within(top, self._root) else ():
                with log.suppress(OSError):
                    if denied.covers(path):
                        self._read(path)
        if unmarked := self._digests and self._digests - blobs.credential_digests(self._store):
            # One that an earlier run saved gains nothing from a mark.
            self._digests -= {each for each in unmarked if blobs.has_blob(self._store, each)}
            with log.suppress(StoreFull):
                blobs.note_unsaved(self._store, unmarked & self._digests, "credential")

    def _read(self, path: str) -> None:
        now, key = time.time_ns(), StatKey.of(os.lstat(path))
        if self._keys.get(path) == key or not 0 < key.size <= _MAX_BYTES:
            return
        content = read_regular(path, _MAX_BYTES, follow=False)
        if content not in _templates_beside(path):
            self._digests.add(digest_of(content))
        if not key.is_racy(now):
            self._keys[path] = key


def _files(top: str) -> Iterator[str]:
    if not os.path.isdir(top):
        yield top
    for folder, _, names in os.walk(top):
        yield from (f"{folder}/{name}" for name in names)


def _templates_beside(path: str) -> Iterator[bytes]:
    """A `.env` that is still a copy of `.env.example` must not cost that file its undo."""
    folder, name = os.path.split(path)
    for each in filter(is_template_name, os.listdir(folder) if is_env_name(name) else ()):
        with log.suppress(OSError):
            yield read_regular(f"{folder}/{each}", _MAX_BYTES, follow=False)
