"""Both SDKs through the installed command, against a host on loopback."""

import json
import signal
import subprocess

import pytest
from model_server import FORMATS, KEY, Fails, ModelServer, Says

RUN = ("run", "--no-pipeline", "Write a greeting.")
EACH_SDK = pytest.mark.parametrize("wire_format", ["messages", "chat"])


def write(path):
    return "write_file", {"path": path, "content": "hello\nworld\n", "reason": "as asked"}


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def model(server, wire_format, monkeypatch):
    name, url = server.model(wire_format, monkeypatch)
    return "--model", name, "--base-url", url


@pytest.mark.parametrize("wire_format", FORMATS)
def test_a_run_gets_past_a_429_and_a_cut_stream_and_writes_its_file(cli, server, model, root):
    server.play(
        Fails(429, "slow down"),
        Says("Writing.", [write("cut.txt")], breaks="close"),
        Says("Writing.", [write("hello.txt")]),
        Says("Done."),
    )

    summary = cli.json(*model, *RUN)

    assert (summary["status"], summary["text"], summary["model"]) == (
        "completed",
        "Done.",
        model[1],
    )
    assert [path.name for path in root.glob("*.txt")] == ["hello.txt"]
    assert [(f["path"], f["lines_added"]) for f in summary["files_touched"]] == [("hello.txt", 2)]
    assert [event["type"] for event in summary["events"]].count("retry") == 2
    costs = [event["cost_usd"] for event in summary["events"] if event["type"] == "usage"]
    assert summary["cost_usd"] == pytest.approx(sum(costs), abs=1e-6)
    assert summary["cost_usd"] > 0


@EACH_SDK
def test_a_bad_key_is_one_clear_error_that_does_not_hold_the_key(cli, server, model, root):
    server.play(Fails(401, f"invalid key {KEY}"))

    done = cli("--output-format", "json", *model, *RUN)

    summary = json.loads(done.stdout)
    assert (done.returncode, summary["status"]) == (1, "error")
    assert "_API_KEY" in summary["reason"]
    assert KEY not in done.stdout + done.stderr
    stored = b"".join(path.read_bytes() for path in root.rglob("*") if path.is_file())
    assert b"HTTP 401" in stored
    assert KEY.encode() not in stored


@pytest.mark.parametrize("wire_format", ["chat"])
def test_ctrl_c_while_the_model_is_silent_ends_with_a_summary(cli, server, model, root):
    server.play(Says("", [write("hello.txt")]), Says("Now", breaks="hang"))
    command = [cli.path, "--output-format", "json", *model, *RUN]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE) as process:
        assert server.hanging.wait(60)
        process.send_signal(signal.SIGINT)
        summary = json.loads(process.communicate(timeout=20)[0])

    assert (process.returncode, summary["status"]) == (130, "aborted")
    assert [record["path"] for record in summary["files_touched"]] == ["hello.txt"]


@pytest.mark.parametrize("wire_format", ["chat"])
def test_a_spent_budget_exits_3(cli, server, model):
    server.play(Says("", [write("hello.txt")], usage=(100_000, 1_000, 0)))

    summary = cli.json(*model, "--budget", "0.10", *RUN, exit_code=3)

    assert (summary["status"], summary["cost_usd"]) == ("aborted", pytest.approx(0.26))


def test_with_no_model_and_no_key_the_ways_to_get_going_are_listed(cli):
    done = cli(*RUN)

    assert done.returncode == 2
    assert all(way in done.stderr for way in ("ANTHROPIC_API_KEY", "ollama/", "stella demo"))
