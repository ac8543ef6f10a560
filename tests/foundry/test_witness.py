"""What makes a witness pass, and that it changes nobody's files."""

import socket
import subprocess

import pytest
from toolkit import COUNT, FIRST_LINE, adopt, install, needs_seccomp, propose, rows, write_tool

from stella.sandbox.diagnostics import probe

BACKENDS = [("namespaces", "overlay"), ("seccomp", "copy")]


@pytest.fixture(params=BACKENDS, ids=lambda each: each[1])
def backend(request):
    if "writes" not in probe(request.param[0]).guarantees:
        pytest.skip(f"no {request.param[0]} backend")
    return request.param


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("true", "printed nothing"),
        ("cat", "only echoes"),
        ('echo "$STELLA_INPUT_PATH"', "only echoes"),
        ("echo why >&2; exit 4", "why [count failed with exit code 4]"),
        ("ls\r\nls\r", "CRLF"),
    ],
)
def test_a_tool_with_no_real_result_stays_proposed_with_the_reason(root, script, reason):
    folder = propose(root, script=f"#!/bin/sh\n{script}\n")

    assert adopt(root).state is None
    [(saved,)] = rows(root, "SELECT reason FROM witnesses")
    assert reason in saved
    assert (folder / "count.sh").exists()
    assert not (folder.parent / "count.sh").exists()


def test_a_tool_that_duplicates_another_is_rejected(root, user_scope):
    install(root, foundry='signature = "wc <path>"')
    write_tool(user_scope / "tools", "mine", "#!/bin/sh\necho mine\n")
    propose(root, "copy", COUNT)
    propose(root, "twin", FIRST_LINE, foundry='signature = "wc <path>"')
    propose(root, "mine", FIRST_LINE)
    propose(root, "count", COUNT, keys="timeout_ms = 9000", foundry='signature = "wc <path>"')

    assert "count has the same script" in adopt(root, "copy").witness.reason
    assert "count has the same shape" in adopt(root, "twin").witness.reason
    assert "has the same name" in adopt(root, "mine").witness.reason
    assert adopt(root, "count").state.version == 2


def test_a_witness_writes_only_to_a_fresh_scratch_workspace(root, tmp_path, backend):
    outside = tmp_path / "cache"
    outside.mkdir()
    subprocess.run(["git", "init", "-q", root], check=True)
    script = f"touch {outside}/x {root}/y; mkdir made && rm notes.txt && touch .git/z && echo done"
    propose(root, script=f"#!/bin/sh\n{script}\n")

    witness = adopt(root, sandbox_backend=backend[0], writable=[outside]).witness

    assert (witness.result, witness.view) == ("passed", backend[1])
    assert sorted(path.name for path in root.iterdir()) == [".git", ".stella", "notes.txt"]
    assert not (root / ".git/z").exists()
    assert not (outside / "x").exists()
    assert rows(root, "SELECT * FROM runs") == rows(root, "SELECT * FROM invocations") == []


def test_what_an_overlay_cannot_do_is_tried_on_a_copy(root):
    (root / "old").mkdir()
    propose(root, script="#!/bin/sh\nperl -e 'rename q(old), q(new) or die $!; print 7'\n")

    assert adopt(root).witness.view == "copy"
    assert (root / "old").is_dir()


@needs_seccomp
def test_a_workspace_too_large_to_copy_is_shown_read_only(root, monkeypatch):
    monkeypatch.setattr("stella.foundry.build.witness.MAX_COPY_FILES", 1)
    propose(root, script="#!/bin/sh\ntouch made; ls | wc -l | xargs\n")

    witness = adopt(root, sandbox_backend="seccomp").witness

    assert (witness.result, witness.view, witness.output) == ("passed", "read-only", "1\n")


@needs_seccomp
def test_both_runs_are_denied_the_network_unless_a_person_adopts_an_allowed_tool(root):
    with socket.create_server(("127.0.0.1", 0)) as server:
        dial = f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo reached"
        propose(root, script=f"#!/usr/bin/env bash\n{dial}\n")
        assert "the sandbox refused" in adopt(root, sandbox_backend="seccomp").witness.reason

        (root / "stella.toml").write_text('[foundry]\nnetwork_allowlist = ["count"]\n')
        assert adopt(root).witness.output == "reached\n"

        server.setblocking(False)
        for _ in range(2):
            server.accept()[0].close()
        with pytest.raises(BlockingIOError):
            server.accept()


@needs_seccomp
def test_an_accepted_exit_code_that_came_with_a_denial_fails_the_witness(root):
    with socket.create_server(("127.0.0.1", 0)) as server:
        dial = f"echo testing; true 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert subprocess.run(["bash", "-c", dial], check=False).returncode == 0
        propose(root, script=f"#!/usr/bin/env bash\n{dial}\n", keys="ok_exit_codes = [0, 1]")

        witness = adopt(root, sandbox_backend="seccomp").witness

    assert "exited with 1, and the sandbox refused" in witness.reason
