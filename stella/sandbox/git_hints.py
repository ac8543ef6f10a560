"""Notices of a git command that a read-only control file stopped half way."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from stella.core.text import one_line
from stella.git.repository import Repository
from stella.sandbox.command import Command

if TYPE_CHECKING:
    from stella.git.checkout import Checkout

_CHANGES_BRANCH = r"(?s)\bgit\b.*\b(checkout|switch|pull|merge|rebase|branch)\b"
_NOT_UNLINKED = r"unable to unlink (?:old )?'(.+)': (?:Device or resource busy|Read-only file)"
_FILES_SHOWN = 5


class GitHints:
    """Watches one command. Only one whose own text runs git pays for reading the index."""

    def __init__(self, command: Command, workspace: str, read_only: Sequence[str]) -> None:
        self._checkout: Checkout | None = None
        self._text = text = " ".join(command.argv)
        may_check_out = "git" in text and re.search(_CHANGES_BRANCH, text)
        if may_check_out and (repository := Repository.around(workspace, skip_home=True)):
            from stella.git import checkout

            self._checkout = checkout.Checkout(repository, read_only)

    def after(self, output: bytes) -> Iterator[str]:
        """What git left undone. `output` is as much of the command's as can be read."""
        checkout = self._checkout
        files = checkout.files_not_updated() if checkout else []
        if b"unable to unlink" in output:
            files += re.findall(_NOT_UNLINKED, output.decode(errors="replace"))
        if files := list(dict.fromkeys(files)):
            more = f" and {len(files) - _FILES_SHOWN:,} more" * (len(files) > _FILES_SHOWN)
            yield (
                f"git stopped half way: the sandbox protects "
                f"{one_line(', '.join(files[:_FILES_SHOWN]), 300)}{more}, which git could not "
                "update; see `git status`, and finish outside the sandbox"
            )
        tracks = checkout and "--no-track" not in self._text
        unset = list(checkout.upstreams_not_set()) if checkout and tracks else []
        for branch, upstream in unset[:_FILES_SHOWN]:
            remedy = one_line(shlex.join(("git", "branch", "-u", upstream, branch)), 300)
            yield (
                f"git stopped half way: the sandbox protects git's config, so {one_line(branch)} "
                f"has no upstream; run `{remedy}` outside the sandbox, or use --no-track"
            )
        if not unset and b"could not write config file" in output:
            yield "the sandbox keeps git's config from being changed; do that outside it"
