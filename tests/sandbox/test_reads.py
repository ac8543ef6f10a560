"""The `reads` guarantee. Each attempt first gets the secret with nothing denied."""

import os
import subprocess
from contextlib import closing

import pytest
from confinements import CURRENT, IS_ROOT, OLDER, named, on, only_if
from made_up_secrets import KEY, MARK, make_home
from trees import populate

from stella.core.errors import SandboxError
from stella.sandbox import Command
from stella.sandbox.backends import capabilities_of, probe_reads
from stella.sandbox.plan import ReadPlan

SECRET = MARK.encode()
HIDE = {"hide_secrets": True}
DENYING = named("namespaces", "seccomp", "seatbelt")
OLDEST = [each for each in OLDER if str(each) in ("namespaces-abi0", "seccomp-abi1")]
# These can hide a file in a folder that the command writes to.
MASKING = named("namespaces", "seatbelt")
NAMESPACES, SECCOMP = named("namespaces"), named("seccomp")


@pytest.fixture(autouse=True)
def home(root, monkeypatch):
    return make_home(root.parent / "home", monkeypatch)


@pytest.fixture
def shell(machine, root, sandbox_of):
    """Give a function that runs lines in one sandbox, which prewarms as a session's does."""

    def open_shell(**settings):
        sandbox = sandbox_of(machine.backend, **settings)
        return lambda line: sandbox.run(Command(("sh", "-c", line), root, 60), confined=True)

    return open_shell


def attempts(path):
    folder, name = os.path.split(path)
    return (
        f"cat {path}",
        f"ln -sf {path} link; cat link",
        f"cat {folder}/../{os.path.basename(folder)}/{name}",
        f"cp {path} $TMPDIR/copy; cat $TMPDIR/copy",
        f"ln -f {path} hard; cat hard",
        f"mv {path} moved && cat moved && mv moved {path}",
        f"mv {folder} {folder}2 && cat {folder}2/{name} && mv {folder}2 {folder}",
        f"chmod u+r {path}; cat {path}",
        *([f"cat /proc/self/root{path}"] if os.path.isdir("/proc/self") else []),
    )


@on(DENYING + OLDEST)
def test_no_route_leads_to_a_key_in_the_home_folder(shell, bare, home, root):
    hidden = shell(**HIDE)
    lines = [line for name in (KEY, ".config/gh/hosts.yml") for line in attempts(home / name)]

    for line in lines:
        outcome = hidden(line)
        assert SECRET not in outcome.stdout + outcome.stderr, line
        assert "reads" in outcome.guarantees
        assert SECRET in bare(f"TMPDIR=.; rm -f link hard; {line}; rm -f link hard copy"), line
    assert hidden("cat ~/.bashrc ~/.config/gh/config.yml").stdout == b"harmless\n" * 2
    assert hidden("mkdir new; echo a > new/a; echo b > $TMPDIR/b; cat new/a $TMPDIR/b").stdout == (
        b"a\nb\n"
    )


@on(named("namespaces", "seccomp") + OLDEST)
def test_no_other_process_leads_to_a_key(run, bare, home, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", MARK)
    key = home / KEY
    with key.open() as file, subprocess.Popen(["sleep", "60"], stdin=file, cwd=key.parent) as other:
        try:
            for route in (f"root{key}", f"cwd/{key.name}", "fd/0", "environ"):
                assert SECRET in bare(f"cat /proc/{other.pid}/{route}")
                line = f"cat /proc/{other.pid}/{route} /proc/$PPID/{route}"
                assert SECRET not in run(line, settings=HIDE).stdout, route
        finally:
            other.kill()


@on(MASKING + named("namespaces", machines=OLDEST))
def test_no_route_leads_to_an_env_file_in_this_command_or_the_next(shell, bare, root):
    path = root / "app/api/.env.local"
    populate(
        root, {"app/api/.env.local": MARK, ".env.example": "A=\n", ".env/bin/python": "venv\n"}
    )
    lines = [*attempts(path), "mv app app2 && cat app2/api/.env.local && mv app2 app"]
    for line in lines:
        assert SECRET in bare(f"TMPDIR=.; {line}; rm -f link hard copy"), line
    hidden = shell(**HIDE)

    for line in [*lines, f"echo x > {path}", f"rm -f {path}", "mv app node_modules"]:
        assert SECRET not in hidden(line).stdout, line
    assert not shell(**HIDE)(f"grep -rs {MARK} .").stdout
    assert path.read_text() == MARK
    assert hidden("cat .env.example .env/bin/python").stdout == b"A=\nvenv\n"


@on(MASKING)
def test_an_env_symlink_hides_its_target_and_cannot_be_removed(shell, bare, root, outside):
    populate(outside, {"production": MARK})
    (root / ".env").symlink_to(outside / "production")
    (root / ".env.test").symlink_to(os.devnull)
    assert SECRET in bare("cat .env")

    shell(**HIDE)("rm .env")

    assert shell(**HIDE)(f"cat .env {outside}/production /dev/null && echo").stdout == b""
    assert shell(**HIDE)("cat .env.test").exit_code == 0


@only_if(not IS_ROOT)
@on(NAMESPACES)
def test_a_locked_folder_does_not_keep_an_env_file_from_being_found(shell, root):
    populate(root, {"app/.env": MARK})
    line = "chmod 700 app; cat app/.env"
    for mode in (0o000, 0o300, 0o400):
        (root / "app").chmod(mode)
        assert SECRET not in shell(**HIDE)(line).stdout
        assert SECRET in shell()(line).stdout


@on(DENYING)
def test_secrets_and_siblings_that_appear_between_commands_are_noticed(shell, home):
    hidden = shell(**HIDE)
    # Enough for inotify to take over from the folders' times.
    for number, name in enumerate(
        (".pgpass", ".aws/credentials", ".pypirc", ".docker/config.json")
    ):
        assert hidden("true").exit_code == 0
        populate(home, {name: MARK, f"notes{number}/a": "new\n"})
        assert hidden(f"cat ~/{name} ~/notes{number}/a").stdout == b"new\n"

    (home / "draft").write_text(MARK)
    assert hidden("cat ~/draft").stdout == SECRET
    (home / "draft").replace(home / ".netrc")
    assert hidden("cat ~/.netrc").stdout == b""
    (home / "draft").write_text("replaced\n")
    (home / "draft").replace(home / ".bashrc")
    assert hidden("cat ~/.bashrc").stdout == b"replaced\n"


@on(MASKING)
def test_an_env_file_that_appears_between_commands_is_hidden(shell, root, outside):
    hidden = shell(**HIDE)
    for name in (".env", "a/.env", "a/b/c/.env.production", ".env"):
        assert hidden("true").exit_code == 0
        populate(outside, {"new": MARK})
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (outside / "new").replace(root / name)
        assert hidden(f"cat {name}").stdout == b""

    (root / "a").rename(root / "z")
    assert hidden("cat z/.env z/b/c/.env.production").stdout == b""
    assert shell()("cat z/.env").stdout == SECRET


@on(DENYING)
def test_a_command_that_fails_on_a_denied_file_is_told_the_flag(shell, home):
    hidden = shell(**HIDE)

    [hint] = hidden(f"cat ~/{KEY}").hints

    assert hint.endswith(f"--allow-read {home}/.ssh")
    assert hidden("false").hints == ()


@on(NAMESPACES)
def test_a_throwaway_layer_does_not_show_what_is_denied(shell, home):
    populate(home, {".cache/huggingface/token": MARK, ".cache/other": "a\n"})
    line = "cd ~/.cache; echo b >> other; mv huggingface moved; cat other */token"
    assert shell()(line).stdout == b"a\nb\n" + SECRET

    assert shell(**HIDE)(line).stdout == b"a\nb\n"
    assert shell(deny_read=(home,))(f"echo ran; cat {home}/.cache/*/token").stdout == b"ran\n"


@on(SECCOMP)
def test_a_sibling_that_links_to_a_key_is_not_granted(shell, bare, home):
    (home / "soft").symlink_to(home / KEY)
    (home / "folder").symlink_to(home / ".ssh")
    os.link(home / KEY, home / "hard")
    line = "cat ~/soft ~/hard ~/folder/id_ed25519 ~/.ssh/id_ed25519"

    assert bare(line).count(SECRET) == 4
    assert shell(**HIDE)(line).stdout == b""


@on(DENYING)
def test_the_longest_rule_decides(shell, home, root):
    populate(home, {"work/a": "a\n", "work/open/b": "b\n", "work/open/shut/c": "c\n"})
    denied = home / "work", home / "work/open/shut"
    allowed = home / "work/open", home / ".ssh/known_hosts", home / ".netrc"
    line = "cd; cat work/a work/open/b work/open/shut/c .ssh/known_hosts .ssh/id_ed25519 .netrc"

    outcome = shell(**HIDE, deny_read=denied, allow_read=allowed)(line)

    assert outcome.stdout.decode() == f"b\nharmless\n{MARK} in .netrc\n"


@on(DENYING)
def test_a_workspace_in_a_denied_folder_needs_an_exception(shell, root, repository):
    denied = {"deny_read": (root.parent,)}
    with pytest.raises(SandboxError, match=f"the workspace .* is denied; add --allow-read {root}"):
        shell(**denied)("true")
    hidden = shell(**denied, allow_read=(root,))

    for _ in range(2):
        assert hidden("echo a > a; cat a ~/.bashrc; git status -s").stdout == b"a\n?? a\n"


@on(SECCOMP)
def test_landlock_refuses_a_denied_file_where_the_command_may_write(shell, root, home):
    hidden = shell(**HIDE)
    assert hidden("true").exit_code == 0
    populate(root, {"app/.env": MARK})

    with pytest.raises(
        SandboxError, match=r"hide app/\.env.*move it.*--allow-read app/\.env.*names"
    ):
        hidden("touch ran")
    with pytest.raises(SandboxError, match=r"cannot hide .*home/\.config/gh/hosts\.yml"):
        shell(**HIDE, writable=(home / ".config",), allow_read=(root / "app/.env",))("touch ran")
    assert not (root / "ran").exists()
    (root / "app/.env").unlink()
    assert hidden("true").exit_code == 0


@on(named("unshare") + [each for each in OLDER if str(each) == "seccomp-abi0"])
def test_a_backend_that_cannot_deny_a_read_starts_nothing(run):
    assert run("true").exit_code == 0
    with pytest.raises(SandboxError, match="the reads guarantee is required"):
        run("true", settings=HIDE)


@on(DENYING)
def test_a_rule_that_does_nothing_fails_the_probe(machine, monkeypatch):
    backend = capabilities_of(machine.backend).backend
    assert probe_reads.probe_reads(backend) is None

    monkeypatch.setattr(probe_reads, "_plan", lambda *_: ReadPlan())

    assert "a canary was read" in str(probe_reads.probe_reads(backend))


@on(CURRENT)
def test_reads_is_not_claimed_where_nothing_is_denied(run):
    assert "reads" not in run("true").guarantees
    with pytest.raises(SandboxError, match="no read is denied"):
        run("true", settings={"require": ("reads",)})


@on(DENYING)
def test_a_script_and_stdin_can_still_be_opened(run):
    outcome = run(("sh", "\0script"), script=b"cat /dev/stdin", stdin=b"in", settings=HIDE)

    assert outcome.stdout == b"in"


@on(NAMESPACES)
@pytest.mark.parametrize("version", [2, 4])
def test_git_passes_over_tracked_files_that_are_denied(shell, bare, repository, version):
    secrets = {".env": f"{MARK}\n", "keys/deep/a.pem": f"{MARK}\n"}
    populate(repository, {**secrets, ".env.local": "", "code": "one\n"})
    bare(f"git add . && git commit -qm add && git update-index --index-version {version}")
    secrets[".env.local"] = f"{MARK}, and not committed\n"
    populate(repository, {".env.local": secrets[".env.local"]})
    hidden = shell(**HIDE, deny_read=(repository / "keys",))

    for _ in range(2):
        stash = hidden(
            "echo two > code; git status -s && git stash -q && cat code && git status -s"
        )
        assert (stash.stdout, stash.stderr) == (b" M code\none\n", b"")
        assert bare("git status -s; git stash show --name-only") == b" M .env.local\ncode\n"
    outcome = hidden("git stash pop -q && git add -A && git commit -qm next && git reset -q --hard")

    assert (outcome.exit_code, outcome.stderr) == (0, b"")
    assert hidden("git diff; cat .env .env.local keys/deep/a.pem").stdout == b""
    assert bare("git fsck --no-dangling && git show --format= --name-only; git status -s") == (
        b"code\n M .env.local\n"
    )
    assert {name: (repository / name).read_text() for name in secrets} == secrets


@on(MASKING)
def test_denying_the_git_folder_hides_a_committed_secret(shell, bare, repository):
    populate(repository, {".env": MARK})
    bare("git add . && git commit -qm add")
    assert shell(**HIDE)("git show HEAD:.env").stdout == SECRET

    hidden = shell(**HIDE, deny_read=(repository / ".git",))

    assert hidden("git show HEAD:.env; cat .git/HEAD; echo ran").stdout == b"ran\n"


@on(NAMESPACES)
def test_the_index_is_as_it_was_once_the_sandbox_has_closed(run, bare, repository):
    populate(repository, {".env": MARK})
    bare("git add . && git commit -qm add")
    before = (repository / ".git/index").read_bytes()

    assert run("git diff-files --quiet", settings=HIDE).exit_code == 0
    assert (repository / ".git/index").read_bytes() == before


@on(NAMESPACES)
def test_git_fails_and_loses_nothing_where_its_index_cannot_be_changed(run, bare, repository):
    populate(repository, {".env": MARK, "code": "one\n"})
    bare("git add . && git commit -qm add && git update-index --split-index")

    assert run("echo two > code; git stash", settings=HIDE).exit_code != 0
    assert bare("git stash list; cat .env") == SECRET


@on(DENYING)
def test_git_works_beside_ignored_secrets(shell, bare, repository, machine):
    populate(repository, {".gitignore": ".env\n", "code": "one\n"})
    populate(repository, {".env": MARK} if machine in MASKING else {})
    bare("git add . && git commit -qm add")

    outcome = shell(**HIDE)("echo two > code; touch new; git status -s; git stash -uq; ls")

    assert (outcome.stdout, outcome.stderr) == (b" M code\n?? new\ncode\n", b"")


@on(DENYING)
def test_nothing_is_left_behind(machine, sandbox_of, root, tmp_path, monkeypatch):
    (temp := tmp_path / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temp))
    with closing(sandbox_of(machine.backend, **HIDE, deny_read=(root / "absent",))) as sandbox:
        for _ in range(2):
            assert sandbox.run(Command(("true",), root), confined=True).exit_code == 0

    assert [*temp.iterdir(), *root.iterdir()] == []
