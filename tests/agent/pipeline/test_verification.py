"""Which changed files count as an edit to the tests."""

import pytest
from scripts import DONE, scripted, triage

import stella
from stella.agent.pipeline.verification import edited_tests
from stella.store.transitions import FileState, Transition


@pytest.mark.parametrize(
    ("command", "path", "when_edited", "when_created"),
    [
        ("pytest", "tests/data/expected.json", True, False),
        ("pytest", "pkg/test_calc.py", True, False),
        ("pytest", "app/tests.py", True, False),
        ("go test ./...", "calc_test.go", True, False),
        ("npm test", "src/calc.spec.ts", True, False),
        ("mvn test", "src/CalcTest.java", True, False),
        ("pytest", "conftest.py", True, True),
        ("python -m pytest", "pyproject.toml", True, True),
        ("make check", "Makefile", True, True),
        ("npm test", "package.json", True, True),
        ("cd . && ./check.sh", "check.sh", True, False),
        ("bash -e ci/check.sh", "ci/check.sh", True, False),
        ("cd sub && ./check", "sub/check", True, False),
        ("CI=1 timeout 9 ./check", "check", True, False),
        ("echo # it's\n./check", "check", True, False),
        ('sh "my check"', "my check", True, False),
        ("bash -ec 'true; . /project/check'", "check", True, False),
        ("'/my env/python3' -W error check.py", "check.py", True, False),
        ("uv run python -m ci.check", "ci/check.py", True, False),
        ("python -m pytest -q checks.py::adds", "checks.py", True, False),
        ("python -m unittest checks.Adding", "checks.py", True, False),
        ("python -m unittest", "testcalc.py", True, False),
        ("mvn test", "src/TestCalc.java", True, False),
        ("python -m pytest", "pytest.py", True, True),
        ("make check", "pyproject.toml", True, True),
        ("./ci.sh", "setup.cfg", True, True),
        ("python check.py app.py", "app.py", False, False),
        ("pytest --cov calc src", "src/calc.py", False, False),
        ("python -c 'import app'", "app.py", False, False),
        ("mypy app.py && cc main.c", "app.py", False, False),
        ("grep -q fixed app.py", "app.py", False, False),
        ("pytest", "Makefile", False, False),
        ("pytest", "src/contest.py", False, False),
        ("pytest", "src/latest_news.py", False, False),
        ("pytest", "src/inspect.py", False, False),
    ],
)
def test_which_changes_count_as_editing_the_tests(command, path, when_edited, when_created):
    state = FileState(0o100644, "digest")

    assert bool(edited_tests(command, [Transition(path, state, state)])) == when_edited
    assert bool(edited_tests(command, [Transition(path, state, None)])) == when_edited
    assert bool(edited_tests(command, [Transition(path, None, state)])) == when_created


def test_a_refused_test_command_tells_the_user_what_to_do(root):
    events = []
    model = scripted(root, triage("single_task"), DONE)

    with stella.Session(root, model, on_event=events.append, approve=lambda _: False) as session:
        summary = session.run("Go.", test_command="touch tested")

    assert summary.status == "error"
    assert summary.reason == "you did not allow the test command; allow it, or run without one"
    assert [each.output for each in events if each.type == "tool_result"] == ["[not allowed]"]
    assert not (root / "tested").exists()
