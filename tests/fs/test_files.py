import os
import stat

import pytest

from stella.fs.files import AtomicReplace, Metadata, StatKey, open_beneath, read_regular
from stella.fs.paths import find_upward

SECOND = 10**9


def test_a_read_is_bounded_and_never_blocks_on_a_fifo(root):
    (root / "long").write_bytes(b"x" * 100)
    os.mkfifo(root / "fifo")

    assert read_regular(root / "long", 10) == b"x" * 11
    with pytest.raises(OSError, match="not a regular file"):
        read_regular(root / "fifo", 10)


@pytest.mark.parametrize("path", ["folder-link/file", "file-link", "../workspace/folder/file"])
def test_no_link_is_followed_beneath_a_root(root, path):
    (root / "folder").mkdir()
    (root / "folder/file").write_text("text")
    (root / "folder-link").symlink_to("folder")
    (root / "file-link").symlink_to("folder/file")
    assert (root / path).read_text() == "text"

    with pytest.raises(OSError, match=r"Not a directory|symbolic links|not a path inside"):
        open_beneath(root, path)


@pytest.mark.parametrize("commits", [True, False])
def test_a_replacement_is_whole_or_absent_and_leaves_no_temp_file(root, commits):
    (root / "f").write_text("old")
    (root / "f").chmod(0o640)

    with AtomicReplace(root / "f", root / "temp") as replace:
        replace.write([b"ne", b"w"], like=Metadata((root / "f").stat()))
        assert (root / "f").read_text() == "old"
        if commits:
            replace.commit()

    assert (os.listdir(root), (root / "f").read_text()) == (["f"], "new" if commits else "old")
    assert stat.S_IMODE((root / "f").stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("ctime_ns", "age_ns", "is_racy"),
    [
        (5 * SECOND + 1, SECOND // 100, True),
        (5 * SECOND + 1, SECOND // 10, False),
        (5 * SECOND, 2 * SECOND, True),
        (5 * SECOND, 3 * SECOND, False),
    ],
)
def test_a_key_is_racy_for_one_tick_of_its_file_systems_clock(ctime_ns, age_ns, is_racy):
    assert StatKey(0, 0, 0, ctime_ns, 0).is_racy(ctime_ns + age_ns) == is_racy


def test_a_search_upward_can_pass_over_the_home_folder(root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    (root / "marker").touch()
    home, below = str(root), str(root / "a/b")

    assert find_upward(below, "marker", skip_home=False) == home
    assert find_upward(below, "marker", skip_home=True) is None
    assert find_upward(home, "marker", skip_home=True) == home
