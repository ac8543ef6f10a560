"""The diff that the judge sees: a sample of every changed file, within a budget of bytes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from os.path import splitext
from typing import TypeAlias

from stella.core.text import counted, one_line
from stella.diff.review import FileReview, ReviewLimits, review_files
from stella.store.transitions import Transition

# A heading, one changed line beside its new version, and a count of the rest.
_SAMPLE_BYTES = 256
# What edited tests must leave to each other file, up to half of the budget.
_RESERVED_BYTES = 2 << 10
_MIN_WIDTH = 60
_NAME_BYTES, _NAME_WIDTH = 64, 200
# The heading of the list of other files, and the count that ends it.
_LIST_BYTES = 80

# Each call gives every changed file with its patch, from the start.
Patches: TypeAlias = Callable[[], Iterable[tuple[str, Iterable[bytes]]]]


def judged_diff(
    changes: Sequence[Transition], patches: Patches, edited_tests: Iterable[str], limit: int
) -> str:
    """At most `limit` bytes. Small changes are whole, and the large ones share what is left."""
    tests = set(edited_tests)
    # Tests first, or other files could crowd out the very edit that the judge is asked about.
    ordered = sorted(_most_varied_first(changes), key=lambda change: change.path not in tests)
    files = [change.path for change in ordered if change.event]
    # Some is kept for naming the paths that have no sample.
    room = limit - _LIST_BYTES - min(limit // 8, len(changes) * _NAME_BYTES)
    del files[room // _SAMPLE_BYTES :]
    others = set(files) - tests
    reserved = min(room // 2, len(others) * _RESERVED_BYTES)
    shown = _samples(patches, tests.intersection(files), room - reserved)
    shown |= _samples(patches, others, room - _size(shown.values()))
    rest = [change for change in ordered if change.path not in shown]
    listed = _listed(rest, limit - _size(shown.values()))
    return "".join([*shown.values(), listed]).rstrip("\n") or "[No file was changed.]"


def _most_varied_first(changes: Sequence[Transition]) -> list[Transition]:
    """One of each kind in turn, so that a thousand generated files cannot hide one edit."""
    kinds = defaultdict(list)
    for change in changes:
        folder, slash, _ = change.path.partition("/")
        kinds[slash and folder, splitext(change.path)[1], change.event].append(change)
    rarest_first = sorted(kinds.values(), key=len)
    turns = ((turn, change) for kind in rarest_first for turn, change in enumerate(kind))
    return [change for _, change in sorted(turns, key=lambda each: each[0])]


def _samples(patches: Patches, paths: set[str], room: int) -> dict[str, str]:
    if not paths:
        return {}
    limits = ReviewLimits(width=max(room // len(paths) // 4, _MIN_WIDTH), size=room)
    reviews: list[tuple[str, FileReview]] = []
    sizes: list[int] = []
    for path, patch in patches():
        for review in review_files(patch, limits) if path in paths else ():
            sizes.append(review.size())
            # A share only shrinks as files are added, so no more than that need be read or kept.
            limits = limits._replace(size=_share(sizes, room))
            reviews.append((path, review.shortened(limits.size)))
    shown: dict[str, str] = {}
    # Smallest first, so that what one leaves of its share goes to the larger ones.
    by_size = sorted(range(len(reviews)), key=sizes.__getitem__)
    texts = [""] * len(reviews)
    for position, index in enumerate(by_size):
        text = reviews[index][1].shortened(room // (len(reviews) - position)).text()
        if _size([text]) <= room:
            texts[index] = text
            room -= _size([text])
    for (path, _), text in zip(reviews, texts, strict=True):
        if text:
            shown[path] = shown.get(path, "") + text
    return shown


def _share(sizes: Sequence[int], room: int) -> int:
    """The most that any one of these can have, if those that need less get all that they need."""
    left = room
    for position, size in enumerate(sorted(sizes)):
        if size > (share := left // (len(sizes) - position)):
            return share
        left -= size
    return room


def _listed(changes: Sequence[Transition], room: int) -> str:
    """A binary file or a folder has no patch, but the judge must still be told of it."""
    if not changes:
        return ""
    rows = ["[Also changed, but not shown:]\n"]
    room -= _LIST_BYTES
    for change in changes:
        verb = "created" if change.old is None else "deleted" if change.new is None else "changed"
        row = f"{one_line(change.path, _NAME_WIDTH)}{'' if change.event else '/'}: {verb}\n"
        if (room := room - _size([row])) < 0:
            rows.append(f"and {counted(len(changes) + 1 - len(rows), 'more path')}")
            break
        rows.append(row)
    return "".join(rows)


def _size(texts: Iterable[str]) -> int:
    return sum(len(text.encode()) for text in texts)
