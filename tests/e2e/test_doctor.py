"""stella doctor, through the installed command."""

import json
import subprocess
import sys

import syscall_faults
from confinements import AVAILABLE, NATIVE, Machine, only_if

from stella.config.options import BACKENDS, GUARANTEES


def possible(name):
    """What it gives with no list, a list if it has the relay, and `reads` if it limits writes."""
    promised = Machine(name).promised
    return promised + ("allowlist",) * (name in NATIVE) + ("reads",) * ("writes" in promised)


def test_every_backend_has_its_guarantees_or_a_reason_and_a_remedy(cli, root):
    report = cli.json("doctor")

    assert report["backend"] == AVAILABLE[0]
    assert list(report["backends"]) == list(BACKENDS)
    for name, backend in report["backends"].items():
        assert backend["available"] == (name in [*AVAILABLE, "none"]) == (not backend["why_not"])
        if backend["available"]:
            assert backend["guarantees"] == list(possible(name))
            assert {*backend["guarantees"], *backend["gaps"]} == set(GUARANTEES)
            assert all(gap["reason"] and gap["remedy"] for gap in backend["gaps"].values())
    assert report["store"]["status"] == "absent"
    assert list(root.iterdir()) == []


def test_the_table_marks_the_backend_in_use(cli):
    heading, *rows = cli("doctor").stdout.splitlines()

    [chosen] = [row.split() for row in rows if row.startswith("*")]
    held = [name for name, cell in zip(heading.split(), chosen[1:], strict=True) if cell == "yes"]
    assert (chosen[1], tuple(held)) == (AVAILABLE[0], possible(AVAILABLE[0]))


def test_a_missing_guarantee_is_exit_1(cli):
    report = cli.json("doctor", "--sandbox-backend", "none", "--require", "writes", exit_code=1)

    assert [problem.split()[1] for problem in report["problems"]] == ["network", "writes"]
    assert "No confined command will start" in cli("doctor", "--sandbox-backend", "none").stdout


def test_a_list_makes_allowlist_the_default_requirement_and_waives_no_other(cli):
    def doctor(*flags):
        report = cli.json("doctor", "--sandbox-backend", "none", *flags, exit_code=1)
        return report["settings"]["sandbox"]["require"], [x.split()[1] for x in report["problems"]]

    assert doctor() == (["network"], ["network"])
    assert doctor("--allow-host", "a.test") == (["allowlist"], ["allowlist"])
    both = ["allowlist", "network"]
    assert doctor("--allow-host", "a.test", "--require", "network") == (both, both)


@only_if("seccomp" in NATIVE)
def test_the_limits_of_seccomps_loopback_are_stated(cli):
    [line] = [each for each in cli("doctor").stdout.splitlines() if "has private-loopback" in each]

    assert line.startswith("  seccomp ")
    assert all(words in line for words in ("TCP only", "shared with the host", "can connect in"))


def test_the_settings_in_force_are_shown_without_a_login(cli, root):
    (root / "stella.toml").write_text("[sandbox]\nmemory_mb = 512\n")

    report = cli.json("doctor", "--base-url", "http://me:hunter2@127.0.0.1/v1")

    assert report["settings"]["sandbox"]["memory_mb"] == 512
    assert report["settings"]["model"]["base_url"] == "http://127.0.0.1/v1"


def test_a_damaged_store_is_named_and_left_alone(cli, root):
    cli("exec", "true")
    assert cli.json("doctor")["store"]["status"] == "ok"
    (root / ".stella/store.db").write_text("not a database" * 100)

    store = cli.json("doctor")["store"]

    assert (store["status"], "damaged" in store["detail"]) == ("unusable", True)
    assert (root / ".stella/store.db").read_text() == "not a database" * 100


@only_if("seccomp" in NATIVE)
def test_refused_user_namespaces_are_explained(cli, root):
    argv = [sys.executable, syscall_faults.__file__, cli.path, "--output-format", "json", "doctor"]

    report = json.loads(subprocess.check_output(argv, cwd=root))

    assert report["backend"] == "seccomp"
    assert "cannot create the user namespace" in report["backends"]["namespaces"]["why_not"]
