"""Git's config, against `git config`."""

import os
import pwd
import random
import subprocess

import pytest
from trees import git, populate

from stella.git.config import Config, config_in_force, parse, possible_config
from stella.git.repository import Repository

HEADERS = ["[core]", "[CoRe]", "[a.B]", '[a "B c"]', '[a\t"\\"\\\\\\x]"]', '[a ""]', "[a-1]"]
KEYS = ["hooksPath", "k", "K-2"]
VALUE_PIECES = [
    *["a", "B", "é", "=", "[x]", " ", " ", "\t", "\r", "\v", '""', '" a\t#; "', '"\\\n"'],
    *["\\n", "\\t", "\\b", '\\"', "\\\\", "\\\n", "\\\r\n", " # c \\", ';"'],
]
NOISE = ['"', "\\", "[", "]", "\n", "#", " ", "_", "\r", "=", "."]


def random_config(rng):
    def blank():
        return rng.choice(["", "", " ", "\t", " \t"])

    def line():
        value = "".join(rng.choices(VALUE_PIECES, k=rng.randint(0, 5)))
        key = rng.choice(KEYS) + blank() + rng.choice(["", *[f"={value}"] * 5])
        header = rng.choice(HEADERS) + blank()
        statement = rng.choice([key, key, key, header, header + key, "", f"#{key}", f"{header};x"])
        return blank() + statement + rng.choice(["\n", "\n", "\r\n"])

    text = rng.choice(["", "\ufeff"]) + "".join(line() for _ in range(rng.randint(1, 7)))
    at = rng.randrange(len(text))
    return rng.choice([text, text, text[:-1], text[:at] + rng.choice(NOISE) + text[at:]])


def listed_by_git(file):
    command = ["git", "config", "--list", "-z", "--file", file]
    done = subprocess.run(command, capture_output=True, check=False)
    rows = (row.partition("\n") for row in os.fsdecode(done.stdout).split("\0")[:-1])
    return [
        (name, value if has_value else None) for name, has_value, value in rows
    ], done.returncode


def compare_configs(folder, seed, rounds):
    """Git lists what comes before a bad line, so that much is compared for a bad file too."""
    rng, accepted = random.Random(seed), 0
    for _ in range(rounds):
        text = random_config(rng)
        (folder / "config").write_bytes(text.encode())
        expected, is_rejected = listed_by_git(folder / "config")
        found = list(parse(text))
        accepted += not is_rejected

        assert len(found) >= len(expected) if is_rejected else len(found) == len(expected), text
        for variable, (name, value) in zip(found, expected, strict=False):
            assert variable.name == name, repr(text)
            assert variable.text is None if value is None else value in variable.values(), text
    return accepted


def test_random_files_are_parsed_as_git_lists_them(repository):
    assert compare_configs(repository, seed=0, rounds=500) > 350


def assert_in_force(folder, expected):
    from_git = git(folder, "config", "--default", "unset", "core.excludesFile").decode().strip()
    repository = Repository.at(str(folder))
    config = repository.config if repository else config_in_force()

    assert (config.get("core.excludesfile") or "unset") == from_git == expected


def setting(value):
    return f"[core]\n\texcludesFile = {value}\n"


def test_each_source_overrides_those_before_it(repository, home, monkeypatch):
    assert_in_force(repository, "unset")
    for file in ("system", ".config/git/config", ".gitconfig", repository / ".git/config"):
        populate(home, {file: setting(file)})
        assert_in_force(repository, str(file))
    populate(repository, {".git/config.worktree": setting("worktree")})
    assert_in_force(repository, str(repository / ".git/config"))
    git(repository, "config", "core.repositoryFormatVersion", "1")
    git(repository, "config", "extensions.worktreeConfig", "yes")
    assert_in_force(repository, "worktree")
    variables = {"COUNT": "1", "KEY_0": "Core.ExcludesFile", "VALUE_0": 'a "b" \\ #c'}
    for name, value in variables.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    assert_in_force(repository, 'a "b" \\ #c')


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"GIT_CONFIG_GLOBAL": "{}/other"}, "other"),
        ({"XDG_CONFIG_HOME": "{}/xdg"}, "xdg/git/config"),
        ({"XDG_CONFIG_HOME": ""}, ".config/git/config"),
        ({"GIT_CONFIG_GLOBAL": os.devnull}, "system"),
        ({"GIT_CONFIG_GLOBAL": "", "GIT_CONFIG_NOSYSTEM": "0"}, "system"),
        ({"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "yes"}, "unset"),
    ],
)
def test_the_environment_chooses_the_files(root, home, monkeypatch, variables, expected):
    names = ["system", "other", "xdg/git/config", ".config/git/config"]
    populate(home, {name: setting(name) for name in names})
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(home))

    assert_in_force(root, expected)


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("gitdir:~/work/", True),
        ("gitdir:./work/", True),
        ("gitdir:app/.git", True),
        ("gitdir:w*/a?p/", True),
        ("gitdir:~/work/app", False),
        ("gitdir:~/WORK/", False),
        ("gitdir/i:~/WORK/", True),
        ("gitdir:/work/", False),
        ("onbranch:topic/", True),
        ("onbranch:topic/o*", True),
        ("onbranch:*", False),
        ("hasconfig:remote.*.url:https://example.invalid/**", True),
        ("hasconfig:remote.*.url:https://example.invalid/", False),
        ("unknown:**", False),
    ],
)
def test_an_include_is_in_force_if_its_condition_holds_and_possible_anyway(home, condition, holds):
    git(home, "init", "-q", "-b", "topic/one", "work/app")
    git(home / "work/app", "remote", "add", "origin", "https://example.invalid/a/b")
    config = f'{setting("plain")}[includeIf "{condition}"]path=extra'
    populate(home, {".gitconfig": config, "extra": setting("extra")})

    assert_in_force(home / "work/app", "extra" if holds else "plain")
    assert set(possible_config([]).values("core.excludesfile")) == {"plain", "extra"}


def test_an_include_counts_where_it_stands_and_is_relative_to_its_file(repository, home):
    populate(home, {"in/a": "[include]path=b\n", "in/b": setting("b"), "real/b": setting("wrong")})
    include = "[include]\npath = ~/in/a\n"
    (home / "in/a").rename(home / "real/a")
    (home / "in/a").symlink_to("../real/a")

    for text, expected in [
        (setting("own") + include, "b"),
        (include + setting("own"), "own"),
        (include + setting("own") + include, "b"),
        (setting("own") + '[include "x"]\npath = in/a\n', "own"),
    ]:
        populate(home, {".gitconfig": text})
        assert_in_force(repository, expected)


def test_a_path_may_start_at_a_named_users_home(repository, home):
    user = pwd.getpwuid(os.getuid())
    to_root = "../" * os.path.realpath(user.pw_dir).count("/")
    config = f"[include]path=~{user.pw_name}/{to_root}{home}/extra"
    populate(home, {".gitconfig": config, "extra": setting("extra")})

    assert_in_force(repository, "extra" if os.path.isdir(user.pw_dir) else "unset")


@pytest.mark.parametrize(
    "text", ["", "=", "= On", "=YES", "=no", "= Off", "=0", "=00", "=2", "=-1"]
)
def test_a_boolean_is_what_it_is_to_git(repository, text):
    populate(repository, {"file": f"[a]b{text}"})

    expected = git(repository, "config", "--file", "file", "--bool", "a.b") == b"true\n"

    assert Config([str(repository / "file")]).get_bool("a.b") is expected


@pytest.mark.parametrize("bad", ['x = "open', "x = \\q", "[oops", '[a "b]', "=", "1x", "\0", "x y"])
def test_a_bad_line_hides_nothing_around_it(repository, bad):
    populate(repository, {"file": f"[core]\nhooksPath = before\n{bad}\nhooksPath = after\n"})

    assert listed_by_git(repository / "file")[1] != 0
    assert list(Config([str(repository / "file")]).values("core.hookspath")) == ["after", "before"]


def test_cycles_fifos_and_devices_are_passed_over(repository):
    includes = "".join(f"path = {x}\n" for x in ("a", "./b", "../workspace/a", "pipe", "/dev/zero"))
    populate(repository, {x: f"[include]\n{includes}[core]hooksPath = {x}" for x in "ab"})
    os.mkfifo(repository / "pipe")

    assert set(possible_config([str(repository / "a")]).values("core.hookspath")) == {"a", "b"}
