"""List the control files: those that decide what later runs outside the sandbox."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from stella.config.locations import SETTINGS_FILE, STATE_FOLDER, user_scope
from stella.core.errors import LimitError
from stella.fs import observed
from stella.fs.paths import is_within, outermost
from stella.git.config import MAX_CONFIG_BYTES, MAX_CONFIG_VALUES, possible_config
from stella.git.repository import Repository

_GIT_CONFIGS = ("config", "config.worktree")
# These tell git where the rest of the repository is.
_GIT_POINTERS = ("commondir", "gitdir")
# MAXSYMLINKS on Linux.
_MAX_LINKS = 40


class ControlPaths(NamedTuple):
    """The control files of one workspace, by absolute path. They need not exist."""

    workspace: str
    files: tuple[str, ...]
    hook_folders: tuple[str, ...]
    tool_folders: tuple[str, ...]
    trust_folder: str
    # What must be read-only to cover git's files, and Stella's. A folder covers all that is in it.
    of_git: tuple[str, ...]
    of_stella: tuple[str, ...]
    # The outermost of both.
    protected: tuple[str, ...]


class ControlFileFinder:
    """Finds the control files as they are at each call, since git's config names some of them."""

    def __init__(self, workspace: str, named: tuple[str, ...] = ()) -> None:
        """`named` are the absolute paths of those that Stella's flags name."""
        self._workspace = workspace
        self._named = named
        self._scopes = (f"{workspace}/{STATE_FOLDER}", os.path.realpath(user_scope()))
        self.repository = self._discover()
        # None is forgotten, or a command could hide one for a while by moving its HEAD.
        self._git_dirs = dict.fromkeys([f"{workspace}/.git"])
        self._control_paths = observed.Memo(self._list)

    def fixed_paths(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Git's paths and Stella's, as far as they are known without reading any config."""
        ours = (f"{self._workspace}/{SETTINGS_FILE}", *self._scopes, str(user_scope()))
        _, of_stella = self._locate(ours + self._named)
        return self._locate([f"{self._workspace}/.git"])[1], of_stella

    def control_paths(self) -> ControlPaths:
        return self._control_paths.get()

    def _list(self) -> ControlPaths:
        workspace, scopes = self._workspace, self._scopes
        named_files, named_hooks = self._git_paths()
        files = [f"{folder}/{SETTINGS_FILE}" for folder in (workspace, scopes[1])]
        files += [f"{scope}/mcp.toml" for scope in scopes]
        tool_folders, trust_folder = [f"{scope}/tools" for scope in scopes], f"{scopes[1]}/trusted"
        manifests = [link for link in _linked_files(tool_folders) if link.endswith(".toml")]
        git_files, for_files = self._locate(named_files)
        hook_folders, for_hooks = self._locate(named_hooks)
        of_git = (*for_files, *for_hooks, *self._locate(_linked_files(hook_folders))[1])
        # The policy file is not among `files`: the runtime compares it, and reverts it too.
        ours = [*scopes, *files, *tool_folders, trust_folder, *manifests, *self._named]
        _, of_stella = self._locate(ours)
        return ControlPaths(
            workspace,
            files=(*files, *git_files),
            hook_folders=hook_folders,
            tool_folders=tuple(tool_folders),
            trust_folder=trust_folder,
            of_git=of_git,
            of_stella=of_stella,
            protected=outermost((*of_git, *of_stella)),
        )

    def _discover(self) -> Repository:
        return Repository.around(self._workspace, skip_home=True) or Repository(self._workspace)

    def _git_paths(self) -> tuple[list[str], list[str]]:
        """Git's config files and pointers, and its hook folders, as git would spell them."""
        repositories = {each.top: each for each in (self.repository, self._discover())}.values()
        git_dirs = self._git_dirs = self._git_dirs | dict.fromkeys(
            git_dir for each in repositories for git_dir in each.git_dirs()
        )
        config = possible_config(f"{each}/{name}" for each in git_dirs for name in _GIT_CONFIGS)
        named = [observed.expanduser(each) for each in config.values("core.hookspath") if each]
        if config.truncated:
            raise LimitError(
                f"git's config is past the limit of {MAX_CONFIG_BYTES >> 20} MiB or "
                f"{MAX_CONFIG_VALUES} includes and hook folders; shorten {config.truncated}"
            )
        files = [*config.files, *(f"{each}/{name}" for each in git_dirs for name in _GIT_POINTERS)]
        # A folder is no config, and a real `.git` folder has to stay writable.
        files = [each for each in files if not (observed.lexists(each) and observed.isdir(each))]
        dot_gits = (each.dot_git for each in repositories)
        files += [x for x in dot_gits if observed.link_target(x) or not observed.isdir(x)]
        hooks = [f"{each}/hooks" for each in git_dirs]
        return files, hooks + [os.path.join(each.top, x) for each in repositories for x in named]

    def _locate(self, paths: Iterable[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The paths with their folders resolved, and what must be read-only to cover them.

        That is where each leads, and every symlink on the way, which could be replaced.
        """
        names, covering, resolve = [], set[str](), cache(self._resolve)
        for path in paths:
            folder, name = os.path.split(path.rstrip("/") or "/")
            *links, folder = resolve(folder)
            path = os.path.normpath(os.path.join(folder, name))
            is_link = observed.lexists(path) and observed.link_target(path)
            steps = resolve(path) if is_link else [path]
            covering.update(links, steps)
            names += [path] if self._can_protect(steps[-1]) else []
        return tuple(dict.fromkeys(names)), tuple(sorted(filter(self._can_protect, covering)))

    def _can_protect(self, path: str) -> bool:
        # /dev/null turns a config or the hooks off, and the workspace has to stay writable.
        return path != os.devnull and not is_within(self._workspace, path)

    def _resolve(self, path: str) -> list[str]:
        """Each symlink that the kernel would follow for this path, and then its real path."""
        real = self._workspace if is_within(path, self._workspace) else "/"
        steps = list(walk_path(path.removeprefix(real), real))
        return [*(step for step, is_link in steps[:-1] if is_link), steps[-1][0]]


def steps_to(path: str) -> tuple[str, ...]:
    """Each folder and symlink that decides where an absolute path leads, and then its end."""
    return tuple(dict.fromkeys(step for step, _ in walk_path(path) if step != "/"))


def walk_path(path: str, real: str = "/") -> Iterator[tuple[str, bool]]:
    """Each path that the kernel passes on its way from the folder `real`, and if it is a symlink.

    The last is the real path, unless the symlinks go round in a loop.
    """
    names, links = path.split("/")[::-1], 0
    while names and links <= _MAX_LINKS:
        step = os.path.normpath(os.path.join(real, names.pop()))
        if (target := observed.link_target(step)) is None:
            real = step
            yield step, False
        else:
            links += 1
            names += target.split("/")[::-1]
            real = "/" if target.startswith("/") else real
            yield step, True


def _linked_files(folders: Iterable[str]) -> list[str]:
    return [x for folder in folders for x in observed.symlinks_in(folder) if not observed.isdir(x)]
