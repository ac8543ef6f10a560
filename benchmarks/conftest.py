"""What the benchmarks share: the folder of pairs, and tables printed at the end of a run."""

from dataclasses import dataclass
from pathlib import Path

import pytest

_TABLES = pytest.StashKey[dict]()


@dataclass(frozen=True)
class Pair:
    name: str
    old: Path
    new: Path


def pytest_addoption(parser):
    group = parser.getgroup("stella")
    group.addoption("--pairs", type=Path, help="a folder of NAME.old and NAME.new files")
    group.addoption("--only", help="the names of the pairs to run, with commas between")
    group.addoption("--repository", type=Path, help="a git repository to time a first pass in")
    group.addoption("--peer-timeout", type=float, default=3, help="seconds that a peer may take")


def _chosen_pairs(config):
    folder, only = config.getoption("pairs"), config.getoption("only")
    if folder is None:
        return [pytest.param(None, marks=pytest.mark.skip(reason="needs --pairs=FOLDER"))]
    folder = folder.resolve()
    names = only.split(",") if only else sorted(path.stem for path in folder.glob("*.old"))
    pairs = [Pair(name, folder / f"{name}.old", folder / f"{name}.new") for name in names]
    missing = [path.name for pair in pairs for path in (pair.old, pair.new) if not path.is_file()]
    if missing or not pairs:
        lacks = ", ".join(missing) or "pairs"
        pytest.exit(f"{folder} has no {lacks}; benchmarks/README.md says how to make them", 4)
    return [pytest.param(pair, id=pair.name) for pair in pairs]


def pytest_generate_tests(metafunc):
    if "pair" in metafunc.fixturenames:
        metafunc.parametrize("pair", _chosen_pairs(metafunc.config))


@pytest.fixture(scope="session")
def report(pytestconfig):
    """`report(title, row)` adds a row, given as a dict by column, to a table of the summary."""
    tables = pytestconfig.stash.setdefault(_TABLES, {})
    return lambda title, row: tables.setdefault(title, []).append(row)


def pytest_terminal_summary(terminalreporter, config):
    for title, rows in config.stash.get(_TABLES, {}).items():
        columns = list(dict.fromkeys(column for row in rows for column in row))
        lines = [columns, *([str(row.get(column, "")) for column in columns] for row in rows)]
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        terminalreporter.section(title)
        for first, *rest in lines:
            cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
            terminalreporter.line("  ".join(cells))
