"""What a shell is offered at Tab."""

import os

import pytest


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("un", ["plain,undo"]),
        ("run --sandbox-b", ["plain,--sandbox-backend"]),
        ("run --sandbox a", ["plain,all"]),
        ("--sandbox-backend se", ["plain,seccomp", "plain,seatbelt"]),
        ("exec --require net", ["plain,network"]),
        ("exec --writable sr", ["dir,sr"]),
        ("exec -- cat no", ["file,no"]),
    ],
)
def test_commands_flags_and_values_are_completed(cli, typed, offered):
    asked = {"COMP_WORDS": f"stella {typed}", "COMP_CWORD": str(len(typed.split()))}

    done = cli(env={**os.environ, **asked, "_STELLA_COMPLETE": "bash_complete"})

    assert done.stdout.split() == offered
