"""A built tool beside the `bash` call that it replaces."""

import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from toolkit import adopt, call, enable, foundry_context, needs_seccomp, rows

import stella
from stella.foundry.registry import Registry

FIRST_RELEASE = Path(__file__).parents[1] / "store/format1/state/tools"


def build(root, template, values=("a.txt", "b.txt"), **arguments):
    with stella.Session(root) as session:
        for value in values * 3:
            session.call("bash", {"command": template.format(value), **arguments})
        session.end_turn()


def program(root, name, body):
    (root / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
    (root / name).chmod(0o755)


def seen(root, name, arguments, **flags):
    return call(root, name, arguments, **flags).as_seen_by_model().output


def set_bash_timeout(root, milliseconds):
    (root / "stella.toml").write_text(f"[run]\nbash_timeout_ms = {milliseconds}\n")


def timeout_of(root, name):
    """In seconds, of the command that the gate would launch."""
    with foundry_context(root) as foundry:
        gate = Registry(foundry).listing().tools[name].gate
        return gate.admit(foundry.states()[name]).command({}).timeout


def adopt_edit(root, name, first_line):
    path = root / f".stella/tools/{name}.toml"
    path.write_text(f"{first_line}\n{path.read_text()}")
    assert adopt(root, name).state
    enable(root, name)


@pytest.fixture(autouse=True)
def files(root):
    for name in ("a.txt", "b.txt", "stray.txt"):
        (root / name).write_text(f"in {name}\n")


def test_the_timeout_follows_the_setting_for_bash_unless_a_person_gives_one(root):
    build(root, "cat {}")
    assert timeout_of(root, "cat") == 120

    for seconds in (300, 20):
        set_bash_timeout(root, seconds * 1000)
        assert timeout_of(root, "cat") == seconds

    adopt_edit(root, "cat", "timeout_ms = 45000")
    assert timeout_of(root, "cat") == 45


def test_a_tool_keeps_the_larger_timeout_that_its_command_was_run_with(root):
    build(root, "cat {}", timeout_ms=400_000)
    build(root, "sort {}", timeout_ms=5000)

    assert (timeout_of(root, "cat"), timeout_of(root, "sort")) == (400, 120)


@pytest.mark.parametrize(("written", "seconds"), [(None, 120), (41_000, 120), (480_000, 480)])
def test_a_tool_of_the_first_release_gets_the_timeout_with_its_files_unchanged(
    root, written, seconds
):
    folder = shutil.copytree(FIRST_RELEASE, root / ".stella/tools")
    adopt_edit(root, "wc", f"timeout_ms = {written}" if written else "")
    before = (folder / "wc.toml").read_bytes()

    assert timeout_of(root, "wc") == seconds
    assert call(root, "wc", {"path": "a.txt"}).output == "1 a.txt\n"
    assert (folder / "wc.toml").read_bytes() == before


def test_a_call_that_times_out_is_sent_to_bash(root):
    program(root, "wait", 'echo started; [ -e "$1" ] || sleep 60')
    build(root, "./wait {}")
    set_bash_timeout(root, 100)

    result = call(root, "wait", {"path": "never.txt"})

    assert "timed out after 100 ms" in result.output
    assert "with bash, and a larger timeout_ms" in result.for_model


def test_the_description_has_the_whole_command_and_says_when_to_use_bash(root):
    command = f"echo {'-' * 700}\nsort -r  {{}}"
    build(root, command)

    with stella.Session(root) as session:
        [description] = [each.description for each in session.tools() if each.name == "sort"]

    assert f"`{command.format('<path>')}`" in description
    assert "For any other form of the command, use bash" in description


@pytest.mark.parametrize(
    ("template", "value"),
    [
        pytest.param("./show {}", "a.txt", id="input, folder and environment"),
        pytest.param("grep -c in {}", "empty", id="an accepted exit code"),
        pytest.param("cat a.txt {} || true", "missing", id="stderr of a success"),
        pytest.param("cat long.txt {}", "missing", id="long output of a failure"),
        pytest.param("cat {}", "empty", id="no output"),
    ],
)
def test_the_model_sees_what_bash_would_have_shown(root, monkeypatch, template, value):
    monkeypatch.setenv("COLOUR", "green")
    monkeypatch.setenv("API_TOKEN", "made-up")
    program(
        root, "show", 'cat; [ -p /dev/stdin ] && echo pipe; echo "$PWD $HOME $COLOUR $API_TOKEN"'
    )
    (root / "long.txt").write_text("".join(f"line {number}\n" for number in range(4000)))
    (root / "empty").touch()
    build(root, template)
    [(name,)] = rows(root, "SELECT tool FROM tool_states")

    shown = seen(root, name, {"path": value})

    assert shown == seen(root, "bash", {"command": template.format(value)})


def test_a_write_is_reported_and_recorded_even_if_git_ignores_the_file(root):
    subprocess.run(["git", "init", "-q", root], check=True)
    (root / ".gitignore").write_text("*.log\n")
    (root / "kept.log").write_text("old\n")
    build(root, "cat a.txt | tee {}", ("a.log", "b.log"))

    with stella.Session(root) as session:
        result = session.call("cat", {"output_path": "kept.log"})
        summary = session.end_turn()

    assert result.output == "in a.txt\n"
    assert "kept.log (+1 -1)" in result.for_model
    assert [each.path for each in summary.shell_changes] == ["kept.log"]


@pytest.mark.parametrize(
    ("name", "code", "trips"),
    [
        ("pytest", 2, False),
        ("mocha", 7, False),
        ("run_tests", 1, False),
        ("pytest", 127, True),
        ("convert", 1, True),
    ],
)
def test_a_failing_test_does_not_trip_the_breaker_but_a_broken_tool_does(root, name, code, trips):
    (root / "bin").mkdir()
    program(root, f"bin/{name}", f'echo ran; [ -e "$1" ] || exit {code}')
    (root / "stella.toml").write_text("[foundry]\nbreaker_consecutive_failures = 1\n")
    build(root, f"bin/{name} {{}}")

    with stella.Session(root) as session:
        assert f"[exit code {code}]" in session.call(name, {"path": "red.txt"}).for_model
        after = session.call(name, {"path": "a.txt"})

    assert after.ok != trips
    assert ("run the command with bash" in after.as_seen_by_model().output) == trips


@pytest.mark.parametrize("arguments", [{"path": "-n"}, {"path": "a.txt", "flags": "-n"}])
def test_input_that_is_refused_is_sent_to_bash(root, arguments):
    build(root, "cat {}")

    assert "run the command with bash" in seen(root, "cat", arguments)
    assert rows(root, "SELECT * FROM invocations") == []


@needs_seccomp
@pytest.mark.parametrize("backend", [None, "seccomp"])
def test_a_command_that_the_sandbox_hinders_is_sent_to_bash(root, tmp_path, backend):
    with socket.create_server(("127.0.0.1", 0)) as server:
        dial = f"true 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        cases = f"dial.txt) {dial};; write.txt) touch {tmp_path}/outside;; quiet.txt) exit 1;;"
        program(root, "work", f"echo working; case $1 in {cases} esac")
        build(root, "./work {}")

        with stella.Session(root, sandbox_backend=backend) as session:
            assert session.call("bash", {"command": "./work dial.txt && ./work write.txt"}).ok
            (tmp_path / "outside").unlink()
            for value in ("dial.txt", "a.txt", "write.txt", "quiet.txt"):
                shown = session.call("work", {"path": value}).as_seen_by_model().output
                assert ("run it with bash]" in shown) == (value != "a.txt"), shown


def test_where_bash_is_confined_alike_the_model_is_not_sent_to_it(root):
    program(root, "work", 'echo working; [ -e "$1" ]')
    build(root, "./work {}")

    assert seen(root, "work", {"path": "no.txt"}, sandbox="all") == "working\n[exit code 1]"


def test_the_prompt_has_the_model_use_a_built_tool_only_where_it_fits():
    prompt = (Path(stella.__file__).parent / "agent/prompts/system.md").read_text()

    assert "only when that is exactly the command you would run" in prompt
