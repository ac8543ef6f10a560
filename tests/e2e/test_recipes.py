"""The steps of the recipes in docs/hardened-ci.md run as their runners would run them.

.ci/sandbox-passes also runs these as an ordinary user, with user namespaces refused.
"""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml
from confinements import NATIVE
from trees import git, need, populate

# No other backend records denials.
__test__ = bool(NATIVE)
PAGE = (Path(__file__).parents[2] / "docs/hardened-ci.md").read_text(encoding="utf-8")
ONE_STEP, EVERY_STEP, GITLAB, MIRROR, SERVICE = map(
    yaml.safe_load, re.findall(r"(?s)```yaml\n(.*?)```", PAGE)
)
# These install from the network, or change the machine.
NOT_RUN = ("pipx install", "sudo ", "python -m venv", "pip install")
PROJECT = {
    "Makefile": "deps:\n\ttouch ~/go/pkg/fetched ~/.npm/fetched\n"
    "test:\n\ttest -z $$DEPLOY_TOKEN\n\ttouch tested\n",
    "test_it.py": "import os\ndef test_it(): assert 'DEPLOY_TOKEN' not in os.environ\n",
    "package.json": '{"name": "app", "scripts": {"test": "make test"}}',
    "package-lock.json": '{"name": "app", "lockfileVersion": 3, "packages": {"": {}}}',
    "ci/fetch.toml": "[sandbox]\nallow_hosts = []\n",
}


@pytest.fixture(autouse=True)
def checkout(cli, root, monkeypatch):
    need("make")
    populate(root, PROJECT)
    git(root, "init", "-q")
    (root.parent / "home").mkdir()
    monkeypatch.setenv("HOME", str(root.parent / "home"))
    monkeypatch.setenv("PATH", str(cli.path.parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("DEPLOY_TOKEN", "made-up")
    yield
    assert not (root / ".stella").exists()


def run_on_github(root, steps, default_shell="bash"):
    """As the runner's ScriptHandler does. Gives each step's exit code, and its files' text."""
    temp, results = root.parent / "_temp", []
    for number, step in enumerate(
        x for x in steps if not x.get("run", "sudo ").startswith(NOT_RUN)
    ):
        names = ("GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")
        files = {name: temp / f"_runner_file_commands/{name}_{number}" for name in names}
        populate(temp, {f"{number}.sh": step["run"], **dict.fromkeys(files.values(), "")})
        shell = step.get("shell", default_shell)
        line = "bash --noprofile --norc -e -o pipefail {0}" if shell == "bash" else shell
        # With no backslash or single quote, .NET splits a line as `shlex` does.
        assert not {"'", "\\"} & set(line)
        action = step.get("id", f"__run_{number}")
        env = {**os.environ, **files, "RUNNER_TEMP": temp, "GITHUB_ACTION": action}
        done = subprocess.run(
            shlex.split(line.format(temp / f"{number}.sh")),
            cwd=root,
            env=env | step.get("env", {}),
            stdin=subprocess.DEVNULL,
            check=False,
        )
        results.append({"code": done.returncode} | {x: y.read_text() for x, y in files.items()})
    return results


def test_one_confined_step_on_github(root):
    doctor, test, check = run_on_github(root, ONE_STEP["jobs"]["test"]["steps"])

    assert (doctor["code"], test["code"], check["code"]) == (0, 0, 0)
    assert "Stella: passed" in test["GITHUB_STEP_SUMMARY"]
    assert (root / "tested").exists()


def test_one_shell_line_confines_every_step_and_each_has_its_report(root):
    *steps, check = EVERY_STEP["jobs"]["test"]["steps"]
    escape = {"id": "escape", "run": 'echo BASH_ENV=planted >> "$GITHUB_ENV"; exit 1'}
    steps += [check, escape, check, {**escape, "shell": "bash"}]

    results = run_on_github(root, steps, EVERY_STEP["defaults"]["run"]["shell"])

    assert [each["code"] for each in results] == [0, 0, 0, 0, 1, 1, 1]
    assert (Path.home() / "go/pkg/fetched").exists()
    assert (Path.home() / ".npm/fetched").exists()
    _, _, test, _, escaped, _, control = results
    assert test["GITHUB_OUTPUT"] == "tested=yes\n"
    assert (escaped["GITHUB_ENV"], bool(control["GITHUB_ENV"])) == ("", True)
    reports = [json.loads(x.read_text()) for x in sorted(root.parent.glob("_temp/reports/*"))]
    assert [each["policy"]["network"] for each in reports] == ["allowlist", "denied", "denied"]


@pytest.mark.parametrize("steps", [MIRROR, SERVICE["steps"]], ids=["mirror", "service"])
def test_the_steps_that_name_hosts(root, steps):
    need("npm")

    assert {each["code"] for each in run_on_github(root, steps)} == {0}
    assert (root / "tested").exists()


def test_the_gitlab_job(cli, root, monkeypatch):
    job = GITLAB["test"]
    monkeypatch.setenv("CI_PROJECT_DIR", str(root))
    for name, value in job["variables"].items():
        monkeypatch.setenv(name, os.path.expandvars(value))
    script = "\n".join(line for line in job["script"] if not line.startswith(NOT_RUN))

    script = script.replace("/opt/stella/bin", str(cli.path.parent))
    subprocess.run(["sh", "-ec", script], cwd=root, stdin=subprocess.DEVNULL, check=True)

    assert json.loads((root / job["artifacts"]["paths"][0]).read_text())["command"] == ["pytest"]


def test_the_command_in_the_docker_recipe(root):
    [line] = re.findall(r"IMAGE_WITH_STELLA \\\n(.*)", PAGE)

    # The container's /tmp is its own.
    line = line.replace("/tmp/", f"{root.parent}/")
    subprocess.run(["sh", "-c", line], cwd=root, stdin=subprocess.DEVNULL, check=True)

    assert (root / "tested").exists()
