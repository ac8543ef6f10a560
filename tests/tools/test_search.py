import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from trees import git, populate

import stella
from stella.tools.builtin import matching


def find(session, **arguments):
    return [row for row in find_with_notes(session, **arguments) if not row.startswith("[skipped")]


def find_with_notes(session, **arguments):
    result = session.call("search", arguments)
    assert result.ok, result.output
    return result.output.split("\n")


def test_matches_are_listed_by_path_and_line_and_leave_no_record(session, root):
    populate(root, {"b.py": "x\r\nneedle\r\n", "a/c.py": "\n\n  needle needle", "bin": b"\0needle"})

    assert find(session, pattern="needle$") == ["b.py:2:needle", "a/c.py:3:  needle needle"]
    assert find(session, pattern=r"\s+needle", path="a") == ["a/c.py:3:  needle needle"]
    assert find(session, pattern="^$") == ["a/c.py:1:", "a/c.py:2:"]
    assert find(session, pattern="absent") == ["no matches"]
    assert session.files_touched == []


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        (r"\s+$", [4]),
        (r"^[^#]", [1, 3, 4]),
        (r"foo\s", [4]),
        (r"foo[^;]*bar", [4]),
        (r"[^\n]*\s$", [4]),
        (r"\\n|\s$", [4]),
        (r"^\s*$", [2]),
        (r"foo\n\nbar", [1]),
    ],
)
def test_a_match_stays_within_its_line_unless_the_pattern_spells_a_newline(
    session, root, pattern, numbers
):
    populate(root, {"f": "foo\n\nbar\r\nfoo bar \n#\n"})

    assert [int(row.split(":")[1]) for row in find(session, pattern=pattern)] == numbers


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"glob": "*.py"}, ["a.py", "src/b.py"]),
        ({"glob": "*.{ts,py}", "path": "src"}, ["src/b.py", "src/lib/c.ts"]),
        ({"glob": "{src,tests}/**/*.{ts,py}"}, ["src/b.py", "src/lib/c.ts"]),
        ({"glob": "lib/*.ts", "path": "src"}, ["src/lib/c.ts"]),
        ({"glob": "src/**/*.ts"}, ["src/lib/c.ts"]),
        ({"glob": "!*.py"}, ["src/lib/c.ts"]),
    ],
)
def test_a_glob_narrows_the_files(session, root, arguments, expected):
    populate(root, dict.fromkeys(["a.py", "src/b.py", "src/lib/c.ts"], ""))

    assert find(session, **arguments) == expected


@pytest.mark.parametrize(
    "rules",
    [
        "*.log\n!keep.log\n",
        "\ufeffbuild/\r\n/top.txt\r\n",
        "*\n!*/\n!*.txt\n",
        "build/*\n!build/keep.log\n",
        "*.log\n!sub\n",
        "build\n!build/keep.log\n",
        "sub/**\n!sub/build/\n",
        "**/build/*.o\n# note\n[\ntop.txt \n",
    ],
)
def test_ignore_files_hide_what_git_hides(session, root, rules):
    git(root, "init")
    names = ["a.log", "keep.log", "top.txt", "build/x.o", "build/keep.log", "secret", "local"]
    populate(root, dict.fromkeys([*names, *(f"sub/{name}" for name in names), "other/build"], ""))
    populate(root, {".gitignore": rules, "sub/.gitignore": "/local\n"})
    populate(root, {".git/info/exclude": "secret\n"})
    session.call("search", {})

    listed = git(root, "ls-files", "--others", "--exclude-standard").decode().split()

    assert sorted(find(session)) == sorted(listed)


def test_a_workspace_inside_a_repository_inherits_its_rules(root):
    populate(root, {".git/HEAD": "", ".gitignore": "*.log\n", "app/a.log": "", "app/b.py": ""})

    with stella.Session(root / "app") as session:
        assert find(session) == ["b.py"]


@pytest.mark.parametrize("in_git", [False, True])
def test_a_folder_is_searched_under_the_rules_that_apply_to_it_in_the_whole(session, root, in_git):
    names = ["src/a.log", "src/b.py", "src/gen/c.py", "src/lib/d.log", "src/lib/e.tmp"]
    populate(root, dict.fromkeys(names, ""))
    populate(root, {".gitignore": "*.log\ngen/\n", "src/lib/.git/info/exclude": "*.tmp\n"})
    populate(root, {".git/HEAD": ""} if in_git else {})

    assert find(session, glob="src/") == find(session, path="src") == ["src/b.py", "src/lib/d.log"]
    assert find(session, path="src/lib") == ["src/lib/d.log"]
    assert find(session, path="src/gen") == ["src/gen/c.py"]


def test_an_ignored_file_is_searched_when_it_is_named(session, root):
    populate(root, {".ignore": "*.log\n", "a.log": "needle\n"})

    assert find(session, pattern="needle") == ["no matches"]
    assert find(session, pattern="needle", path="a.log") == ["a.log:1:needle"]


def test_what_was_skipped_is_named_and_can_then_be_searched(session, root):
    populate(root, {".gitignore": "data/\n", "data/x.csv": "needle\n", "a.bin": b"\0\nneedle"})
    ignored = "[skipped 1 ignored path: data/; give one as path to search it]"
    binary = "[skipped 1 binary file: a.bin; give one as path to search it]"

    assert find_with_notes(session, pattern="needle") == ["no matches", ignored, binary]
    assert find_with_notes(session) == [".gitignore", "a.bin", ignored]
    assert find_with_notes(session, pattern="needle", path="data/") == ["data/x.csv:1:needle"]
    assert find_with_notes(session, pattern="needle", path="a.bin") == ["a.bin:2:needle"]


def test_the_note_is_one_short_line_that_leaves_caches_for_last(session, root):
    names = ["__pycache__/a", "a/b/c.log", "two\nlines.log", "x" * 200 + ".log", "z/d.log"]
    populate(root, {".gitignore": "*.log\n__pycache__\n", **dict.fromkeys(names, "")})

    assert find_with_notes(session) == [
        ".gitignore",
        rf"[skipped 5 ignored paths, such as two\nlines.log, {'x' * 57}..., z/d.log; "
        "give one as path to search it]",
    ]


@pytest.mark.parametrize("rules", ["", ".stella/\n.git\n"])
def test_git_stella_and_what_the_glob_leaves_out_get_no_note(session, root, rules):
    git(root, "init")
    populate(root, {".gitignore": f"*.log\n{rules}", "a.log": "x", "b.bin": b"\0x", "c.py": "x"})

    assert find_with_notes(session, pattern="x", glob="*.py") == ["c.py:1:x"]


def test_links_and_fifos_are_not_entered(session, root, tmp_path):
    populate(tmp_path, {"outside/a": "needle\n"})
    (root / "folder").symlink_to(tmp_path / "outside")
    (root / "file").symlink_to(tmp_path / "outside/a")
    os.mkfifo(root / "pipe")

    assert find(session, pattern="needle") == ["no matches"]


def test_line_numbers_hold_across_a_large_file(session, root):
    populate(root, {"big": "".join(f"row {number}\n" for number in range(1, 400_001))})

    assert find(session, pattern="^row [1-4]00000$") == [
        f"big:{number}:row {number}" for number in range(100_000, 400_001, 100_000)
    ]
    assert find(session, pattern="row")[-1].startswith("[there are more")


def test_a_match_in_a_very_long_line_shows_its_surroundings(session, root):
    populate(root, {"min.js": "x" * 3_000_000 + "needle" + "y" * 3_000_000})

    [row] = find(session, pattern="needle")

    assert row.startswith("min.js:1:[from column 2999901] xxx")
    assert "xneedley" in row
    assert len(row) < 400


@pytest.mark.parametrize("pattern", ["(", "(?a)(?u)x", "x{1," + "9" * 5000 + "}"], ids=len)
def test_a_pattern_that_does_not_compile_is_a_refusal(session, pattern):
    assert "not a valid regular expression" in session.call("search", {"pattern": pattern}).output


def test_a_pattern_that_backtracks_for_ever_is_stopped(session, root, monkeypatch):
    monkeypatch.setattr(matching, "_TIMEOUT_S", 0.05)
    populate(root, {"f": "a" * 200 + "!"})

    assert "backtracks" in session.call("search", {"pattern": r"^(a|aa)+\1$"}).output


def test_a_name_with_a_newline_can_be_read_as_it_is_listed(session, root):
    populate(root, {"two\nlines": "found\n"})

    listed = session.call("search", {}).output

    assert "found" in session.call("read_file", {"path": listed}).output


def for_model(session, **arguments):
    return session.call("search", arguments).as_seen_by_model().output.split("\n")


def test_a_model_sees_sizes_in_a_listing_but_not_through_a_link(session, root):
    populate(root, {"a": "x", "b": "x" * 1536})
    (root / "link").symlink_to("b")

    assert for_model(session, reason="look around") == ["a\t1 byte", "b\t1.5 KiB", "link"]
    assert find(session) == ["a", "b", "link"]
    assert find(session, count=True) == ["3 files, 1.5 KiB"]


def test_a_model_sees_each_match_in_a_long_line_with_its_column(session, root):
    populate(root, {"f": "\n" + "é" * 1000 + "id=1" + "." * 1000 + "id=2,id=3\nid=4\n"})

    assert for_model(session, pattern=r"id=\d") == [
        f"f:2:[column 1001] {'é' * 80}id=1{'.' * 80}",
        f"f:2:[columns 2005, 2010] {'.' * 80}id=2,id=3",
        "f:3:id=4",
    ]
    assert len(find(session, pattern=r"id=\d")) == 2


def test_one_long_line_does_not_crowd_out_other_files(session, root):
    populate(root, {"a": ("needle" + "." * 500) * 30, "b": "needle"})

    *windows, more, other = for_model(session, pattern="needle")

    assert (len(windows), other) == (20, "b:1:needle")
    assert "more matches in this line" in more
    assert len(for_model(session, pattern="needle", path="a")) == 30


def test_a_model_is_told_when_the_rows_were_cut(session, root):
    populate(root, {"f": ("needle" + "." * 500 + "\n") * 300})

    assert for_model(session, pattern="needle")[-1].startswith("[there are more")


def test_columns_and_counts_hold_in_a_line_searched_in_parts(session, root, monkeypatch):
    monkeypatch.setattr(matching, "_LONGEST_LINE_BYTES", 1000)
    populate(root, {"f": "before\n" + ("." * 1_499_994 + "needle") * 3 + "\nafter\n"})

    rows = for_model(session, pattern="needle", context=1)

    columns = [f"f:2:[column {1_500_000 * n - 5}" for n in (1, 2, 3)]
    assert [row.partition("]")[0] for row in rows] == ["f-1-before", *columns, "f-3-after"]
    assert find(session, pattern="needle", count=True) == ["f:3 matches in 1 line"]


def test_a_first_match_is_shown_though_the_rest_of_its_line_backtracks(session, root, monkeypatch):
    monkeypatch.setattr(matching, "_TIMEOUT_S", 0.05)
    populate(root, {"f": "needle" + "a" * 400 + "!"})

    first, note = for_model(session, pattern=r"needle|(a|aa)+\1$")

    assert first.startswith("f:1:[column 1] needle")
    assert "was not searched" in note


def in_pieces(text, size):
    return (text[start : start + size].encode() for start in range(0, len(text), size))


@given(st.lists(st.sampled_from(["", "a", "b", "hit"]), min_size=1), *[st.integers(1, 9)] * 2)
def test_context_is_as_in_grep_wherever_the_pieces_break(lines, around, size):
    hits = [number for number, line in enumerate(lines, 1) if line == "hit"]
    expected, last = [], 0
    for number, line in enumerate(lines, 1):
        if any(abs(number - hit) <= around for hit in hits):
            expected += ["--"] * (0 < last < number - 1)
            expected.append(f"f:{number}:hit" if line == "hit" else f"f-{number}-{line}")
            last = number

    pieces = in_pieces("\n".join(lines) + "\n", size)
    rows = matching.Matcher("hit", lambda: None).rows("f", pieces, around, 1)

    assert [row.text for row in rows] == expected


@pytest.mark.parametrize("pattern", ["a", "a*", r"a\s*", "[^b]+", "^", "$", "|a"])
@given(text=st.text("ab \n", min_size=1, max_size=40), size=st.integers(1, 40))
@settings(max_examples=40)
def test_counts_are_those_of_each_line_searched_alone(pattern, text, size):
    found = [len(re.findall(pattern, line)) for line in text.removesuffix("\n").split("\n")]

    rows = matching.Matcher(pattern, lambda: None).counts("f", in_pieces(text, size))

    counts = [int(number) for row in rows for number in re.findall(r"\d+", row.text)]
    assert counts == ([sum(found), sum(map(bool, found))] if any(found) else [])
