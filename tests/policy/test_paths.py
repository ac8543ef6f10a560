r"""A name with a backslash in it, and the `\xNN` and `\n` that Stella shows."""

import os

import pytest
from confinements import IS_LINUX, only_if
from trees import populate, snapshot


def write(session, path):
    assert session.call("write_file", {"path": path, "content": "new"}).ok


@pytest.mark.parametrize("name", [r"src\xdata.py", r"src\new.py", r"a\xff/b\xe9\n"])
def test_a_new_name_is_created_as_it_is_spelled(session, root, name):
    write(session, name)

    assert [path for path, (_, content) in snapshot(root).items() if content] == [name]


@only_if(IS_LINUX)
@pytest.mark.parametrize("start", ["", "./", "{}/"])
def test_a_shown_name_is_taken_back_for_each_part_that_exists(session, root, start):
    folder = os.fsdecode(b"caf\xe9/two\nlines")
    populate(root, {f"{folder}/old\udcff": "old"})
    listed = start.format(root) + session.call("search", {}).output

    write(session, listed)
    write(session, listed.replace("old", "new"))

    files = {path: content for path, (_, content) in snapshot(root).items() if content}
    assert files == {f"{folder}/old\udcff": b"new", rf"{folder}/new\xff": b"new"}


@only_if(IS_LINUX)
def test_a_name_that_exists_as_it_is_spelled_comes_first(session, root):
    populate(root, {r"a\xff": "old", "a\udcff": "old"})

    write(session, r"a\xff")

    assert [(root / name).read_text() for name in (r"a\xff", "a\udcff")] == ["new", "old"]
