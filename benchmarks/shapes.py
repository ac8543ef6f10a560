"""Seeded before/after text pairs for line-diff benchmarks (standard library only).

Usage: python shapes.py FOLDER [NAME ...]   writes NAME.old and NAME.new
"""

from __future__ import annotations

import argparse
import random
from collections.abc import Callable, Iterable
from pathlib import Path

Pair = tuple[bytes, bytes]
SHAPES: dict[str, Callable[[], Pair]] = {}

_VOCABULARY = (
    "alpha buffer cache delta entry frame graph handle index join key limit merge node "
    "offset parse query range state token update value width yield zone"
)
_WORDS = _VOCABULARY.split()
_BOILERPLATE = ("", "", "    }", "}", "    } else {", "        return None;")


def _shape(build: Callable[[], Pair]) -> Callable[[], Pair]:
    SHAPES[build.__name__] = build
    return build


def _text(lines: Iterable[str], end: str = "\n") -> bytes:
    return "".join(line + end for line in lines).encode()


def _statement(rng: random.Random) -> str:
    """A code-like line that is, in practice, unique."""
    name, call = rng.choices(_WORDS, k=2)
    return f"{'    ' * rng.randrange(3)}let {name} = {call}(0x{rng.getrandbits(48):x});"


def _source(rng: random.Random, count: int) -> list[str]:
    """Code-like lines, a quarter of them blank or braces."""
    return [
        rng.choice(_BOILERPLATE) if rng.random() < 0.25 else _statement(rng) for _ in range(count)
    ]


def _lock_entry(rng: random.Random) -> list[str]:
    """Ten lock-file lines, eight of them drawn from small pools."""
    dependencies = [f' "{rng.choice(_WORDS)}-{rng.randrange(20)}",' for _ in range(2)]
    return [
        "[[package]]",
        f'name = "{rng.choice(_WORDS)}-{rng.getrandbits(32):x}"',
        f'version = "{rng.randrange(3)}.{rng.randrange(12)}.{rng.randrange(8)}"',
        'source = "registry+https://packages.example/index"',
        f'checksum = "{rng.getrandbits(256):064x}"',
        "dependencies = [",
        *dependencies,
        "]",
        "",
    ]


def _log(rng: random.Random, start: int, count: int) -> list[str]:
    return [
        f"{1_700_000_000 + tick} INFO {rng.choice(_WORDS)} took {rng.randrange(900)} ms"
        for tick in range(start, start + count)
    ]


@_shape
def small_edit() -> Pair:
    """300 source lines, three hunks."""
    rng = random.Random(1)
    old = _source(rng, 300)
    new = old.copy()
    new[250:253] = _source(rng, 5)
    del new[140:144]
    new[30:30] = _source(rng, 6)
    return _text(old), _text(new)


@_shape
def one_edit_1m() -> Pair:
    """A million source lines, the middle one replaced."""
    rng = random.Random(2)
    old = _source(rng, 1_000_000)
    new = old.copy()
    new[500_000] = _statement(rng)
    return _text(old), _text(new)


@_shape
def scattered_1m() -> Pair:
    """A million source lines, 1,000 one-line replacements, insertions and deletions."""
    rng = random.Random(3)
    old = _source(rng, 1_000_000)
    new = old.copy()
    for at in sorted(rng.sample(range(len(old)), 1_000), reverse=True):
        removed, added = rng.choice(((1, 1), (0, 1), (1, 0)))
        new[at : at + removed] = _source(rng, added)
    return _text(old), _text(new)


@_shape
def lockfile_200k() -> Pair:
    """200,000 lock-file lines; 5% of the entries are replaced, added or dropped."""
    rng = random.Random(4)
    old = [_lock_entry(rng) for _ in range(20_000)]
    new = old.copy()
    for at in sorted(rng.sample(range(len(old)), 1_000), reverse=True):
        removed, added = rng.choice(((1, 1), (0, 1), (1, 0)))
        new[at : at + removed] = [_lock_entry(rng) for _ in range(added)]
    return _text(x for e in old for x in e), _text(x for e in new for x in e)


@_shape
def shuffled_100k() -> Pair:
    """100,000 distinct lines, fully shuffled."""
    rng = random.Random(5)
    old = [_statement(rng) for _ in range(100_000)]
    return _text(old), _text(rng.sample(old, len(old)))


@_shape
def csv_resorted_100k() -> Pair:
    """100,000 CSV rows in id order, then stably sorted by a 25-value column."""
    rng = random.Random(6)
    rows = [
        f"{number},{rng.choice(_WORDS)},{rng.randrange(10**6) / 100},{rng.getrandbits(64):x}"
        for number in range(100_000)
    ]
    header = "id,kind,amount,reference"
    resorted = sorted(rows, key=lambda row: row.split(",")[1])
    return _text([header, *rows]), _text([header, *resorted])


@_shape
def alphabet16_100k() -> Pair:
    """Two independent random sequences of 100,000 lines over 16 distinct lines."""
    rng = random.Random(7)
    alphabet = [f"status: {word}" for word in _WORDS[:16]]
    return _text(rng.choices(alphabet, k=100_000)), _text(rng.choices(alphabet, k=100_000))


@_shape
def rewritten_200k() -> Pair:
    """200,000 lines on each side, none in common."""
    rng = random.Random(8)
    old = [_statement(rng) + " // a" for _ in range(200_000)]
    new = [_statement(rng) + " // b" for _ in range(200_000)]
    return _text(old), _text(new)


@_shape
def block_move_500k() -> Pair:
    """500,000 source lines; a block of 50,000 moves 300,000 lines down."""
    old = _source(random.Random(9), 500_000)
    new = old[:50_000] + old[100_000:400_000] + old[50_000:100_000] + old[400_000:]
    return _text(old), _text(new)


@_shape
def log_append() -> Pair:
    """500,000 log lines, 5,000 appended."""
    rng = random.Random(10)
    old = _text(_log(rng, 0, 500_000))
    return old, old + _text(_log(rng, 500_000, 5_000))


@_shape
def lf_to_crlf_500k() -> Pair:
    """500,000 source lines whose endings change; no line differs."""
    lines = _source(random.Random(11), 500_000)
    return _text(lines), _text(lines, "\r\n")


@_shape
def single_line_20mb() -> Pair:
    """One 20 MB line without a newline; the middle byte changes."""
    old = random.Random(12).randbytes(10_000_000).hex().encode()
    return old, old[:10_000_000] + b"_" + old[10_000_001:]


def main() -> None:
    parser = argparse.ArgumentParser(description="Write NAME.old and NAME.new for each shape.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(SHAPES)}")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in SHAPES]:
        parser.error(f"unknown shapes: {', '.join(unknown)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.names or SHAPES:
        old, new = SHAPES[name]()
        (args.folder / f"{name}.old").write_bytes(old)
        (args.folder / f"{name}.new").write_bytes(new)


if __name__ == "__main__":
    main()
