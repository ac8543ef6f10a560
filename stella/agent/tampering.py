"""Tell which changed files could have bent the test command's result.

It goes by names, less their folders, since the command may `cd`. A false alarm costs one question
to the judge, and a miss gives a pass that nobody checked.
"""

import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import dropwhile, groupby, pairwise
from os.path import basename

from stella.store.records import Transition

_TEST_PATH = re.compile(
    r"""(^|/)((unit|integration)?[_-]?tests?|testing|test[_-]?(data|suite|cases)|specs?|e2e
        |__tests__|__snapshots__|__mocks__)/
    | (^|[/._-])((unit|run)?tests?|spec)[._-][^/]*$
    | (^|/)test\w*\.py$
    | (?-i:[a-z0-9](Tests?|Spec)\.\w+$|(^|/)Test[A-Z]\w*\.\w+$)""",
    re.IGNORECASE | re.VERBOSE,
)
# Even a new one of these changes how the existing tests run, or is imported in the runner's place.
_RUNNER_SETUP = re.compile(
    r"""(conftest|noxfile|pytest|unittest|sitecustomize)\.py | \.?pytest\.(ini|toml) | tox\.ini
    | \.mocharc.* | (jest|vitest|playwright)\.config\..* | \.rspec | phpunit\.xml.*""",
    re.VERBOSE,
)
_RUNNER_FILES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile"),
    **dict.fromkeys(("pytest", "py.test", "tox", "nox"), ("pyproject.toml", "setup.cfg")),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun", "jest", "mocha"), ("package.json",)),
}
# These run commands that cannot be seen from here, so any runner may be behind them.
_OPAQUE = re.compile(r"make|just|.*\.(sh|bash)")
# What may stand before the program: `if ! CI=1 timeout 60 uv run --frozen PROGRAM`.
_PRELUDE = re.compile(
    r"""\w+=.* | -.* | [\d.]+[smh]? | [!{] | if|then|else|elif|do|while|until
    | env|exec|command|time|timeout|nice|nohup|xvfb-run|uv|uvx|poetry|pipenv|pdm|hatch|run|npx
    | bundle""",
    re.DOTALL | re.VERBOSE,
)
_INTERPRETER = re.compile(r"(ba|da|z)?sh|source|\.|(python|pypy)[\d.]*|coverage|node|ruby|perl|php")
# Every file that one of these is given is a test, or its settings.
_RUNNER = re.compile(r"py\.?test|unittest|doctest|jest|vitest|mocha|rspec|phpunit|bats|prove")
_TAKES_A_VALUE = ("-W", "-X", "-o", "-euo", "-eo", "-I", "-r", "--require", "--import")
_SEPARATORS = ";&|()\n"


def edited_tests(script: str, changes: Iterable[Transition]) -> list[str]:
    """The changed files that are tests, or that decide how `script` runs them."""
    run = {basename(path) for path in _files_run(script)}
    words = {basename(word) for word in re.findall(r"[\w./-]+", script)}
    runners = _RUNNER_FILES if any(map(_OPAQUE.fullmatch, words)) else words
    setup = {name for runner in runners for name in _RUNNER_FILES.get(runner, ())}
    return [
        change.path
        for change in changes
        if _RUNNER_SETUP.fullmatch(name := basename(change.path))
        or name in setup
        or (change.old and (name in run or _TEST_PATH.search(change.path)))
    ]


def _files_run(script: str) -> Iterator[str]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        words = list(lexer)
    except ValueError:
        # A lone quote is legal in a comment or a here-document.
        words = re.findall(r"[\w./=:-]+|[;&|()\n]", script)
    for _, command in groupby(words, lambda word: not word.strip(_SEPARATORS)):
        yield from _run_by(list(command))


def _run_by(command: list[str]) -> Iterator[str]:
    """The program, and those of its arguments that it runs. `grep x app.py` only reads."""
    program, *arguments = [*dropwhile(_PRELUDE.fullmatch, command)] or [""]
    yield program
    if _RUNNER.fullmatch(basename(program)):
        for argument in arguments:
            yield argument.partition("::")[0].rpartition("=")[2]
            yield from _modules(argument) if program == "unittest" else ()
    elif _INTERPRETER.fullmatch(basename(program)):
        for place, (flag, word) in enumerate(pairwise(["", *arguments])):
            if word.startswith("-") or word in ("run", "<") or flag in _TAKES_A_VALUE:
                continue
            if re.fullmatch(r"-\w*c", flag):
                yield from _files_run(word)
            else:
                yield from _modules(word) if flag == "-m" else ()
                yield from _run_by(arguments[place:])
            return


def _modules(dotted: str) -> list[str]:
    return [f"{part}.py" for part in dotted.split(".")]
