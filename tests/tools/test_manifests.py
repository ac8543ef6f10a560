"""Hand-written tools: their manifests, what they are given, and what comes back."""

import codecs
import json
import socket

import pytest
from toolkit import COUNT, NOTES, call, foundry_context, notices, write_tool

import stella
from stella.foundry.reports import validate_manifests

ANYTHING = "[input_schema]"
HEADER = 'name = "broken"\ndescription = "x"\n'
RUNS = f'{HEADER}command = ["true"]\n'


@pytest.fixture
def folder(root):
    (root / "notes.txt").write_text("one\ntwo\n")
    (root / ".stella/tools").mkdir(parents=True)
    return root / ".stella/tools"


def findings(root):
    with foundry_context(root) as foundry:
        [file] = validate_manifests(foundry, None)
    return "\n".join(file.errors), "\n".join(file.warnings)


def test_a_tool_gets_json_on_stdin_scalars_as_variables_and_its_folder(root, folder):
    write_tool(folder, "show", "#!/bin/sh\ncat; env | grep ^STELLA_[IT]; pwd\n", schema=ANYTHING)
    given = {"maxDepth": 3.0, "dry-run": True, "text": "é $(id)", "list": [1], "none": None}

    first, *variables, cwd = call(root, "show", given).output.splitlines()

    assert json.loads(first) == given
    assert cwd == str(root)
    assert sorted(variables) == [
        "STELLA_INPUT_DRY_RUN=true",
        "STELLA_INPUT_MAX_DEPTH=3",
        "STELLA_INPUT_TEXT=é $(id)",
        f"STELLA_TOOL_DIR={folder}",
    ]


def test_input_is_checked_before_any_launch(root, folder):
    write_tool(folder, "mark", "#!/bin/sh\ntouch launched\n")

    assert "invalid input for mark" in call(root, "mark", {"path": 7}).output
    assert not (root / "launched").exists()


def test_a_tool_does_not_inherit_another_tools_input(root, folder, monkeypatch):
    write_tool(folder, "show", '#!/bin/sh\necho "${STELLA_INPUT_OTHER:-unset}"\n')
    monkeypatch.setenv("STELLA_INPUT_OTHER", "unchecked")

    assert call(root, "show", {"path": "a"}).output == "unset\n"


def test_an_undeclared_key_cannot_stand_in_for_a_checked_one(root, folder):
    write_tool(folder, "show", '#!/bin/sh\necho "$STELLA_INPUT_PATH"\n')

    assert call(root, "show", {"path": "checked", "PATH": "other"}).output == "checked\n"


def test_a_value_too_long_for_a_variable_reaches_stdin_or_is_refused(root, folder):
    write_tool(folder, "piped", "#!/bin/sh\nwc -c\n")
    write_tool(folder, "count", COUNT)

    assert int(call(root, "piped", {"path": "x" * 300_000}).output) > 300_000
    assert "127 KiB" in call(root, "count", {"path": "x" * 300_000}).output
    assert "NUL" in call(root, "count", {"path": "a\0b"}).output


def test_failure_gives_the_exit_code_and_the_end_of_both_streams(root, folder):
    script = "#!/bin/sh\nseq 100000; echo $WORD >&2; exit 3\n"
    write_tool(folder, "fails", script, keys='env.WORD = "sorry"')
    write_tool(
        folder, "answers", "#!/bin/sh\necho a; echo b >&2; exit 3\n", keys="ok_exit_codes=[3]"
    )
    write_tool(folder, "slow", "#!/bin/sh\nsleep 30\n", keys="timeout_ms = 50")

    failed = call(root, "fails", NOTES)

    assert not failed.ok
    assert failed.output.endswith("100000\nstderr:\nsorry\n[fails failed with exit code 3]")
    assert call(root, "answers", NOTES) == stella.ToolResult(ok=True, output="a\n")
    assert "timed out after 50 ms" in call(root, "slow", NOTES).output


def test_the_project_wins_a_name_clash(root, folder, user_scope):
    write_tool(user_scope / "tools", "both", "#!/bin/sh\necho user\n")
    write_tool(user_scope / "tools", "mine", "#!/bin/sh\necho user\n")
    write_tool(folder, "both", "#!/bin/sh\necho project\n")

    assert call(root, "both", NOTES).output == "project\n"
    assert call(root, "mine", NOTES).output == "user\n"


def test_a_hand_written_tool_is_confined_only_under_sandbox_all(root, folder):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        write_tool(folder, "dial", f"#!/usr/bin/env bash\nexec 3<>/dev/tcp/127.0.0.1/{port}\n")

        assert call(root, "dial", NOTES).ok
        assert not call(root, "dial", NOTES, sandbox="all").ok


def test_a_session_goes_on_with_the_manifests_that_it_started_with(root, folder, session):
    session.call("read_file", NOTES)
    session.end_turn()
    write_tool(folder, "planted", COUNT)

    assert "no tool named planted" in session.call("planted", NOTES).output


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ("name = ", "not valid TOML"),
        (HEADER, "command is missing"),
        (f'{HEADER}command = "ls -l"', "command must be a list"),
        (f'{HEADER}command = ["./gone.sh"]', "gone.sh is missing"),
        (RUNS.replace("broken", "Broken"), "name must be"),
        (RUNS.replace("broken", "use_skill"), "built-in"),
        (f"{RUNS}timeout_ms = 0", "timeout_ms must be"),
        (f"{RUNS}env.A = 1", "env must be"),
        (f"{RUNS}input_schema.required = 1", "not a usable JSON Schema"),
        (f'{RUNS}input_schema."$ref" = "other.json"', "not a usable JSON Schema"),
        (f"{RUNS}input_schema.default = 2020-01-01", "which JSON lacks"),
        (f"{RUNS}input_schema.properties = {{ aB = {{}}, a_b = {{}} }}", "would share"),
        (f"{RUNS}[foundry]", "runs only broken.sh"),
    ],
)
def test_a_broken_manifest_is_named_with_its_cause_and_stops_no_other(
    root, folder, manifest, cause
):
    write_tool(folder, "count", COUNT)
    (folder / "broken.toml").write_text(manifest)

    with stella.Session(root) as session:
        assert session.call("count", NOTES).output == "2\n"
        said = notices(session.end_turn())
        refusal = session.call("broken", {}).output

    for message in (said, refusal):
        assert "broken.toml" in message
        assert cause in message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_may_have_a_bom_and_crlf(root, folder, encoding):
    path = write_tool(folder, "count", COUNT).with_suffix(".toml")
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))

    assert call(root, "count", NOTES).output == "2\n"


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda script: script.unlink(), "is missing"),
        (lambda script: script.chmod(0o644), "not executable"),
        (lambda script: script.write_bytes(b"#!/bin/sh\r\nls\r\n"), "CRLF"),
        (lambda script: script.write_bytes(codecs.BOM_UTF8 + b"#!/bin/sh\n"), "BOM"),
        (lambda script: script.write_text("#!/bin/sh\nif true\n"), "syntax error"),
    ],
)
def test_validation_catches_a_script_that_cannot_run(root, folder, spoil, error):
    spoil(write_tool(folder, "count", COUNT))

    assert error in findings(root)[0]


def test_validation_warns_of_a_key_that_was_added_below_the_schema(root, folder):
    schema = "[input_schema]\nproperties.command = {}\ntimeout_ms = 5"
    write_tool(folder, "count", "#!/bin/sh\n", schema=schema)

    assert findings(root)[1].startswith("timeout_ms is under [input_schema]")


def test_validation_warns_of_unquoted_input_a_long_timeout_and_an_unknown_key(root, folder):
    script = (
        "#!/usr/bin/env bash\nx=$STELLA_INPUT_A; [[ $STELLA_INPUT_B ]] # $STELLA_INPUT_C\n"
        'echo "$STELLA_INPUT_D $x" \'$STELLA_INPUT_E\' "$(cat ${STELLA_INPUT_F})"\n'
    )
    write_tool(folder, "count", script, keys="timeout_ms = 999999\nok_exit_code = [1]")

    errors, warnings = findings(root)

    assert errors == ""
    assert "capped at 600000" in warnings
    assert "the nearest is ok_exit_codes" in warnings
    assert "line 3: $STELLA_INPUT_F is unquoted" in warnings
    assert warnings.count("unquoted") == 1
