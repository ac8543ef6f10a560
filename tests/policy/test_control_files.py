"""Under `--sandbox all`, the file tools and a confined `bash` are held to one list of files."""

import json
import os
import shlex

import pytest
from confinements import CURRENT, only_if, promising
from trees import git, populate

import stella
from stella.git.config import MAX_CONFIG_BYTES, MAX_CONFIG_VALUES
from stella.policy import PathPolicy

PROTECTING = promising("control-files", CURRENT)
confined = only_if(bool(PROTECTING))
HUSKY = "[core]\n\thooksPath = .husky\n"
# What is added to `.git/config`, other files, links, and a path that they make a control file.
CASES = {
    "hook": (HUSKY, {}, {}, ".husky/pre-commit"),
    "tab": ("[core]\nhooksPath\t= .husky\n", {}, {}, ".husky/pre-commit"),
    "spelling": ('[CORE] HOOKSPATH = ".hu"\\\r\nsky ; x\n', {}, {}, ".husky/pre-commit"),
    "overridden": (f"{HUSKY}hooksPath = /dev/null\n", {}, {}, ".husky/pre-commit"),
    "after a long file": ("# padding\n" * 200_000 + HUSKY, {}, {}, ".husky/pre-commit"),
    "after a bad line": (f'[a]\nb = "\n{HUSKY}', {}, {}, ".husky/pre-commit"),
    "include": ("[include]path = ../team\n", {}, {}, "team"),
    "unmet include": ('[includeIf "onbranch:no"]path = ../team\n', {}, {}, "team"),
    "include of an include": ("[include]path = ../a\n", {"a": "[include]path = b"}, {}, "b"),
    "hooks of an include": ("[include]path = ../a\n", {"a": HUSKY}, {}, ".husky/pre-commit"),
    "global": ("", {"../home/.gitconfig": HUSKY}, {}, ".husky/pre-commit"),
    "system": ("", {"../home/system": HUSKY}, {}, ".husky/pre-commit"),
    "linked hook": ("", {}, {".git/hooks/pre-commit": "../../ci/check"}, "ci/check"),
    "linked folder": (HUSKY, {}, {".husky": "ci"}, "ci/pre-commit"),
    "linked include": ("[include]path = ../a\n", {}, {"a": "b", "b": "ci/team"}, "ci/team"),
    "linked global": ("", {}, {"../home/.gitconfig": "../workspace/dot"}, "dot"),
    "linked mcp.toml": ("", {}, {".stella/mcp.toml": "../servers"}, "servers"),
    "linked manifest": ("", {}, {".stella/tools/a.toml": "../../a.toml"}, "a.toml"),
    "proposed": ("[core]hooksPath=.stella/tools/proposed\n", {}, {}, ".stella/tools/proposed/x"),
}


@pytest.fixture(autouse=True)
def repository(user_scope, root, monkeypatch):
    (home := root.parent / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(home / "system"))
    git(root, "init", "-q")


@pytest.fixture
def session(root):
    backend = PROTECTING[0].backend if PROTECTING else None
    with stella.Session(root, sandbox="all", sandbox_backend=backend) as opened:
        yield opened


def set_up(root, config, files=None, links=None):
    with (root / ".git/config").open("a") as file:
        file.write(config)
    populate(root, files or {})
    for name, target in (links or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(target)


def changes(path):
    return [
        ("bash", {"command": f"echo '# b' >> {shlex.quote(path)}"}),
        ("edit_file", {"path": path, "old_string": "# a", "new_string": "# c"}),
        ("write_file", {"path": path, "content": "# d\n"}),
        ("delete_file", {"path": path}),
    ]


def write(session, path):
    return session.call("write_file", {"path": path, "content": "# a\n"})


@pytest.mark.parametrize("case", CASES)
def test_a_list_that_is_kept_follows_each_change(root, case):
    config, files, links, _ = CASES[case]
    steps = [(config,), *(("", {name: text}) for name, text in files.items())]
    steps += [("", {}, {name: target}) for name, target in links.items()]
    steps += [("", {f".git/{name}/HEAD": ""}) for name in ("worktrees/a", "modules/a/b")]
    kept = PathPolicy(root)
    first = kept.control_paths()
    assert kept.control_paths() is first

    for step in steps:
        set_up(root, *step)
        assert kept.control_paths() == PathPolicy(root).control_paths(), step
    assert kept.control_paths() != first


@confined
@pytest.mark.parametrize("case", CASES)
def test_no_tool_changes_a_control_file(session, root, case):
    config, files, links, path = CASES[case]
    set_up(root, config, {**files, path: "# a\n", "ordinary": "# a\n"}, links)

    results = [session.call(*call) for call in changes(path)]

    assert not any(each.ok for each in results)
    assert all("belongs to" in each.output for each in results[1:])
    assert (root / path).read_text() == "# a\n"
    assert all(session.call(*call).ok for call in changes("ordinary"))


@pytest.mark.parametrize("case", CASES)
def test_a_control_file_cannot_be_created_in_any_case_of_its_name(session, root, case):
    config, files, links, path = CASES[case]
    set_up(root, config, files, links)

    assert "belongs to" in write(session, path).output
    assert "belongs to" in write(session, path.upper()).output
    assert not (root / path).exists()


@pytest.mark.parametrize("case", CASES)
def test_where_bash_is_not_confined_the_file_tools_refuse_only_the_fixed_paths(root, case):
    config, files, links, path = CASES[case]
    set_up(root, config, files, links)

    with stella.Session(root) as session:
        assert write(session, path).ok
        assert "belongs to git" in write(session, ".git/hooks/new").output


@confined
def test_the_installed_command_holds_both_to_the_list(cli, root):
    set_up(root, HUSKY, {".husky/pre-commit": "# a\n"})
    flags = ["--sandbox", "all", "--sandbox-backend", PROTECTING[0].backend]

    for name, arguments in changes(".husky/pre-commit"):
        assert cli(*flags, "call", name, json.dumps(arguments)).returncode == 1
    assert (root / ".husky/pre-commit").read_text() == "# a\n"
    for name, arguments in changes(".husky/pre-commit"):
        assert cli("call", name, json.dumps(arguments)).returncode == 0


@confined
def test_a_hook_folder_that_is_set_during_a_session_is_protected(session, root):
    assert write(session, ".husky/pre-commit").ok
    assert session.call(*changes(".husky/pre-commit")[0]).ok

    git(root, "config", "core.hooksPath", ".husky")

    assert not any(session.call(*call).ok for call in changes(".husky/pre-commit"))


@confined
def test_a_link_on_the_way_to_a_control_file_cannot_be_replaced(session, root):
    set_up(root, "[core]hooksPath = way/hooks\n", {"ci/hooks/pre-commit": ""}, {"way": "ci"})

    assert not session.call("bash", {"command": "rm way"}).ok
    assert "belongs to git" in session.call("delete_file", {"path": "way"}).output
    assert session.call("bash", {"command": "touch way/other"}).ok
    assert write(session, "way/another").ok


@confined
@pytest.mark.parametrize("value", [".", "..", "/dev/null", "", "loop", "~nobody-at-all/x"])
def test_an_odd_hook_folder_or_include_leaves_the_workspace_writable(session, root, value):
    set_up(root, f"[core]hooksPath={value}\n[include]path=../{value}\n", {}, {"loop": "loop"})

    assert write(session, "ordinary").ok
    assert all(session.call(*call).ok for call in changes("ordinary"))
    assert not session.call(*changes(".git/hooks/pre-commit")[0]).ok


def test_a_name_is_protected_in_either_unicode_form(session, root):
    set_up(root, "[core]hooksPath = caf\u00e9\n")

    assert "belongs to git" in write(session, "cafe\u0301/pre-commit").output


def test_a_tool_may_be_proposed_but_a_settings_file_may_not_pose_as_one(session, root):
    set_up(root, HUSKY, {}, {"stella.toml": ".stella/tools/proposed/settings"})

    assert write(session, ".stella/tools/proposed/x.sh").ok
    assert "belongs to Stella" in write(session, ".stella/tools/proposed/settings").output


@confined
@pytest.mark.parametrize("excess", ["bytes", "includes"])
def test_a_config_past_the_limits_stops_every_change(session, root, excess):
    set_up(root, "[include]\n" + "path = a\n" * (MAX_CONFIG_VALUES + 1) * (excess == "includes"))
    if excess == "bytes":
        os.truncate(root / ".git/config", 100 * MAX_CONFIG_BYTES)

    for call in changes("ordinary"):
        assert "past the limit of 16 MiB" in session.call(*call).output
    assert not (root / "ordinary").exists()
