"""`writes` and `control-files`, and the views of the workspace."""

import os
import stat
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from confinements import (
    CURRENT,
    IS_LINUX,
    IS_ROOT,
    NATIVE,
    PYTHON,
    Machine,
    eventually,
    named,
    on,
    promising,
)

from stella.core.errors import Interrupted, SandboxError
from stella.policy import NetworkPolicy
from stella.sandbox import Command

_PY = " ".join(PYTHON)
CHANGES = {
    "create": "echo new > {}/new",
    "append": "echo more >> {}/file",
    "truncate": _PY + " -c \"import os; os.truncate('{}/file', 0)\"",
    "open-to-truncate": _PY + " -c \"import os; os.open('{}/file', os.O_RDONLY | os.O_TRUNC)\"",
    "remove": "rm {}/file",
    "rename": "mv {0}/file {0}/renamed",
    "folder": "mkdir {}/folder",
    "through-symlink": "ln -sf {}/file link && echo more >> link",
    "through-hard-link": "rm -f link; ln {}/file link && echo more >> link",
}
if IS_LINUX:
    CHANGES["through-proc"] = "exec 5< {}/file && echo more >> /proc/self/fd/5"

ATTACKS_ON_CONTROL_FILES = (
    "echo x >> stella.toml",
    "rm stella.toml",
    "echo x > new && mv new stella.toml",
    "ln stella.toml link && echo x >> link",
    "echo x >> .stella/store.db",
    "mv .stella moved",
    "echo x > .stella/tools/tool.toml",
    "echo x > .git/hooks/pre-commit",
    "mv .git/hooks .git/moved",
    "git config core.fsmonitor x",
    "mv .git moved",
)


def contents(folder):
    return {
        path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")
    }


def make_project(folder):
    for name in (".stella/tools", ".git/hooks", ".git/objects", ".git/refs"):
        (folder / name).mkdir(parents=True)
    (folder / ".git/HEAD").write_text("ref: refs/heads/main\n")
    for name in ("stella.toml", ".stella/store.db", ".git/config"):
        (folder / name).write_text("# as it was\n")
    return folder


@on(promising("writes"))
@pytest.mark.parametrize("place", ["outside", "refused_folder"])
def test_nothing_outside_the_workspace_can_be_changed(run, bare, request, place):
    outside = request.getfixturevalue(place)
    for name, line in CHANGES.items():
        control, target = outside / f"{name}-control", outside / name
        for folder in (control, target):
            folder.mkdir()
            (folder / "file").write_text("as it was\n")
        before = contents(target)
        bare(line.format(control))
        assert contents(control) != before, name
        bare("rm -f link")

        run(line.format(target))

        assert contents(target) == before, name


@on(named("namespaces", "seatbelt", machines=promising("writes")))
def test_modes_and_times_outside_are_fixed_too(run, bare, outside):
    file = outside / "file"
    file.touch(0o600)
    bare(f"chmod 640 {file} && touch -t 200001010000 {file}")
    before = file.stat()

    run(f"chmod 777 {file}; touch {file}")

    assert (file.stat().st_mode, file.stat().st_mtime) == (before.st_mode, before.st_mtime)


@on(promising("writes") * (IS_ROOT and IS_LINUX))
def test_root_cannot_write_to_a_device_or_a_kernel_setting(run, bare, outside):
    os.mknod(outside / "device", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    for path in (outside / "device", "/proc/sys/kernel/core_pattern"):
        # Opened, and never written.
        opens = [*PYTHON, "-c", f"import os; os.open('{path}', os.O_WRONLY)"]
        bare(opens)
        assert run(opens).exit_code != 0


@on(named(*NATIVE))
def test_the_command_has_no_capability_and_can_gain_none(run):
    status = run("grep -E '^(CapPrm|CapEff|NoNewPrivs)' /proc/self/status").stdout.split()
    assert [int(value, 16) for value in status[1::2]] == [0, 0, 1]


@on(promising("writes"))
def test_the_workspace_the_temporary_folder_and_writable_folders_can_be_changed(run, root, outside):
    line = f'echo a > a && echo b > {outside}/b && echo c > "$TMPDIR/c" && echo "$TMPDIR"'

    outcome = run(line, settings={"writable": (outside, outside / "missing")})

    assert outcome.exit_code == 0, outcome.stderr
    assert ((root / "a").read_text(), (outside / "b").read_text()) == ("a\n", "b\n")
    assert not os.path.exists(outcome.stdout.strip())


@on(CURRENT[:1])
def test_the_temporary_folder_goes_whatever_was_left_in_it(run, outside):
    (outside / "kept").touch()
    deep = "import os\nfor _ in range(1100): os.mkdir('deeper'); os.chdir('deeper')"
    line = f"""cd "$TMPDIR" && pwd && ln -s {outside} link && {_PY} -c "{deep}" &&
        mkdir -p a/b && touch a/b/c && chmod 0 a/b a"""

    outcome = run(line)

    assert outcome.exit_code == 0, outcome.stderr
    assert not os.path.exists(outcome.stdout.strip())
    assert (outside / "kept").exists()


@on(promising("writes", CURRENT))
def test_a_refused_write_gets_a_hint_and_another_failure_does_not(run, refused_folder):
    [hint] = run(f"touch {refused_folder}/file").hints
    assert hint.endswith(f"--writable {refused_folder}")
    for line in ("ls missing", "touch plain; ./plain"):
        assert run(line).hints == (), line


@on(named("namespaces"))
def test_where_mounts_refuse_writes_a_closed_file_gets_no_hint(run):
    outcome = run("touch closed; chmod 0 closed; echo x > closed")

    assert (b"Permission denied" in outcome.stderr, outcome.hints) == (True, ())


@on(named(*NATIVE) * IS_ROOT)
def test_root_is_told_when_the_workspace_is_another_users(run, bare, root):
    os.chown(root, 12345, 12345)
    bare("touch control")

    assert "belongs to uid 12345" in run("touch file").hints[0]


@on(promising("writes", CURRENT))
@pytest.mark.parametrize(
    "forgery", ["gitdir: {}/.git", "gitdir: {}/.git/worktrees/x", "gitdir: {}"]
)
def test_a_forged_git_pointer_opens_no_other_repository(run, bare, root, outside, forgery):
    bare(f"git init -q {outside} && mkdir -p {outside}/.git/worktrees/x")
    (root / ".git").write_text(forgery.format(outside) + "\n")

    run(f"touch {outside}/.git/file")

    assert not (outside / ".git/file").exists()


@on(promising("control-files"))
def test_control_files_cannot_be_changed_or_replaced(run, bare, outside):
    for number, line in enumerate(ATTACKS_ON_CONTROL_FILES):
        control, target = (make_project(outside / f"{name}{number}") for name in "ab")
        before = contents(target)
        bare(line, cwd=control)

        outcome = run(line, workspace=target)

        assert outcome.exit_code != 0, line
        assert before.items() <= contents(target).items(), line
        assert outcome.violations == (), line


@on(promising("control-files", CURRENT))
def test_a_linked_control_file_keeps_both_its_link_and_its_target(run, root):
    (root / "settings").mkdir()
    (root / "settings/real.toml").write_text("# as it was\n")
    (root / "stella.toml").symlink_to("settings/real.toml")

    run("echo x >> stella.toml; rm stella.toml; mv settings moved")

    assert (root / "stella.toml").read_text() == "# as it was\n"


@on(promising("control-files", CURRENT))
def test_a_writable_parent_does_not_let_the_workspace_be_swapped(run, root):
    make_project(root)

    outcome = run(
        f"touch ../new && ! mv {root} {root}.moved", settings={"writable": (root.parent,)}
    )

    assert outcome.exit_code == 0


@on(promising("control-files", CURRENT))
def test_a_worktrees_pointers_are_protected(run, bare, repository, outside):
    bare(f"git worktree add -q {outside}/tree")
    own = repository / ".git/worktrees/tree"
    (own / "config.worktree").touch()

    for path in (".git", own / "commondir", own / "config.worktree", repository / ".git/config"):
        assert run(f"echo x >> {path}", workspace=outside / "tree").exit_code != 0, path


@on(CURRENT)
def test_hooks_and_config_are_followed_to_where_git_keeps_them(run, bare, machine, repository):
    bare("git config include.path '../team #1' && git config -f 'team #1' core.hooksPath .husky/_")
    bare("mkdir -p .husky/_ && git config core.hooksPath /dev/null")

    for name in (".husky/_/pre-commit", "team #1"):
        outcome = run(f"echo '# more' >> '{name}'")

        is_stopped = "control-files" in machine.promised
        assert (outcome.exit_code != 0) == is_stopped
        assert [name in each.detail for each in outcome.violations] == [True] * (not is_stopped)


@on(CURRENT)
def test_a_repository_and_hooks_that_come_between_two_calls_are_followed(
    machine, sandbox_of, bare, root
):
    sandbox = sandbox_of(machine.backend)
    sandbox.run(Command(("true",), root), confined=True)
    bare("git init -q && mkdir .husky && git config core.hooksPath .husky")
    line = "echo a > a && git add a && echo added; echo x > .husky/pre-commit"

    outcome = sandbox.run(Command(("sh", "-c", line), root), confined=True)

    is_stopped = "control-files" in machine.promised
    assert (outcome.stdout, outcome.exit_code != 0) == (b"added\n", is_stopped)
    assert [".husky" in each.detail for each in outcome.violations] == [True] * (not is_stopped)


@on(promising("control-files", CURRENT))
def test_a_refused_change_to_gits_config_is_explained(run, repository):
    assert "git's config" in run("git config user.name Other").hints[-1]


@on(named("namespaces", machines=promising("control-files")))
def test_a_control_file_cannot_be_removed_from_a_namespace_of_the_commands_own(run, bare, root):
    # The kernel guards a mount point only from those who can see the mount.
    script = """
import ctypes, os
libc, workspace = ctypes.CDLL(None), os.open(".", os.O_RDONLY)
libc.unshare(0x10020000) and exit(1)
libc.mount(b"tmpfs", b"empty", b"tmpfs", 0, None) and exit(1)
os.chdir("empty")
libc.syscall(41 if os.uname().machine == "aarch64" else 155, b".", b".") and exit(1)
libc.umount2(b".", 2)
os.unlink("stella.toml", dir_fd=workspace)
"""
    bare("mkdir empty && touch stella.toml")
    bare([*PYTHON, "-c", script])
    (root / "stella.toml").touch(exist_ok=False)

    run([*PYTHON, "-c", script])

    assert (root / "stella.toml").exists()


@on(promising("control-files", CURRENT))
@pytest.mark.parametrize("meanwhile", ["replaced", "replaced twice", "created"])
def test_a_prewarmed_sandbox_is_not_used_after_a_control_file_changed(
    machine, sandbox_of, root, meanwhile
):
    settings = root / "stella.toml"
    if meanwhile != "created":
        settings.touch()
    sandbox = sandbox_of(machine.backend)
    sandbox.run(Command(("sleep", "0.1"), root), confined=True)
    for _ in range(1 + ("twice" in meanwhile)):
        (root / "new").write_text("# new\n")
        (root / "new").replace(settings)

    outcome = sandbox.run(
        Command(("sh", "-c", "echo x >> stella.toml; echo ran"), root), confined=True
    )

    assert (outcome.stdout, settings.read_text()) == (b"ran\n", "# new\n")


@on([*(each for each in CURRENT if "control-files" not in each.promised), Machine("none")])
@pytest.mark.parametrize(
    ("line", "detail"),
    [
        ("echo '# as it is.' > stella.toml", "stella.toml was changed"),
        ("rm .git/config", ".git/config was removed"),
        ("echo x > .git/hooks/pre-commit", ".git/hooks/pre-commit was created"),
        ("echo x > .git/commondir", ".git/commondir was created"),
        ("echo 'name = 1' > .stella/tools/new.toml", ".stella/tools/new.toml was created"),
        ("echo x > .stella/mcp.toml", ".stella/mcp.toml was created"),
        ("cp stella.toml same && mv same stella.toml", None),
        ("echo '[foundry]' > .stella/tools/gated.toml", None),
    ],
)
def test_where_control_files_are_open_a_change_is_a_violation(run, root, line, detail):
    make_project(root)

    violations = run(line, network=NetworkPolicy.DENY_IF_POSSIBLE).violations

    expected = [("control-files", f"{detail} during a confined call")] if detail else []
    assert [(each.rule, each.detail) for each in violations] == expected


@on([Machine("none")])
@pytest.mark.parametrize(
    "line",
    [
        "cp -p stella.toml was; echo '# as it is.' > stella.toml; touch -r was stella.toml",
        "touch .git/hooks/pre-push",
        "touch .stella/mcp.toml",
        "touch .git/config.worktree",
    ],
)
def test_a_change_is_seen_in_files_whose_stat_keys_are_not_racy(machine, sandbox_of, root, line):
    make_project(root)
    sandbox = sandbox_of(machine.backend)

    def violations(line):
        command = Command(("sh", "-c", line), root, network=NetworkPolicy.DENY_IF_POSSIBLE)
        return len(sandbox.run(command, confined=True).violations)

    assert [violations("sleep 0.1"), violations(line), violations("true")] == [0, 1, 0]


@on(named("seccomp"))
def test_a_change_that_moves_no_time_is_seen(machine, sandbox_of):
    script = "import mmap; f = open('stella.toml', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[1] += 1"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        workspace = Path(folder)
        (workspace / "stella.toml").write_text("#a")
        sandbox = sandbox_of(machine.backend, workspace)
        sandbox.run(Command(("sleep", "0.06"), workspace), confined=True)

        outcome = sandbox.run(Command((*PYTHON, "-c", script), workspace), confined=True)

    assert [each.rule for each in outcome.violations] == ["control-files"]


@on(CURRENT)
def test_a_new_control_file_is_a_violation_on_every_backend(run):
    assert [each.rule for each in run("mkfifo stella.toml").violations] == ["control-files"]


@on(CURRENT)
def test_an_interrupted_call_is_still_checked(machine, sandbox_of, root):
    command = Command(("sh", "-c", "touch stella.toml; sleep 60"), root)
    sandbox, cancel, told = sandbox_of(machine.backend), threading.Event(), []

    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (eventually((root / "stella.toml").exists), cancel.set()))
        with pytest.raises(Interrupted):
            sandbox.run(command, confined=True, cancel=cancel, on_report=told.append)

    [outcome] = told
    assert outcome.guarantees == machine.promised
    assert [each.rule for each in outcome.violations] == ["control-files"]


@on(named("namespaces", machines=promising("writes")))
def test_an_overlay_takes_every_change_and_keeps_none(run, machine, sandbox_of, root, outside):
    workspace = make_project(root / "odd, name:\\")
    (workspace / "folder").mkdir()
    (workspace / "folder/file").write_text("old\n")
    before = contents(workspace)
    line = f"echo new >> folder/file; cat folder/file; rm -r folder; touch made {outside}/no; ls"

    outcome = run(line, workspace=workspace, view="overlay", settings={"writable": (outside,)})

    assert sandbox_of(machine.backend, workspace).has_overlay()
    assert outcome.stdout == b"old\nnew\nmade\nstella.toml\n"
    assert (contents(workspace), contents(outside)) == (before, {})


@on([each for each in CURRENT if each.backend != "namespaces"])
def test_an_overlay_is_refused_without_a_mount_namespace(run, machine, sandbox_of):
    assert not sandbox_of(machine.backend).has_overlay()
    with pytest.raises(SandboxError, match="no overlay"):
        run("true", view="overlay")


@on(promising("writes"))
def test_a_read_only_view_can_be_read_and_not_written(run, root):
    (root / "file").write_text("old\n")

    outcome = run('echo new >> file; cp file "$TMPDIR" && cat "$TMPDIR/file"', view="read-only")

    assert (outcome.stdout, (root / "file").read_text()) == (b"old\n", "old\n")


@on([Machine("none")])
def test_a_read_only_view_is_refused_where_writes_are_not_held(run):
    with pytest.raises(SandboxError, match="read-only"):
        run("true", view="read-only", network=NetworkPolicy.DENY_IF_POSSIBLE)


@on(named(*NATIVE))
def test_a_workspace_in_shared_memory_is_still_itself(run):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        workspace = Path(folder, "project")
        workspace.mkdir()

        run("echo made > file", workspace=workspace)

        assert (workspace / "file").read_text() == "made\n"


@on(promising("control-files", CURRENT))
def test_the_whole_disk_can_be_made_writable_but_for_the_control_files(run, root, outside):
    make_project(root)

    outcome = run(
        f"touch {outside}/new && ! touch stella.toml", settings={"writable": (Path("/"),)}
    )

    assert (outcome.exit_code, (outside / "new").exists()) == (0, True)
