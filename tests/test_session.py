"""`Session`'s public members, as a program or a front end uses them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from model_server import Says
from scripts import DONE, call, judge, scripted, triage, write
from toolkit import COUNT, rows, write_tool
from trees import populate, snapshot
from waiting import wait_until

import stella
from stella.runtime import CommandRunner


def statuses(root):
    return [status for (status,) in rows(root, "SELECT status FROM runs ORDER BY id")]


def test_another_thread_can_cancel_a_turn_and_the_next_one_runs(root, server):
    server.play(Says("Now", breaks="hang"), Says("Done."))
    session = stella.Session(root, "local/m", base_url=f"{server.url}/v1")
    with session, ThreadPoolExecutor(1) as worker:
        turn = worker.submit(session.run, "Go.", pipeline=False)
        assert server.hanging.wait(30)

        session.cancel()

        assert turn.exception(30).summary.status == "aborted"
        assert worker.submit(session.run, "Again.", pipeline=False).result(30).text == "Done."


def test_a_cancelled_call_keeps_its_changes_and_aborts_its_run(root, session):
    threading.Thread(target=lambda: (wait_until((root / "a").exists), session.cancel())).start()

    with pytest.raises(KeyboardInterrupt):
        session.call("bash", {"command": "touch a; sleep 600"})

    summary = session.end_turn()
    assert (summary.status, summary.reason) == ("aborted", "cancelled")
    assert [each.path for each in summary.shell_changes] == ["a"]


def test_a_cancellation_with_nothing_in_progress_stops_nothing_later(root, script):
    with stella.Session(root, script("Done.")) as session:
        session.cancel()
        assert session.call("bash", {"command": "true"}).ok
        session.cancel()
        assert session.call("bash", {"command": "true"}).ok
        session.cancel()
        assert session.run("Go.", pipeline=False).status == "completed"


def test_on_event_gets_each_event_of_the_summary(root):
    seen = []
    with stella.Session(root, on_event=seen.append) as session:
        session.call("write_file", {"path": "a", "content": "x\n"})
        assert [event.type for event in seen] == ["tool_start", "file_change", "tool_result"]
        assert session.end_turn().events == tuple(seen)


@pytest.mark.parametrize("allowed", [True, False])
def test_the_front_end_is_asked_before_an_unconfined_command(root, allowed):
    asked = []
    model = scripted(root, call("bash", command="touch made"), DONE)

    with stella.Session(root, model, approve=lambda text: asked.append(text) or allowed) as session:
        summary = session.run("Go.", pipeline=False)

    assert (asked, (root / "made").exists()) == (["touch made"], allowed)
    assert summary.sandbox.unconfined_launches == allowed


def test_a_custom_tool_and_the_test_command_need_approval_too(root):
    write_tool(root / ".stella/tools", "count", "#!/bin/sh\ntouch counted\n")
    asked = []
    model = scripted(root, triage("single_task"), DONE)

    with stella.Session(root, model, approve=lambda text: bool(asked.append(text))) as session:
        assert not session.call("count", {"path": "a"}).ok
        summary = session.run("Go.", test_command="touch tested")

    assert asked == [f"""{root}/.stella/tools/count.sh <<< '{{"path": "a"}}'""", "touch tested"]
    assert (summary.status, "did not allow" in summary.reason) == ("error", True)
    assert snapshot(root).keys().isdisjoint({"counted", "tested"})


def test_run_takes_a_test_command_and_candidates(root):
    # Each candidate gets one attempt and two revisions.
    wrong = [write("a", "wrong\n"), DONE, write("a", "still\n"), DONE, write("a", "no\n"), DONE]
    model = scripted(root, triage("single_task"), *wrong, write("a", "right\n"), DONE, judge(True))

    with stella.Session(root, model) as session:
        summary = session.run("Go.", test_command="grep -q right a", candidates=2)

    assert (summary.status, summary.candidates_run) == ("completed", 2)
    assert (root / "a").read_text() == "right\n"


@pytest.mark.parametrize(
    "options",
    [{"candidates": 0}, {"candidates": "2"}, {"test_command": ["pytest"]}, {"test_command": " "}],
)
def test_run_refuses_options_that_cannot_work_before_it_starts(root, script, options):
    with stella.Session(root, script("Done.")) as session, pytest.raises(stella.UsageError):
        session.run("Go.", **options)

    assert not (root / ".stella").exists()


def test_tools_lists_just_what_can_be_called(root, session):
    populate(root, {"notes.txt": "a\n"})
    write_tool(root / ".stella/tools", "early", COUNT)
    listed = {tool.name: tool for tool in session.tools()}
    assert (listed["read_file"].read_only, listed["early"].description) == (True, "A tool")
    assert not (root / ".stella/store.db").exists()

    write_tool(root / ".stella/tools", "late", COUNT)

    assert [tool.name for tool in session.tools()] == list(listed)
    assert session.call("early", {"path": "notes.txt"}).ok
    assert "no tool named late" in session.call("late", {"path": "notes.txt"}).output


def test_undo_ends_the_turn_walks_back_and_can_be_redone(root, session):
    session.call("write_file", {"path": "a", "content": "1\n"})
    session.end_turn()
    session.call("bash", {"command": "echo 2 >> a"})

    first = session.undo()
    assert (first.status, first.files_touched[0].lines_removed) == ("completed", 1)
    assert (root / "a").read_text() == "1\n"
    second = session.undo()
    assert not (root / "a").exists()
    with pytest.raises(stella.StellaError, match="no run is left"):
        session.undo()

    session.undo(second.run_id)
    assert (root / "a").read_text() == "1\n"


def test_undo_with_nothing_to_undo_makes_no_store(root, session):
    with pytest.raises(stella.StellaError, match="no run is left"):
        session.undo()
    with pytest.raises(stella.UsageError, match="run_id"):
        session.undo("1")

    assert not (root / ".stella").exists()


def test_the_model_is_told_of_an_undo_with_its_next_task(root, server):
    server.play(Says("", [("write_file", {"path": "a", "content": ""})]), Says("Done."), Says("Ok"))
    with stella.Session(root, "local/m", base_url=f"{server.url}/v1") as session:
        session.run("Make a.", pipeline=False)
        session.undo()
        session.run("Next.", pipeline=False)

    assert "I undid" in server.requests[-1].body["messages"][-1]["content"]
    assert rows(root, "SELECT task FROM runs ORDER BY id DESC LIMIT 1") == [("Next.",)]


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ValueError("boom"), "error"),
        (stella.UsageError("bad"), "error"),
        (SystemExit(3), "error"),
        (KeyboardInterrupt(), "aborted"),
        (SystemExit(0), "completed"),
    ],
    ids=repr,
)
def test_a_with_block_that_ends_on_an_exception_records_it(root, error, status):
    def work():
        with stella.Session(root) as session:
            session.call("write_file", {"path": "a", "content": ""})
            session.end_turn()
            session.call("write_file", {"path": "b", "content": ""})
            raise error

    with pytest.raises(type(error)):
        work()

    assert statuses(root) == ["completed", status]


def test_a_closed_session_refuses_work(root):
    session = stella.Session(root, "local/m")
    session.close()
    session.close()

    run, search = lambda: session.run("Go."), lambda: session.call("search")
    for work in (session.tools, session.undo, run, search):
        with pytest.raises(stella.UsageError, match="closed"):
            work()


def test_a_run_whose_call_could_not_be_recorded_did_not_complete(root, session):
    session.call("search", {"pattern": "a"})
    rows(root, "CREATE TRIGGER full BEFORE INSERT ON bash_calls BEGIN SELECT no_room(); END")

    with pytest.raises(stella.StoreError):
        session.call("bash", {"command": "true"})

    assert session.end_turn().status == "error"


def test_a_run_ends_as_an_error_if_on_event_raises_at_its_failure(root):
    def on_event(event):
        if event.type == "error":
            raise ZeroDivisionError

    model = scripted(root, call("search", pattern="a"))
    with stella.Session(root, model, on_event=on_event) as session:
        with pytest.raises(ZeroDivisionError):
            session.run("Go.", pipeline=False)

        assert session.end_turn() is None

    assert statuses(root) == ["error"]


def test_a_turn_ends_even_if_its_last_check_fails(root, session, monkeypatch):
    def full(_runner, _context):
        raise stella.StoreError("no room")

    session.call("write_file", {"path": "a", "content": ""})
    monkeypatch.setattr(CommandRunner, "check_services", full)

    with pytest.raises(stella.StoreError):
        session.end_turn()

    assert (session.end_turn(), statuses(root)) == (None, ["error"])


def test_an_approve_that_raises_runs_nothing_and_fails_the_turn(root):
    with stella.Session(root, approve=lambda _command: 1 / 0) as session:
        with pytest.raises(ZeroDivisionError):
            session.call("bash", {"command": "touch a"})

        assert (session.end_turn().status, (root / "a").exists()) == ("error", False)


def test_a_turn_that_cannot_be_saved_has_a_summary_and_an_undo_raises(root, session):
    session.call("write_file", {"path": "a", "content": ""})
    session.end_turn()
    rows(root, "CREATE TRIGGER full BEFORE UPDATE OF status ON runs BEGIN SELECT no_room(); END")

    with pytest.raises(stella.StoreError):
        session.undo(1)
    session.call("write_file", {"path": "b", "content": ""})
    summary = session.end_turn()

    assert (summary.status, summary.events[-1].type) == ("error", "error")
    assert [record.path for record in summary.files_touched] == ["b"]


async def refuse(command):
    return False


@pytest.mark.parametrize("keyword", ["approve", "on_event"])
@pytest.mark.parametrize("value", [False, True, "x", refuse])
def test_a_callback_that_is_no_ordinary_function_is_refused(root, keyword, value):
    with pytest.raises(stella.UsageError, match=f"{keyword} must be an ordinary function"):
        stella.Session(root, **{keyword: value})


def test_a_coroutine_is_not_taken_for_an_approval(root):
    with stella.Session(root, approve=lambda command: refuse(command)) as session:
        result = session.call("bash", {"command": "touch ran"})

    assert (result.ok, (root / "ran").exists()) == (False, False)
    assert "approve must be an ordinary function" in result.output


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("undo", []),
        ("end_turn", []),
        ("close", []),
        ("tools", []),
        ("call", ["search"]),
        ("run", ["Again."]),
    ],
)
def test_a_callback_cannot_drive_its_session_and_the_run_stays_whole(root, method, arguments):
    refusals = []

    def on_event(event):
        if event.type == "tool_result":
            with pytest.raises(stella.UsageError, match="may only `cancel`") as refusal:
                getattr(session, method)(*arguments)
            refusals.append(refusal)

    model = scripted(root, write("a.txt", "a"), call("bash", command="touch later"), DONE)
    before = snapshot(root)
    with stella.Session(root, model, on_event=on_event) as session:
        assert session.run("Go.", pipeline=False).status == "completed"
        session.undo()

    assert (len(refusals), snapshot(root)) == (2, before)


def test_a_cancelled_run_says_so_and_names_no_signal(root):
    model = scripted(root, write("a.txt", "a"), DONE)
    session = stella.Session(root, model, on_event=lambda event: session.cancel())

    with session, pytest.raises(KeyboardInterrupt, match=r"^cancelled$"):
        session.run("Go.", pipeline=False)


def test_changing_a_listed_schema_does_not_change_the_tool(root):
    with stella.Session(root) as session:
        for tool in session.tools():
            tool.input_schema["required"] = list(tool.input_schema["properties"])

    with stella.Session(root) as session:
        assert session.call("search", {"pattern": "x"}).ok
