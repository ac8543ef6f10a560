"""How one simple command is classified. tests/foundry/test_shapes.py covers whole lines."""

import pytest

from stella.shell import programs
from stella.shell.arguments import Placeholder, classify
from stella.shell.syntax import parse


def classified(line):
    [command] = parse(line.encode())
    return classify(command.words)


@pytest.mark.parametrize(
    ("line", "full_name", "risk"),
    [
        ("git -C repo log", ["git", "log"], None),
        ("/usr/bin/python3.12 -m pytest", ["pytest"], None),
        ("python3 tools/report.py", ["python", "report"], None),
        ("npm run lint", ["npm", "run", "lint"], None),
        ("git push", ["git", "push"], programs.PUBLISHES),
        ("find . -exec rm {} +", ["find"], programs.DELETES),
    ],
)
def test_a_command_has_a_full_name_and_a_risk(line, full_name, risk):
    info = classified(line)

    assert (info.full_name, info.risk) == (full_name, risk)


def test_each_line_number_in_sed_code_has_its_own_role():
    [parts] = classified("sed -n '3p;10,20p;07p'").values.values()

    assert [part for part in parts if isinstance(part, Placeholder)] == [
        ("line", "3"),
        ("start", "10"),
        ("end", "20"),
    ]


def test_every_role_in_the_table_is_defined():
    used = set()
    for program in programs.PROGRAMS.values():
        used.update(program.operands.split(), *program.roles.values())

    assert used - {*programs.ROLES} == {"", "-", "code", "sed", "any"}
