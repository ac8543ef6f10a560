"""What the foundry adds to a turn. test_launch.py times its calls."""

import random
import statistics
import subprocess
import sys
import time
from contextlib import closing

import pytest

import stella
from stella.config.locations import StoreLocation
from stella.foundry import Foundry
from stella.foundry.detect.shape import shape_of
from stella.store import Store, runs
from stella.store.bash_calls import add_bash_call, save_shapes, unread_calls

PAST_CALLS = 100_000
TURN_LIMIT_MS = 20
# Values seldom repeat, so none of these becomes a gap.
SHAPES = ("sed -n 1,{}p notes.txt", "head -{} notes.txt | sort", "grep -m {} one notes.txt")
TURNS = "The foundry's share of a turn, with 100,000 past bash calls (ms)"

COLD_TURN = """
import sys, time, stella
from stella.foundry import Foundry
with stella.Session(sys.argv[1]) as session:
    session.call("bash", {"command": "sed -n 1,7p notes.txt"})
    end_turn = Foundry.end_turn
    def timed(*arguments):
        started = time.perf_counter()
        end_turn(*arguments)
        print((time.perf_counter() - started) * 1000)
    Foundry.end_turn = timed
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("STELLA_HOME", str(tmp_path / "home"))
    folder = tmp_path.resolve() / "workspace"
    folder.mkdir()
    (folder / "notes.txt").write_text("one\ntwo\n")
    return folder


def fill_history(root, sessions):
    shapes = [shape_of(each.format(1)) for each in SHAPES]
    with closing(Store(StoreLocation(root))) as store, store.transaction():
        numbers = iter(range(PAST_CALLS))
        for _ in range(sessions):
            run = runs.start_run(store, runs.start_session(store), "run", "past", None)
            for _ in range(PAST_CALLS // sessions):
                number = next(numbers)
                add_bash_call(store, run, SHAPES[number % 3].format(number), True, 1.0)
            runs.end_run(store, run, "completed", None, None)
        calls = enumerate(unread_calls(store, run))
        # Only the count differs from the parsed sample, which saves parsing each call.
        save_shapes(store, [(call, *with_count(shapes[n % 3], n)) for n, (call, _) in calls])


def with_count(shape, count):
    position = max(at for at, value in enumerate(shape.arguments) if value == "1")
    return shape.id, (*shape.arguments[:position], str(count), *shape.arguments[position + 1 :])


@pytest.mark.parametrize("sessions", [1, 20, 5000])
def test_a_turn_with_no_new_gap(root, sessions, monkeypatch, report):
    fill_history(root, sessions)
    spent = []

    def timed(method):
        def run(*arguments):
            started = time.perf_counter()
            method(*arguments)
            spent[-1] += (time.perf_counter() - started) * 1000

        return run

    for name in ("refresh", "end_turn"):
        monkeypatch.setattr(Foundry, name, timed(getattr(Foundry, name)))
    rng, row = random.Random(0), {"past sessions": sessions}
    with stella.Session(root) as session:
        for title, count in (("no bash call", 0), ("1 call", 1), ("12 calls", 12)):
            spent.clear()
            for _ in range(9):
                spent.append(0.0)
                session.call("read_file", {"path": "notes.txt"})
                for number in range(count):
                    command = SHAPES[number % 3].format(rng.randrange(1, 10**6))
                    assert session.call("bash", {"command": command}).ok
                assert not [each for each in session.end_turn().events if each.type == "notice"]
            row[title] = round(statistics.median(spent), 2)
    # An installed package has its bytecode, which a checkout may be told not to write.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(root.parent.parent / "bytecode"))
    argv = [sys.executable, "-c", COLD_TURN, root]
    cold = [float(subprocess.check_output(argv)) for _ in range(5)]
    row["1 call, new process"] = round(min(cold), 2)

    report(TURNS, row)
    assert max(value for title, value in row.items() if title != "past sessions") < TURN_LIMIT_MS
