import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from confinements import NATIVE, only_if
from trees import populate

import stella

CHECKOUT = Path(__file__).parents[2]


def test_a_call_is_a_run_of_its_own(cli, root):
    arguments = json.dumps({"path": "a", "content": "é\n"})

    first = cli.json("call", "write_file", "-", input="\ufeff" + arguments)
    second = cli.json("call", "read_file", '{"path": "missing"}', exit_code=1)

    assert (first["ok"], first["run_id"], first["shell_changes"]) == (True, 1, [])
    assert (root / "a").read_text() == "é\n"
    assert (second["ok"], second["run_id"], second["files_touched"]) == (False, 2, [])
    assert [run["status"] for run in cli.json("runs")["runs"]] == ["error", "completed"]


@pytest.mark.parametrize("text", ["{", "", "[]", '{"a": NaN}', "[" * 100_000, "{'a': 1}"], ids=len)
def test_input_that_is_not_a_json_object_is_wrong_usage(cli, text):
    document = cli.json("call", "read_file", text, exit_code=2)

    assert (document["ok"], document["run_id"], document["files_touched"]) == (False, None, [])
    assert "the input" in document["output"]


def test_looking_at_a_workspace_with_no_runs_creates_nothing(cli, root):
    assert cli.json("runs") == {"runs": []}
    assert "no runs yet" in cli.json("files", exit_code=1)["reason"]
    assert list(root.iterdir()) == []

    cli("call", "search")
    assert "no run 99999999999999999999" in cli("files", "9" * 20).stderr


@pytest.mark.parametrize(
    ("new", "code", "numstat"),
    [("a\nb\n", 0, "0\t0"), ("a\r\nb", 1, "0\t0"), ("a\nc\nd\n", 1, "2\t1")],
)
def test_diff_exits_by_the_bytes_and_counts_by_the_lines(cli, root, new, code, numstat):
    populate(root, {"old": "a\nb\n", "new": new})

    counted, patched = cli("diff", "old", "new", "--numstat"), cli("diff", "old", "new", text=False)

    assert (counted.returncode, counted.stdout) == (code, f"{numstat}\tnew\n")
    assert (patched.returncode, patched.stdout) == (
        code,
        stella.unified_diff(b"a\nb\n", new.encode()),
    )
    assert cli("diff", "--numstat", "-", "new", input="a\nb\n").stdout == counted.stdout
    assert cli.json("diff", "old", "new", exit_code=code)["same"] == (code == 0)


@pytest.mark.parametrize("name", ["missing", "."])
def test_diff_exits_2_on_trouble(cli, root, name):
    populate(root, {"old": "a\n"})

    document = cli.json("diff", "old", name, exit_code=2)

    assert f"cannot read {name}:" in document["reason"]
    assert (document["same"], document["patch"]) == (None, None)


def test_a_patch_reaches_a_pipe_untouched_and_a_terminal_as_text(cli, root):
    populate(root, {"old": "", "new": "\x1b]0;title\x07\n"})
    ours, theirs = pty.openpty()
    environment = {**os.environ, "NO_COLOR": "1"}
    subprocess.run([cli.path, "diff", "old", "new"], cwd=root, stdout=theirs, env=environment)
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)

    assert rb"+\x1b]0;title\x07" in shown
    assert b"\x1b" not in shown
    assert "+\x1b]0;title\x07\n" in cli("diff", "old", "new").stdout


def test_a_call_shows_a_terminal_no_escape_codes(cli, root):
    ours, theirs = pty.openpty()
    arguments = json.dumps({"command": r"printf '\033[31mred\033[0m'"})
    subprocess.run([cli.path, "call", "bash", arguments], cwd=root, stdout=theirs)
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)

    assert shown == b"red\r\n"


def test_a_run_finishes_and_is_saved_when_nobody_reads_its_output(cli, script, root):
    model = script(("write_file", {"path": "a", "content": "a\n"}), "Done.")
    reader, writer = os.pipe()
    os.close(reader)
    command = [
        cli.path,
        "--output-format=stream-json",
        "--model",
        model,
        "run",
        "--no-pipeline",
        "x",
    ]
    done = subprocess.run(command, cwd=root, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)

    assert (done.returncode, done.stderr) == (141, b"")
    assert cli.json("runs")["runs"][0]["status"] == "completed"


def test_global_flags_work_before_and_after_the_command_and_as_variables(cli, root, tmp_path):
    cli("call", "search")
    variables = {**os.environ, "STELLA_WORKSPACE": str(root), "STELLA_OUTPUT_FORMAT": "json"}

    outputs = {
        cli("--workspace", root, "--output-format", "json", "runs", cwd=tmp_path).stdout,
        cli("runs", "--workspace", root, "--output-format=json", cwd=tmp_path).stdout,
        cli("runs", cwd=tmp_path, env=variables).stdout,
    }

    assert len(outputs) == 1
    assert len(json.loads(outputs.pop())["runs"]) == 1


@pytest.mark.parametrize("flag", ["--only-write", "--require", "--workspace"])
def test_an_empty_flag_is_refused_and_not_taken_as_no_limit(cli, root, flag):
    document = cli.json("call", "write_file", '{"path": "a", "content": ""}', flag, "", exit_code=2)

    assert f"'{flag}': it is empty" in document["reason"]
    assert list(root.iterdir()) == []


def test_trust_shows_what_is_asked_and_lasts_until_a_change(cli, root):
    populate(root, {"stella.toml": "[sandbox]\npass_env = ['MY_TOKEN']\n"})

    def token(*flags):
        command = json.dumps({"command": "echo ${MY_TOKEN:-withheld}"})
        done = cli("call", "bash", command, *flags, env={**os.environ, "MY_TOKEN": "passed"})
        return done.stdout.strip(), "not trusted" in done.stderr

    assert token() == ("withheld", True)
    assert token("--trust-project") == ("passed", False)
    assert '[sandbox] pass_env = ["MY_TOKEN"]  (needs trust)' in cli("trust").stdout
    assert token() == ("passed", False)
    populate(root, {"stella.toml": "[sandbox]\npass_env = ['MY_TOKEN', 'MORE']\n"})
    assert token() == ("withheld", True)


def test_a_bad_setting_stops_a_call_before_it_starts(cli, root):
    populate(root, {"stella.toml": "[run]\nmax_steps = -1\n"})

    document = cli.json("call", "write_file", '{"path": "a", "content": ""}', exit_code=2)

    assert "stella.toml: [run] max_steps must be" in document["output"]
    assert not (root / "a").exists()


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["diff", "--review", "/dev/null", "/dev/null"], ["exec", "--", "true"]],
)
def test_the_quick_commands_load_no_heavy_library(cli, arguments):
    done = cli(*arguments, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})

    loaded = {line.split("|")[-1].strip().partition(".")[0] for line in done.stderr.splitlines()}
    heavy = {"anthropic", "openai", "mcp", "genai_prices", "textual", "rich", "jsonschema_rs"}
    assert done.returncode == 0
    assert "click" in loaded
    assert not loaded & heavy


def test_every_public_name_loads():
    program = "import stella; [getattr(stella, name) for name in stella.__all__]"

    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_the_readme_shows_what_the_demo_prints_whatever_the_users_settings(cli, root, tmp_path):
    def steady(text):
        """Without what differs between runs and machines: times, ports, errors and the backend."""
        text = re.sub(r"\d+ ms|(?<=[ :])\d{5}\b|\((namespaces|seccomp|seatbelt)\)", "N", text)
        return re.sub(r"(?m)^    (denied|failed): .*\n", "", text)

    populate(tmp_path, {"mine/stella.toml": "[run]\nbash_timeout_ms = 1\n"})
    mine = {"STELLA_HOME": str(tmp_path / "mine"), "STELLA_FOUNDRY_AUTONOMY": "off"}
    mine |= {"STELLA_POLICY": str(tmp_path / "mine/stella.toml"), "STELLA_ALLOW_HOST": "a.test"}

    done = cli("demo", env={**os.environ, **mine})

    assert done.returncode == 0
    readme = (CHECKOUT / "README.md").read_text()
    assert steady(done.stdout) in steady(readme)
    assert set(re.findall("failed: .*", done.stdout)) <= set(re.findall("failed: .*", readme))
    assert list(root.iterdir()) == []


@only_if(NATIVE)
@pytest.mark.parametrize("backend", NATIVE)
def test_the_demo_shows_the_loopback_the_allowlist_and_a_named_lookup(cli, backend):
    served, listed, named = cli.json("demo", "--sandbox-backend", backend)["findings"][-3:]

    assert "its own server" in served
    assert "--allow-host localhost:" in listed
    assert "updates.example.com was refused" in named


def test_the_demo_fails_where_the_network_is_not_denied(cli):
    done = cli("demo", "--sandbox-backend", "none")

    assert done.returncode == 1
    assert re.search("the demo failed: .*network", done.stderr)


@pytest.mark.parametrize("words", [["trust"], ["mcp", "add", "s", "cat"], ["mcp", "list"]])
def test_a_failure_keeps_the_keys_of_the_document(cli, words):
    failed = cli.json(*words, "--workspace", "missing", exit_code=2)

    assert failed.keys() == {*cli.json(*words), "status", "reason"}


def test_a_call_that_cannot_start_has_an_empty_account_of_the_sandbox(cli):
    failed, done = cli.json("call", exit_code=2), cli.json("call", "search")

    assert failed["sandbox"].keys() == done["sandbox"].keys()


def test_json_with_no_command_is_still_json(cli):
    assert "Missing command" in cli.json(exit_code=2)["reason"]


@pytest.mark.parametrize(
    ("words", "key"),
    [
        ("--output-format json --workspace exec runs --bogus", "runs"),
        ("--workspace exec --bogus runs --output-format=json", "runs"),
        ("--output-format json --model run files --bogus", "files_touched"),
        ("--output-format json mcp --workspace serve list --bogus", "servers"),
        ("--output-format json mcp add exec --bogus", "scope"),
    ],
)
def test_a_value_that_is_also_a_commands_name_does_not_cost_an_error_its_json(cli, words, key):
    done = cli(*words.split())

    document = json.loads(done.stdout)
    assert (done.returncode, document["status"], key in document) == (2, "error", True)


@pytest.mark.parametrize("words", ["--workspace runs exec --bogus", "--bogus mcp serve"])
def test_a_command_that_owns_stdout_prints_no_json_for_a_usage_error(cli, words):
    done = cli("--output-format", "json", *words.split())

    assert (done.returncode, done.stdout) == (2, "")
