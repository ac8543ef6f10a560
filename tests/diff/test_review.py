"""The view of a patch: its rows are true, its counts add up, and it holds little."""

import re
import tracemalloc
from itertools import chain, repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stella.diff import hunks
from stella.diff.review import ReviewLimits, review_files, review_patch
from stella.diff.words import word_changes

WORDS = [b"a", b"bc", b" ", b"1.5", b",", b"\r", b"\xff", "é".encode(), "語".encode(), b"\x1b"]
LINES = st.lists(st.sampled_from(WORDS), max_size=6).map(b"".join)
TEXTS = st.lists(LINES | st.sampled_from([b"same", b"-- x", b"@@"]), max_size=25).map(b"\n".join)
RECORDS = b",".join(b'{"id":%d,"price":%d.99}' % (n, n % 70) for n in range(5000))


def review_of(old, new, **limits):
    [review] = review_files([hunks(old, new)], ReviewLimits(**limits))
    return review


@settings(max_examples=60)
@given(TEXTS, TEXTS, st.integers(1, 9), st.sampled_from([3, 2000]), st.sampled_from([4, 1000]))
def test_a_patch_reads_the_same_wherever_it_is_split(old, new, step, lines, width):
    patch = (b"diff --git a/x b/x\n--- a/x\n+++ b/x\n" + hunks(old, new + b"!")) * 2
    limits = ReviewLimits(lines, width)
    pieces = [patch[at : at + step] for at in range(0, len(patch), step)]

    first, second = review_files([b"", *pieces], limits)

    assert [first, second] == list(review_files([patch], limits))
    signs = [line[:1] for line in hunks(old, new + b"!").split(b"\n")]
    assert (first.added, first.removed, first.hunks) == tuple(map(signs.count, (b"+", b"-", b"@")))
    assert first.text().replace("\n", "").isprintable()


@pytest.mark.parametrize("size", [300, 3000, 1 << 20])
def test_each_row_is_the_line_of_its_number_and_the_rest_is_counted(size):
    old = [b"line %d" % n for n in range(3000)]
    new = [line + b"!" if n % 9 == 0 or 90 < n < 140 else line for n, line in enumerate(old)]
    new[50:60] = [b"something else"] * 3

    review = review_of(b"\n".join(old) + b"\n", b"\n".join(new) + b"\n").shortened(size)

    text = review.text().replace("{+", "").replace("+}", "")
    rows = re.findall(r"(?m)^ *(\d+) ([-+ ])(.*)", text)
    assert all((old if s == "-" else new)[int(n) - 1] == line.encode() for n, s, line in rows)
    rest = re.search(r"not shown: (\d+) lines added and (\d+) removed", text) or [0, 0, 0]
    shown = [sum(row[1] == sign for row in rows) for sign in "+-"]
    assert [shown[0] + int(rest[1]), shown[1] + int(rest[2])] == [review.added, review.removed]
    assert min(size // 2, 20_000) < review.size() <= size


def test_a_shortened_rewrite_keeps_both_of_its_sides():
    text = review_of(b"old words\n" * 500, b"1, 2, 3\n" * 500).shortened(200).text()

    assert text.count("-old words") == text.count("+1, 2, 3") > 1


@settings(max_examples=40)
@given(
    st.sampled_from([RECORDS, b"0," * 20_000, "語é".encode() * 9000, b"\x80" * 20_000]),
    st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 9000]), LINES, st.booleans())),
)
def test_the_word_changes_turn_a_long_line_into_its_new_version(old, edits):
    new = old
    for where, removed, added, is_large in edits:
        at = int(where * len(new))
        new = new[:at] + added * (900 if is_large else 1) + new[at + removed :]

    rebuilt, at = b"", 0
    for change in word_changes(old, new):
        assert at <= change.old_start <= change.old_end
        rebuilt += old[at : change.old_start] + new[change.new_start : change.new_end]
        at = change.old_end

    assert rebuilt + old[at:] == new


def test_far_apart_changes_in_one_line_each_get_a_window_and_a_column():
    old = "é".encode() + RECORDS
    new = old.replace(b':7,"price":7.99', b':7,"price":8').replace(b":4990,", b":-1,")
    new = new[: new.index(b'{"id":1000,')] + new[new.index(b'{"id":3000,') :]

    text = review_of(old, new, width=100).text()

    assert re.findall(r"\[-(.{1,4})", text) == ["7.99", "1000", "4990"]
    assert f"1:{old.decode().index('4990') + 1} -…" in text
    assert f"1:{new.decode().index('-1,') + 1} +…" in text
    assert "more bytes)" in text


def test_a_line_that_changed_throughout_shows_its_first_changes():
    review = review_of(RECORDS, RECORDS.replace(b"price", b"cost"))

    assert set(re.findall(r"\{\+(.*?)\+\}", review.text())) == {"cost"}
    assert review.size() < 6000
    assert "line 1 has more changes, from column" in review.text()
    assert "line 1 has more changes" in review.shortened(600).text()


def test_a_few_hundred_wide_lines_are_a_bulk_change_too():
    [review] = review_patch([hunks(b"", (b"x" * 900 + b"\n") * 400)])

    assert review.text().endswith("not shown: 380 lines added and 0 removed\n")


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ("a b", "a\xa0b", r"a{+\xa0+}b"),
        ("if ok:", "if \u200bok:", r"if {+\u200b+}ok:"),
        ("if ok:", "if ok: ", "if ok:{+ +}"),
        ("良い天気", "悪い天気", "{+悪+}い天気"),
    ],
)
def test_a_change_that_is_hard_to_see_is_marked(old, new, shown):
    assert f"1 +{shown}\n" in review_of(old.encode(), new.encode()).text()


def test_memory_does_not_follow_the_size_of_the_patch():
    many, long = 200, b"x" * (1 << 16)
    patch = chain(
        [b"diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1,2000001 +1,2000001 @@\n "],
        *(repeat(long, many), [b"\n"]),
        *(repeat(b"-old 1\n" * 10_000, many), repeat(b"+new 1\n" * 10_000, many)),
        [b"diff --git a/b b/b\nnew file mode 100644\n--- /dev/null\n+++ b/b\n@@ -0,0 +1 @@\n+"],
        *(repeat(long, many), [b"\n"]),
    )

    tracemalloc.start()
    try:
        bulk, created = review_files(patch, ReviewLimits())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 2 << 20
    assert "not shown: 1,999,980 lines added and 1,999,980 removed" in bulk.text()
    assert f"({len(long) * many - 1000:,} more bytes)" in created.text()
