"""Where toolchains keep their caches, and the variables that move one that cannot be written."""

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.log import suppress
from stella.fs.files import read_regular
from stella.fs.paths import home_folder, is_within, lexists, outermost
from stella.sandbox.plan import LaunchPlan, LayerPlan

SYSTEM_TEMP = os.path.realpath("/tmp")
# In the home folder, and moved by no variable of Stella's.
_OTHER_CACHES = (".m2", ".ivy2", ".yarn/berry", ".bun/install/cache", ".local/share/pnpm/store")
_OTHER_VARIABLES = ("PIP_CACHE_DIR", "YARN_CACHE_FOLDER", "CCACHE_DIR")


class Cache(NamedTuple):
    """A folder, by its real path, and the variable that names it."""

    variable: str
    folder: str
    # When it is moved to $TMPDIR, if it cannot be written:
    #   always    its toolchain does not run without writing to it
    #   missing   if it does not exist, since what it holds is of use even when read-only
    #   fetching  the same, and only if the command may download something to put in it
    moves: Literal["always", "missing", "fetching"]


class Caches:
    """The caches of this user, as Stella's environment names them."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self.home = home_folder()
        self._known = tuple(_known_caches(self.home)) if self.home else ()
        others = [os.environ.get(name, "") for name in _OTHER_VARIABLES]
        others += [f"{self.home}/{name}" for name in _OTHER_CACHES]
        # Go keeps its checksum database beside the modules.
        others += [x.folder[:-4] for x in self._known if x.folder.endswith("/pkg/mod")]
        real = [os.path.realpath(each) for each in others if os.path.isabs(each) and lexists(each)]
        folders = {*real, *(each.folder for each in self._known)}
        # A variable that names the home folder does not make all of it a cache.
        self.folders = tuple(sorted(x for x in folders if not is_within(self.home or "/", x)))

        self._outermost = outermost(self.folders)

    @cached_property
    def places(self) -> tuple[str, ...]:
        """The same with those that do not exist yet, and with Go's `pkg` for its `pkg/mod`."""
        others = [os.path.realpath(f"{self.home}/{name}") for name in _OTHER_CACHES if self.home]
        folders = (x[:-4] if x.endswith("/pkg/mod") else x for x in (*self.folders, *others))
        return tuple(sorted({x for x in folders if not is_within(self.home or "/", x)}))

    def moved_to(self, temp: str) -> list[tuple[str, str]]:
        """Each folder in `temp` that a command made in place of a cache, with that cache."""
        pairs = ((moved_folder(temp, each.variable), each.folder) for each in self._known)
        return [pair for pair in pairs if lexists(pair[0]) and not os.path.islink(pair[0])]

    def owned(self) -> tuple[tuple[str, int], ...]:
        """The outermost that exist and are the user's, with their inodes.

        In a user namespace, overlayfs cannot copy what has another owner or group.
        """
        found, owner = [], (os.geteuid(), os.getegid())
        for folder in filter(lexists, self._outermost):
            with suppress(OSError):
                status = os.lstat(folder)
                if stat.S_ISDIR(status.st_mode) and (status.st_uid, status.st_gid) == owner:
                    found.append((folder, status.st_ino))
        return tuple(found)

    def folder_of(self, variable: str) -> str | None:
        return next((each.folder for each in self._known if each.variable == variable), None)

    def moved_in(self, env: bytes, own: Mapping[str, str], plan: LaunchPlan, temp: str) -> bytes:
        """An encoded environment, changed to move to `temp` what the command cannot write.

        The variables that are the command's `own` stay as they are.
        """
        closed, is_temp_closed = _unwritable(self._known, plan.mounts.writable, plan.layers)
        for cache in () if "HOME" in own else closed:
            if cache.variable not in own and self._must_move(cache, fetches=plan.reaches_hosts):
                before, _, after = _split_at(env, cache.variable)
                env = before + os.fsencode(moved_folder(temp, cache.variable)) + after
        # Java ignores TMPDIR. On macOS its folder is the user's own, and not /tmp.
        if is_temp_closed and sys.platform == "linux" and '"' not in temp:
            before, options, after = _split_at(env, "JAVA_TOOL_OPTIONS")
            # First, so that the user's own options override it.
            option = b'-Djava.io.tmpdir="%s" ' % os.fsencode(temp)
            env = before + (option + options).rstrip() + after
        return env

    def forget_settings(self) -> None:
        """Read uv's settings again when they are next needed."""
        vars(self).pop("_has_uv_setting", None)

    def _must_move(self, cache: Cache, *, fetches: bool) -> bool:
        if cache.moves == "always":
            return not (cache.variable == "UV_CACHE_DIR" and self._has_uv_setting)
        return (fetches or cache.moves == "missing") and not lexists(cache.folder)

    @cached_property
    def _has_uv_setting(self) -> bool:
        """Whether a file names uv's cache. That may be a warm one in the workspace."""
        config = os.environ.get("XDG_CONFIG_HOME") or f"{self.home}/.config"
        files = [f"{self._workspace}/{name}" for name in ("uv.toml", "pyproject.toml")]
        texts = map(_read, (*files, f"{config}/uv/uv.toml"))
        return "UV_CACHE_DIR" not in os.environ and any(map(_names_uv_cache, texts))


def moved_folder(temp: str, variable: str) -> str:
    """Where the cache that this variable names is moved to."""
    return f"{temp}/.{variable.lower()}"


@lru_cache(maxsize=32)
def _unwritable(
    caches: tuple[Cache, ...], writable: tuple[str, ...], layers: LayerPlan
) -> tuple[tuple[Cache, ...], bool]:
    """Those of the caches that cannot be written, and whether that goes for /tmp too."""

    def is_closed(folder: str) -> bool:
        return not any(is_within(folder, root) for root in (*writable, *layers.folders))

    return tuple(each for each in caches if is_closed(each.folder)), is_closed(SYSTEM_TEMP)


def _known_caches(home: str) -> Iterator[Cache]:
    def cache(variable: str, default: str, source: Mapping[str, str] = os.environ) -> str:
        named = source.get(variable, "")
        return os.path.realpath(named or default)

    xdg = cache("XDG_CACHE_HOME", f"{home}/.cache")
    native = f"{home}/Library/Caches" if sys.platform == "darwin" else xdg
    go = dict(_go_settings(home))
    go_path = go.get("GOPATH", "").partition(":")[0] or f"{home}/go"
    npm = cache("npm_config_cache", cache("NPM_CONFIG_CACHE", f"{home}/.npm"))
    yield Cache("XDG_CACHE_HOME", xdg, "missing")
    yield Cache("GOCACHE", cache("GOCACHE", f"{native}/go-build", go), "always")
    yield Cache("UV_CACHE_DIR", cache("UV_CACHE_DIR", f"{xdg}/uv"), "always")
    yield Cache("GOMODCACHE", cache("GOMODCACHE", f"{go_path}/pkg/mod", go), "fetching")
    yield Cache("CARGO_HOME", cache("CARGO_HOME", f"{home}/.cargo"), "fetching")
    yield Cache("npm_config_cache", npm, "fetching")
    yield Cache("GRADLE_USER_HOME", cache("GRADLE_USER_HOME", f"{home}/.gradle"), "fetching")


def _go_settings(home: str) -> Iterable[tuple[str, str]]:
    """What `go env -w` wrote, and then the variables that override it."""
    config = os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
    config = f"{home}/Library/Application Support" if sys.platform == "darwin" else config
    for line in _read(os.environ.get("GOENV") or f"{config}/go/env").splitlines():
        yield line.partition("=")[::2]
    for name in ("GOPATH", "GOCACHE", "GOMODCACHE"):
        if value := os.environ.get(name):
            yield name, value


def _names_uv_cache(text: str) -> bool:
    """Ruff has a `cache-dir` too, so in pyproject.toml only that of uv's table counts."""
    return "cache-dir" in text and bool(
        re.search(r"(?m)(\A|^\[tool\.uv\].*\n)(?:(?!\[).*\n)*?\s*cache-dir\s*=", text)
    )


def _split_at(env: bytes, name: str) -> tuple[bytes, bytes, bytes]:
    """What comes before a variable's value, the value, and the rest. A missing one is added."""
    key = f"{name}=".encode()
    start = (b"\0" + env).find(b"\0" + key)
    if start < 0:
        return env + key, b"", b"\0"
    start += len(key)
    end = env.index(0, start)
    return env[:start], env[start:end], env[end:]


def _read(file: str) -> str:
    if lexists(file):
        with suppress(OSError):
            return os.fsdecode(read_regular(file, MAX_SETTINGS_BYTES))
    return ""
