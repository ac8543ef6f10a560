"""Which ignore files count, for `search` and the tracker alike."""

import os

import pytest
from trees import git, populate

import stella

SECRET = "TOKEN=made-up-3f9a"
NAMES = [".env", "sub/.env", "sub/A.LOG", "top", "sub/top"]


def searched(session, **arguments):
    rows = session.call("search", arguments).output.split("\n")
    return {row for row in rows if not row.startswith("[skipped")}


def watched(session, names=NAMES):
    """In a run of its own, and through a variable, since a file that a command names is watched."""
    command = f"names='{' '.join(names)}'; echo more | tee -a $names"
    assert session.call("bash", {"command": command}).ok
    return {each.path for each in session.end_turn().shell_changes}


def assert_ignored(session, tree, expected):
    listed = git(tree, "ls-files", "-oz", "--exclude-standard").decode().split("\0")
    kept = set(NAMES) - set(expected)

    assert set(listed) & set(NAMES) == kept
    assert searched(session) & set(NAMES) == kept
    assert watched(session) == kept


@pytest.fixture
def tree(repository):
    populate(repository, dict.fromkeys(NAMES, "a\n"))
    git(repository, "config", "core.ignoreCase", "false")
    return repository


@pytest.mark.parametrize("is_repository", [True, False])
@pytest.mark.parametrize("is_ignored", [True, False])
def test_a_secret_in_the_global_ignore_file_is_neither_printed_nor_saved(
    cli, root, home, is_repository, is_ignored
):
    populate(root, {".env": SECRET, "build/.env": SECRET, ".gitignore": "build\n"})
    populate(home, {".config/git/ignore": ".env\n" * is_ignored})
    if is_repository:
        git(root, "init", "-q")

    everywhere = cli("call", "search", '{"pattern": "TOKEN"}').stdout
    in_ignored_folder = cli("call", "search", '{"pattern": "TOKEN", "path": "build"}').stdout
    assert cli("exec", "--", "rm", ".env").returncode == 0
    stored = b"".join(x.read_bytes() for x in (root / ".stella").rglob("*") if x.is_file())
    cli("undo", "--yes")

    assert (SECRET in everywhere) == (SECRET in in_ignored_folder) == (not is_ignored)
    assert (root / ".env").exists() == (not is_ignored)
    assert (SECRET.encode() in stored) == (not is_ignored)


def test_each_run_follows_the_files_and_settings_as_they_are(session, tree, home, monkeypatch):
    assert_ignored(session, tree, [])
    populate(home, {".config/git/ignore": ".env\n"})
    assert_ignored(session, tree, [".env", "sub/.env"])
    populate(home, {"xdg/git/ignore": "/top\n"})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "xdg"))
    assert_ignored(session, tree, ["top"])
    populate(home, {".gitconfig": "[core]excludesFile\t= ~/mine", "mine": "*.log\ntop\n"})
    assert_ignored(session, tree, ["top", "sub/top"])
    git(tree, "config", "core.ignoreCase", "true")
    assert_ignored(session, tree, ["top", "sub/top", "sub/A.LOG"])
    populate(tree, {".git/info/exclude": "!top\n"})
    assert_ignored(session, tree, ["sub/A.LOG"])
    populate(tree, {".gitignore": "/top\n", "relative": "sub/.env"})
    git(tree, "config", "core.excludesFile", "relative")
    assert_ignored(session, tree, ["top", "sub/.env"])
    git(tree, "config", "core.excludesFile", "")
    assert_ignored(session, tree, ["top"])


def test_a_new_session_does_not_trust_what_was_stored_under_other_rules(tree):
    populate(tree, {".gitignore": "*.log\n"})
    for ignore_case in ("true", "false", "true"):
        git(tree, "config", "core.ignoreCase", ignore_case)
        with stella.Session(tree) as session:
            session.call("bash", {"command": "sleep 0.05"})
            assert_ignored(session, tree, ["sub/A.LOG"] * (ignore_case == "true"))


@pytest.mark.parametrize(
    ("link", "expected"),
    [(".git/info/exclude", ["top"]), ("../home/.config/git/ignore", ["top"]), (".gitignore", [])],
)
def test_a_link_is_followed_to_any_ignore_file_but_a_gitignore(session, tree, home, link, expected):
    populate(home, {"rules": "/top\n"})
    populate(tree, {link: ""})
    (tree / link).unlink()
    (tree / link).symlink_to(home / "rules")

    assert_ignored(session, tree, expected)


def test_a_linked_worktree_shares_the_exclude_file_and_has_its_own_config(repository, home):
    git(repository, "commit", "-q", "--allow-empty", "-m", "first")
    git(repository, "worktree", "add", "-q", tree := home / "tree")
    git(repository, "config", "extensions.worktreeConfig", "true")
    git(tree, "config", "--worktree", "core.excludesFile", "~/mine")
    populate(tree, dict.fromkeys(NAMES, "a\n"))
    populate(home, {"mine": "/.env\n", repository / ".git/info/exclude": "/top\n"})

    with stella.Session(tree) as session:
        assert_ignored(session, tree, [".env", "top"])


def test_a_nested_repository_has_its_own_rules_and_the_global_ones(session, tree, home):
    git(tree / "sub", "init", "-q")
    populate(tree, {".gitignore": "top\n", home / ".config/git/ignore": "/.env\n"})
    assert searched(session) - {".gitignore"} == watched(session) == {"sub/A.LOG", "sub/top"}

    populate(tree, {"sub/.git/info/exclude": "top\n"})
    assert searched(session) - {".gitignore"} == watched(session) == {"sub/A.LOG"}


def test_a_run_cannot_hide_its_work_by_editing_the_excludes_file(session, tree):
    git(tree, "config", "core.excludesFile", "rules")
    assert session.call("write_file", {"path": "rules", "content": "top\n"}).ok

    assert watched(session, ["top"]) == {"top"}
    assert watched(session, ["top"]) == set()


def test_an_excludes_file_that_cannot_be_read_ignores_nothing(session, tree):
    os.mkfifo(tree.parent / "pipe")
    for value in ("../pipe", "/dev/zero", "sub", "a/" * 4_000_000):
        with (tree / ".git/config").open("a") as config:
            config.write(f"[core]excludesFile = {value}\n")

        assert searched(session) == watched(session) == set(NAMES)


def test_a_file_that_git_tracks_is_watched_in_spite_of_the_global_file(session, tree, home):
    git(tree, "add", ".env")
    populate(home, {".config/git/ignore": ".env\n"})

    assert watched(session, [".env", "sub/.env"]) == {".env"}
