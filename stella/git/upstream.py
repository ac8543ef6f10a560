"""Tell a change of a branch's upstream, as `git switch` and `git push -u` make, from any other.

It runs no program and names no new URL, so it is the one change to git's config that is harmless.
"""

import re

from stella.git.config import Variable, parse

# A line as git itself writes it. It has no backslash, so it cannot continue on the next.
_UPSTREAM_LINE = r'\[branch "[^"\\\s]+"\]|\t(remote|merge) = (?!"?-)([^"\\\s#;]+|"[^"\\\s]+")'


def changes_only_upstreams(before: str, after: str) -> bool:
    """Whether two texts of a config differ only in `branch.*.merge` and `branch.*.remote`.

    A remote that is new to a branch must be one that the config already defines.
    """
    # Both the text and its meaning: a line of that form may change the meaning of those around it.
    if _other_lines(before) != _other_lines(after):
        return False
    old, new = list(parse(before)), list(parse(after))
    if [x for x in old if not _is_upstream(x)] != [x for x in new if not _is_upstream(x)]:
        return False
    defined = {each.name for each in old}
    added = (each for each in set(new) - set(old) if each.is_named("branch.*.remote"))
    return all(f"remote.{name}.url" in defined for each in added for name in each.values())


def _other_lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line and not re.fullmatch(_UPSTREAM_LINE, line)]


def _is_upstream(variable: Variable) -> bool:
    return bool(re.fullmatch(r"branch\..+\.(remote|merge)", variable.name))
