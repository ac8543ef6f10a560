"""The step loop. The server refuses any request in which a call lacks its result."""

import json
import os
import threading
from contextlib import closing

import pytest
from model_server import Fails, Says
from scripts import call, scripted
from waiting import wait_until

import stella
from stella.config.settings import RunSettings, SandboxSettings
from stella.core.errors import Interrupted, ProviderError, UsageError
from stella.runtime import CommandRunner
from stella.tools.builtin import builtin_toolbox


def write(path, content="hi\n"):
    return "write_file", {"path": path, "content": content}


def read(path):
    return "read_file", {"path": path}


def written(root):
    return sorted(path.name for path in root.glob("*.txt"))


def test_calls_run_in_order_until_the_model_answers_without_any(server, each_rig, root):
    server.play(Says("Writing.", [write("a.txt", "marker\n"), read("a.txt")]), Says("Done."))

    assert each_rig.turn() == ("completed", "Done.", None)

    assert (root / "a.txt").read_text() == "marker\n"
    results = each_rig.seen("tool_result")
    assert [(end.name, end.ok) for end in results] == [("write_file", True), ("read_file", True)]
    assert str(server.requests[1].body).count("marker") == 2


def test_the_model_is_told_what_a_command_changed(server, root, monkeypatch):
    name, url = server.model("chat", monkeypatch)
    server.play(Says("", [("bash", {"command": "echo 1 > a.txt"})]), Says("Done."))

    with stella.Session(root, name, base_url=url) as session:
        events = session.run("Go.", pipeline=False).events

    assert server.requests[1].body["messages"][-1]["content"].endswith("[created a.txt (+1 -0)]")
    assert [each.output for each in events if each.type == "tool_result"] == ["[no output]"]


def test_bad_calls_go_back_to_the_model_as_errors(server, each_rig, root):
    calls = [
        ("write_file", '{"path": "a.txt", "content": "h'),
        ("tele port!", {}),
        ("read_file", ""),
    ]
    server.play(Says("", calls), Says("Sorry."))

    assert each_rig.turn().status == "completed"

    assert [end.ok for end in each_rig.seen("tool_result")] == [False] * 3
    assert "not valid JSON" in str(server.requests[1].body)
    assert written(root) == []


def test_the_conversation_goes_on_across_turns_even_after_an_empty_reply(server, each_rig):
    server.play(Says("Reading.", [read("a.txt")]), Says(" \n"), Says("Again."))
    agent = each_rig.agent()

    assert each_rig.turn("First task.", agent) == ("completed", "Reading.", None)
    assert "empty reply" in each_rig.seen("notice")[0].message
    assert each_rig.turn("Second task.", agent) == ("completed", "Again.", None)
    assert "First task." in str(server.requests[2].body)


def test_a_call_cut_by_the_token_limit_never_runs(server, each_rig, root):
    server.play(Says("", [write("big.txt")], stop="limit"), Says("", [write("small.txt")]))
    server.play(Says("Done."))

    assert each_rig.turn().status == "completed"

    assert written(root) == ["small.txt"]
    assert "smaller pieces" in str(server.requests[1].body)
    assert len(each_rig.seen("retry")) == 1


def test_a_model_that_is_always_cut_is_given_up_on(server, rig):
    server.play(*[Says("", [write("big.txt")], stop="limit")] * 4)

    with pytest.raises(ProviderError, match="output token limit 3 times running"):
        rig.turn()

    assert len(server.requests) == 3


def test_an_answer_cut_by_the_token_limit_stands_with_a_notice(server, each_rig):
    server.play(Says("The answer is", stop="limit"), Says("42."))
    agent = each_rig.agent()

    assert each_rig.turn("Tell me.", agent).text == "The answer is"
    assert "cut short" in each_rig.seen("notice")[0].message
    assert each_rig.turn("Go on.", agent).text == "42."


def test_a_task_that_was_refused_is_not_sent_in_the_next_turn(server, rig):
    server.play(Says(stop="refusal"), Says("Gladly."))
    agent = rig.agent()

    with pytest.raises(ProviderError):
        rig.turn("A bad task.", agent)

    assert rig.turn("A good task.", agent).text == "Gladly."
    assert "A bad task." not in str(server.requests[1].body)


def test_work_done_before_a_failure_stays_in_the_conversation(server, each_rig):
    server.play(Says("", [write("a.txt")]), Fails(400), Says("Done."))
    agent = each_rig.agent()

    with pytest.raises(ProviderError):
        each_rig.turn("Write.", agent)

    assert each_rig.turn("Go on.", agent).text == "Done."
    assert "a.txt" in str(server.requests[2].body)


@pytest.mark.parametrize("by", ["cancel", "ctrl-c"])
def test_a_stop_between_calls_leaves_a_valid_conversation(server, each_rig, root, by):
    def stop_at_the_second_call(event):
        if by == "cancel" and event.type == "tool_result":
            each_rig.context.cancel.set()
        elif event.type == "tool_start" and event.input["path"] == "b.txt":
            raise KeyboardInterrupt

    server.play(Says("", [write("a.txt"), write("b.txt"), write("c.txt")]), Says("Stopped."))
    agent, each_rig.listener = each_rig.agent(), stop_at_the_second_call

    with pytest.raises(Interrupted if by == "cancel" else KeyboardInterrupt):
        each_rig.turn("Write.", agent)

    each_rig.context.cancel.clear()
    assert written(root) == ["a.txt"]
    assert each_rig.turn("Leave it.", agent).text == "Stopped."
    assert str(server.requests[1].body).count("The turn was stopped") == 2


def test_a_turn_that_is_already_cancelled_asks_nothing(server, rig):
    rig.context.cancel.set()

    with pytest.raises(Interrupted):
        rig.turn()

    assert server.requests == []


def test_a_task_that_is_not_utf8_is_sent_with_its_bytes_spelled_out(server, each_rig):
    server.play(Says("Done."))

    assert each_rig.turn(os.fsdecode(b"rename caf\xe9")).status == "completed"
    assert repr(r"caf\xe9")[1:-1] in str(server.requests[0].body)


def test_the_step_cap_stops_between_steps_and_starts_afresh_each_turn(server, each_rig, root):
    server.play(*[Says("Next.", [write(f"{n}.txt")]) for n in range(3)], Says("Done."))
    agent = each_rig.agent(max_steps=2)

    result = each_rig.turn("Write.", agent)

    assert (result.status, result.text) == ("aborted", "Next.")
    assert "--max-steps" in result.reason
    assert written(root) == ["0.txt", "1.txt"]
    assert each_rig.turn("Go on.", agent) == ("completed", "Done.", None)


def test_the_budget_stops_after_the_step_that_crosses_it(server, rig, root):
    # Each reply costs $0.25.
    server.play(*[Says("", [write(f"{n}.txt")], usage=(100_000, 0, 0)) for n in range(5)])

    result = rig.turn(budget=0.60)

    assert result.status == "aborted"
    assert "budget of $0.6 " in result.reason
    assert written(root) == ["0.txt", "1.txt", "2.txt"]
    assert len(server.requests) == 3


def test_the_budget_holds_when_the_host_reports_no_usage(server, each_rig):
    server.play(*[Says("", [write(f"{n}.txt")], usage=None) for n in range(30)])

    result = each_rig.turn(budget=0.01)

    assert "budget" in result.reason
    costs = [usage.cost_usd for usage in each_rig.seen("usage")]
    assert sum(costs[:-1]) < 0.01 <= sum(costs)


@pytest.mark.parametrize("name", ["local/gpt-4o", "openai/unheard-of"])
def test_a_budget_with_an_unpriced_model_is_refused_up_front(rig_for, name):
    with pytest.raises(UsageError, match=f"{name} has no known price"):
        rig_for("chat", name).agent(budget=1.0)


def test_a_loop_is_warned_of_and_then_aborted(server, each_rig):
    server.play(*[Says("", [read("missing.txt")])] * 4, Says("Fine."))
    agent = each_rig.agent()

    result = each_rig.turn("Read.", agent)

    assert (result.status, "loop (read_file)" in result.reason) == ("aborted", True)
    warned = ["you are in a loop" in str(request.body) for request in server.requests]
    assert warned == [False, False, False, True]
    assert [loop.aborted for loop in each_rig.seen("loop_detected")] == [False, True]
    assert each_rig.turn("Leave it.", agent).text == "Fine."


def test_the_summary_keeps_what_the_model_said_before_an_error(root):
    model = scripted(root, {"text": "Looking.", **call("search", pattern="a")})

    with stella.Session(root, model) as session:
        first, second = (session.run("Go.", pipeline=False) for _ in range(2))

    assert (first.status, first.text) == ("error", "Looking.")
    assert (second.status, second.text) == ("error", "")


def test_the_summary_keeps_what_the_model_was_saying_at_a_stop(root):
    def stop_at_text(event):
        if event.type == "text":
            raise KeyboardInterrupt

    session = stella.Session(root, scripted(root, {"text": "So far"}), on_event=stop_at_text)
    with session, pytest.raises(KeyboardInterrupt) as stop:
        session.run("Go.", pipeline=False)

    assert (stop.value.summary.status, stop.value.summary.text) == ("aborted", "So far")


def test_after_an_interrupt_the_model_gets_what_the_command_had_printed(server, each_rig):
    context = each_rig.context

    def cancel_once_printed():
        wait_until(lambda: "42" in context.output.text())
        context.cancel.set()

    bash = ("bash", {"command": r"printf '\033[31m%s passed\n' $((6 * 7)); sleep 60"})
    server.play(Says("", [bash, bash]), Says("Done."))
    with closing(CommandRunner(context.paths, SandboxSettings())) as commands:
        each_rig.toolbox = builtin_toolbox(commands, RunSettings())
        agent = each_rig.agent()
        threading.Thread(target=cancel_once_printed).start()
        with pytest.raises(Interrupted):
            each_rig.turn(agent=agent)
        context.cancel.clear()
        each_rig.turn("Go on.", agent)

    sent = json.dumps(server.requests[1].body)
    assert sent.count(r"It had printed:\n42 passed") == sent.count("did not run") == 1
    assert each_rig.seen("tool_result")[0].output == "42 passed\n[stopped before it finished]"
