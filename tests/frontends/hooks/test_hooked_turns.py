"""Another agent's turn is one run, whichever process gets each of its events."""

import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import closing

import pytest
from hooked_agents import HookedAgent
from trees import git, populate, snapshot
from waiting import wait_until

import stella
from stella.config.locations import StoreLocation
from stella.config.settings import LedgerSettings, SandboxSettings
from stella.core.errors import StellaError
from stella.frontends.hooks.agents import AGENTS
from stella.fs.files import StatKey
from stella.ledger.gc import collect
from stella.ledger.history import files_of, recent_runs
from stella.policy import UsedFiles
from stella.runtime import Runtime
from stella.runtime.warm import WarmCache

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the daemon needs Linux")
every_agent = pytest.mark.parametrize("name", AGENTS)


@pytest.fixture
def name():
    return "claude"


@pytest.fixture(params=["cold", pytest.param("warm", marks=linux_only)])
def warm(request, project):
    with closing(WarmCache(project)) as cache:
        yield cache if request.param == "warm" else None


@pytest.fixture
def agent(name, project, warm):
    return HookedAgent(name, project, warm=warm)


def runs(root):
    return [(x.task, x.status) for x in reversed(recent_runs(StoreLocation(root), 99, print))]


def records(root, run_id=None):
    files = files_of(StoreLocation(root), run_id, print)
    return [
        {each.path: (each.lines_added, each.lines_removed) for each in found}
        for found in (files.files_touched, files.shell_changes)
    ]


def doubts(root, run_id=None):
    return files_of(StoreLocation(root), run_id, print).doubts


def undo(root, run_id=None):
    with closing(Runtime(root, {})) as runtime:
        return runtime.undo(runtime.plan_undo(run_id))[1].run_id


@every_agent
def test_an_edit_a_new_file_and_a_shell_change_are_one_run_that_undo_takes_back(agent, project):
    before = snapshot(project)

    assert agent.prompt("Fix it") == {}
    agent.write("a.txt", "one\n2\n3\n")
    agent.write("deep/er/new.txt", "new\n")
    agent.shell("echo BEE > b.txt; rm -r sub")
    assert agent.send("stop") == {}

    assert runs(project) == [("Fix it", "completed")]
    assert records(project) == [
        {"a.txt": (2, 1), "deep/er/new.txt": (1, 0)},
        {"b.txt": (1, 1), "sub/c.txt": (0, 1)},
    ]
    undo(project)
    assert snapshot(project) == before


def test_the_users_edits_between_calls_and_turns_are_not_the_runs(agent, project):
    agent.prompt("first")
    (project / "mine1").write_text("1")
    agent.shell("touch theirs")
    (project / "mine2").write_text("2")
    with agent.calling(agent.write_call("a.txt")):
        (project / "a.txt").write_text("edited\n")
        populate(project, {"my/3": b"while the edit awaited approval"})
    (project / "mine4").write_text("4")
    agent.send("stop")
    (project / "mine5").write_text("5")
    agent.prompt("second")
    agent.shell("true")
    agent.send("stop")

    assert records(project, 1) == [{"a.txt": (1, 2)}, {"theirs": (0, 0)}]
    assert records(project, 2) == [{}, {}]
    assert undo(project) == 1
    assert len([*project.glob("mine*"), *project.glob("my/3")]) == 5


@every_agent
def test_parallel_calls_each_get_their_own_changes(agent, project):
    edit, slow, quick = agent.write_call("a.txt"), *map(agent.shell_call, ("make", "touch q"))
    agent.prompt("all at once")
    agent.send("before", **slow)
    (project / "early").write_text("by make\n")
    agent.send("before", **edit)
    agent.send("before", **quick)
    (project / "a.txt").write_text("one\n")
    (project / "q").touch()
    agent.send("after", **quick)
    agent.send("after", **edit)
    (project / "late").write_text("by make\n")
    agent.send("after", **slow)
    (project / "mine").touch()
    agent.send("stop")

    files = files_of(StoreLocation(project), None, print)
    assert records(project)[0] == {"a.txt": (0, 1)}
    assert {each.path: each.events[0].reason for each in files.shell_changes} == {
        "early": "make",
        "late": "make",
        "q": "touch q",
    }


def test_a_failed_command_is_recorded(agent, project):
    call = agent.shell_call("touch half; exit 3")
    agent.prompt("try")
    agent.send("before", **call)
    (project / "half").touch()
    agent.send("PostToolUseFailure", **call, error="Exit code 3", is_interrupt=False)
    (project / "mine").touch()
    agent.send("StopFailure", error="rate_limit")

    assert (runs(project), records(project)) == ([("try", "error")], [{}, {"half": (0, 0)}])


@pytest.mark.parametrize("name", ["codex"])
def test_an_edit_that_failed_with_no_event_does_not_take_the_shells_change(agent, project):
    agent.prompt("try")
    agent.send("before", **agent.write_call("a.txt"))
    (project / "mine").touch()
    agent.shell("echo three >> a.txt")
    agent.send("Interrupt")

    assert (runs(project), records(project)) == ([("try", "aborted")], [{}, {"a.txt": (1, 0)}])


@every_agent
@pytest.mark.parametrize("closer", ["prompt", "another session", "undo", "exit"])
def test_an_interrupted_turn_is_closed_with_what_its_last_call_did(name, project, closer):
    agent, before = HookedAgent(name, project), snapshot(project)
    agent.prompt("long")
    agent.write("a.txt", "1\n")
    agent.send("before", **agent.shell_call("make"))
    (project / "b.txt").unlink()
    assert runs(project) == [("long", "running")]

    if closer == "exit":
        agent.send("exit")
    elif closer != "undo":
        HookedAgent(name, project, session="one" if closer == "prompt" else "two").prompt("next")
    assert undo(project) == 1

    assert runs(project)[0] == ("long", "aborted")
    assert records(project, 1) == [{"a.txt": (1, 2)}, {"b.txt": (0, 1)}]
    assert doubts(project, 1).recovered
    assert snapshot(project) == before


def test_two_sessions_keep_their_own_runs(agent, project, warm):
    other = HookedAgent("gemini", project, warm=warm)
    agent.prompt("first")
    with agent.calling(agent.shell_call("make")):
        (project / "early").touch()
        other.prompt("second")
        (project / "late").touch()
    other.write("b.txt", "B\n")
    agent.write("a.txt", "A\n")
    other.send("stop")
    agent.send("stop")

    assert runs(project) == [("first", "completed"), ("second", "completed")]
    assert records(project, 1) == [{"a.txt": (1, 2)}, {"early": (0, 0), "late": (0, 0)}]
    assert records(project, 2) == [{"b.txt": (1, 1)}, {}]
    assert not doubts(project, 1).recovered
    undo(project, 1)
    assert [(project / x).read_text() for x in ("a.txt", "b.txt")] == ["one\ntwo\n", "B\n"]


def test_subagents_belong_to_the_turn_even_after_its_end(agent, project):
    call = {**agent.shell_call("make"), "agent_id": "a1"}
    agent.prompt("delegate")
    agent.send("prompt", prompt="the subagent's task", agent_id="a1")
    agent.send("before", **call)
    agent.send("stop")
    (project / "late").touch()
    agent.send("after", **call)
    agent.prompt("<task-notification>\n<task-id>a1</task-id>")
    agent.write("b.txt", "B\n")
    agent.send("stop")

    assert runs(project) == [("delegate", "completed")]
    assert records(project) == [{"b.txt": (1, 1)}, {"late": (0, 0)}]


def test_codex_calls_that_send_no_end_do_not_get_the_users_edits(project):
    agent = HookedAgent("codex", project)
    outer = agent.shell_call("apply_patch <<EOF")
    agent.send("before", **agent.shell_call("make"), review_only=True)
    agent.send("before", **outer)
    with agent.calling({**agent.write_call("a.txt"), "parent_tool_use_id": outer["tool_use_id"]}):
        (project / "a.txt").write_text("one\n")
    (project / "mine").touch()
    agent.send("stop")

    assert records(project) == [{"a.txt": (0, 1)}, {}]


@linux_only
def test_the_daemon_builds_again_only_for_a_variable_that_the_ledger_reads(project):
    with closing(WarmCache(project)) as warm:
        agent, builds = HookedAgent("claude", project, warm=warm), []
        for variable in (b"A", b"CLAUDE_EFFORT", b"KUBECONFIG", b"GIT_CONFIG_COUNT"):
            warm.environment = {**warm.environment, variable: b"1"}
            agent.prompt("work")
            builds.append(warm.builds)

    assert builds == [1, 1, 2, 3]


@linux_only
def test_the_daemon_builds_again_for_every_variable_that_the_policy_and_git_read(project):
    git(project, "init", "-q")
    read = set()

    def note(frame, event, _):
        if event == "call" and frame.f_code is os.environ.__getitem__.__code__:
            read.add(os.fsencode(frame.f_locals["key"]))

    with closing(WarmCache(project)) as warm:

        def borrow():
            settings = SandboxSettings(hide_secrets=True), LedgerSettings()
            parts = warm.borrow(print, project, *settings, (), None, launches=False)
            parts.give_back(has_open_run=False)
            return parts.paths

        sys.setprofile(note)
        try:
            paths = borrow()
            paths.control_paths()
            paths.allows_reading(project / "a.txt")
            paths.watch_rules(UsedFiles(), print).is_stale()
        finally:
            sys.setprofile(None)
        assert {b"HOME", b"KUBECONFIG", b"GIT_CONFIG_COUNT"} <= read

        for variable in read:
            builds, warm.environment = warm.builds, {**warm.environment, variable: b"1"}
            borrow()
            assert warm.builds == builds + 1, f"add {variable} to _read_by_policy"


def test_a_denied_call_gets_no_edit_from_after_its_turn(agent, project):
    agent.prompt("first")
    agent.send("before", **agent.shell_call("rm -r sub"))
    agent.send("stop")
    (project / "mine").touch()
    agent.shell("touch theirs")
    agent.send("stop")

    assert records(project) == [{}, {"theirs": (0, 0)}]


@every_agent
@pytest.mark.parametrize("denied", ["shell_call", "write_call"])
def test_an_edit_that_is_recorded_for_a_denied_call_marks_the_run(name, project, denied):
    agent = HookedAgent(name, project)
    for run_id, has_edit in enumerate([False, True], 1):
        agent.prompt("work")
        agent.send("before", **getattr(agent, denied)("a.txt"))
        if has_edit:
            (project / "a.txt").write_text("by hand\n")
        # Gemini CLI's second try has the same id as the first.
        with agent.calling(agent.shell_call("a.txt")):
            (project / f"theirs{run_id}").touch()
        agent.send("stop")

        assert doubts(project, run_id).recovered == has_edit


def test_a_dry_run_of_gc_leaves_a_turn_open(project):
    agent = HookedAgent("claude", project)
    agent.prompt("work")
    agent.send("before", **agent.shell_call("make"))
    (project / "mine").touch()

    report = collect(StoreLocation(project), LedgerSettings(), print, keep=None, dry_run=True)

    assert report.tree_bytes
    assert (runs(project), records(project)) == ([("work", "running")], [{}, {}])


def test_a_turn_that_goes_on_after_its_undo_is_a_new_run(agent, project):
    agent.prompt("work")
    agent.write("a.txt", "A\n")
    undo(project)
    agent.write("b.txt", "B\n")
    agent.send("stop")

    assert [task for task, _ in runs(project)] == ["work", "undo run 1", "work"]
    assert records(project, 3) == [{"b.txt": (1, 1)}, {}]


def test_an_open_turn_does_not_hold_up_other_commands(agent, project):
    agent.prompt("work")
    agent.write("a.txt", "A\n")
    with stella.Session(project) as session:
        session.call("bash", {"command": "touch own"})
    assert runs(project)[0] == ("work", "running")
    collect(StoreLocation(project), LedgerSettings(), print, keep=None, dry_run=False)
    agent.shell("touch theirs")
    agent.send("stop")

    with stella.Session(project) as session:
        session.call("read_file", {"path": "a.txt"})
    agent.send("stop")

    assert runs(project)[0] == ("work", "completed")
    assert doubts(project, 1).overlapped == (2,)
    assert records(project, 1) == [{"a.txt": (1, 2)}, {"theirs": (0, 0)}]


def test_garbage_collection_keeps_what_an_open_call_may_yet_change(agent, project):
    populate(project, {"x.log": b"the only copy\n"})
    agent.prompt("work")
    with agent.calling(agent.shell_call("rm x.log")):
        HookedAgent("codex", project).prompt("this session does not watch that file")
        collect(StoreLocation(project), LedgerSettings(), print, keep=None, dry_run=False)
        (project / "x.log").unlink()

    undo(project)
    assert (project / "x.log").read_text() == "the only copy\n"


def test_only_write_passes_over_an_ignored_file_in_every_process(project, warm):
    populate(project, {"x.log": b"x\n"})
    agent = HookedAgent("claude", project, warm=warm, only_write=["*.txt"])
    agent.prompt("work")
    agent.shell("echo more >> x.log")
    agent.send("stop")

    assert (runs(project), records(project)) == ([("work", "completed")], [{}, {"x.log": (1, 0)}])


def test_ignored_files_that_a_call_names_are_restored(agent, project):
    populate(project, {"build/out.txt": b"built\n", "x.log": b"x\n", "y.log": b"y\n"})
    before = snapshot(project)
    # A file that is newer than this could be the shell call's work.
    wait_until(lambda: not StatKey.of((project / "build/out.txt").stat()).is_racy(time.time_ns()))
    agent.prompt("work")
    with agent.calling(agent.shell_call("sleep 9")):
        agent.write("build/out.txt", "changed\n")
    agent.write("build/new.txt", "new\n")
    agent.shell("echo more >> x.log")
    agent.send("stop")

    assert records(project) == [
        {"build/new.txt": (1, 0), "build/out.txt": (1, 1)},
        {"x.log": (1, 0)},
    ]
    undo(project)
    assert snapshot(project) == before


@every_agent
def test_paths_start_at_the_agents_folder_and_one_outside_is_named(name, project, tmp_path):
    agent = HookedAgent(name, project)
    agent.cwd = project / "sub"
    agent.prompt("work")
    agent.write("c.txt", "C\n")
    agent.write(tmp_path / "outside", "x")
    agent.send("stop")

    assert records(project) == [{"sub/c.txt": (1, 1)}, {}]
    assert doubts(project).caveats == (
        f"changes to {tmp_path}/outside are not in the ledger: it is outside the workspace",
    )


def test_claude_codes_workspace_does_not_follow_its_shell(project, monkeypatch):
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(project))
    agent = HookedAgent("claude", project)
    agent.prompt("work")
    (project / "sub/stella.toml").touch()
    agent.cwd = project / "sub"
    agent.write("c.txt", "C\n")

    assert records(project) == [{"sub/c.txt": (1, 1)}, {}]


def test_a_patch_that_moves_and_deletes_and_an_mcp_tool_are_recorded(project):
    agent = HookedAgent("codex", project)
    patch = "*** Update File: a.txt\r\n*** Move to: z.txt\r\n*** Delete File: b.txt\r\n"
    with agent.calling(agent.tool("apply_patch", command=patch)):
        (project / "a.txt").rename(project / "z.txt")
        (project / "b.txt").unlink()
    with agent.calling(agent.tool("mcp__files__write")):
        (project / "served").touch()

    assert records(project) == [
        {"a.txt": (0, 2), "b.txt": (0, 1), "z.txt": (2, 0)},
        {"served": (0, 0)},
    ]


def test_the_file_that_gemini_found_elsewhere_is_recorded(project):
    agent = HookedAgent("gemini", project)
    call = agent.tool("replace", file_path="c.txt")
    agent.send("before", **call)
    (project / "sub/c.txt").write_text("C\n")
    agent.send("after", **call, tool_response={"returnDisplay": {"filePath": "sub/c.txt"}})

    assert records(project) == [{"sub/c.txt": (1, 1)}, {}]


def test_a_commit_is_named_as_something_that_undo_leaves(agent, project):
    identity = "-c user.name=x -c user.email=x@example.com"
    subprocess.run(
        f"git init -q; git {identity} commit -qm 0 --allow-empty", shell=True, cwd=project
    )
    agent.prompt("commit")
    agent.shell(f"git {identity} commit -qm 1 --allow-empty")
    HookedAgent("claude", project).shell("true")
    agent.shell("true")
    agent.send("stop")

    assert len(doubts(project).caveats) == 1


@linux_only
def test_the_daemon_puts_back_a_store_that_a_command_removed(project):
    before = snapshot(project)
    with closing(WarmCache(project)) as warm:
        agent = HookedAgent("claude", project, warm=warm)
        agent.prompt("clean")
        agent.shell("rm -r .stella sub")
        agent.send("stop")

    undo(project)
    assert snapshot(project) == before


def test_a_call_whose_store_has_gone_says_that_it_is_not_recorded(project):
    agent = HookedAgent("claude", project)
    agent.prompt("clean")
    with agent.calling(agent.shell_call("git clean -fdx")):
        shutil.rmtree(project / ".stella")

    assert "what `git clean -fdx` changed is not known" in agent.last_reply["systemMessage"]


def test_the_home_folder_is_not_copied(home):
    with pytest.raises(StellaError, match="is not a project"):
        HookedAgent("claude", home).prompt("hello")

    assert [*home.iterdir()] == []


@linux_only
@pytest.mark.parametrize("seed", range(4))
def test_any_process_may_get_any_event(project, seed):
    """Two daemons and cold processes take turns, while the user edits between the calls."""
    chance, before, mine = random.Random(seed), snapshot(project), set()
    with closing(WarmCache(project)) as first, closing(WarmCache(project)) as second:
        agent = HookedAgent("claude", project, warm=first)
        agent.prompt("work")
        for step in range(15):
            path = chance.choice(["a.txt", "sub/c.txt", "new/d.txt", "build/e.txt", "f.log"])
            is_edit = chance.random() < 0.5
            agent.warm = chance.choice([first, first, second, None])
            with agent.calling(agent.write_call(path) if is_edit else agent.shell_call(f">{path}")):
                populate(project, {path: b"%d\n" % step})
                agent.warm = chance.choice([first, first, second, None])
            mine.add(own := f"mine{chance.randrange(3)}")
            (project / own).write_text(str(step))
        agent.send("stop")

    undo(project)
    for own in mine:
        (project / own).unlink()
    assert snapshot(project) == before
