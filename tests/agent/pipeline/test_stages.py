"""What each stage is shown and what it may spend, as a host sees it."""

import json

import pytest
from model_server import Fails, Says

from stella.agent.options import RunOptions
from stella.core.errors import ProviderError
from stella.ledger import Splice

SINGLE = Says("", [("classify", {"task_class": "single_task"})])
MULTI = Says("", [("classify", {"task_class": "multi_step"})])
PLAN = Says("", [("submit_plan", {"steps": ["Write it."]})])


def write(path, content="hi\n"):
    return Says("", [("write_file", {"path": path, "content": content, "reason": "trust me"})])


def verdict(passed, summary="Because."):
    return Says("", [("verdict", {"passed": passed, "summary": summary})])


def sent(server, position):
    return json.dumps(server.requests[position].body)


def test_the_judge_sees_the_evidence_and_not_what_the_model_said(server, each_rig):
    server.play(SINGLE, write("a.txt", "marker\n"), Says("I did it all."), verdict(True))
    options = RunOptions(test_command="echo 7 checks ran")

    agent = each_rig.agent()
    result = agent.run_turn("Write a marker.", each_rig.context, options)

    assert (result.status, agent.take_text()) == ("completed", "I did it all.")
    assert all(part in sent(server, 3) for part in ("Write a marker.", "+marker", "7 checks ran"))
    assert not any(part in sent(server, 3) for part in ("I did it all", "trust me", "write_file"))


def test_the_step_loop_gets_the_plan_and_then_the_evidence_against_it(server, each_rig):
    server.play(MULTI, Says("Let me think."), PLAN, Says("Done."))
    server.play(write("test_a.py"), write("a.txt"), Says("Done."))
    server.play(verdict(False, "It lacks a title."), Says("It has one."), verdict(True))
    options = RunOptions(test_command="echo $((6 * 7)) reasons; test -e a.txt")
    (each_rig.context.paths.root / "test_a.py").write_text("old\n")

    assert each_rig.agent().run_turn("Write.", each_rig.context, options).status == "completed"

    assert "1. Write it." in sent(server, 3)
    assert [sent(server, position).count("42 reasons") for position in (3, 4)] == [1, 2]
    assert "It lacks a title." in sent(server, 8)
    assert "Let me think." not in "".join(text.text for text in each_rig.seen("text"))


def test_no_stage_is_told_of_a_tool_that_it_lacks(server, rig):
    server.play(MULTI, PLAN, write("a.txt"), Says("Done."), verdict(True))

    rig.turn(pipeline=True)

    for position in (0, 1, 4):
        offered = {each["function"]["name"] for each in server.requests[position].body["tools"]}
        lacked = {"read_file", "write_file", "edit_file", "delete_file", "bash"} - offered
        assert [name for name in lacked if name in sent(server, position)] == []
    assert "edit_file" in sent(server, 2)


def test_the_step_loop_is_given_what_the_plan_found(server, each_rig, root):
    (root / "small.py").write_text("needle = 1\n")
    (root / "large.py").write_text(f"# {'x' * 50}\n" * 1500)
    reads = [("read_file", {"path": each}) for each in ("large.py", "small.py", "large.py")]
    server.play(MULTI, Says("The fault is in small.py.", reads), PLAN, Says("Done."), verdict(True))

    each_rig.turn(pipeline=True)

    assert all(each in sent(server, 3) for each in ("needle = 1", "The fault is", "1. Write it."))
    assert len(sent(server, 3)) < 64 << 10


def test_a_judge_with_no_usable_answer_is_asked_once_more(server, each_rig):
    server.play(SINGLE, Says("Done."), verdict("yes"), verdict(True))

    assert each_rig.turn(pipeline=True).status == "completed"
    assert "boolean" in sent(server, 3)


def test_the_judge_gets_a_sample_of_a_bulk_change_and_the_name_of_a_binary_file(server, rig, root):
    server.play(SINGLE, write("z.txt", "small\n"), Says("Done."), verdict(True))
    (root / "big.txt").write_text("old\n")

    def change_more(event):
        if event.type == "tool_result":
            write_file, lines = rig.context.run.files.write, [b"a line of text\n"] * 5000
            write_file("big.txt", None, lambda old: Splice(0, old.size, lines))
            write_file("image.bin", None, lambda _: Splice(0, 0, [b"\0\1\2"]))

    rig.listener = change_more
    rig.turn(pipeline=True)

    assert all(part in sent(server, 3) for part in ("big.txt: +5000 -1", "+small", "image.bin"))
    assert 0 < sent(server, 3).count("+a line of text") < 50


def test_other_files_do_not_crowd_an_edited_test_out_of_the_judges_diff(server, rig, root):
    (root / "test_z.py").write_text("assert strict\n")
    server.play(SINGLE, write("a.txt", "filler\n" * 8170), write("test_z.py", "assert lax\n" * 20))
    server.play(Says("Done."), verdict(True))

    rig.agent().run_turn("Fix it.", rig.context, RunOptions(test_command="true"))

    assert all(part in sent(server, 4) for part in ("+assert lax", "were edited: test_z.py"))


def test_a_judge_with_a_small_window_is_shown_less(server, rig):
    server.window = 12_000
    server.play(SINGLE, write("a.txt", "a line\n" * 2000), Says("Done."), verdict(True))
    server.intercept = lambda body: None if "tools" in body else Says("It wrote a.txt.")

    assert rig.turn(pipeline=True).status == "completed"
    assert "a.txt: +2000 -0" in sent(server, -1)


@pytest.mark.parametrize("affordable", [1, 2, 3, 4])
def test_the_budget_counts_every_stage(server, rig, affordable):
    for says in (MULTI, PLAN, Says("Done."), verdict(False), Says("Done.")):
        # Each reply costs $0.25.
        server.play(Says(says.text, says.calls, usage=(100_000, 0, 0)))

    result = rig.turn(pipeline=True, budget=0.25 * affordable - 0.01)

    assert (result.status, "budget" in result.reason) == ("aborted", True)
    assert len(server.requests) == affordable


def test_the_step_cap_spans_revisions_and_leaves_out_the_other_stages(server, rig):
    server.play(SINGLE, Says("One."), verdict(False), write("a.txt"), Says("Two."), verdict(False))
    server.play(Says("Three."))

    result = rig.turn(pipeline=True, max_steps=3)

    assert (result.status, result.text, len(server.requests)) == ("aborted", "Two.", 6)


def test_a_planner_that_never_stops_reading_is_cut_off(server, rig):
    server.play(MULTI, *[Says("", [("read_file", {"path": "a.txt"})])] * 20)
    server.play(Says("Done."), verdict(True))

    assert rig.turn(pipeline=True).status == "completed"
    assert "no plan" in rig.seen("notice")[0].message


def test_a_judge_that_cannot_be_reached_is_an_error_and_not_a_verdict(server, rig):
    server.play(SINGLE, Says("Done."), Fails(401))

    with pytest.raises(ProviderError):
        rig.turn(pipeline=True)

    assert rig.seen("verdict") == []
