"""Find what a checkout left undone because a file was read-only.

Git moves HEAD and exits 0 all the same, and its complaint may have gone where Stella cannot read
it. So this compares the repository with how it was.
"""

import os
from collections.abc import Iterator, Sequence

from stella.fs.paths import is_within, lexists
from stella.git.config import config_in_force, read_optional
from stella.git.repository import Repository

_CREATED = b"\tbranch: Created from "


class Checkout:
    """A repository as it was before a command that could not change the `read_only` paths."""

    def __init__(self, repository: Repository, read_only: Sequence[str]) -> None:
        self._repository = repository
        top = os.path.join(repository.top, "")
        self._names = tuple(x.removeprefix(top) for x in read_only if x.startswith(top))
        self._config = f"{repository.common_dir}/config"
        self._is_config_read_only = any(is_within(self._config, each) for each in read_only)
        self._logs = f"{repository.common_dir}/logs/refs/heads/"
        self._entries = self._read_entries()
        self._branches = self._list_branches()

    def files_not_updated(self) -> list[str]:
        """The read-only files that the index now has another version of, or no longer has."""
        old, new = self._entries, self._read_entries()
        # An entry gets the file's `stat` once git has written or added that file.
        unwritten = (name for name in new if new[name] != old.get(name) and not new[name][1])
        kept = (x for x in old if x not in new and lexists(f"{self._repository.top}/{x}"))
        return sorted((*unwritten, *kept))

    def upstreams_not_set(self) -> Iterator[tuple[str, str]]:
        """Each new branch that should track a remote one, with that one."""
        if not self._is_config_read_only:
            return
        repository = self._repository
        config = config_in_force(repository.git_dir, [self._config])
        if config.get_bool("branch.autosetupmerge") is False:
            return
        for branch in sorted(self._list_branches() - self._branches):
            first_line = read_optional(self._logs + branch).partition(b"\n")[0]
            start = os.fsdecode(first_line.partition(_CREATED)[2]).removeprefix("refs/remotes/")
            is_remote = "/" in start and config.get(f"remote.{start.partition('/')[0]}.url")
            if is_remote and not config.get(f"branch.{branch}.merge"):
                yield branch, start

    def _read_entries(self) -> dict[str, tuple[bytes, bool]]:
        """The object id of each read-only file in the index, and whether it has a `stat`."""
        prefixes = tuple(map(os.fsencode, self._names))
        return {
            os.fsdecode(name): (object_id, any(status[:8]))
            for name, status, object_id in self._repository.index_entries(prefixes)
            if any(is_within(os.fsdecode(name), each) for each in self._names)
        }

    def _list_branches(self) -> set[str]:
        walk = os.walk(self._logs)
        return {os.path.join(top, x).removeprefix(self._logs) for top, _, xs in walk for x in xs}
