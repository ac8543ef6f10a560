import itertools
import os
import random
import shlex
import shutil
import socket
import time
from types import SimpleNamespace

import pytest
from confinements import NATIVE, PYTHON, Sleepers
from scripts import DONE, call, judge, scripted, triage, write
from trees import git, populate, snapshot
from waiting import wait_until

import stella
from stella.policy import PathPolicy
from stella.runtime.commands import MAX_BACKGROUND
from stella.tools.builtin import bash

CONFINED = [{"sandbox": "all", "sandbox_backend": each} for each in NATIVE]
confined = pytest.mark.parametrize("flags", CONFINED, ids=NATIVE)
everywhere = pytest.mark.parametrize("flags", [{}, *CONFINED], ids=["unconfined", *NATIVE])
LONG = 60_000


@pytest.fixture(autouse=True)
def no_first_wait(monkeypatch):
    monkeypatch.setattr(bash, "_FIRST_WAIT_S", 0)


@pytest.fixture
def sleepers():
    yield (sleepers := Sleepers())
    sleepers.close()


def start(session, command, **more):
    return session.call("bash", {"command": command, "background": True, **more})


def read(session, number=1, **more):
    return session.call("bash_output", {"id": number, **more})


def after(flag):
    return f"until [ -e {flag} ]; do sleep 0.01; done"


@everywhere
def test_output_is_read_once_and_then_the_exit_code(root, flags):
    with stella.Session(root, **flags) as session:
        assert "bash_output" not in [each.name for each in session.tools()]
        seen = start(session, f"echo one; touch said; {after('go')}; echo two; exit 3").output
        assert "background command 1 is running" in seen
        while "one\n" not in seen:
            seen += read(session, wait_ms=10).output
        session.call("bash", {"command": "touch go"})
        last = read(session, wait_ms=LONG)

    assert seen.count("one\n") == 1
    assert (last.ok, last.output) == (False, "two\n[background command 1 ended with exit code 3]")


@everywhere
@pytest.mark.parametrize("form", ["{}", "{} > /dev/null 2>&1 &", "(setsid {} &)"])
def test_the_whole_tree_ends_with_the_run(root, flags, sleepers, form):
    with stella.Session(root, **flags) as session:
        start(session, form.format(sleepers.command))
        wait_until(sleepers.alive)
        assert "is running" in read(session).output
        summary = session.end_turn()

        assert not sleepers.alive()
        assert summary.status == "completed"
        assert "stopped the background command" in summary.events[-1].message
        assert "1 was stopped" in read(session).output


def test_one_can_be_stopped_or_time_out_and_the_default_timeout_spares_it(root, sleepers):
    (root / "stella.toml").write_text("[run]\nbash_timeout_ms = 1\n")
    with stella.Session(root) as session:
        start(session, sleepers.command)
        start(session, "sleep 60 &", timeout_ms=50)

        assert "2 timed out" in read(session, 2, wait_ms=LONG).output
        wait_until(sleepers.alive)
        assert "1 was stopped" in read(session, stop=True).output
        assert not sleepers.alive()
        assert "no command 3" in read(session, 3).output


def test_waiting_for_a_quiet_one_is_no_loop(root, monkeypatch):
    minutes = itertools.count(time.monotonic() + 60, 60)
    monkeypatch.setattr(bash, "time", SimpleNamespace(monotonic=minutes.__next__))
    waits = [call("bash_output", id=1)] * 6
    model = scripted(root, call("bash", command="sleep 60", background=True), *waits, DONE)

    with stella.Session(root, model) as session:
        summary = session.run("Go.", pipeline=False)

    assert summary.status == "completed"
    assert "loop_detected" not in [each.type for each in summary.events]


def test_it_needs_approval_and_only_so_many_run(root):
    asked = []
    with stella.Session(root, approve=lambda shown: asked.append(shown) or "rm" not in shown) as s:
        assert not start(s, "rm -r x").ok
        assert all(start(s, "sleep 60").ok for _ in range(MAX_BACKGROUND))
        assert "stop one first" in start(s, "sleep 60").output
        assert s.end_turn().sandbox.unconfined_launches == MAX_BACKGROUND
    assert asked[:2] == ["rm -r x", "sleep 60"]


@everywhere
def test_what_it_changes_between_calls_is_the_runs_and_file_tools_keep_theirs(root, flags):
    git(root, "init", "-q")
    populate(root, {"a": "1\n", "b": "1\n", ".gitignore": "*.log\nout/\n", "go.log": ""})
    before = snapshot(root)
    script = f"{after('new/c')}; echo 2 >> a; echo 2 >> new/c; rm b; touch done.log; sleep 60"
    with stella.Session(root, **flags) as session:
        start(session, script)
        for path in (*("out/x", ".stella/tools/proposed/x.sh") * 2, "new/c"):
            assert session.call("write_file", {"path": path, "content": "1\n"}).ok
        wait_until((root / "done.log").exists)
        session.call("bash", {"command": "echo 3 >> a"})
        summary = session.end_turn()

        changes = {x.path: (x.lines_added, x.lines_removed) for x in summary.shell_changes}
        assert changes == {"a": (2, 0), "b": (0, 1), "new/c": (1, 0), "done.log": (0, 0)}
        assert len(summary.files_touched) == 3
        assert [x.message[:7] for x in summary.events if x.type == "notice"] == ["stopped"]
        session.undo()
    assert snapshot(root) == before


def test_an_edit_after_it_has_ended_is_not_the_runs(session, root):
    start(session, "echo 1 > theirs")
    assert "exit code 0" in read(session, wait_ms=LONG).output
    (root / "mine").write_text("1\n")
    session.call("bash", {"command": "true"})

    assert [each.path for each in session.end_turn().shell_changes] == ["theirs"]


def test_its_changes_are_still_recorded_after_the_store_was_removed(session, root):
    populate(root, {"a": "1\n", "b": "1\n"})
    before = snapshot(root)
    start(session, f"{after('go')}; rm a")
    for name in ("c", "go"):
        shutil.rmtree(root / ".stella")
        session.call("bash", {"command": f"echo 2 >> b; touch {name}"})
    read(session, wait_ms=LONG)
    session.call("bash", {"command": "echo 2 >> b"})

    changes = {x.path: (x.lines_added, x.lines_removed) for x in session.end_turn().shell_changes}
    assert changes == {"a": (0, 1), "b": (3, 0), "c": (0, 0), "go": (0, 0)}
    session.undo()
    assert snapshot(root) == before


def test_a_call_halfway_through_the_removal_of_the_store_loses_no_content(session, root):
    (root / "a").write_text(old := random.Random(1).randbytes(1 << 16).hex())
    start(session, "sleep 60")
    packs = list(session._runtime.open_ledger().store.pack_folder.iterdir())
    for pack in packs:
        pack.unlink()
    session.call("bash", {"command": "true"})
    session.call("bash", {"command": "rm -r .stella a"})
    session.undo()

    assert packs
    assert (root / "a").read_text() == old


def test_a_write_is_refused_if_a_change_slips_in_after_the_last_scan(session, root, monkeypatch):
    populate(root, {"a": "old\n"})
    start(session, "sleep 60")
    resolve = PathPolicy.resolve_for_writing

    def change_and_resolve(*arguments, **options):
        monkeypatch.undo()
        (root / "a").write_text("slipped in\n")
        return resolve(*arguments, **options)

    monkeypatch.setattr(PathPolicy, "resolve_for_writing", change_and_resolve)
    results = [session.call("delete_file", {"path": "a"}) for _ in range(2)]
    session.undo()

    assert [each.ok for each in results] == [False, True]
    assert (root / "a").read_text() == "old\n"


def test_undo_is_exact_however_it_races_with_file_tools(session, root):
    names, rng = [f"f{n}" for n in range(4)], random.Random(1)
    populate(root, dict.fromkeys(names, "old\n"))
    before = snapshot(root)
    start(session, "while :; do for f in f?; do echo x >> $f; done; echo x > g; rm g; done")
    for step in range(40):
        tool = rng.choice(["write_file", "write_file", "delete_file"])
        content = {"content": f"{step}\n"} if tool == "write_file" else {}
        session.call(tool, {"path": rng.choice(names), **content})
    session.end_turn()
    session.undo(force=False, skip_conflicts=False)

    assert snapshot(root) == before


def test_the_model_is_told_of_a_violation_that_another_call_found(root):
    with stella.Session(root, only_write=["a"]) as session:
        start(session, "touch b; sleep 60")
        wait_until((root / "b").exists)
        session.call("search", {})

        assert "created b, outside a, which makes this run fail" in read(session).output


@confined
def test_the_run_owns_the_denials_and_violations_of_one_that_it_stops(root, flags):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{root.parent}/host.sock")
        listener.listen()
        code = f"import socket; socket.socket(socket.AF_UNIX).connect({path!r})"
        script = f"{shlex.join([*PYTHON, '-c', code])} && touch reached; touch tried; sleep 60"
        for options in ({}, {**flags, "fail_on_denial": True, "only_write": ["reached"]}):
            for name in ("reached", "tried"):
                (root / name).unlink(missing_ok=True)
            with stella.Session(root, **options) as session:
                start(session, script)
                wait_until((root / "tried").exists)
                summary = session.end_turn()
            assert (root / "reached").exists() == (not options)

    assert [each.address for each in summary.sandbox.denials] == [path]
    assert {each.rule for each in summary.violations} == {"denial", "only-write"}
    assert summary.status == "error"


@pytest.mark.parametrize("flags", [x for x in CONFINED if "seccomp" in x.values()])
def test_a_later_command_does_not_take_its_change_to_the_policy_for_the_users(root, flags):
    (policy := root / "policy.toml").write_text("[sandbox]\n")
    with stella.Session(root, policy=str(policy), **flags) as session:
        start(session, "echo 'allow_hosts = [\"example.com\"]' >> policy.toml; sleep 60")
        wait_until(lambda: "example" in policy.read_text())
        session.call("bash", {"command": "true"})
        summary = session.end_turn()

    assert policy.read_text() == "[sandbox]\n"
    assert summary.status == "error"


@confined
def test_the_model_is_told_what_the_sandbox_does_to_a_server(root, flags):
    code = "import socket; socket.create_connection(('127.0.0.1', int(open('port').read())))"
    serve = (
        "import os, socket, time; s = socket.create_server(('127.0.0.1', 0));"
        "open('p', 'w').write(str(s.getsockname()[1])); os.rename('p', 'port'); time.sleep(60)"
    )
    for options in ({}, flags):
        with stella.Session(root, **options) as session:
            started = start(session, shlex.join([*PYTHON, "-c", serve]))
            wait_until((root / "port").exists)
            client = session.call("bash", {"command": shlex.join([*PYTHON, "-c", code])})
            plain = session.call("bash", {"command": "sleep 60 > /dev/null 2>&1 &"})
            waited = session.call("bash", {"command": "sleep 0.01 & wait"})
        (root / "port").unlink()

        assert client.ok == ("cannot connect" not in started.output) == (not options)
        assert ("sandbox ended" in (plain.for_model or "")) == bool(options)
        assert (plain.output, waited.for_model) == ("[no output]", None)


def test_a_failed_candidates_command_is_stopped_before_its_undo(root):
    loop = call("bash", command="while :; do echo x >> log; sleep 0.01; done", background=True)
    first = [loop, call("bash", command=after("log")), {"text": "Done."}, judge(False)]
    again = [{"text": "Done."}, judge(False)]
    second = [write("b", "b\n"), {"text": "Done."}, judge(True)]
    model = scripted(root, triage("single_task"), *first, *again * 2, *second)

    with stella.Session(root, model) as session:
        session.run("Go.", candidates=2)

    assert not (root / "log").exists()


def test_it_is_stopped_before_the_work_is_verified(root, sleepers):
    steps = call("bash", command=f"echo $$ > pid; exec {sleepers.command}", background=True)
    ready = call("bash", command="until [ -s pid ]; do sleep 0.01; done; kill -0 $(cat pid)")
    model = scripted(root, triage("single_task"), steps, ready, DONE)

    with stella.Session(root, model) as session:
        summary = session.run("Go.", test_command="[ -s pid ] && ! kill -0 $(cat pid)")

    ends = [each.ok for each in summary.events if each.type == "tool_result"]
    assert (summary.status, ends) == ("completed", [False, True, True, True])


def test_an_interrupted_wait_gives_what_was_printed_before_it(root):
    def cancel_the_wait(event):
        events.append(event)
        if event.type == "tool_start" and event.name == "bash_output":
            session.cancel()

    events = []
    with stella.Session(root, on_event=cancel_the_wait) as session:
        start(session, f"{after('go')}; echo early; sleep 60")
        (root / "go").touch()
        (command,) = session._runtime.current.background._commands
        wait_until(lambda: command.output.size)
        with pytest.raises(KeyboardInterrupt):
            read(session, wait_ms=LONG)

        assert events[-1].output == "early\n[stopped before it finished]"


def test_a_killed_session_leaves_its_commands_changes_to_the_next(root):
    (root / "a").write_text("1\n")
    before = snapshot(root)
    if not (child := os.fork()):
        try:
            start(session := stella.Session(root), f"{after('b')}; echo 2 >> a; touch c")
            session.call("write_file", {"path": "b", "content": "1\n"})
            wait_until((root / "c").exists)
        finally:
            os._exit(0)
    os.waitpid(child, 0)

    with stella.Session(root) as session:
        assert (root / "a").read_text() == "1\n2\n"
        session.undo()
    assert snapshot(root) == before
