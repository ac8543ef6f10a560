"""`write_file` keeps the CRs that a read hid, and no change of line endings is silent."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stella.tools.builtin.text.line_endings import style_of

WINDOWS = b"a\r\nb\r\nc\r\n"
TO_LF = "; its line endings changed from CRLF to LF, which changes 2 more lines"


def write(session, content, **more):
    return session.call("write_file", {"path": "f", "content": content, **more})


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_crlf_file_that_was_read_stays_crlf(session, root, codec):
    (root / "f").write_bytes(WINDOWS.decode().encode(codec))
    assert "end in CRLF" in session.call("read_file", {"path": "f", "limit": 1}).for_model

    for letter in "XY":
        result = write(session, f"a\n{letter}\nc\n")

        assert result.output == "updated f (+1 -1)"
        assert "set newline" in result.for_model
        assert (root / "f").read_bytes() == f"a\r\n{letter}\r\nc\r\n".encode(codec)


def test_a_cr_inside_a_line_does_not_cost_the_file_its_crlfs(session, root):
    (root / "f").write_bytes(b"a\rb\r\nc\r\n")
    session.call("read_file", {"path": "f"})

    write(session, "a\rb\nX\n")

    assert (root / "f").read_bytes() == b"a\rb\r\nX\r\n"


@pytest.mark.parametrize(
    ("before", "is_read", "content", "remark"),
    [
        (WINDOWS, False, "a\nX\nc\n", TO_LF),
        (WINDOWS, False, "a\r\nX\r\nc\r\n", ""),
        (WINDOWS, True, "a\r\nX\r\nc\n", "from CRLF to mixed, which changes 1 more line"),
        (b"a\nb\nc\n", True, "a\r\nX\r\nc\r\n", "from LF to CRLF, which changes 2 more lines"),
        (b"a\r\nb\nc\n", True, "a\nX\nc\n", "from mixed to LF, which changes 1 more line"),
        (b"a\r\nb\nc\n", True, "a\nX\nc\r\n", "line endings changed, which changes 2 more lines"),
        (b"a\r\nb\nc\n", True, "a\r\nX\nc\n", ""),
        (b"a\rb\r", True, "a\nb\n", "from CR to LF"),
        (b"a", True, "a\r\n", ""),
    ],
)
def test_otherwise_endings_are_written_as_given_and_a_change_is_told(
    session, root, before, is_read, content, remark
):
    (root / "f").write_bytes(before)
    if is_read:
        session.call("read_file", {"path": "f"})

    output = write(session, content).output

    assert (root / "f").read_bytes() == content.encode()
    assert output.endswith(remark or ")")


@pytest.mark.parametrize(
    ("newline", "after"),
    [
        *((name, b"a\nb\nc") for name in ("lf", "LF", "\n")),
        *((name, b"a\r\nb\r\nc") for name in ("crlf", "\r\n", r"\r\n")),
        ("cr", b"a\rb\rc"),
    ],
)
def test_newline_sets_every_ending(session, root, newline, after):
    (root / "f").write_bytes(WINDOWS)
    session.call("read_file", {"path": "f"})

    assert write(session, "a\nb\r\nc", newline=newline).ok
    assert (root / "f").read_bytes() == after


def test_an_unknown_newline_writes_nothing(session, root):
    assert "must be lf, crlf or cr" in write(session, "a\n", newline="dos").output
    assert not (root / "f").exists()


def test_an_edit_that_changes_the_endings_says_so(session, root):
    (root / "f").write_bytes(WINDOWS)
    change = {"path": "f", "old_string": "\r", "new_string": "", "replace_all": True}

    assert session.call("edit_file", change).output.endswith(TO_LF.replace("2", "3"))


def test_a_reader_is_told_that_lines_ending_in_a_bare_cr_count_as_one(session, root):
    (root / "f").write_bytes(b"a\rb\r")

    assert "lines end in a bare CR" in session.call("read_file", {"path": "f"}).output
    assert "f is searched as one line" in session.call("search", {"pattern": "^b"}).output


@given(st.text("a\r\n", max_size=12).map(str.encode), st.integers(1, 4))
def test_the_style_does_not_depend_on_where_the_pieces_break(text, size):
    pieces = [text[start : start + size] for start in range(0, len(text), size)]

    assert style_of(pieces) == style_of([text])
