"""Fold a long list of records by folder, so that a summary fits on a screen."""

from collections import defaultdict
from collections.abc import Sequence
from os.path import commonprefix
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from stella.core.report import FileRecord

# One row: a file's path, a folder as `src/`, or some of a folder's own files as `src/*.py`.
Group: TypeAlias = tuple[str, list["FileRecord"]]


def folded(records: Sequence["FileRecord"], max_rows: int) -> list[Group]:
    """At most `max_rows` groups that hold every record.

    The smallest groups are opened first, so that a few edits stay visible beside a bulk change.
    """
    if len(records) <= max_rows:
        return [(each.path, [each]) for each in records]
    groups = _parts(list(records))
    if len(groups) > max_rows:
        groups.sort(key=lambda group: len(group[1]))
        rest = [each for _, members in groups[max_rows - 1 :] for each in members]
        return [*sorted(groups[: max_rows - 1], key=_name), ("and elsewhere", rest)]
    closed: list[Group] = []
    while groups:
        groups.sort(key=lambda group: -len(group[1]))
        name, members = groups.pop()
        room = max_rows - len(closed) - len(groups)
        if len(members) <= room:
            closed += [(each.path, [each]) for each in members]
        elif name.endswith("/") and room > 1 and 1 < len(parts := _parts(members)) <= room:
            groups += parts
        else:
            closed.append((name, members))
    return sorted(closed, key=_name)


def _name(group: Group) -> str:
    return group[0]


def _parts(records: list["FileRecord"]) -> list[Group]:
    """What the records' common folder holds: its folders, and its own files by extension."""
    start = len(folder := _common_folder(records))
    parts = defaultdict(list)
    for record in records:
        path = record.path
        if slash := path.find("/", start) + 1:
            parts[path[start:slash]].append(record)
        else:
            dot = path.rfind(".", start + 1)
            parts["*" if dot < 0 else f"*{path[dot:]}"].append(record)
    return [(_label(folder + name, members), members) for name, members in parts.items()]


def _label(name: str, members: list["FileRecord"]) -> str:
    if len(members) == 1:
        return members[0].path
    return _common_folder(members) if name.endswith("/") else name


def _common_folder(records: list["FileRecord"]) -> str:
    shared = commonprefix([each.path for each in records])  # noqa: RUF071 - cut below
    return shared[: shared.rfind("/") + 1]
