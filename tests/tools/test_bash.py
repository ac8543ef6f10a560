import pytest

import stella
from stella.core.events import FileChange, UncountedChange
from stella.core.limits import MAX_OUTPUT_BYTES
from stella.tools.builtin.changes import change_notes


def test_each_call_starts_at_the_root_with_no_input(session, root):
    session.call("bash", {"command": "cd /"})

    assert session.call("bash", {"command": "pwd; cat"}).output == f"{root}\n"


def test_a_failure_has_both_streams_in_order_and_the_exit_code(session):
    result = session.call("bash", {"command": "echo one; echo two >&2; printf three; exit 3"})

    assert (result.ok, result.output) == (False, "one\ntwo\nthree\n[exit code 3]")


def test_a_flood_keeps_its_head_and_tail(session):
    output = session.call("bash", {"command": "seq 1000000"}).output

    assert output.startswith("1\n2\n")
    assert output.endswith("\n1000000\n")
    assert len(output) <= MAX_OUTPUT_BYTES


def test_output_that_is_not_utf8_stays_within_the_limit(session):
    command = r"head -c 200000 /dev/zero | LC_ALL=C tr '\0' '\377'; exit 1"

    output = session.call("bash", {"command": command}).output

    assert len(output.encode()) <= MAX_OUTPUT_BYTES
    assert output.endswith("[exit code 1]")


@pytest.mark.parametrize(
    ("printed", "seen"),
    [
        (r"\033[1;38;5;196mFAIL\033[0m a\033[K\033(B", "FAIL a"),
        (r"\033]0;title\007\033]8;;file:///a\033\\\\a.py\033]8;;\033\\\\", "a.py"),
        (r"\033[?25l 1\r 50\r100\033[?25h\r\nok", "[redrawn 2 times] 100\nok"),
        (r"N\bNAME _\bx", "NAME x"),
        (r"cut\033\nshort", "cut\nshort"),
    ],
)
def test_only_a_script_gets_the_escape_codes(session, printed, seen):
    result = session.call("bash", {"command": f'printf "{printed}"'})

    assert result.for_model == seen != result.output


def test_line_endings_and_brackets_are_no_escape_codes(session):
    assert session.call("bash", {"command": r"printf 'a[0m\r\nb\rc\n'"}).for_model is None


@pytest.mark.parametrize("letter", ["é", "表", "😀"])
@pytest.mark.parametrize("shift", range(4))
def test_a_cut_falls_between_characters(session, root, letter, shift):
    data = ("x" * shift + letter * 50_000 + "x" * shift).encode()
    (root / "long").write_bytes(data)

    output = session.call("bash", {"command": "cat long"}).output

    head, marker, tail = output.split("\n")
    assert set(head + tail) <= {"x", letter}
    assert marker == f"[{len(data) - len((head + tail).encode()):,} bytes dropped]"


def test_the_default_timeout_comes_from_the_settings(root):
    (root / "stella.toml").write_text("[run]\nbash_timeout_ms = 100\n")

    with stella.Session(root) as session:
        result = session.call("bash", {"command": "sleep 60"})
        longer = session.call("bash", {"command": "sleep 0.2", "timeout_ms": 60_000})

    assert not result.ok
    assert "timed out after 100 ms" in result.output
    assert longer.ok


def test_the_summary_counts_the_commands_that_ran_unconfined(root):
    for scope, expected in (("foundry", 2), ("all", 0)):
        with stella.Session(root, sandbox=scope) as session:
            assert session.call("bash", {"command": "true"}).ok
            assert session.call("bash", {"command": "true"}).ok
            report = session.end_turn().sandbox

        assert (report.scope, report.unconfined_launches) == (scope, expected)
        assert "network" in report.guarantees


def test_only_a_model_is_told_what_each_command_changed(root):
    (root / "a").write_text("1\n")
    (root / "b").write_text("1\n")
    command = "echo 2 >> a; rm b; mkdir __pycache__; touch c __pycache__/{x,y}; echo hi; exit 3"
    events = []

    with stella.Session(root, on_event=events.append) as session:
        result = session.call("bash", {"command": command})
        unchanged = session.call("bash", {"command": "true"})

    assert result == stella.ToolResult(False, "hi\n[exit code 3]")
    assert next(each for each in events if each.type == "tool_result").output == result.output
    assert result.for_model.removeprefix(result.output).split("\n") == [
        "",
        "[updated a (+1 -0)]",
        "[deleted b (+0 -1)]",
        "[created c (+0 -0)]",
        "[changed 2 files in cache folders]",
    ]
    assert unchanged.for_model is None


def test_a_bulk_change_is_folded_and_does_not_hide_a_small_one():
    changes = [FileChange(f"out/gen/{n % 7}/{n}", "C", "", 2, 0) for n in range(2000)]
    changes += [UncountedChange(path, "C", "", 0, 0) for path in ("out/gen/big", "two\nlines")]
    changes.append(FileChange("src/a.py", "U", "", 1, 1))

    assert change_notes(changes) == [
        "updated src/a.py (+1 -1)",
        "created 2,001 files in out/gen/, such as out/gen/0/0 (+4000 -0, and 1 file not counted)",
        r"created two\nlines (lines not counted)",
    ]


def test_changes_in_many_folders_take_a_few_short_lines():
    notes = change_notes([FileChange(f"{n}/{'x' * 999}", "C", "", 1, 0) for n in range(2000)])

    assert notes[8:] == ["and changed 1,992 more files, 2,000 in all"]
    assert max(map(len, notes)) < 150
