"""Read git's config files, with the syntax, precedence and includes of git-config(1)."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple

from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.log import suppress
from stella.fs import observed
from stella.fs.files import read_regular
from stella.fs.paths import lexists
from stella.git import wildmatch

# For a config and all that it includes: its size, and its includes and values of one variable.
MAX_CONFIG_BYTES, MAX_CONFIG_VALUES = 16 << 20, 1000
# Twice PATH_MAX. A longer path opens nothing, and takes quadratic time to resolve.
_MAX_VALUE_LENGTH = 8192
_SYSTEM_FILE = "/etc/gitconfig"
# A section's header, a key with or without a value, or else the rest of the line.
_STATEMENT = (
    r'(?as)[ \t\r\n]*+(?:\[([-.\w]*)(?:[ \t\r]+"((?:[^"\\\n]|\\[^\n])*+)")?(])?'
    r'|([A-Za-z][-\w]*+)[ \t]*+(?:=((?:[^"\\\n#;]+|\\.|"(?:[^"\\\n]+|\\.)*+"?)*+)|(?=\n))'
    r"|[^\n]*)"
)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}


class Variable(NamedTuple):
    """One assignment in git's config."""

    # As `git config --list` prints it: in lower case, but for the subsection.
    name: str
    # As it is written, quotes and all. None for a key with no `=`.
    text: str | None
    file: str = ""

    def is_named(self, name: str) -> bool:
        """`*` stands for any subsection."""
        head, star, end = name.partition("*")
        return self.name.startswith(head) and self.name.endswith(end) if star else name == self.name

    def is_include(self) -> bool:
        return self.name == "include.path" or self.is_named("includeif.*.path")

    def values(self) -> Iterable[str]:
        """The value, or two: an unquoted tab inside one is a space before git 2.45, then a tab."""
        if self.text is None:
            return ("true",)
        return dict.fromkeys(_unquote(self.text, keep_tabs) for keep_tabs in (False, True))


class Config:
    """A list of config files and variables, weakest first. Files are read when first needed."""

    def __init__(
        self, sources: Iterable[str | Variable], follows: Callable[[Variable], bool] | None = None
    ) -> None:
        """`follows` decides each include. Without it, nothing is included."""
        self._sources, self._follows = list(sources), follows
        self._bytes_left = MAX_CONFIG_BYTES
        # The text of every file that has been asked for; empty for a missing one.
        self.files: dict[str, str] = {}
        # The file in which a limit was passed, if one was. Values may be missing then.
        self.truncated: str | None = None

    def values(self, name: str) -> Iterator[str]:
        """Each value of a variable, strongest first."""
        # Backwards, so that a file that is included twice, or in a cycle, is needed only once.
        waiting, seen, count = self._sources.copy(), set(), 0
        while waiting:
            item = waiting.pop()
            if isinstance(item, str):
                waiting += [] if item in seen else self._variables(item, name)
                seen.add(item)
            elif (count := count + 1) > MAX_CONFIG_VALUES:
                self.truncated = item.file
                return
            elif item.is_named(name):
                yield from item.values()
            elif item.is_include() and self._follows and self._follows(item):
                folder = observed.realpath(os.path.dirname(item.file))
                waiting += [os.path.join(folder, observed.expanduser(v)) for v in item.values()]

    def get(self, name: str) -> str | None:
        return next(self.values(name), None)

    def get_bool(self, name: str) -> bool | None:
        value = self.get(name)
        return None if value is None else _is_true(value)

    def _variables(self, file: str, name: str) -> list[Variable]:
        if file not in self.files:
            data = b"" if self.truncated else read_optional(file, self._bytes_left)
            self.files[file], self._bytes_left = os.fsdecode(data), self._bytes_left - len(data)
            self.truncated = file if data and self._bytes_left < 0 else self.truncated
        lowered = self.files[file].lower()
        # Most files have neither word, and start-up is spared compiling the parser.
        if name.rpartition(".")[2] not in lowered and "include" not in lowered:
            return []
        return [x for x in parse(self.files[file], file) if x.is_named(name) or x.is_include()]


def config_in_force(git_dir: str | None = None, local_files: Iterable[str] = ()) -> Config:
    """The config that git would use in this repository, or outside any."""
    no_system = _is_true(observed.getenv("GIT_CONFIG_NOSYSTEM") or "")
    system = [] if no_system else _overridden("GIT_CONFIG_SYSTEM", _SYSTEM_FILE)
    user = _overridden("GIT_CONFIG_GLOBAL", xdg_file("config"), observed.expanduser("~/.gitconfig"))
    sources: list[str | Variable] = [*system, *user, *local_files, *_environment_variables()]
    # Git allows no remote's URL in a file that is included for the sake of one.
    without_urls = Config(sources, partial(_condition_holds, git_dir, list))
    urls = cache(lambda: list(without_urls.values("remote.*.url")))
    return Config(sources, partial(_condition_holds, git_dir, urls))


def possible_config(local_files: Iterable[str]) -> Config:
    """All the config that git could use, in this environment or a plain one, on any branch."""
    usual = [_SYSTEM_FILE, *map(observed.expanduser, ("~/.config/git/config", "~/.gitconfig"))]
    named = [*_overridden("GIT_CONFIG_SYSTEM"), *_overridden("GIT_CONFIG_GLOBAL")]
    files = [*usual, xdg_file("config"), *named, *local_files]
    return Config([*files, *_environment_variables()], lambda _: True)


def xdg_file(name: str) -> str:
    folder = observed.getenv("XDG_CONFIG_HOME") or observed.expanduser("~/.config")
    return observed.abspath(f"{folder}/git/{name}")


@observed.observe
def read_optional(file: str, limit: int = MAX_SETTINGS_BYTES, *, follow: bool = True) -> bytes:
    """One of git's files. One that is missing, unreadable or not a regular file is empty."""
    with suppress(OSError):
        return read_regular(file, limit, follow=follow) if lexists(file) else b""
    return b""


def parse(text: str, file: str = "") -> Iterator[Variable]:
    """The variables in one file.

    Git rejects a whole file for one bad line, but the rest applies again once that is fixed or
    deleted. So parsing goes on, and a key after a bad header counts in both sections.
    """
    text = text.removeprefix("\ufeff").replace("\r\n", "\n") + "\n"
    prefixes = [""]
    for match in re.finditer(_STATEMENT, text):
        section, subsection, bracket, key, value = match.groups()
        if key:
            yield from (Variable(prefix + key.lower(), value, file) for prefix in prefixes)
        elif section is not None:
            prefix = f"{section.lower()}."
            if subsection is not None:
                prefix += re.sub(r"\\(.)", r"\1", subsection) + "."
            prefixes = [prefix] if bracket else [prefixes[0], prefix]


def _unquote(text: str, keep_tabs: bool) -> str:
    value, blanks, is_quoted = "", "", False
    for token in re.findall(r'(?s)\\.|"|[ \t\r]+|[^\\" \t\r]+', text):
        if token[0] in " \t\r" and not is_quoted:
            # Blanks count only if something comes before and after them.
            blanks = value and (token if keep_tabs else " " * len(token))
            continue
        if token == '"':
            is_quoted, token = not is_quoted, ""
        elif token[0] == "\\":
            token = _ESCAPES.get(token[1], token[1])
        value += blanks + token
        blanks = ""
    return value.partition("\0")[0][:_MAX_VALUE_LENGTH]


def _is_true(value: str) -> bool:
    """Anything but git's words for false, and zero."""
    return value.lower().lstrip("+-0") not in ("false", "no", "off", "", "k", "m", "g")


def _overridden(variable: str, *usual: str) -> list[str]:
    named = observed.getenv(variable)
    return list(usual) if named is None else [observed.abspath(named)]


def _environment_variables() -> Iterator[Variable]:
    count = observed.getenv("GIT_CONFIG_COUNT") or ""
    for index in range(int(count) if count.isdecimal() and len(count) < 6 else 0):
        name, value = (observed.getenv(f"GIT_CONFIG_{x}_{index}") or "" for x in ("KEY", "VALUE"))
        parts = name.split(".")
        parts[0], parts[-1] = parts[0].lower(), parts[-1].lower()
        yield Variable(".".join(parts), '"' + re.sub(r'(["\\])', r"\\\1", value) + '"')


def _condition_holds(git_dir: str | None, urls: Callable[[], list[str]], include: Variable) -> bool:
    if include.name == "include.path":
        return True
    condition = include.name.removeprefix("includeif.").removesuffix(".path")
    kind, _, pattern = condition[:_MAX_VALUE_LENGTH].partition("\0")[0].partition(":")
    texts: Iterable[str] = ()
    if kind == "hasconfig" and pattern.startswith("remote.*.url:"):
        pattern, texts = pattern.partition(":")[2], urls()
    elif kind == "onbranch" and git_dir:
        head = os.fsdecode(read_optional(f"{git_dir}/HEAD")).rstrip()
        texts = head.split("ref: refs/heads/", 1)[1:]
    elif kind in ("gitdir", "gitdir/i") and git_dir:
        texts = git_dir, observed.realpath(git_dir)
        first, slash, rest = pattern.partition("/")
        if first.startswith("~"):
            pattern = observed.realpath(observed.expanduser(first)) + slash + rest
        elif first == ".":
            folder = os.path.dirname(observed.realpath(include.file))
            pattern = re.sub(r"([*?[\\])", r"\\\1", folder) + slash + rest
        elif not os.path.isabs(pattern):
            pattern = f"**/{pattern}"
    glob = os.fsencode(pattern + "**" * (pattern.endswith("/") and kind != "hasconfig"))
    return wildmatch.matches(glob, *map(os.fsencode, texts), ignore_case=kind == "gitdir/i")
