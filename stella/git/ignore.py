"""Which paths the ignore files hide, by git's rules and without git."""

import functools
import os
import re
import stat
import warnings
from pathlib import Path

from stella.core.frozen import frozen
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.log import suppress
from stella.git.repository import Repository

_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": " \t",
    "digit": "0-9",
    "lower": "a-z",
    "space": " \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


@frozen
class _Rule:
    # The length of the absolute path, with its final slash, that the pattern is relative to.
    base: int
    pattern: re.Pattern[str]
    only_folders: bool
    ignores: bool


@frozen
class IgnoreRules:
    """The rules in force in one folder. Ask about its entries, and never enter an ignored one."""

    file_names: tuple[str, ...]
    # Each ignore file's folder and bytes, the deepest first. They are compiled when first asked.
    sources: tuple[tuple[str, bytes], ...] = ()

    @classmethod
    def above(cls, folder: Path, file_names: tuple[str, ...]) -> "IgnoreRules":
        """What `folder` inherits from the repository that it is in, unless that ignores it."""
        repository = Repository.around(str(folder))
        if repository is None:
            return cls(file_names)
        inherited = cls.of(repository, file_names)
        for step in reversed((folder, *folder.parents[:-1])):
            if step.parent.is_relative_to(repository.top):
                inherited = inherited.inside(str(step.parent))
                # Such as a project below a home folder whose repository ignores `*`.
                if inherited.hides(str(step), is_folder=True):
                    return cls(file_names)
        return inherited

    @classmethod
    def of(cls, repository: Repository, file_names: tuple[str, ...]) -> "IgnoreRules":
        return cls(file_names).adding(repository.top, read_ignore_file(repository.exclude_file))

    def inside(self, folder: str) -> "IgnoreRules":
        """These rules, and those of the ignore files in `folder`."""
        rules = self
        for name in self.file_names:
            rules = rules.adding(folder, read_ignore_file(os.path.join(folder, name)))
        return rules

    def adding(self, folder: str, source: bytes) -> "IgnoreRules":
        return IgnoreRules(self.file_names, ((folder, source), *self.sources)) if source else self

    def hides(self, path: str, *, is_folder: bool) -> bool:
        """`path` is absolute."""
        for rule in self._rules:
            if is_folder or not rule.only_folders:
                match = rule.pattern.search(path[rule.base :])
                # pathspec marks with a group a match of a folder above, which git does not count.
                if match and match.lastgroup is None:
                    return rule.ignores
        return False

    @functools.cached_property
    def _rules(self) -> list[_Rule]:
        """The strongest first: a deeper file beats a higher one, a later line an earlier one."""
        return [rule for folder, source in self.sources for rule in _compile(folder, source)]


def compile_glob(glob: str) -> re.Pattern[str] | None:
    """A line of an ignore file as a regular expression; None for a comment or a malformed one."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    # pathspec knows no named classes, and strips the return from macOS's `Icon\r`, which git keeps.
    glob = re.sub(r"\[:([a-z]+):\]", lambda named: _CLASSES.get(named[1], named[0]), glob)
    glob = re.sub(r"([^\S ]) *\Z", r"[\1]", glob)
    with suppress(ValueError, re.error), warnings.catch_warnings(action="ignore"):
        expression, _ = GitIgnoreSpecPattern.pattern_to_regex(glob)
        if expression is not None:
            # A name may hold a newline.
            return re.compile(expression, re.DOTALL)
    return None


def read_ignore_file(file: str) -> bytes:
    with suppress(OSError):
        # As in git, an ignore file is never read through a link.
        if stat.S_ISREG(os.lstat(file).st_mode):
            with open(file, "rb") as opened:
                return opened.read(MAX_SETTINGS_BYTES)
    return b""


@functools.lru_cache(maxsize=256)
def _compile(folder: str, source: bytes) -> list[_Rule]:
    base = len(os.path.join(folder, ""))
    rules = []
    for line in os.fsdecode(source.removeprefix(b"\xef\xbb\xbf")).replace("\r\n", "\n").split("\n"):
        glob = line.rstrip(" ") if line.rstrip(" ").endswith("/") else line
        if glob and glob[0] != "#" and (pattern := compile_glob(glob.removesuffix("/"))):
            rules.append(_Rule(base, pattern, glob.endswith("/"), not glob.startswith("!")))
    return rules[::-1]
