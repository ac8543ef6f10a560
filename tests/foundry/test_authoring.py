"""Authored scripts, run for real against the commands that they came from."""

import os
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from toolkit import call, turn

from stella.foundry.build.author import author, name_for
from stella.foundry.detect.gaps import gap_of
from stella.foundry.detect.shape import shape_of
from stella.store.bash_calls import BashCall
from stella.tools.custom.manifest import input_variable

REFUSED = 64
PIECES = ["'", '"', "$(touch HIT)", "`touch HIT`", ";touch HIT", "\n", "-", "-oHIT", "-delete"]
PIECES += [" ", "*", "\\", "a", "1", "e touch HIT", "|", "$HOME", "é", ".b"]
VALUES = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


def gap_for(*commands):
    shapes = [*map(shape_of, commands)]
    assert len({shape.id for shape in shapes}) == 1
    calls = [BashCall(c, True, 1.0, s.arguments) for c, s in zip(commands, shapes, strict=True)]
    return gap_of(shapes[0].id, calls, Path("/nonexistent"), 3)


def bash(root, script, **values):
    env = {**os.environ, **{input_variable(name): value for name, value in values.items()}}
    done = subprocess.run(
        ["bash", "-c", script], cwd=root, env=env, input=b"", capture_output=True, check=False
    )
    return done.returncode, done.stdout


@pytest.mark.parametrize(
    ("template", "name", "samples"),
    [
        ("sort {}", "path", ("a", "b")),
        ("find {} -type f", "directory", ("a", "b")),
        ("grep -cF {} data | tail -1", "pattern", ("a", "b")),
        ("sed -n {}p data", "line", ("1", "2")),
        ("awk 'END {{ print NR }}' {}", "path", ("a", "b")),
    ],
)
def test_a_value_is_data_or_is_refused(root, template, name, samples):
    script = author(gap_for(*map(template.format, samples)), "tool").script.decode()
    (root / "data").write_text("\n".join(PIECES))

    @settings(max_examples=30, suppress_health_check=list(HealthCheck))
    @given(VALUES | st.sampled_from(["a", "1", "a 1"]))
    def check(value):
        if value:
            (root / value).write_text("b\na\n")
        before = sorted(os.listdir(root))

        code, output = bash(root, script, **{name: value})

        assert sorted(os.listdir(root)) == before
        if not value or value.startswith("-"):
            assert code == REFUSED
        elif value.isdigit() or (name != "line" and value[0] in "a1" and value.isalnum()):
            assert code != REFUSED or not value.isascii()
        if code != REFUSED:
            assert output == bash(root, template.format(shlex.quote(value)))[1]

    check()


@pytest.mark.parametrize("value", [".a | env", "env", '.["a"]', ".a\n", "..", ""])
def test_a_jq_path_cannot_be_a_program(root, value):
    script = author(gap_for("jq .a f", "jq .b f"), "jq").script.decode()

    assert bash(root, script, field=value)[0] == REFUSED


def test_only_what_varied_is_a_parameter_and_equal_positions_share_one():
    gap = gap_for("head -n 5 a && wc -l 'a'", "head -n 5 b && wc -l b")

    assert gap.signature == "head -n 5 <path> && wc -l <path>"
    assert [each.name for each in gap.parameters] == ["path"]


def test_parameters_have_descriptive_names_and_types():
    manifest = author(gap_for("sed -n 1,5p a", "sed -n '6,9p' \"b\\\"'\""), "sed").manifest

    properties = tomllib.loads(manifest.decode())["input_schema"]["properties"]

    assert {name: (each["type"], each["examples"]) for name, each in properties.items()} == {
        "start_line": ("integer", [1, 6]),
        "end_line": ("integer", [5, 9]),
        "path": ("string", ["a", "b\"'"]),
    }


def test_a_tool_is_named_after_its_program_and_made_unique():
    assert name_for(shape_of("cd x && git -C y log"), ()) == "git_log"
    assert name_for(shape_of("sort a | uniq"), {"sort"}) == "sort_uniq"
    assert name_for(shape_of("jq . a"), {"jq", "jq_2"}) == "jq_3"
    assert name_for(shape_of("7z l a.7z"), ()) == "run_7z"


def test_a_pipeline_fails_with_any_stage_but_not_for_being_cut_off(root):
    numbers = author(gap_for("seq 5 | head -1", "seq 6 | head -1"), "seq").script.decode()
    search = author(gap_for("cat a | grep x | tail -1", "cat b | grep x | tail -1"), "cat")
    (root / "a").write_text("y\n")

    assert bash(root, numbers, number="999999") == (0, b"1\n")
    assert tomllib.loads(search.manifest.decode())["ok_exit_codes"] == [0, 1]
    assert bash(root, search.script.decode(), path="a")[0] == 1
    assert bash(root, search.script.decode(), path="missing")[0] == 2


def test_a_missing_folder_is_a_failure_and_not_an_empty_result(root):
    script = author(gap_for("cd a && grep x f", "cd b && grep x f"), "grep").script.decode()
    (root / "f").write_text("y\n")

    assert [bash(root, script, directory=folder)[0] for folder in (".", "missing")] == [1, 2]


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize("template", ["cd {} && make check", "cd {} && make check | tail -5"])
def test_a_failed_test_run_is_a_result_and_does_not_trip_the_breaker(root, template):
    for folder, recipe in (("a", "true"), ("b", "true"), ("red", "false")):
        (root / folder).mkdir()
        (root / folder / "Makefile").write_text(f"check:\n\t{recipe}\n")
    turn(root, [template.format(folder) for folder in "ababab"])

    results = [call(root, "make", {"directory": "red"}) for _ in range(4)]

    assert all(each.ok and "Error 1" in each.output for each in results)
    assert not call(root, "make", {"directory": "missing"}).ok


def test_an_exit_code_is_a_result_only_from_the_program_that_it_belongs_to(root, monkeypatch):
    (root / "cargo").write_text("#!/bin/sh\nexit 101\n")
    (root / "cargo").chmod(0o755)
    monkeypatch.setenv("PATH", f"{root}:{os.environ['PATH']}")

    def is_ok(template, **values):
        pair = author(gap_for(*map(template.format, "ab")), "tool")
        codes = tomllib.loads(pair.manifest.decode())["ok_exit_codes"]
        return bash(root, pair.script.decode(), **values)[0] in codes

    assert is_ok("cargo test {}", name="a")
    assert is_ok("cargo test {} 2>&1 | grep FAILED", name="a")
    assert not is_ok("cargo test | cat {}", path="missing")
    # 2 is a result from make, and a failure from sort.
    assert not is_ok("make --version | sort {}", path="missing")


def test_a_comparison_is_witnessed_on_files_that_differ(root):
    (root / "a").write_text("one\n")
    (root / "b").write_text("two\n")
    turn(root, ["diff a b", "diff a a"] * 3)

    result = call(root, "diff", {"path": "b"})

    assert (result.ok, result.output) == (True, "1c1\n< one\n---\n> two\n")


def test_a_difference_is_a_result_from_git_too():
    pair = author(gap_for("git diff --exit-code a", "git diff --exit-code b"), "git_diff")

    assert tomllib.loads(pair.manifest.decode())["ok_exit_codes"] == [0, 1]


def test_line_zero_is_refused_before_any_launch(root):
    (root / "a").write_text("one\ntwo\n")
    turn(root, ["sed -n 1,2p a", "sed -n 2,2p a"] * 3)

    assert "invalid input" in call(root, "sed", {"start_line": 0}).output


def test_the_scripts_own_function_does_not_hide_a_program(root, monkeypatch):
    (root / "check").write_text('#!/bin/sh\necho checked "$1"\n')
    (root / "check").chmod(0o755)
    monkeypatch.setenv("PATH", f"{root}:{os.environ['PATH']}")
    script = author(gap_for("check a.c", "check b.c"), "check").script.decode()

    assert bash(root, script, path="c.c") == (0, b"checked c.c\n")
