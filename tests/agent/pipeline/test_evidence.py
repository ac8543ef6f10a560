"""How the judge's budget is shared between the changed files."""

import pytest

from stella.agent.pipeline.evidence import judged_diff
from stella.diff import hunks
from stella.store.transitions import FileState, Transition

LIMIT = 64 << 10


def diff_of(files, limit=LIMIT, tests=()):
    """`files` has each path's old and new content."""
    states = FileState(0o100644, "old"), FileState(0o100644, "new")

    def patches():
        for path, contents in files.items():
            yield path, [b"diff --git a/%b b/%b\n" % ((path.encode(),) * 2), hunks(*contents)]

    return judged_diff([Transition(path, *states) for path in files], patches, tests, limit)


def edit(lines, width=1):
    return tuple(b"".join(b"%d %b\n" % (n, x * width) for n in range(lines)) for x in (b"a", b"b"))


def test_changes_that_fit_are_whole_however_uneven():
    diff = diff_of({"large": edit(900), "wide": (b"", b"x" * 3000 + b"\n"), "small": edit(1)})

    assert ("+899 {+b+}" in diff, "x" * 3000 in diff, "not shown" in diff) == (True, True, False)


@pytest.mark.parametrize(
    "contents",
    [
        edit(20),
        edit(2, 2000),
        (b"", b"\x1b" * 5000),
        (b"x " * 99 + b"1 ,y" * 9, b"x " * 99 + b"2 ,y" * 9),
    ],
)
@pytest.mark.parametrize(("count", "limit"), [(2, 1 << 10), (30, 16 << 10), (200, LIMIT)])
def test_every_file_has_a_sample_within_the_budget(contents, count, limit):
    diff = diff_of({f"src/{n}.py": contents for n in range(count)}, limit)

    assert len(diff.encode()) <= limit
    assert "Also changed" not in diff
    assert diff.count(": +") == count
    assert all(" +" in sample.partition("\n")[2] for sample in diff.split("src/")[1:])


def test_thousands_of_generated_files_do_not_hide_an_edit_or_a_test():
    files = {f"out/{n}.txt": edit(1) for n in range(3000)}
    files |= {"src/app.py": (b"x = 1\n", b"x = 2\n"), "out/test_z.txt": edit(300)}

    diff = diff_of(files, tests=["out/test_z.txt"])

    assert len(diff.encode()) <= LIMIT
    assert "x = {+2+}" in diff
    assert "+299 {+b+}" in diff
    unnamed = int(diff.split()[-3].replace(",", ""))
    assert diff.count(": +") + diff.count(": changed") + unnamed == len(files)
