"""An edit changes only what was asked."""

import codecs
import os
import re
import stat
import sys
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stella.core.errors import ToolError
from stella.fs.blob import MemoryBlob
from stella.tools.builtin.text import spans
from stella.tools.builtin.text.replace import replace_all, replace_one


def edit(session, old, new, path="f", **more):
    return session.call("edit_file", {"path": path, "old_string": old, "new_string": new, **more})


def replace(text, old, new, *, everywhere):
    text = MemoryBlob(text)
    splice, count = replace_all(text, old, new) if everywhere else (replace_one(text, old, new), 1)
    return b"".join(splice.applied(text)), count


def counts(session):
    return [(record.lines_added, record.lines_removed) for record in session.files_touched]


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\n", "b", "x\ny", b"a\r\nx\r\ny\r\n"),
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny", b"x\r\ny\r\nc\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb", "b", "x\ny", b"a\r\nx\r\ny"),
        (b"a\r\nb\r\n", "b", "x\r\ny", b"a\r\nx\r\ny\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"a\r\nb\nc", "c", "C", b"a\r\nb\nC"),
        (b"a\r\nb\nc", "a\nb\nc", "a\nb\nC", b"a\r\nb\nC"),
        (b"a\r\nb\nc\r\n", "a\nb\nc\n", "new\na\nb\nc\n", b"new\r\na\r\nb\nc\r\n"),
        (b"a\r\nb\nc\r\n", "b", "x\ny", b"a\r\nx\ny\nc\r\n"),
        (b"a\rb\n", "b", "x\ny", b"a\rx\ny\n"),
        (b"a\n\x99", "a", "b", b"b\n\x99"),
        (b"a\n", "a", r"$& \1 \g<0>", b"$& \\1 \\g<0>\n"),
        (b"a\r\n", "a\n", "$& \\1\n", b"$& \\1\r\n"),
    ],
)
@pytest.mark.parametrize("everywhere", [False, True])
def test_every_other_byte_stays(session, root, before, old, new, after, everywhere):
    (root / "f").write_bytes(before)

    assert edit(session, old, new, replace_all=everywhere).ok
    assert (root / "f").read_bytes() == after


@pytest.mark.parametrize(
    ("mark", "codec"),
    [
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
def test_a_file_with_a_mark_is_text_and_keeps_its_encoding(session, root, mark, codec):
    # In UTF-16, U+0A0A is two newline bytes, which a count of the raw bytes would split at.
    (root / "f").write_bytes(mark + "é\u0a0a\r\ntwo\r\n".encode(codec))

    assert session.call("read_file", {"path": "f"}).output == "1\té\u0a0a\n2\ttwo"
    assert session.call("search", {"pattern": "^two$"}).output == "f:2:two"
    assert edit(session, "é", "😀\nnew").ok
    assert (root / "f").read_bytes() == mark + "😀\r\nnew\u0a0a\r\ntwo\r\n".encode(codec)
    assert counts(session) == [(2, 1)]

    assert session.call("write_file", {"path": "f", "content": "\ufefftwo\n"}).ok
    assert (root / "f").read_bytes() == mark + "two\r\n".encode(codec)
    assert session.call("delete_file", {"path": "f"}).ok
    assert counts(session) == [(2, 4)]


def test_utf_16_with_a_stray_byte_is_refused_and_not_garbled(session, root):
    # What `echo >> f` leaves.
    before = "a\nb".encode("utf-16") + b"\n"
    (root / "f").write_bytes(before)

    assert "is not valid" in edit(session, "a", "xy").output
    assert (root / "f").read_bytes() == before
    assert session.call("write_file", {"path": "f", "content": "xy\n"}).ok


def test_overlapping_matches_are_not_unique(session, root):
    (root / "f").write_text("x\naaa\n")

    result = edit(session, "aa", "b")

    assert not result.ok
    assert "more than once (2 times, at line 2, column 1; line 2, column 2)" in result.output
    assert edit(session, "aa", "b", replace_all=True).output == "updated f in 1 place (+1 -1)"
    assert (root / "f").read_text() == "x\nba\n"


def test_copying_a_shown_byte_is_refused_with_a_way_forward(session, root):
    (root / "f").write_bytes(b"caf\xe9 = 1\n")
    shown = session.call("read_file", {"path": "f"}).output.split("\n")[0][2:]

    assert r"\xe9 is only how a byte" in edit(session, shown, "tea = 2").output
    assert edit(session, " = 1", " = 2").ok
    assert (root / "f").read_bytes() == b"caf\xe9 = 2\n"


def test_each_replaced_place_takes_its_own_lines_ending():
    edited = replace(b"k k\r\nk\nk", b"k", b"1\n2", everywhere=True)

    assert edited == (b"1\r\n2 1\r\n2\r\n1\n2\n1\n2", 4)


def test_a_long_edit_of_repeated_lines_keeps_each_ones_own_ending():
    rows = [(b"%d" % (at % 150), b"\r\n" if at % 7 < 3 else b"\n") for at in range(2000)]
    edited = [(b"new" if line == b"77" else line, end) for line, end in rows if line != b"30"]
    before, after = (b"".join(map(b"".join, side)) for side in (rows, edited))
    old, new = (text.replace(b"\r", b"") for text in (before, after))

    assert replace(before, old, new, everywhere=False) == (after, 1)


_TEXTS = st.text("ab\n", max_size=12).map(str.encode)


@given(_TEXTS.filter(lambda text: b"\n" in text), _TEXTS.filter(bool), _TEXTS, st.booleans())
def test_a_crlf_file_is_edited_as_its_lf_twin_is(text, old, new, everywhere):
    old = old[:3]
    places = sum(text.startswith(old, at) for at in range(len(text)))
    windows = text.replace(b"\n", b"\r\n")
    if places == 0 or (places > 1 and not everywhere):
        with pytest.raises(ToolError):
            replace(windows, old, new, everywhere=everywhere)
    else:
        expected = text.replace(old, new).replace(b"\n", b"\r\n"), text.count(old)
        assert replace(windows, old, new, everywhere=everywhere) == expected


@given(_TEXTS, _TEXTS.filter(bool), _TEXTS, st.randoms())
def test_a_file_with_mixed_endings_gets_the_same_text_as_its_lf_twin(text, old, new, random):
    old = old[:5]
    text = text + old + text
    mixed = re.sub(b"\n", lambda _: random.choice([b"\n", b"\r\n"]), text)

    edited, _ = replace(mixed, old, new, everywhere=True)

    assert edited.replace(b"\r\n", b"\n") == text.replace(old, new)
    assert replace(mixed, old, old, everywhere=True)[0] == mixed


def test_a_file_whose_lines_end_in_a_bare_cr_says_how_to_edit_it(session, root):
    (root / "f").write_bytes(b"a\rb\r")

    assert "lines end in a bare CR" in edit(session, "a\nb", "c\nd").output
    assert edit(session, "a\rb", "c\rd").ok
    assert (root / "f").read_bytes() == b"c\rd\r"


def test_the_mode_stays(session, root):
    (root / "f").write_text("a\n")
    (root / "f").chmod(0o755)

    assert edit(session, "a", "b").ok
    assert stat.S_IMODE((root / "f").stat().st_mode) == 0o755


def test_another_owner_stays(session, root):
    if os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    (root / "f").write_text("a\n")
    os.chown(root / "f", 1234, 5678)
    (root / "f").chmod(0o4750)

    assert edit(session, "a", "b").ok
    status = (root / "f").stat()
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (1234, 5678, 0o4750)


if sys.platform == "linux":

    def test_extended_attributes_stay(session, root):
        (root / "f").write_text("a\n")
        try:
            os.setxattr(root / "f", "user.origin", b"kept")
        except OSError:
            pytest.skip("this file system has no extended attributes")

        assert edit(session, "a", "b").ok
        assert os.getxattr(root / "f", "user.origin") == b"kept"


def test_a_link_stays_a_link_and_its_target_is_recorded(session, root):
    (root / "real").write_text("a\n")
    (root / "f").symlink_to("real")

    assert edit(session, "a", "b").ok
    assert os.readlink(root / "f") == "real"
    assert (root / "real").read_text() == "b\n"
    assert [record.path for record in session.files_touched] == ["real"]


def test_only_this_name_of_a_hard_link_changes_and_the_result_says_so(session, root):
    (root / "cached").write_text("a\n")
    os.link(root / "cached", root / "f")

    result = edit(session, "a", "b")

    assert "hard link" in result.output
    assert ((root / "f").read_text(), (root / "cached").read_text()) == ("b\n", "a\n")


def test_deleting_a_link_leaves_its_target(session, root, tmp_path):
    (tmp_path / "outside").write_text("a\n")
    (root / "f").symlink_to(tmp_path / "outside")

    assert session.call("delete_file", {"path": "f"}).ok
    assert not (root / "f").is_symlink()
    assert (tmp_path / "outside").read_text() == "a\n"
    assert [record.path for record in session.files_touched] == ["f"]


@given(
    st.lists(st.sampled_from([b"a", b"b", b" ", b"\r", b"\n", b"\r\n"]), max_size=80).map(b"".join),
    st.lists(st.sampled_from([b"a", b"b", b" ", b"\n"]), min_size=1, max_size=4).map(b"".join),
    st.sampled_from([1, 9, 100]),
)
def test_a_match_across_endings_is_where_a_regular_expression_finds_it(text, wanted, window):
    pattern = rb"(?:\r\n|(?<!\r)\n)".join(map(re.escape, wanted.split(b"\n")))

    every = [match.span(1) for match in re.finditer(b"(?=(%s))" % pattern, text)]
    apart = [match.span() for match in re.finditer(pattern, text)]

    with mock.patch.object(spans, "PIECE_BYTES", window):
        assert list(spans.spans(MemoryBlob(text), wanted, overlapping=True)) == every
        assert list(spans.spans(MemoryBlob(text), wanted, overlapping=False)) == apart


@given(st.text("ab", max_size=60), st.text("ab", min_size=1, max_size=4), st.integers(1, 9))
def test_replacing_window_by_window_is_replacing_the_whole(text, old, window):
    text, old = f"{text}{old}".encode(), old.encode()

    with mock.patch.object(spans, "PIECE_BYTES", window):
        edited = replace(text, old, b"xyz", everywhere=True)

    assert edited == (text.replace(old, b"xyz"), text.count(old))


def test_an_ambiguous_edit_in_one_long_line_gets_columns_and_a_count(session, root):
    (root / "f").write_text("first\n" + '{"größe": 1},' * 2000)

    output = edit(session, '": 1', '": 2').output

    assert "(2,000 times, first at line 2, column 8; line 2, column 21; line 2, col" in output


def test_a_long_passage_is_found_in_repetitive_text_with_mixed_endings():
    # Trying the passage at each line would take hours.
    text, passage = b"a\r\na\n" * 400_000, b"a\n" * 200_000

    edited, _ = replace(text + b"b\r\n", passage + b"b\n", passage + b"c\n", everywhere=False)

    assert edited == text + b"c\r\n"


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
@pytest.mark.parametrize("everywhere", [False, True])
def test_a_file_too_large_to_hold_is_edited_and_undone(session, root, ending, everywhere):
    body = b"".join(b"%d%b" % (number, ending) for number in range(10**6, 2 * 10**6 + 50_000))
    (root / "f").write_bytes(body)

    result = edit(session, "1500000\n1500001", "a\nb\nc", replace_all=everywhere)

    assert result.output.endswith("(+3 -2)")
    new = ending.join([b"a", b"b", b"c"])
    assert (root / "f").read_bytes() == body.replace(b"1500000%b1500001" % ending, new)
    session.undo()
    assert (root / "f").read_bytes() == body
