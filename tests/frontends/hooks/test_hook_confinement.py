"""With `--sandbox all`, an agent's commands are confined and its file tools are checked."""

import subprocess
from contextlib import closing

import pytest
from confinements import AVAILABLE
from hooked_agents import HookedAgent
from listeners import Listener
from toolkit import rows
from trees import populate

from stella.frontends.hooks.agents import AGENTS
from stella.frontends.hooks.install import hook_settings

BACKENDS = [each for each in AVAILABLE if each in ("namespaces", "seccomp", "seatbelt")]
every_agent = pytest.mark.parametrize("name", AGENTS)


@pytest.fixture
def confined(project, cli):
    def make(name="claude", **flags):
        agent = HookedAgent(name, project, executable=cli.path, sandbox="all", **flags)
        agent.prompt("work")
        return agent

    return make


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_command_is_confined_and_all_that_it_did_is_in_the_turns_run(
    confined, project, home, tmp_path, backend
):
    populate(home, {".aws/credentials": b"key = made-up\n"})
    listener = Listener("tcp4", tmp_path)
    script = f"cat ~/.aws/credentials; : > /dev/tcp/127.0.0.1/{listener.target}"
    with closing(listener.socket):
        plain = subprocess.check_output(["bash", "-c", script], cwd=project, text=True)
        assert ("made-up" in plain, listener.was_reached()) == (True, True)
        agent = confined(sandbox_backend=backend, hide_secrets=True, only_write=["*.txt"])
        agent.write("a.txt", "A\n")
        done = agent.confined(f"{script}; echo 'B' >> b.txt; touch stray; exit 7")
        assert ("made-up" in done.stdout, listener.was_reached()) == (False, False)
    (project / "mine").touch()
    agent.send("stop")

    assert done.returncode == 7
    assert "only-write violation: a command created stray" in done.stderr
    assert (project / "b.txt").read_text() == "bee\nB\n"
    assert rows(project, "SELECT task, status, reason FROM runs") == [
        ("work", "error", "a command created stray, outside *.txt")
    ]
    assert rows(project, "SELECT path FROM shell_changes") == [("b.txt",), ("stray",)]
    if backend == "seccomp":
        assert rows(project, "SELECT run_id, address FROM denials") == [(1, listener.address)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_command_cannot_turn_the_hooks_off(confined, project, backend):
    populate(project, {".claude/settings.json": b"{}"})
    agent = confined(sandbox_backend=backend)

    done = agent.confined("cd .claude; echo x | tee settings.json settings.local.json notes.md")
    agent.send("stop")

    assert {each.name: each.read_text() for each in (project / ".claude").iterdir()} == {
        "settings.json": "{}",
        "notes.md": "x\n",
    }
    assert "settings.local.json was changed during a confined call, and was reverted" in done.stderr
    assert rows(project, "SELECT path FROM shell_changes") == [(".claude/notes.md",)]
    assert rows(project, "SELECT status FROM runs") == [("error",)]


def test_claude_code_may_not_reload_the_projects_settings_while_it_is_confined(confined, project):
    claude, agent = AGENTS["claude"], confined()
    [group] = hook_settings(claude, agent.options)["ConfigChange"]

    assert group["matcher"].split("|") == ["project_settings", "local_settings"]
    assert group["hooks"][0]["onFailure"] == "block"
    assert agent.send("ConfigChange", source="project_settings")["decision"] == "block"
    recording = HookedAgent("claude", project)
    assert "ConfigChange" not in hook_settings(claude, recording.options)
    assert recording.send("ConfigChange", source="project_settings") == {}


def test_a_command_may_make_the_agents_folder_but_not_a_link_in_its_place(confined, project):
    agent = confined("gemini")

    assert agent.confined("echo {} > sub/settings.json; ln -s sub .gemini").returncode == 1
    assert not (project / ".gemini").is_symlink()
    assert agent.confined("mkdir .gemini; touch .gemini/notes.md").returncode == 0


@every_agent
def test_the_replacement_shows_the_agent_the_original_and_grants_no_approval(confined, name):
    agent = confined(name)
    call = agent.shell_call("git push")
    call["tool_input"]["timeout"] = 5

    keys = agent.send("before", **call)["hookSpecificOutput"]

    given = keys["tool_input" if name == "gemini" else "updatedInput"]
    assert given["timeout"] == 5
    assert given["command"].endswith(" -- 'git push'\nexit\ngit push")
    assert keys.get("permissionDecision") == ("allow" if name == "codex" else None)
    assert agent.send("after", **{**call, "tool_input": given}) == {}
    assert "may have run unconfined" in agent.send("after", **call)["systemMessage"]


def test_claude_codes_model_is_told_that_a_cd_does_not_last(confined):
    reply = confined().prompt("go on")["hookSpecificOutput"]

    assert reply["hookEventName"] == "UserPromptSubmit"
    assert "does not persist" in reply["additionalContext"]
    assert confined("codex").prompt("go on") == {}


def test_a_command_cannot_pass_for_the_wrapper_that_the_user_has_allowed(confined, cli):
    agent = confined()
    wrapper = agent.replacement("rm -r sub").splitlines()[0]
    quoted = f"{cli.path.parent}/'ste'\\\nl\\la hooks run"

    for script in (wrapper, f"ls &&{wrapper}", quoted, f'"{cli.path}" exec -- rm -r sub'):
        assert "approval rules" in agent.refusal(agent.shell_call(script))
    for script in ("stella runs", f"ls {cli.path.parent} {cli.path}.txt"):
        assert agent.refusal(agent.shell_call(script)) is None


def test_a_command_that_cannot_start_in_codexs_sandbox_names_the_setting(confined, monkeypatch):
    agent = confined("codex", sandbox_backend="none")
    assert "network_access" not in agent.confined("true").stderr
    monkeypatch.setenv("CODEX_SANDBOX_NETWORK_DISABLED", "1")

    done = agent.confined("true")

    assert (done.returncode, "network_access = true" in done.stderr) == (125, True)


def test_a_command_that_is_not_whole_is_refused(confined):
    agent = confined("gemini")

    assert "is not valid in bash" in agent.refusal(agent.shell_call("true); (true"))


def test_the_original_does_not_run_if_stella_is_missing(project):
    agent = HookedAgent("claude", project, executable=project / "gone", sandbox="all")

    assert agent.confined("touch ran").returncode == 127
    assert not (project / "ran").exists()


@every_agent
def test_an_edit_tool_is_refused_what_the_policy_refuses(confined, project, tmp_path, name):
    (project / "link.txt").symlink_to(tmp_path / "outside")
    agent = confined(name, hide_secrets=True, only_write=["*.txt", ".*"])
    settings = AGENTS[name].hooks_file(project).relative_to(project)

    for path, why in {
        str(settings): "belongs to Stella's settings",
        ".git/config": "belongs to git",
        ".env": "is denied",
        "code.py": "may write only to",
        "../outside.txt": "outside the workspace",
        "link.txt": "outside the workspace",
    }.items():
        assert why in agent.refusal(agent.write_call(path)), path
    assert agent.refusal(agent.write_call("a.txt")) is None


def test_reads_and_searches_are_refused_a_secret_in_any_spelling(confined, project):
    populate(project, {".env": b"TOKEN=made-up\n"})
    claude, gemini = (confined(name, hide_secrets=True) for name in ("claude", "gemini"))

    assert "is denied" in claude.refusal(claude.tool("Read", file_path=f"{project}/.env "))
    assert "holds .env" in claude.refusal(claude.tool("Grep", pattern="TOKEN"))
    assert "holds .env" in gemini.refusal(gemini.tool("read_many_files", include=["**"]))
    for spelling in ("@.env", "%2Eenv", f"file://{project}/.env"):
        assert gemini.refusal(gemini.tool("read_file", file_path=spelling))
    assert "absolute path" in gemini.refusal(gemini.tool("replace", file_path="c.txt"))
    for name, given in {
        "Grep": {"path": "sub"},
        "Glob": {},
        "Read": {"file_path": "a.txt"},
    }.items():
        assert claude.refusal(claude.tool(name, **given)) is None
