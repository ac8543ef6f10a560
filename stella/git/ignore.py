"""Which paths git ignores, by the rules of gitignore(5)."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from stella.core.frozen import frozen
from stella.core.log import suppress
from stella.fs import observed
from stella.git import wildmatch
from stella.git.config import config_in_force, read_optional, xdg_file
from stella.git.repository import Repository

IGNORE_FILE = ".gitignore"
_ENCODING = sys.getfilesystemencoding()


class Pattern(NamedTuple):
    """One line of an ignore file."""

    expression: bytes
    is_negated: bool
    # With a slash before its end, it is matched against the whole path, otherwise the last name.
    is_anchored: bool
    only_folders: bool

    @classmethod
    def parse(cls, line: bytes, *, ignore_case: bool = False) -> "Pattern | None":
        """None for a blank line, a comment or a malformed pattern, all of which match nothing."""
        glob = line.rstrip(b" ")
        if (len(glob) - len(glob.rstrip(b"\\"))) % 2:
            glob = line[: len(glob) + 1]
        is_negated, only_folders = glob.startswith(b"!"), glob.endswith(b"/")
        glob = glob.removeprefix(b"!").removesuffix(b"/")
        is_anchored, glob = b"/" in glob, glob.removeprefix(b"/")
        if not glob or line.startswith(b"#"):
            return None
        # Git compares the literal start by itself, so `**` just after it counts as a component.
        # Its newest versions take that for a `*`.
        start = re.split(rb"[*?[\\]", glob, maxsplit=1)[0]
        rest = wildmatch.translate(glob[len(start) :], ignore_case=ignore_case)
        start = re.escape(start.lower() if ignore_case else start)
        return None if rest is None else cls(start + rest, is_negated, is_anchored, only_folders)


def compile_glob(glob: str) -> Callable[[str], object] | None:
    """A test of whether a pattern matches a relative path or a folder above it; None if invalid."""
    pattern = None
    with suppress(UnicodeEncodeError):
        pattern = Pattern.parse(os.fsencode(glob))
    if pattern is None:
        return None
    before = b"" if pattern.is_anchored else b"(?:.*/)?"
    after = b"/" if pattern.only_folders else rb"(?:/|\Z)"
    match = re.compile(before + pattern.expression + after, re.DOTALL).match
    return lambda path: match(os.fsencode(path))


@frozen
class IgnoreRules:
    """The rules in force in one folder. Ask about its entries, and never enter an ignored one."""

    file_names: tuple[str, ...]
    # Reads an ignore file, with the signature of `read_optional`.
    read: Callable[..., bytes] = read_optional
    repository: Repository | None = None
    ignore_case: bool = False
    # Each ignore file's folder and bytes, the strongest first. They are compiled when first asked.
    sources: tuple[tuple[str, bytes], ...] = ()

    def at_top(self, folder: str, repository: Repository | None) -> "IgnoreRules":
        """New rules for the top of a work tree, or for a folder that is in no repository."""
        config = repository.config if repository else config_in_force()
        named = config.get("core.excludesfile")
        files = [xdg_file("ignore") if named is None else observed.expanduser(named)]
        files += [f"{repository.common_dir}/info/exclude"] if repository else []
        ignore_case = bool(config.get_bool("core.ignorecase"))
        rules = IgnoreRules(self.file_names, self.read, repository, ignore_case)
        return rules._with_files(folder, files, follow=True)

    def above(self, folder: Path) -> "IgnoreRules":
        """New rules: what `folder` inherits from the repository that it is in."""
        repository = Repository.around(str(folder), skip_home=False)
        if repository is None:
            return self.at_top(str(folder), None)
        rules = self.at_top(repository.top, repository)
        for below in _descent(Path(repository.top), folder):
            rules = rules.inside(os.path.dirname(below))
            # Such as a project below a home folder whose repository ignores `*`.
            if rules.ignores(below, is_folder=True):
                return replace(self.at_top(str(folder), None), repository=repository)
        return rules

    def down_to(self, folder: Path, *, start: Path) -> "IgnoreRules":
        """What a walk from `start` brings to `folder`. Rules that ignore the way are dropped."""
        rules = self
        for below in _descent(start, folder):
            rules = rules.inside(os.path.dirname(below))
            if rules.ignores(below, is_folder=True):
                rules = rules.at_top(below, None)
            rules = rules.inherited_by(below)
        return rules

    def inherited_by(self, subfolder: str) -> "IgnoreRules":
        """These rules, unless the subfolder is a repository, which has only its own."""
        nested = Repository.at(subfolder)
        return self.at_top(subfolder, nested) if nested else self

    def inside(self, folder: str) -> "IgnoreRules":
        """These rules, and those of the ignore files in `folder`. Git follows no link to one."""
        return self._with_files(folder, self.file_names, follow=False)

    def ignores(self, path: str, *, is_folder: bool) -> bool:
        """Whether the last pattern that matches this absolute path ignores it."""
        if not self.sources:
            return False
        # As `os.fsencode`, which would add a third to the time for each path.
        text = path.encode(_ENCODING, "surrogateescape")
        text = text.lower() if self.ignore_case else text
        name = text.rfind(b"/") + 1
        for match, start, only_folders, is_negated in self._matchers:
            if (is_folder or not only_folders) and match(text, start or name):
                return not is_negated
        return False

    def _with_files(self, folder: str, files: Iterable[str], *, follow: bool) -> "IgnoreRules":
        texts = [self.read(os.path.join(folder, file), follow=follow) for file in files]
        added = [(folder, text) for text in reversed(texts) if text]
        return replace(self, sources=(*added, *self.sources)) if added else self

    @cached_property
    def _matchers(self) -> list["_Matcher"]:
        return [each for source in self.sources for each in _compile(*source, self.ignore_case)]


# A `fullmatch`, where in the path it starts (0 for at the last name), only_folders and is_negated.
_Matcher = tuple[Callable[[bytes, int], object], int, bool, bool]


@lru_cache(maxsize=256)
def _compile(folder: str, source: bytes, ignore_case: bool) -> list[_Matcher]:
    """The last line first. Between negations, order is free, so like patterns share a regex."""
    lines = (source.removeprefix(b"\xef\xbb\xbf") + b"\n").replace(b"\r\n", b"\n").split(b"\n")
    patterns = (Pattern.parse(x.partition(b"\0")[0], ignore_case=ignore_case) for x in lines[::-1])
    base = len(os.fsencode(os.path.join(folder, "")))
    matchers: list[_Matcher] = []
    for is_negated, run in groupby(filter(None, patterns), lambda each: each.is_negated):
        alike: dict[tuple[int, bool], list[bytes]] = {}
        for each in run:
            kind = base if each.is_anchored else 0, each.only_folders
            alike.setdefault(kind, []).append(each.expression)
        for kind, expressions in alike.items():
            regex = re.compile(b"|".join(expressions), re.DOTALL)
            matchers.append((regex.fullmatch, *kind, is_negated))
    return matchers


def _descent(start: Path, folder: Path) -> Iterator[str]:
    """Each folder on the way down from `start`, ending with `folder`."""
    for name in folder.relative_to(start).parts:
        start /= name
        yield str(start)
