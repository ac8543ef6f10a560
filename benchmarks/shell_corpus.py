"""Put a corpus of shell commands through the foundry's parser and author. None of it is executed.

    python benchmarks/shell_corpus.py CORPUS [--show N]

CORPUS is a folder of *.txt files with a command on each line, and *.jsonl files whose records have
`command` and perhaps `session` and `exit_code`. Every shape in it is authored, whatever the
thresholds. The only program that sees a script is `bash -n`, which reads it and runs nothing.
"""

import argparse
import json
import random
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

from stella.config.settings import FoundrySettings
from stella.foundry.build.author import AuthorError, author, name_for, parameterized
from stella.foundry.build.lint import syntax_error
from stella.foundry.detect import missed_thresholds
from stella.foundry.detect.gaps import gap_of
from stella.foundry.detect.shape import shape_of
from stella.shell.syntax import unquoted_inputs
from stella.store.bash_calls import BashCall, Tally
from stella.tools import InputCheck
from stella.tools.builtin import BUILTIN_NAMES
from stella.tools.custom.manifest import input_variable, parse_manifest

NOWHERE = Path("/nonexistent")


def commands_in(path):
    lines = [line for line in path.read_text(errors="replace").split("\n") if line.strip()]
    if path.suffix == ".txt":
        return [(line, True) for line in lines]
    records = map(json.loads, lines)
    return [(record["command"], not record.get("exit_code")) for record in records]


def gaps_in(commands, counts):
    calls = defaultdict(list)
    started = time.process_time()
    for command, ok in commands:
        if shape := shape_of(command):
            calls[shape.id].append(BashCall(command, ok, 0.0, shape.arguments))
    counts["microseconds to parse one"] = round(
        (time.process_time() - started) * 1e6 / len(commands)
    )
    counts["commands"] = len(commands)
    counts["commands with a shape"] = sum(map(len, calls.values()))
    return [gap_of(shape_id, each[::-1], NOWHERE, 3) for shape_id, each in calls.items()]


def faults_of(gap, name, files):
    """Check the generated files independently of the code that wrote them."""
    manifest = parse_manifest(files.manifest, NOWHERE / f"{name}.toml")
    given = InputCheck(manifest.spec).checked(manifest.foundry.witness_input)
    if error := syntax_error(files.script):
        yield error
    if unquoted_inputs(files.script):
        yield "an input is unquoted"
    body = files.script.decode().partition("\nexec </dev/null")[2].partition("\n")[2]
    bindings = {input_variable(key): str(value) for key, value in given.items()}
    again = shape_of(body.partition("\nstatuses=(")[0], bindings)
    if again is None or (again.id, again.arguments) != (gap.id, gap.shape.arguments):
        yield "the script has another shape"


def qualifies(gap):
    sets = len({call.arguments for call in gap.calls})
    tally = Tally(len(gap.calls), sets, sum(call.ok for call in gap.calls))
    return not any(missed_thresholds(FoundrySettings(), tally))


def check(path, show):
    counts, drafts = Counter(), []
    for gap in gaps_in(commands_in(path), counts):
        name = name_for(gap.shape, BUILTIN_NAMES)
        try:
            files = author(gap, name)
        except AuthorError:
            counts["shapes that the author refused"] += 1
            continue
        counts["scripts authored"] += 1
        counts["with a parameter"] += bool(gap.parameters)
        counts["staged for a person"] += bool(gap.shape.risk)
        counts["past the default thresholds"] += qualifies(gap)
        for fault in faults_of(gap, name, files):
            counts["FAULTS"] += 1
            print(f"{fault}: {gap.shape.source!r}")
        if gap.parameters:
            drafts.append((name, gap))
    print(f"{path.name}:", *(f"  {count:7,} {what}" for what, count in counts.items()), sep="\n")
    for name, gap in random.Random(0).sample(drafts, min(show, len(drafts))):
        print(f"\n{name}: {len(gap.calls)} calls; {gap.shape.risk or 'automatic'}")
        print(
            f"  from {gap.shape.source.decode()!r}\n  runs {parameterized(gap).source.decode()!r}"
        )
    return counts["FAULTS"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--show", type=int, default=0, metavar="N", help="print N drafts a file")
    options = parser.parse_args()
    paths = sorted([*options.corpus.glob("*.jsonl"), *options.corpus.glob("*.txt")])
    if not paths:
        parser.error(f"{options.corpus} has no *.jsonl or *.txt files")
    return int(sum(check(path, options.show) for path in paths) > 0)


if __name__ == "__main__":
    sys.exit(main())
