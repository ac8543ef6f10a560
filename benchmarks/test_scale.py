"""How a whole command's time and memory grow with each kind of input. Linux only."""

import json
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from stella.config.locations import StoreLocation
from stella.store import Store, runs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")

# A child's ru_maxrss starts at its parent's size, so the command reads its own peak. The kernel's
# time is left out: in a virtual machine, it is mostly that of getting fresh memory from the host.
MEASURE = """
import resource, sys
from stella.cli import main

assert main(sys.argv[1:]) == 0
with open("/proc/self/status") as status:
    peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
print(resource.getrusage(resource.RUSAGE_SELF).ru_utime, peak / 1024)
"""
ROUNDS = 2
# What is left after the empty command's share is taken off can be as small as the noise.
NOISE_S, NOISE_MIB = 0.05, 2.0


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def run_of(root, calls):
    replies = [*({"tool_calls": [call]} for call in calls), {"text": "Done."}]
    write(root / "script.jsonl", "".join(json.dumps(each) + "\n" for each in replies))
    return ["run", "--no-pipeline", "--max-steps=100000", "--model=script/script.jsonl", "Go."]


def manifests(root, count):
    for number in range(count):
        write(
            root / f".stella/tools/tool_{number}.toml",
            f'name = "tool_{number}"\ndescription = "A tool"\ncommand = ["true"]\n'
            '[input_schema.properties]\npath = { type = "string" }\n',
        )
    return run_of(root, [])


def skills(root, count):
    for number in range(count):
        header = f"---\nname: skill-{number}\ndescription: {'Does a thing. ' * 20}\n---\n"
        write(root / f".stella/skills/{number}/SKILL.md", header + "A step.\n" * 500)
    return run_of(root, [])


def model_steps(root, count):
    inputs = ({"path": f"{number}.txt", "content": "A line.\n" * 20} for number in range(count))
    return run_of(root, ({"name": "write_file", "input": each} for each in inputs))


def tool_output_mib(root, count):
    return ["call", "bash", json.dumps({"command": f"yes | head -c {count}M"})]


def large_file(root, megabytes):
    half = f"{'A line of text. ' * 3}\n" * (megabytes * 10_000)
    write(root / "large.txt", f"{half}middle\n{half}")


def edit_mb(root, count):
    large_file(root, count)
    edit = {"path": "large.txt", "old_string": "middle", "new_string": "centre"}
    return ["call", "edit_file", json.dumps(edit)]


def search_mb(root, count):
    large_file(root, count)
    return ["call", "search", '{"pattern": "mid+le"}']


def undo_mb(root, count):
    command = [sys.executable, "-m", "stella", "--workspace", root, *edit_mb(root, count)]
    subprocess.run(command, capture_output=True, check=True)
    return ["undo", "--yes"]


def runs_in_the_store(root, count):
    with closing(Store(StoreLocation(root))) as store, store.transaction():
        for number in range(count):
            run_id = runs.start_run(store, runs.start_session(store), "run", f"Task {number}", None)
            runs.end_run(store, run_id, "completed", None, 0.0)
    return ["call", "bash", '{"command": "true"}']


def measure(kind, count, folder):
    """The least user CPU seconds and MiB of a few rounds, each in a new workspace."""
    rounds = []
    for number in range(ROUNDS):
        root = folder / f"{count}-{number}"
        root.mkdir()
        command = [sys.executable, "-c", MEASURE, "--workspace", root, *kind(root, count)]
        done = subprocess.run(command, cwd=root, capture_output=True, check=True)
        rounds.append([*map(float, done.stdout.split()[-2:])])
        shutil.rmtree(root)
    return [min(column) for column in zip(*rounds, strict=True)]


@pytest.mark.parametrize(
    ("kind", "usual"),
    [
        (manifests, 100),
        (skills, 100),
        (model_steps, 200),
        (tool_output_mib, 50),
        (edit_mb, 50),
        (search_mb, 50),
        (undo_mb, 50),
        (runs_in_the_store, 2000),
    ],
)
def test_ten_times_the_input_adds_at_most_15_times_the_cost(
    kind, usual, tmp_path, report, monkeypatch
):
    monkeypatch.setenv("STELLA_HOME", str(tmp_path / "home"))
    least, small, large = (measure(kind, count, tmp_path) for count in (1, usual, 10 * usual))
    row = {"input": kind.__name__, "usual": f"{usual:,}"}
    for size, (seconds, mib) in {"one": least, "usual": small, "ten times": large}.items():
        row |= {f"{size}, s": f"{seconds:.2f}", f"{size}, MiB": f"{mib:.0f}"}
    report("A whole command's user CPU time and peak memory", row)
    for column, noise in enumerate((NOISE_S, NOISE_MIB)):
        assert large[column] - least[column] <= 15 * max(small[column] - least[column], noise)
