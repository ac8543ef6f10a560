"""Ignore patterns, against `git check-ignore`."""

import os
import random
import re
import subprocess

import pytest
from trees import git

from stella.git.ignore import IGNORE_FILE, IgnoreRules, compile_glob
from stella.policy.globs import Globs

CLASSES = "alnum alpha blank cntrl digit graph lower print punct space upper xdigit".split()  # noqa: SIM905
LETTERS = [*"aaabbAB1_ .-]!^[\\*#\t\r", "é", "É"]
PIECES = [
    *LETTERS,
    *["/", "/", "/", "*", "*", "**", "**/", "/**", "/**/", "***", "?", "\\ ", "\\/", "\\A", "\\\\"],
]
MEMBERS = [*"abAB1_/]![^-\\: ", "a-c", "A-Z", "Z-a", "b-a", "é", "\\]", "[:", ":]", "[:nope:]"]


def ignored_by_git(repository, paths):
    done = subprocess.run(
        ["git", "check-ignore", "-z", "--stdin", "--no-index"],
        input=b"\0".join(os.fsencode(f"./{path}") for path in paths),
        cwd=repository,
        capture_output=True,
        check=False,
    )
    assert done.returncode in (0, 1), done.stderr
    return {os.fsdecode(each[2:]) for each in done.stdout.split(b"\0") if each}


def ignored_by_stella(repository, paths):
    rules = IgnoreRules((IGNORE_FILE,)).above(repository).inside(str(repository))

    def is_ignored(names):
        return any(
            rules.ignores("/".join([str(repository), *names[:end]]), is_folder=end < len(names))
            for end in range(1, len(names) + 1)
        )

    return {path for path in paths if is_ignored(path.split("/"))}


def assert_agrees(repository, text, paths):
    (repository / IGNORE_FILE).write_bytes(os.fsencode(text))
    expected = ignored_by_git(repository, paths)
    assert ignored_by_stella(repository, paths) == expected, repr(text)
    return expected


def random_pattern(rng):
    def piece():
        if rng.random() > 0.2:
            return rng.choice(PIECES)
        members = rng.choices([*MEMBERS, f"[:{rng.choice(CLASSES)}:]"], k=rng.randint(1, 3))
        return "[" + rng.choice(["", "", "!", "^"]) + "".join(members) + "]"

    pattern = "".join(piece() for _ in range(rng.choice([1, 2, 2, 3, 3, 4, 5, 7])))
    # Versions of git differ on `**/` straight after a literal start.
    return (
        random_pattern(rng) if re.match(r"[^*?[\\]*[^*?[\\/]\*\*+(\\?/|\s*$)", pattern) else pattern
    )


def random_paths(rng, text):
    """Some are made from the patterns themselves, so that long patterns match too."""

    def name():
        return "".join(rng.choices(LETTERS, k=rng.choice([1, 1, 2, 3])))

    def instance(wildcard):
        several = ["", f"{name()}/{name()}"] if "*" in wildcard[0] else []
        return rng.choice([rng.choice(LETTERS), name(), "/", wildcard[0][-1], *several])

    paths = ["/".join(name() for _ in range(rng.randint(1, 3))) for _ in range(60)]
    for line in rng.choices(text.split("\n"), k=140):
        path = re.sub(r"\[.+?]|\*+|\?|\\.", instance, line.lstrip("!")).strip("/")
        paths.append(rng.choice([path, path, path.swapcase(), f"a/{path}", f"{path}/b"]))
    return [path for path in paths if {"", ".", ".."}.isdisjoint(path.split("/"))]


def compare_patterns(repository, seed, rounds):
    rng, ignored, asked = random.Random(seed), 0, 0
    for _ in range(rounds):
        lines = [rng.choice(["", "", "", "!"]) + random_pattern(rng) for _ in range(4)]
        text = "\n".join(lines[: rng.choice([1, 1, 2, 4])]) + rng.choice(["", "\n", "\r\n"])
        paths = random_paths(rng, text)
        ignored, asked = ignored + len(assert_agrees(repository, text, paths)), asked + len(paths)
    return ignored, asked


@pytest.mark.parametrize("ignore_case", ["false", "true"])
def test_random_ignore_files_ignore_what_git_ignores(repository, ignore_case):
    git(repository, "config", "core.ignoreCase", ignore_case)

    ignored, asked = compare_patterns(repository, seed=ignore_case, rounds=200)

    assert asked / 20 < ignored < asked / 2


@pytest.mark.parametrize(
    ("pattern", "ignored", "kept"),
    [
        ("/log[!0-9]txt", "log.txt", "log/txt"),
        ("a[[:punct:]]", "a_", "ab"),
        ("a/**/b", "a/b", "ab"),
        ("a/**", "a/b/c", "a"),
        ("??", "é", "éé"),
        ("a\\  ", "a ", "a"),
        ("a\\\\ ", "a\\", "a\\ "),
        ("[b-a]", "b", "a"),
        ("[\n[[:nope:]]\nb\\\nc", "c", "["),
        ("a\0b", "a", "ab"),
        ("a*b", "a\nb", "a/b"),
    ],
)
def test_a_pattern_means_what_it_means_to_git(repository, pattern, ignored, kept):
    assert assert_agrees(repository, pattern, [ignored, kept]) == {ignored}


@pytest.mark.parametrize("name", CLASSES)
def test_each_class_holds_the_bytes_that_it_holds_for_git(repository, name):
    paths = [f"a{chr(code)}" for code in range(1, 128) if chr(code) != "/"]

    assert assert_agrees(repository, f"a[[:{name}:]]\nb[[:{name}:]]?", [*paths, "bé"])


@pytest.mark.parametrize(
    ("pattern", "start"),
    [
        ("*a" * 40 + "*b", "a" * 250),
        ("**/a/" * 40 + "b", "a/" * 500),
        ("**/*a*a*/" * 30 + "b", "aaaaaaaa/" * 200),
    ],
    ids=["stars", "double stars", "both"],
)
def test_a_pattern_with_many_stars_does_not_backtrack_for_ever(repository, pattern, start):
    (repository / IGNORE_FILE).write_text(pattern)

    assert ignored_by_stella(repository, [f"{start}b", f"{start}c"]) == {f"{start}b"}
    assert compile_glob(pattern)(f"{start}b")
    assert not compile_glob(pattern)(f"{start}c")


def test_a_flags_pattern_matches_what_git_would_ignore_and_no_folder_on_the_way_is_skipped(
    repository,
):
    rng, matched = random.Random(0), 0
    for _ in range(150):
        pattern = random_pattern(rng)
        if pattern[0] in "!." or pattern[-1] == "\r" or not compile_glob(pattern):
            continue
        globs, paths = Globs([pattern], repository), random_paths(rng, pattern)
        expected = assert_agrees(repository, pattern, paths)
        matched += len(expected)

        assert set(filter(globs.match, paths)) == expected, repr(pattern)
        folders = {path[:at] for path in expected for at, each in enumerate(path) if each == "/"}
        assert all(map(globs.may_match_below, folders)), repr(pattern)
    assert matched > 1000
