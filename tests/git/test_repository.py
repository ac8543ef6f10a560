"""Discovery and the index, against repositories that git made."""

import pytest
from trees import git, populate

from stella.git.repository import Repository


@pytest.mark.parametrize(
    "setup",
    [
        ["update-index", "--index-version", "2"],
        ["add", "--intent-to-add", "late"],
        ["update-index", "--index-version", "4"],
        ["update-index", "--split-index"],
    ],
)
@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
def test_every_form_of_index_is_read_as_git_reads_it(root, setup, hashes):
    names = ["a", "a.b/c", "d/" + "long" * 50, "d/é", "e/f/g"]
    populate(root, dict.fromkeys([*names, "late", "never"], ""))
    git(root, "init", "-q", f"--object-format={hashes}")
    git(root, "add", *names)
    git(root, *setup)

    tracks = Repository(str(root)).tracks

    listed = git(root, "ls-files", "-z").decode().split("\0")
    asked = [*names, "late", "never", "e/f/g2", "a."]
    assert [name for name in asked if tracks(str(root / name))] == [n for n in asked if n in listed]
    assert tracks(str(root / "e/f"))


@pytest.mark.parametrize("ignore_case", [False, True])
def test_the_index_tracks_another_case_of_a_name_if_git_ignores_case(repository, ignore_case):
    populate(repository, {"Src/Kept.log": ""})
    git(repository, "add", ".")
    git(repository, "config", "core.ignoreCase", str(ignore_case))

    tracks = Repository(str(repository)).tracks

    assert tracks(f"{repository}/Src/Kept.log")
    assert tracks(f"{repository}/SRC/kept.log") == tracks(f"{repository}/src") == ignore_case


@pytest.mark.parametrize(
    "command",
    [
        ["init", "-q", "{tree}"],
        ["init", "-q", "--separate-git-dir", "../apart", "{tree}"],
        ["worktree", "add", "-q", "{tree}"],
        ["submodule", "add", "-q", "{repository}", 'the "tree" #1'],
    ],
    ids=["plain", "separate", "worktree", "submodule"],
)
def test_gits_folders_are_found_where_git_finds_them(repository, command):
    git(repository, "commit", "-q", "--allow-empty", "-m", "first")
    tree = repository / (command[-1] if command[0] == "submodule" else "tree")
    git(repository, *(each.format(tree=tree, repository=repository) for each in command))
    populate(tree, {"deep/file": ""})
    asked = ["--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir"]

    found = Repository.around(str(tree / "deep"), skip_home=True)

    expected = git(tree, "rev-parse", *asked).decode().splitlines()
    assert [found.top, found.git_dir, found.common_dir] == expected
    assert found.verified_common_dir() == found.common_dir
    # The same pointer in another folder has nothing pointing back, where git keeps a way back.
    if command[0] != "init":
        populate(repository, {"forged/.git": f"gitdir: {found.git_dir}\n"})
        assert Repository(str(repository / "forged")).verified_common_dir() is None


def test_a_repository_in_the_home_folder_can_be_skipped(home):
    git(home, "init", "-q")
    populate(home, {"project/file": ""})

    assert Repository.around(str(home / "project"), skip_home=False).top == str(home)
    assert Repository.around(str(home / "project"), skip_home=True) is None
    assert Repository.around(str(home), skip_home=True).top == str(home)
