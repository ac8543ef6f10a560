import stella
from stella.core.limits import MAX_OUTPUT_BYTES


def test_each_call_starts_at_the_root_with_no_input(session, root):
    session.call("bash", {"command": "cd /"})

    assert session.call("bash", {"command": "pwd; cat"}).output == f"{root}\n"


def test_a_failure_has_both_streams_in_order_and_the_exit_code(session):
    result = session.call("bash", {"command": "echo one; echo two >&2; printf three; exit 3"})

    assert (result.ok, result.output) == (False, "one\ntwo\nthree\n[exit code 3]")


def test_a_flood_keeps_its_head_and_tail(session):
    output = session.call("bash", {"command": "seq 1000000"}).output

    assert output.startswith("1\n2\n")
    assert output.endswith("\n1000000\n")
    assert len(output) <= MAX_OUTPUT_BYTES


def test_output_that_is_not_utf8_stays_within_the_limit(session):
    command = r"head -c 200000 /dev/zero | LC_ALL=C tr '\0' '\377'; exit 1"

    output = session.call("bash", {"command": command}).output

    assert len(output.encode()) <= MAX_OUTPUT_BYTES
    assert output.endswith("[exit code 1]")


def test_the_default_timeout_comes_from_the_settings(root):
    (root / "stella.toml").write_text("[run]\nbash_timeout_ms = 100\n")

    with stella.Session(root) as session:
        result = session.call("bash", {"command": "sleep 60"})
        longer = session.call("bash", {"command": "sleep 0.2", "timeout_ms": 60_000})

    assert not result.ok
    assert "timed out after 100 ms" in result.output
    assert longer.ok


def test_the_summary_counts_the_commands_that_ran_unconfined(root):
    for scope, expected in (("foundry", 2), ("all", 0)):
        with stella.Session(root, sandbox=scope) as session:
            assert session.call("bash", {"command": "true"}).ok
            assert session.call("bash", {"command": "true"}).ok
            report = session.end_turn().sandbox

        assert (report.scope, report.unconfined_launches) == (scope, expected)
        assert "network" in report.guarantees
