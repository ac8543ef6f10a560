"""The libraries that the diff is timed beside, each called in the quickest way known to us.

Usage: python diff_peers.py NAME OLD NEW   runs one, so that a timeout can stop it
"""

import sys
from array import array
from pathlib import Path

import imarapy
from rapidfuzz.distance import LCSseq
from similar import TextDiff

# rapidfuzz searches only the band that can reach `score_cutoff`, so a narrow one is tried first.
FIRST_SLACK = 64
SLACK_GROWTH = 4


def rapidfuzz_counts(old_path, new_path):
    old, new = (Path(path).read_bytes().splitlines() for path in (old_path, new_path))
    common = LCSseq.similarity(old, new)
    return len(new) - common, len(old) - common


def widening_counts(old_path, new_path):
    # Given the lines, it would hash them again for each try.
    old, new = (
        array("q", map(hash, Path(path).read_bytes().splitlines())) for path in (old_path, new_path)
    )
    slack = FIRST_SLACK
    while True:
        cutoff = max(0, min(len(old), len(new)) - slack)
        common = LCSseq.similarity(old, new, score_cutoff=cutoff)
        if common or not cutoff:
            return len(new) - common, len(old) - common
        slack *= SLACK_GROWTH


def similar_counts(old_path, new_path):
    # Its default, `myers`, gives up on being minimal when that is slow.
    old, new = (Path(path).read_text("latin-1") for path in (old_path, new_path))
    changes = [
        each for each in TextDiff(old, new, algorithm="raw-myers").ops() if each[0] != "equal"
    ]
    return tuple(sum(each[side][1] - each[side][0] for each in changes) for side in (2, 1))


def imarapy_counts(old_path, new_path):
    old, new = (Path(path).read_bytes().splitlines() for path in (old_path, new_path))
    changes = imarapy.diff(old, new, algorithm="myers")
    return sum(len(x.target.lines) for x in changes), sum(len(x.source.lines) for x in changes)


EXACT = {"rapidfuzz": rapidfuzz_counts, "widening": widening_counts, "similar": similar_counts}
LIBRARIES = {**EXACT, "imarapy": imarapy_counts}

if __name__ == "__main__":
    print(*LIBRARIES[sys.argv[1]](*sys.argv[2:]))
