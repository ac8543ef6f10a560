"""Ask again and again, at little cost, whether some files are still as they were."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter

from stella.fs.paths import lexists
from stella.sandbox._launch import ffi, lib

stamp_of = attrgetter("st_ino", "st_size", "st_ctime_ns")


def sameness_test(
    found: Mapping[str, os.stat_result], missing: Sequence[str]
) -> Callable[[], bool]:
    stamps = list(map(stamp_of, found.values()))
    if sys.platform != "linux":
        return partial(_are_same, list(found), stamps, missing)
    rows: list[tuple[int, ...]] = [(True, *each[:2], *divmod(each[2], 10**9)) for each in stamps]
    rows += [(False,)] * len(missing)
    paths = os.fsencode("\0".join((*found, *missing, "")))
    return partial(lib.launch_stamps_match, paths, ffi.new("struct stamp[]", rows), len(rows))


def can_change_unstamped(path: str) -> bool:
    """On a tmpfs, a write through `mmap` need not move any of the file's times."""
    return sys.platform == "linux" and bool(lib.launch_is_in_memory(os.fsencode(path)))


def _are_same(found: list[str], stamps: Sequence[object], missing: Sequence[str]) -> bool:
    try:
        return list(map(stamp_of, map(os.stat, found))) == stamps and not any(map(lexists, missing))
    except OSError:
        return False
