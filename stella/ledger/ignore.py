"""Which paths the ignore files hide, by git's rules and without git."""

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.scopes import STATE_FOLDER


@dataclass(frozen=True)
class _Rule:
    # The absolute path of the folder that the pattern is relative to, with its final slash.
    base: str
    pattern: re.Pattern[str]
    only_folders: bool
    ignores: bool


@dataclass(frozen=True)
class IgnoreRules:
    """The rules in force in one folder. Ask about its entries, and never enter an ignored one."""

    file_names: tuple[str, ...]
    # The strongest first: a deeper file beats a higher one, and a later line an earlier one.
    rules: tuple[_Rule, ...] = ()

    @classmethod
    def above(cls, folder: Path, file_names: tuple[str, ...]) -> "IgnoreRules":
        """What `folder` inherits from the repository that it is in, if it is in one."""
        lineage = (folder, *folder.parents)
        top = next((each for each in lineage if os.path.lexists(each / ".git")), None)
        if top is None:
            return cls(file_names)
        inherited = cls(file_names, _read_rules(str(top / ".git/info/exclude"), str(top)))
        for parent in reversed(lineage[1 : lineage.index(top) + 1]):
            inherited = inherited.inside(str(parent))
        return inherited

    def inside(self, folder: str) -> "IgnoreRules":
        """These rules, and those of the ignore files in `folder`."""
        rules = self.rules
        for name in self.file_names:
            rules = _read_rules(os.path.join(folder, name), folder) + rules
        return IgnoreRules(self.file_names, rules)

    def hides(self, path: str, *, is_folder: bool) -> bool:
        """`path` is absolute."""
        for rule in self.rules:
            if is_folder or not rule.only_folders:
                match = rule.pattern.search(path[len(rule.base) :])
                # pathspec marks with a group a match of a folder above, which git does not count.
                if match and match.lastgroup is None:
                    return rule.ignores
        return False


def is_private(path: str) -> bool:
    """Whether a workspace path is git's folder or Stella's own state, wherever it is nested."""
    folder, _, name = path.rpartition("/")
    if name == ".git":
        return True
    in_state = folder.rpartition("/")[2] == STATE_FOLDER
    return in_state and (name in ("private", ".gitignore") or name.startswith("store.db"))


def compile_glob(glob: str) -> re.Pattern[str] | None:
    """A line of an ignore file as a regular expression; None for a comment or a malformed one."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    with suppress(ValueError, re.error):
        expression, _ = GitIgnoreSpecPattern.pattern_to_regex(glob)
        if expression is not None:
            # A name may hold a newline.
            return re.compile(expression, re.DOTALL)
    return None


def _read_rules(file: str, folder: str) -> tuple[_Rule, ...]:
    try:
        # As in git, an ignore file is never read through a link.
        if not stat.S_ISREG(os.lstat(file).st_mode):
            return ()
        with open(file, "rb") as opened:
            text = os.fsdecode(opened.read(MAX_SETTINGS_BYTES).removeprefix(b"\xef\xbb\xbf"))
    except OSError:
        return ()
    rules = []
    for line in text.replace("\r\n", "\n").split("\n"):
        glob = line.rstrip(" ") if line.rstrip(" ").endswith("/") else line
        if pattern := compile_glob(glob.removesuffix("/")):
            base = os.path.join(folder, "")
            rules.append(_Rule(base, pattern, glob.endswith("/"), not glob.startswith("!")))
    return tuple(reversed(rules))
