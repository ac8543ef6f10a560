"""Names that are nearly right: suggest the real one, and create no twin that looks like it."""

import difflib
import os
import time
from collections.abc import Iterable
from itertools import islice

from stella.core.errors import ToolError
from stella.core.log import suppress
from stella.fs.lookalikes import contrast, differences, name_key, skeleton
from stella.fs.paths import lexists
from stella.policy import PathPolicy

_MAX_NAMES_COMPARED = 2000
_MIN_SIMILARITY = 0.8
# A folder this large is listed once a second at most, or filling it would take quadratic time.
_LARGE_FOLDER = 200
_LISTING_S = 1.0


def nearest_path(paths: PathPolicy, missing: str) -> str | None:
    """Advice that names an existing path like this one, and what differs if that is hard to see."""
    found = ""
    for name in missing.split("/"):
        if not _exists(paths, os.path.join(found, name)):
            near = (os.path.join(found, x) for x in _nearest(name, _listing(paths, found)))
            if (shown := _first_shown(paths, near)) is None:
                return None
            found = shown
        else:
            found = os.path.join(found, name)
    if found == missing:
        return None
    return f"the nearest is {found}{_what_differs(found, missing)}"


class TwinCheck:
    """Refuses a new file or folder whose name looks the same as one beside it."""

    def __init__(self, paths: PathPolicy) -> None:
        self._paths = paths
        # By large folder: when its listing runs out, and its names that are not their own key.
        self._listings: dict[str, tuple[float, dict[str, str]]] = {}

    def refuse(self, path: str) -> None:
        folder, names = "", path.split("/")
        while len(names) > 1 and _exists(self._paths, os.path.join(folder, names[0])):
            folder = os.path.join(folder, names.pop(0))
        name, key, unusual = names[0], name_key(names[0]), self._unusual_names(folder)
        alike = (os.path.join(folder, x) for x in (key, unusual.get(key)) if x and x != name)
        if twin := _first_shown(self._paths, alike):
            new = os.path.join(folder, name)
            raise ToolError(
                f"{new} is not created, since it looks like {twin}{_what_differs(twin, new)}; "
                "use that name, or a different one"
            )
        if key != name:
            unusual[key] = name

    def _unusual_names(self, folder: str) -> dict[str, str]:
        expiry, unusual = self._listings.get(folder, (0.0, {}))
        if time.monotonic() >= expiry:
            names = _listing(self._paths, folder)
            suspects = (x for x in names if not x.isascii() or x != x.strip())
            unusual = {key: x for x in suspects if (key := name_key(x)) != x}
            if len(names) >= _LARGE_FOLDER:
                self._listings[folder] = time.monotonic() + _LISTING_S, unusual
        return unusual


def _nearest(name: str, names: list[str]) -> list[str]:
    """The best first: a twin, then one that differs in case or spacing, then a misspelling."""
    key, wanted = name_key(name), skeleton(name)
    if alike := [each for each in names if skeleton(each) == wanted]:
        return sorted(alike, key=lambda each: (name_key(each) != key, each))
    if len(names) > _MAX_NAMES_COMPARED:
        return []
    return difflib.get_close_matches(name[:255], names, cutoff=_MIN_SIMILARITY)


def _what_differs(actual: str, given: str) -> str:
    if skeleton(actual) != skeleton(given):
        return ""
    found = (contrast(one, other, "path") for _, one, other in differences(actual, given))
    return f", which has {', and '.join(islice(dict.fromkeys(found), 3))}"


def _first_shown(paths: PathPolicy, candidates: Iterable[str]) -> str | None:
    """The first that exists and that a search would list."""
    listed = (x for x in candidates if paths.allows_listing(x) and not paths.is_hidden(x))
    return next((each for each in listed if _exists(paths, each)), None)


def _exists(paths: PathPolicy, path: str) -> bool:
    return lexists(os.path.join(paths.root, path))


def _listing(paths: PathPolicy, folder: str) -> list[str]:
    """Nothing for a link, which may lead out of the workspace."""
    full = os.path.join(paths.root, folder).rstrip("/") or "/"
    with suppress(OSError):
        if os.path.realpath(full) == full:
            return os.listdir(full)
    return []
