"""`stella bench`. What it measures is checked, and never how long anything took."""

import os
import shutil

import pytest
from confinements import AVAILABLE, IS_LINUX

from stella.frontends.bench import latency


def test_it_times_every_backend_and_leaves_nothing_behind(cli, root, user_scope):
    temp = root.parent / "temp"
    temp.mkdir()
    (root / "stella.toml").write_text("not even TOML")

    report = cli.json("bench", "--samples", "2", env={**os.environ, "TMPDIR": str(temp)})

    rows = {row["name"]: row for row in report["launches"]}
    assert {f"{name} backend" for name in AVAILABLE} <= rows.keys()
    assert {f"foundry call, {AVAILABLE[0]}", "first launch, unprepared"} <= rows.keys()
    named = rows.keys() | {each["name"] for each in report["left_out"]}
    assert {"unshare -rn", "bubblewrap", "sandlock"} <= named
    assert rows["bare spawn"]["paced"]["ratio"] == 1
    assert ("stella exec, daemon" in rows) == IS_LINUX
    assert rows.pop("stella exec, cold")["paced"]["samples"] >= 1
    assert {(e["paced"]["samples"], e["paced"]["p99_ms"]) for e in rows.values()} == {(2, None)}
    assert [os.listdir(each) for each in (temp, user_scope, root)] == [[], [], ["stella.toml"]]


def test_the_table_fits_a_terminal_and_says_why_a_wrapper_is_left_out(cli, root):
    (root / "bwrap").write_text("#!/bin/sh\necho no namespaces here >&2; exit 1\n")
    (root / "bwrap").chmod(0o755)
    env = {**os.environ, "PATH": str(root), "COLUMNS": "60"}

    done = cli("bench", "--samples=1", "--", shutil.which("true"), env=env)

    assert done.returncode == 0
    assert max(map(len, done.stdout.splitlines())) == 60
    assert done.stdout.count(f"foundry call, {AVAILABLE[0]}") == 2
    assert "Left out bubblewrap: exited with 1 (no namespaces here)" in done.stdout
    assert "Left out unshare -rn: not installed" in done.stdout
    assert "timing launches" in done.stderr


@pytest.mark.parametrize(
    ("argv", "why"),
    [
        (["no-such-program"], "command not found"),
        (["sh", "-c", "echo broken >&2; exit 3"], "exited with 3 (broken)"),
        (["sleep", "0.55"], "give a quicker command"),
    ],
)
def test_a_command_that_cannot_be_timed_is_refused(cli, argv, why):
    report = cli.json("bench", "--", *argv, exit_code=1)

    assert why in report["reason"]
    assert report["launches"] == []


def test_the_99th_percentile_leaves_out_one_sample_in_a_hundred():
    timing = latency([*map(float, range(200, 0, -1))], bare=[50.25])

    assert (timing.median_ms, timing.p99_ms, timing.ratio) == (100.5, 198, 2)
