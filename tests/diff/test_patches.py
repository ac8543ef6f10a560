"""Patches are in the unified format, and `git apply` and `patch` apply them byte for byte."""

import random
import shutil
import subprocess

import pytest

from stella.diff import _core, diff_files, git_header, hunks, unified_diff

APPLIERS = {
    "git": ["git", "-c", "core.autocrlf=false", "apply", "--whitespace=nowarn"],
    "patch": ["patch", "--binary", "--batch", "--fuzz=0", "-p1"],
}
AWKWARD_NAMES = ["two words", "tab\there", 'quo"te', "naïve", "end ", " start", "é and "]


def numbered(*numbers):
    return b"".join(b"%d\n" % number for number in numbers)


@pytest.fixture(params=APPLIERS)
def apply(request, tmp_path):
    """Give files their old bytes, apply one patch for all of them, and check the new bytes."""
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")

    def run(files):
        patch = b""
        for name, (old, new) in files.items():
            (tmp_path / name).write_bytes(old)
            patch += unified_diff(old, new, old_name=f"a/{name}", new_name=f"b/{name}")
        subprocess.run(APPLIERS[request.param], input=patch, cwd=tmp_path, check=True)
        for name, (_, new) in files.items():
            assert (tmp_path / name).read_bytes() == new

    return run


def test_patches_of_awkward_texts_apply(apply):
    rng = random.Random(1)
    pieces = [b"a", b"\xff", b"--- ", b"@@ ", b"\\", b"\r", b"\r\n", *[b"\n"] * 4]
    files = {}
    for number in range(300):
        old = rng.choices(pieces, k=rng.choice([0, 3, 120]))
        new = old.copy()
        for _ in range(3):
            at = rng.randrange(len(new) + 1)
            new[at : at + rng.randrange(3)] = rng.choices(pieces, k=rng.randrange(3))
        files[str(number)] = b"".join(old), b"".join(new)
    apply(files)


def test_patches_for_awkward_names_apply(apply):
    apply(dict.fromkeys(AWKWARD_NAMES, (b"a\n", b"b\n")))


@pytest.mark.parametrize("applier", APPLIERS)
def test_an_awkward_name_is_found_from_the_git_line_alone(applier, tmp_path):
    if not shutil.which(applier):
        pytest.skip(f"{applier} is not installed")
    patch = b""
    for name in AWKWARD_NAMES:
        (tmp_path / name).write_bytes(b"a\n")
        patch += git_header(f"a/{name}", f"b/{name}", 0o100644, 0o100755)
    subprocess.run(APPLIERS[applier], input=patch, cwd=tmp_path, check=True)
    assert all((tmp_path / name).stat().st_mode & 0o100 for name in AWKWARD_NAMES)


def test_a_patch_has_three_lines_of_context():
    old = numbered(*range(1, 10))
    assert unified_diff(old, old.replace(b"5", b"five")) == (
        b"--- old\n+++ new\n@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+five\n 6\n 7\n 8\n"
    )


@pytest.mark.parametrize(("between", "count"), [(6, 1), (7, 2)])
def test_changes_share_a_hunk_only_if_their_context_touches(between, count):
    kept = range(between)
    assert hunks(numbered(100, *kept, 101), numbered(*kept)).count(b"@@ -") == count


def test_a_changed_ending_is_in_the_patch():
    assert hunks(b"a\n", b"a\r\n") == b"@@ -1 +1 @@\n-a\n+a\r\n"
    assert hunks(b"a\n", b"a") == b"@@ -1 +1 @@\n-a\n+a\n\\ No newline at end of file\n"
    assert hunks(b"", b"a\n") == b"@@ -0,0 +1 @@\n+a\n"


@pytest.mark.parametrize("search", _core.SEARCHES)
def test_an_added_block_is_not_split_by_a_line_that_it_happens_to_share(search):
    old = b"first\nkept\n}\nalso kept\nlast\n"
    new = b"FIRST\nkept\nif {\n}\nelse {\n}\nalso kept\nLAST\n"
    _, patch, _ = _core.forced(old, new, kernel="portable", search=search, patch=True)
    assert b"+if {\n+}\n+else {\n }\n" in patch


def test_binary_content_gets_a_note_unless_it_is_equal():
    assert unified_diff(b"a\n", b"\0") == b"Binary files old and new differ\n"
    assert unified_diff(b"\0a", b"\0b") == b"Binary files old and new differ\n"
    assert unified_diff(b"\0a", b"\0a") == unified_diff(b"a", b"a") == unified_diff(b"", b"") == b""
    assert hunks(b"\0\n", b"") == b"@@ -1 +0,0 @@\n-\0\n"


def test_mapped_files_give_the_same_patch_as_their_bytes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = numbered(*range(200_000))
    new = old.replace(b"777\n", b"")
    (tmp_path / "old").write_bytes(old)
    (tmp_path / "new").write_bytes(new)
    assert diff_files("old", "new") == unified_diff(old, new) != b""
