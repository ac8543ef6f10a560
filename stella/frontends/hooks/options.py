"""The flags that `stella hooks install` was given, which its hooks get on their command lines."""

import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from stella.config.options import OPTIONS
from stella.core.errors import UsageError

_PATHS = {"policy", "state_dir", *(each.keyword for each in OPTIONS if each.type.holds_paths)}
_ONLY_IF_CONFINED = {
    "policy",
    "only_write",
    *(each.keyword for each in OPTIONS if each.section == "sandbox" and each.key != "scope"),
}


class HookOptions(NamedTuple):
    """`flags` is keyed as `Session`'s keywords are. `executable` is the `stella` to call."""

    executable: str
    flags: Mapping[str, Any]
    workspace: str | None = None

    @property
    def confines(self) -> bool:
        """Only flags decide, so that it is known even if no settings can be loaded."""
        return self.flags.get("sandbox") == "all" or bool(self.flags.get("fail_on_denial"))

    def require_effect(self) -> None:
        if not self.confines and (idle := [x for x in self.flags if x in _ONLY_IF_CONFINED]):
            raise UsageError(
                f"{_flag(idle[0])} would bind none of the agent's tools; add --sandbox all"
            )

    def command_line(self, *words: str, last: tuple[str, ...] = ()) -> str:
        """A `stella hooks` command with these flags, which means the same in any folder."""
        return shlex.join([self.executable, "hooks", *words, *self._arguments(), *last])

    def _arguments(self) -> Iterator[str]:
        if self.workspace:
            yield from ("--workspace", os.path.abspath(self.workspace))
        for keyword, value in sorted(self.flags.items()):
            for each in value if isinstance(value, list) else [value]:
                yield _flag(keyword)
                if keyword in _PATHS:
                    yield os.path.abspath(os.path.expanduser(each))
                elif each is not True:
                    yield str(each)


def _flag(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"
