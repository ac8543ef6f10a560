"""Fuzz the shape finder and the author, with bash itself as the oracle.

For a campaign: FUZZ_SECONDS=600 FUZZ_SEED=2 pytest -s tests/foundry/test_fuzz.py
"""

import os
import random
import re
import shlex
import time
from collections import Counter
from pathlib import Path

from dry_bash import Job, is_harmless, is_noted, run_dry
from shell_grammar import CODE, HOSTILE, VALUES, mangled, pumped, valid_command

from stella.core.errors import ToolError
from stella.foundry.build.author import author
from stella.foundry.detect.gaps import gap_of
from stella.foundry.detect.shape import shape_of
from stella.shell.programs import ROLES
from stella.shell.rules import rules_for
from stella.shell.syntax import MAX_COMMAND_BYTES, PIPES
from stella.store.bash_calls import BashCall
from stella.tools import InputCheck
from stella.tools.custom.manifest import input_variable, parse_manifest

CASES_PER_ROUND = 150
# Hundreds of times what a command takes, so only a blow-up comes near it.
# Only a campaign looks for slow inputs, since no test measures time.
MOST_CPU_SECONDS = 1.0 if os.environ.get("FUZZ_SECONDS") else float("inf")
REFUSED = 64
NOWHERE = Path("/nonexistent")


def test_bash_agrees_with_every_shape_and_every_authored_script():
    seed, seconds = os.environ.get("FUZZ_SEED", "1"), float(os.environ.get("FUZZ_SECONDS", "0"))
    counts, faults = Counter(), []
    while not counts or (sum(os.times()[:4]) < seconds and len(faults) < 20):
        rng = random.Random(f"{seed}/{counts['cases']}")
        faults += run_round([check_case(rng, counts) for _ in range(CASES_PER_ROUND)])
        print(f"{dict(counts)} in {sum(os.times()[:4]):.0f} s of CPU", flush=True)

    assert faults == []
    # Or a finder that refused everything would pass.
    assert counts["run by bash"] > counts["cases"] / 4
    assert counts["authored"] > counts["cases"] / 20
    assert counts["values refused"] > 0 < counts["values accepted"]


def test_a_missing_program_is_no_finding_even_if_its_error_goes_down_a_pipe():
    job = Job("sub/ |& wc")

    run_dry([job])

    assert (job.calls, job.stderr) == ([["wc"]], "")
    check_words(shape_of(job.script), job)


def run_round(cases):
    """Each case yields the jobs that it needs, and then judges them. One bash runs them all."""
    faults, waiting = [], []

    def advance(case):
        try:
            return next(case, [])
        except AssertionError as error:
            faults.append(str(error).partition("\n")[0])
            print(faults[-1], flush=True)
            return []

    for case in cases:
        waiting += advance(case)
    run_dry(waiting)
    for case in cases:
        advance(case)
    return faults


def check_case(rng, counts):
    counts["cases"] += 1
    command, is_valid = valid_command(rng), rng.random() < 0.4
    command = command if is_valid else mangled(rng, command)
    if rng.random() < 0.1:
        timed_shape(pumped(rng, command, MAX_COMMAND_BYTES))
    if (shape := timed_shape(command)) is None:
        return
    if is_valid:
        assert CODE not in shape.arguments, f"code is a value in {command!r}"
    if not is_harmless(command):
        return
    counts["run by bash"] += 1
    original = Job(command, files=inputs_of(shape), stub_status=rng.choice([0, 0, 1]))
    # Authoring costs several times as much as the rest of a case.
    sibling = with_other_values(rng, shape) if rng.random() < 0.4 else None
    if sibling is None:
        yield [original]
        check_words(shape, original)
        return
    counts["authored"] += 1
    yield from check_tool(rng, counts, original, shape, sibling)


def timed_shape(command):
    started = time.thread_time()
    shape = shape_of(command)
    rules_for(command)
    assert time.thread_time() - started < MOST_CPU_SECONDS, f"slow: {command[:300]!r}"
    return shape


def inputs_of(*shapes):
    redirects = [each for shape in shapes for simple in shape.commands for each in simple.redirects]
    return tuple(word.text for operator, word in redirects if operator[-1] == "<" and word.text)


def with_other_values(rng, shape):
    """Another call of the same shape, or None."""
    choices = [
        [*filter(ROLES[placeholder.role].type.accepts, VALUES)]
        for placeholder in shape.placeholders
    ]
    values = [rng.choice(each) if rng.random() < 0.8 else None for each in choices]
    other = shape_of(shape.spliced(values, shlex.quote))
    is_usable = other and other.id == shape.id and other.arguments != shape.arguments
    return other if is_usable and is_harmless(other.source.decode()) else None


def check_words(shape, job):
    """Bash ran the programs that the shape names, with the words that it decoded."""
    told = f"{job.script!r} ran {job.calls}, made {job.made} and said {job.stderr!r}"
    assert "syntax error" not in job.stderr, told
    targets = [word.text for simple in shape.commands for _, word in simple.redirects]
    assert None in targets or job.made <= {*targets}, told
    patterns = [
        "".join("(\0[^\0]*)*" if w.text is None else "\0" + re.escape(w.text) for w in simple.words)
        for simple in shape.commands
    ]
    for call in job.calls:
        assert any(re.fullmatch(each, "\0" + "\0".join(call)) for each in patterns), told
    # A redirect that fails keeps its program from running.
    if not targets and all(is_noted(simple.words[0].text) for simple in shape.commands):
        assert len(job.calls) == programs_run(shape, job.stub_status), told


def programs_run(shape, stub_status):
    count, runs = 0, True
    for simple in shape.commands:
        count += runs
        if simple.control_operator not in PIPES:
            runs = simple.control_operator != ("&&" if stub_status else "||")
    return count


def check_tool(rng, counts, original, shape, sibling):
    command = original.script
    calls = [BashCall(each.source.decode(), True, 1.0, each.arguments) for each in (shape, sibling)]
    gap = gap_of(shape.id, calls, NOWHERE, 3)
    try:
        # This fails unless `bash -n` takes both the command and the script.
        files = author(gap, "tool")
    except Exception as error:
        raise AssertionError(f"{command!r} was not authored: {error!r}") from error
    schema = InputCheck(parse_manifest(files.manifest, NOWHERE / "tool.toml").spec)

    def tool(values):
        env = {input_variable(name): value for name, value in values.items() if name}
        return Job(files.script.decode(), env, original.files, original.stub_status)

    original.files = inputs_of(shape, sibling)
    other = Job(calls[1].command, files=original.files, stub_status=original.stub_status)
    replays = [tool(dict(zip(gap.names, each.arguments, strict=True))) for each in calls]
    parameter, value = rng.choice(gap.parameters), rng.choice(HOSTILE)
    abused = tool({**gap.sample, parameter.name: value})
    yield [original, other, *replays, abused]

    check_words(shape, original)
    for job, replay in zip((original, other), replays, strict=True):
        told = f"{job.script!r} ran {job.calls}, but its tool ran {replay.calls}"
        assert (replay.calls, replay.made) == (job.calls, job.made), told
    told = f"{parameter.name} = {value!r} made the tool for {command!r} run {abused.calls}"
    if abused.exit_code == REFUSED:
        counts["values refused"] += 1
        assert [call[0] for call in abused.calls] == ["echo"], told
        assert not passes(schema, gap, parameter.name, value), told
    else:
        counts["values accepted"] += 1
        assert value[:1] not in ("", "-"), told
        check_only_data_changed(gap.shape, abused, value, told)


def passes(schema, gap, name, value):
    given = {each.name: each.typed(gap.sample[each.name]) for each in gap.parameters}
    try:
        return bool(schema.checked({**given, name: value}))
    except ToolError:
        return False


def check_only_data_changed(shape, job, value, told):
    """The same programs ran, and each word is the shape's own, or holds the value whole."""
    known = {word.text for simple in shape.commands for word in simple.words}
    programs = {simple.words[0].text for simple in shape.commands}
    for program, *words in job.calls:
        assert program in programs, told
        assert None in known or all(word in known or value in word for word in words), told
