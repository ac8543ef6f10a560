"""Find the control files: those that decide what later runs outside the sandbox."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from stella.config.locations import SETTINGS_FILE, STATE_FOLDER, user_scope
from stella.fs.paths import ancestors, is_within, lexists, outermost

_GIT_CONFIGS = ("config", "config.worktree")


# These tell git where the rest of the repository is.
_GIT_POINTERS = ("commondir", "gitdir")


_MAX_CONFIGS = 10_000


_MAX_SUBMODULE_DEPTH = 8


_POINTER_BYTES = 1 << 16


class ControlPaths(NamedTuple):
    workspace: str
    files: tuple[str, ...]
    hook_folders: tuple[str, ...]
    tool_folders: tuple[str, ...]
    trust_folder: str
    # What must be read-only to cover all of those.
    protected: tuple[str, ...]


class ControlFileFinder:
    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        self._dot_git = _nearest_dot_git(workspace)
        self.git_folder = _common_folder(self._dot_git)
        self._scopes = (f"{workspace}/{STATE_FOLDER}", os.path.realpath(user_scope()))
        self._repositories: tuple[str, ...] = (f"{workspace}/.git",)

    def control_paths(self) -> ControlPaths:
        """As git's config has them now."""
        workspace, dot_git, scopes = self.workspace, self._dot_git, self._scopes
        # None is forgotten, or a command could hide one for a while by moving its HEAD.
        found = _repositories(self.git_folder or f"{workspace}/.git")
        self._repositories = repositories = tuple(dict.fromkeys([*self._repositories, *found]))
        home = os.path.realpath(os.path.expanduser("~"))
        configs = [f"{each}/{name}" for each in repositories for name in _GIT_CONFIGS]
        configs = _with_includes([*configs, *_user_git_configs(home)])
        hook_folders = (
            *(f"{each}/hooks" for each in repositories),
            *_moved_hooks(configs, os.path.dirname(dot_git), workspace),
        )
        outside_scopes = (
            f"{workspace}/{SETTINGS_FILE}",
            *configs,
            *(f"{each}/{name}" for each in repositories for name in _GIT_POINTERS),
            *([] if os.path.isdir(dot_git) and not os.path.islink(dot_git) else [dot_git]),
        )
        in_scopes = (*(f"{scope}/mcp.toml" for scope in scopes), f"{scopes[1]}/{SETTINGS_FILE}")
        covering = (*scopes, *outside_scopes, *hook_folders)
        return ControlPaths(
            workspace,
            files=(*outside_scopes, *in_scopes),
            hook_folders=hook_folders,
            tool_folders=tuple(f"{scope}/tools" for scope in scopes),
            trust_folder=f"{scopes[1]}/trusted",
            protected=outermost(path for each in covering for path in _spellings(each)),
        )


def _spellings(path: str) -> tuple[str, ...]:
    """A symlink can be replaced, and so can what it points to."""
    return (path, os.path.realpath(path)) if lexists(path) and os.path.islink(path) else (path,)


def _nearest_dot_git(workspace: str) -> str:
    home = os.path.realpath(os.path.expanduser("~"))
    for folder in (workspace, *ancestors(workspace)):
        if lexists(found := os.path.join(folder, ".git")) and (folder != home or home == workspace):
            return found
    return f"{workspace}/.git"


def _common_folder(dot_git: str) -> str | None:
    """The folder that holds the repository's objects.

    An earlier command may have written `.git`, so a pointer is believed only where the other end
    agrees that it belongs to this checkout.
    """
    checkout = os.path.dirname(dot_git)
    if os.path.islink(dot_git):
        target = os.path.realpath(dot_git)
    elif os.path.isdir(dot_git):
        return dot_git
    elif pointer := re.match(r"gitdir: ([^\0\r\n]+)", _read(dot_git)):
        target = _resolved(checkout, pointer[1])
    else:
        return None

    above, name = os.path.split(os.path.dirname(target))
    if name == "worktrees":
        points_back = _resolved(target, _read(f"{target}/gitdir").strip()) == dot_git
        return above if points_back and _is_repository(above) else None
    config = _read(f"{target}/config")
    if named := re.search(r"(?m)^\s*worktree = (.+)$", config):
        is_ours = _resolved(target, named[1].strip('"')) == checkout
    else:
        # `git init --separate-git-dir` leaves no way back. Another checkout's is called .git.
        is_ours = "bare = false" in config and os.path.basename(target) != ".git"
    return target if is_ours and _is_repository(target) else None


def _repositories(folder: str, depth: int = 0) -> Iterator[str]:
    """A git folder, and those of its linked worktrees and submodules."""
    if depth > _MAX_SUBMODULE_DEPTH:
        return
    if depth == 0 or lexists(f"{folder}/HEAD"):
        yield folder
        yield from _subfolders(f"{folder}/worktrees")
        folder += "/modules"
    # A submodule's name may have slashes in it.
    for each in _subfolders(folder):
        yield from _repositories(each, depth + 1)


def _user_git_configs(home: str) -> Iterator[str]:
    yield f"{home}/.gitconfig"
    yield f"{home}/.config/git/config"
    if folder := os.environ.get("XDG_CONFIG_HOME"):
        yield f"{os.path.realpath(folder)}/git/config"


def _with_includes(configs: list[str]) -> list[str]:
    """An included file is as much git's config as the one that names it, whatever the condition."""
    found = list(dict.fromkeys(configs))
    for config in found:
        for named in _git_paths(config, "include(?:if)?", "path"):
            path = _own_name(os.path.dirname(config), named)
            if path not in found and not os.path.isdir(path) and len(found) < _MAX_CONFIGS:
                found.append(path)
    return found


def _moved_hooks(configs: list[str], checkout: str, workspace: str) -> Iterator[str]:
    """The folders that `core.hooksPath` names, as husky and others set it."""
    for config in configs:
        for named in _git_paths(config, "core", "hookspath"):
            # /dev/null turns hooks off, and the workspace itself has to stay writable.
            folder = _own_name(checkout, named)
            if folder != os.devnull and not is_within(workspace, os.path.realpath(folder)):
                yield folder


def _git_paths(config: str, section: str, key: str) -> Iterator[str]:
    """The values of one key. Running git to ask would cost more than the launch."""
    text = _read(config) if lexists(config) else ""
    # Most have neither key, and are spared compiling the patterns.
    if key not in text.lower():
        return
    for body in re.findall(rf"(?ims)^\W*?\[{section}[ \]](.*?)(?=^\s*\[|\Z)", text):
        for quoted, plain in re.findall(rf'(?im)^\s*{key} *= *(?:"(.*?)"|([^#;\n]*))', body):
            if value := quoted or plain.strip():
                yield os.path.expanduser(value.replace("\0", ""))


def _subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [each.path for each in entries if each.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def _is_repository(folder: str) -> bool:
    return all(lexists(f"{folder}/{name}") for name in ("HEAD", "objects", "refs"))


def _resolved(base: str, path: str) -> str:
    return os.path.realpath(os.path.join(base, path.replace("\0", "")))


def _own_name(base: str, path: str) -> str:
    """Resolved but for its last part, which may be a link that needs protecting too."""
    folder, name = os.path.split(path.rstrip("/") or "/")
    return os.path.normpath(os.path.join(_resolved(base, folder), name))


def _read(path: str) -> str:
    try:
        # It could be a FIFO.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return os.fsdecode(file.read(_POINTER_BYTES) or b"")
    except OSError:
        return ""
