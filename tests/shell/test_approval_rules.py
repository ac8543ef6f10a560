"""What "always allow" covers, and what it never does. No command here is run."""

import pytest

from stella.shell.rules import rules_for


@pytest.mark.parametrize(
    ("command", "rules"),
    [
        ("git status --short", ["git status"]),
        ("'git' \"push\" origin", ["git push"]),
        ("ls *.py | wc -l; pwd\nls", ["ls", "wc", "pwd"]),
        ("cd web && npm run lint 2>&1 | tail -5", ["cd web", "npm run lint", "tail"]),
        ("pytest -q tests/a.py >/dev/null", ["pytest"]),
        ("python3 -m pytest -q", ["python3 -m pytest"]),
        ("python -u tools/gen.py 7", ["python -u tools/gen.py"]),
        ("uv run pytest -x", ["uv run pytest"]),
        ("mcp__time__now <<< '{}'", ["mcp__time__now"]),
        ("make test", ["make test"]),
        ("make -j4", ["make"]),
        ("make test deploy -k", ["make test deploy"]),
        ("git stash list; git stash drop", ["git stash list", "git stash drop"]),
        ("git diff --exit-code", ["git diff"]),
        ("sed -n '10,$p' notes", ["sed -n"]),
        ("./git status", ["./git status"]),
        ("./build.sh debug", ["./build.sh debug"]),
        ("'./a b' c", ["'./a b' c"]),
        ("find . -name '*.py'", ["find"]),
        ("""sh tools/greet.sh <<< '{"name": "a; b"}'""", ["sh tools/greet.sh"]),
    ],
)
def test_a_rule_is_a_program_with_its_subcommand(command, rules):
    assert list(rules_for(command)) == rules


@pytest.mark.parametrize(
    "command",
    [
        "",
        "ls $(rm x)",
        'ls "`rm x`"',
        "ls <(rm x)",
        "ls ${x:=$(rm x)}",
        "(rm x)",
        "ls & rm x",
        "ls 'open",
        "ls \ud800",
        "for f in *; do ls; done",
        "cat <<E\n$(rm x)\nE",
        'cat <<< "$(rm x)"',
        "PATH=. ls",
        "export PATH=.; ls",
        "$TOOL x",
        "git $WHAT",
        "git -c core.pager=x log",
        "git log --output=x",
        "git rebase -x 'rm x'",
        "git config core.pager 'rm x'",
        "echo x > notes",
        "echo x >& notes",
        "cat < /dev/tcp/host/80",
        "env rm x",
        "ls | xargs rm",
        "timeout 5 ls",
        "sudo ls",
        "bash -c ls",
        "ls | sh",
        "bash <<< 'rm x'",
        "python -c pass",
        "python /dev/stdin",
        "uv run python -c pass",
        "uv run --with x pytest",
        "make -j4 clean",
        "find . -exec rm {} +",
        "find . -delete",
        "find *",
        "sed 'e rm x' notes",
        "awk 'BEGIN { system(\"rm x\") }'",
        "rg --pre ./x y",
        "sed '1erm x' notes",
        "sed 's,a,rm x,e' notes",
        "sed -n 1p -e '1erm x' notes",
        "sed -n '1p w' notes -i",
        "awk '{ print > \"notes\" }'",
        "git rebase -x'rm x'",
        "git rebase --exe='rm x'",
        "git clone -qu 'rm x' a",
        "git difftool --extcmd=x",
        "go test -exec x",
        "make test --eval='test:;rm x'",
        "zip a b -TT x",
    ],
)
def test_what_cannot_be_read_with_certainty_has_no_rule(command):
    assert rules_for(command) is None
