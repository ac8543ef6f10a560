"""Past a limit comes a refusal that names it, in far less memory than the input would take."""

import os
import resource
import sys

import pytest
from mcp_server import configure

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")

CAP_BYTES = 1 << 30
DEEP = "[" * 100_000


def limit_memory():
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))


@pytest.fixture
def capped(cli, monkeypatch):
    """All that the command says. Stdin has no end, unless `input` is given."""
    # Each of glibc's arenas takes 64 MiB of addresses, and a large machine makes many.
    monkeypatch.setenv("MALLOC_ARENA_MAX", "2")

    def run(*arguments, **options):
        with open("/dev/zero", "rb") as endless:
            options = options or {"stdin": endless}
            done = cli(*arguments, preexec_fn=limit_memory, **options)
        return done.stdout + done.stderr

    return run


def huge(path):
    with open(path, "wb") as file:
        file.write(b"# Text at first.\n")
        file.truncate(8 * CAP_BYTES)


def endless(path):
    path.symlink_to("/dev/zero")


@pytest.mark.parametrize("make", [huge, endless, os.mkfifo])
def test_no_file_that_a_run_reads_is_read_past_its_limit(capped, root, user_scope, script, make):
    files = user_scope / "tools/a.toml", user_scope / "skills/a/SKILL.md", user_scope / "mcp.toml"
    for path in (*files, root / "AGENTS.md"):
        path.parent.mkdir(parents=True, exist_ok=True)
        make(path)
    cause = "limit of 1 MiB" if make is huge else "not a regular file"

    lines = capped("run", "--no-pipeline", "--model", script("Done."), "Go.").splitlines()

    assert "Done." in lines
    for name in ("a.toml", "skills/a", "mcp.toml"):
        assert any(name in line and cause in line for line in lines), lines
    assert any("AGENTS.md" in line for line in lines)
    make(root / "stella.toml")
    assert cause in capped("tools")


@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        (("run", "-"), "16 MiB"),
        (("call", "search", "-"), "256 MiB"),
        (("run", "--model", "script//dev/zero", "Go."), "256 MiB"),
        (("mcp", "serve"), "64 MiB"),
    ],
)
def test_an_endless_input_is_refused(capped, arguments, limit):
    assert f"past the limit of {limit}" in capped(*arguments)


def test_deep_nesting_is_refused_wherever_it_comes_from(capped, root, user_scope):
    just_past = '{"pattern": ' + "[" * 64 + "]" * 64 + "}"
    (root / "deep.jsonl").write_text(DEEP)
    (user_scope / "tools").mkdir()
    head = 'name = "aa"\ndescription = "A"\ncommand = ["true"]\n'
    (user_scope / "tools/aa.toml").write_text(f"{head}[input_schema{'.a' * 65}]\n")
    (user_scope / "tools/bb.toml").write_text(f"a = {DEEP}")
    (user_scope / "tools/cc.toml").write_text(f"{'a.' * 500_000}a = 1")

    assert "limit of 64 levels" in capped("call", "search", just_past)
    assert "limit of 64 levels" in capped("call", "search", "-", input=DEEP)
    assert "nested too deeply" in capped("run", "--model", "script/deep.jsonl", "Go.")
    assert capped("tools", "--validate").count("nested too deeply") == 3


def test_output_larger_than_memory_is_counted_and_dropped(capped, user_scope):
    flood = f"head -c {CAP_BYTES} /dev/zero"
    (user_scope / "tools").mkdir()
    manifest = f'name = "flood"\ndescription = "A"\ncommand = {flood.split()}\n'
    (user_scope / "tools/flood.toml").write_text(manifest)

    assert "[1,073,6" in capped("call", "flood")


def test_an_endless_mcp_message_fails_its_call(capped, user_scope):
    configure(user_scope, s="plain")

    assert "limit of 64 MiB" in capped("call", "mcp__s__endless")
