import tracemalloc
from itertools import chain, repeat
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stella.core.errors import ToolError
from stella.core.limits import MAX_OUTPUT_BYTES
from stella.tools.builtin.read import excerpt


def read(session, **arguments):
    session.call("search", {})  # Opens the store, so that the peak below is the read's own.
    tracemalloc.start()
    try:
        result = session.call("read_file", {"path": "f", **arguments})
        return SimpleNamespace(**vars(result), peak=tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


def test_a_range_is_numbered_and_says_how_to_go_on(session, root):
    (root / "f").write_text("a\nb\nc\nd\n")

    assert read(session, offset=2, limit=2).output == (
        "2\tb\n3\tc\n[more lines follow; go on with offset=4]"
    )
    assert read(session, offset=3, limit=2).output == "3\tc\n4\td"
    assert read(session, offset=5).output == "offset 5 is past the end: the file has 4 lines"


@given(st.text("ab\r\n", min_size=1, max_size=30), st.integers(1, 5), st.integers(1, 12))
def test_lines_do_not_depend_on_where_the_pieces_break(text, size, offset):
    data = text.encode()
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")

    if offset > len(lines):
        with pytest.raises(ToolError, match=f"has {len(lines)} line"):
            excerpt(pieces, offset, 99)
    else:
        numbered = [f"{number}\t{line}" for number, line in enumerate(lines, 1)]
        assert excerpt(pieces, offset, 99) == "\n".join(numbered[offset - 1 :])


def test_going_on_as_told_shows_every_line_once(session, root):
    lines = [f"{number} {'é' * 100}" for number in range(1000)]
    (root / "f").write_text("\n".join(lines))

    seen, offset = [], 1
    while offset:
        output = read(session, offset=offset).output
        assert len(output.encode()) <= MAX_OUTPUT_BYTES
        rows = output.split("\n")
        offset = rows[-1].startswith("[") and int(rows.pop().split("=")[1].rstrip("]"))
        seen += [row.split("\t")[1] for row in rows]

    assert seen == lines


def test_a_file_past_the_limit_is_read_in_bounded_memory_but_not_edited(session, root):
    with (root / "f").open("wb") as file:
        file.write(b"line\n" * 5000)
        file.truncate(65 << 30)

    result = read(session)
    refusal = session.call("edit_file", {"path": "f", "old_string": "a", "new_string": "b"})

    assert result.output.endswith("2000\tline\n[more lines follow; go on with offset=2001]")
    assert result.peak < 8 << 20
    assert "past the limit of 64 GiB" in refusal.output


def test_a_twenty_megabyte_line_is_cut_in_bounded_memory(session, root):
    (root / "f").write_text("x" * 20_000_000 + "\nafter\n")

    result = read(session)

    assert "this line has 20,000,000 bytes" in result.output
    assert "cut -b 4001-8000" in result.output
    assert result.output.endswith("\n2\tafter")
    assert len(result.output) < 5000
    assert result.peak < 8 << 20


def test_a_huge_line_is_not_read_to_its_end():
    def pieces():
        yield from chain([b"first\n"], repeat(b"x" * (1 << 20), 100))
        pytest.fail("it was read to its end")

    assert excerpt(pieces(), 1, 1) == "1\tfirst\n[more lines follow; go on with offset=2]"
    *_, cut, last = excerpt(pieces(), 1, 9).split("\n")
    assert "this line has over 64 MiB" in cut
    assert last == "[more lines may follow; go on with offset=3]"


def test_an_empty_file_and_a_binary_one_say_what_they_are(session, root):
    (root / "f").write_bytes(b"")
    assert read(session).output == "[the file is empty]"

    (root / "f").write_bytes(bytes(range(256)) * 1000)
    output = read(session).output
    assert output.startswith("[this is a binary file")
    assert len(output) < 3000
    assert "\0" not in output


def test_a_long_line_is_cut_between_characters(session, root):
    (root / "f").write_text("x" + "é" * 3000)

    output = session.call("read_file", {"path": "f"}).output

    assert output.startswith("1\tx" + "é" * 1999 + " [cut")
    assert "cut -b 4000-" in output


def test_only_a_model_is_told_the_size(session, root):
    (root / "f").write_text("a\nb\n")

    result = read(session)

    assert (result.output, result.for_model) == ("1\ta\n2\tb", "1\ta\n2\tb\n[file size: 4 bytes]")


@pytest.mark.parametrize(("width", "shown"), [(9, 50), (999, 6)])
def test_a_model_gets_little_of_a_large_file_unless_it_asks(session, root, width, shown):
    (root / "f").write_text(("x" * width + "\n") * (300_000 // (width + 1)))

    result, asked = read(session, offset=11), read(session, offset=11, limit=60)

    assert result.for_model.split("\n") == [
        *result.output.split("\n")[:shown],
        f"[more lines follow; go on with offset={11 + shown}]",
        "[file size: 293.0 KiB; search it, or set limit to read more at once]",
    ]
    assert result.output.count("\n") > 60
    assert asked.for_model == f"{asked.output}\n[file size: 293.0 KiB]"
