"""Ask bash what a script would run. Each program and builtin is a function that notes its words."""

import os
import re
import shlex
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import stella

_DRIVER = r"""
dry_calls=$PWD/calls PATH=$PWD/nothing HOME=$PWD/nothing V='two words' E= LC_ALL=C.UTF-8
# Every glob gives no word, whatever files an earlier stage has made.
GLOBIGNORE='*'; shopt -s nullglob
dry_note() {
    local IFS=$'\2'
    # One line is one write, so the stages of a pipeline cannot mix.
    builtin printf '%s\2%s\n' "$job" "${*//$'\n'/$'\1'}" >>"$dry_calls"
    builtin return "$stub_status"
}
command_not_found_handle() { dry_note "$@"; }
sub/build.sh() { dry_note sub/build.sh "$@"; }
for name in $(compgen -b); do
    case $name in
        builtin | local | exit) ;;
        # An authored script's own steps.
        exec) definitions+='exec() { (($# == 0)) || dry_note exec "$@"; };' ;;
        '[') definitions+='function [ { builtin true; };' ;;
        *) definitions+="function $name { dry_note '$name' \"\$@\"; };" ;;
    esac
done
eval "$definitions"
"""
# A name with a slash is not looked up in PATH. These slashes lead to no real program, and to no
# file outside the job's folder, as those of `$Vsub/a` and `/dev/null2` would.
_HARMLESS_SLASH = r"(?<![\w$])sub/|>/dev/null(?![^ \t\n;|&])"


@dataclass
class Job:
    script: str
    env: dict = field(default_factory=dict)
    # Files that it finds in its folder, and what each program exits with.
    files: tuple = ()
    stub_status: int = 0
    # What came of it.
    calls: list = field(default_factory=list)
    made: set = field(default_factory=set)
    exit_code: int | None = None
    stderr: str = ""


def is_harmless(command):
    return not re.search("[/\0]", re.sub(_HARMLESS_SLASH, "", command.replace("\\\n", "")))


def is_noted(program):
    """Bash takes any other name with a slash for a file's, and finds none."""
    return "/" not in program or program == "sub/build.sh"


def run_dry(jobs):
    """Fill in what came of each job. All run in one bash, inside Stella's sandbox."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        lines = [_prepare(root, number, job) for number, job in enumerate(jobs)]
        (root / "driver").write_text(_DRIVER + "\n".join(lines))
        argv = ["env", "-i", shutil.which("bash"), "--norc", "driver"]
        (root / "calls").touch()
        outcome = stella.run_sandboxed(argv, cwd=root, timeout=600)
        assert outcome.exit_code == 0, outcome
        for line in (root / "calls").read_bytes().split(b"\n")[:-1]:
            number, *words = os.fsdecode(line).replace("\1", "\n").split("\2")
            jobs[int(number)].calls.append(words)
        for number, (job, code) in enumerate(zip(jobs, outcome.stdout.split(), strict=True)):
            job.calls.sort()
            job.exit_code = int(code)
            job.made = set(os.listdir(root / str(number))) - {*job.files}
            job.stderr = (root / f"{number}.err").read_text(errors="replace")


def _prepare(root, number, job):
    (root / str(number)).mkdir()
    (root / f"{number}.sh").write_bytes(job.script.encode())
    for name in job.files:
        with suppress(OSError):
            (root / str(number) / name).touch()
    values = " ".join(f"{name}={shlex.quote(value)}" for name, value in job.env.items())
    return (
        f"(builtin cd {number}; PWD=here job={number} stub_status={job.stub_status} {values}; "
        f"builtin source ../{number}.sh) </dev/null >/dev/null 2>{number}.err; builtin echo $?"
    )
