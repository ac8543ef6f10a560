"""What `edit_file` costs with its ledger, digests and undo, beside a plain edit in Python."""

import os
import random
import statistics
import time

import pytest

import stella

SIZE, ROUNDS = 50 * 10**6, 5
WORDS = ["name", "total", "return", "if", "for", "in", "self", "value", "0", "42", "=", "+", "None"]
KINDS = {
    "LF": (WORDS, "\n"),
    "CRLF": (WORDS, "\r\n"),
    "non-ASCII": ([*WORDS, "größe", "число", "名前", "🙂"], "\n"),
}


def make_text(kind, size):
    """Lines like code, with the two that the edits replace in the middle."""
    words, ending = KINDS[kind]
    choose = random.Random(0).choices
    block = "".join(f"    {' '.join(choose(words, k=12))}{ending}" for _ in range(5000)).encode()
    half = block * (size // 2 // len(block))
    return half + f"limit = 0{ending}step = 0{ending}".encode() + half


def passage(number):
    return f"limit = {number}\nstep = {number}\n"


def edit(session, path, number):
    change = {"old_string": passage(number), "new_string": passage(number + 1)}
    result = session.call("edit_file", {"path": path, **change})
    assert result.output == f"updated {path} (+2 -2)"


def plain_edit(path, number, ending):
    """On bytes, which is Python's fastest way: nothing is decoded, and no ending is translated."""
    old, new = (passage(each).replace("\n", ending).encode() for each in (number, number + 1))
    temp = path.with_suffix(".tmp")
    temp.write_bytes(path.read_bytes().replace(old, new))
    os.rename(temp, path)


def seconds(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def use_memory(folder):
    """A virtual machine may give free memory back to its host, and pay ten times a write to get it
    again. The plain edit reuses what it frees, so that would fall on the blobs alone."""
    (folder / "ballast").write_bytes(b"x" * 4 * SIZE)
    (folder / "ballast").unlink()


@pytest.mark.parametrize("kind", KINDS)
def test_a_large_edit_costs_at_most_twice_a_plain_one(tmp_path, kind, report):
    text, ending = make_text(kind, SIZE), KINDS[kind][1]
    ours, theirs = tmp_path / "ours.txt", tmp_path / "theirs.txt"
    rounds = []
    with stella.Session(tmp_path) as session:
        for number in range(ROUNDS + 1):
            # A content that the store has never seen, or there would be nothing to save.
            for path in (ours, theirs):
                path.unlink(missing_ok=True)
                path.write_bytes(b"%d" % number + text)
            use_memory(tmp_path)
            # Alternating, so that a busy moment falls on both.
            plain_first = seconds(plain_edit, theirs, 0, ending)
            first = seconds(edit, session, ours.name, 0)
            plain_later = seconds(plain_edit, theirs, 1, ending)
            later = seconds(edit, session, ours.name, 1)
            rounds.append((plain_first, first, plain_later, later, seconds(session.end_turn)))
            assert ours.read_bytes() == theirs.read_bytes()
    plain_first, first, plain_later, later, end = map(
        statistics.median, zip(*rounds[1:], strict=True)
    )

    for work, took, plain in (
        ("a run's first edit", first, plain_first),
        ("a later edit", later, plain_later),
        ("ending the run", end, plain_first),
        ("a run of one edit, with its end", first + end, plain_first),
    ):
        times = {"ms": f"{took * 1000:.0f}", "plain edit, ms": f"{plain * 1000:.0f}"}
        report(
            "Editing 50 MB", {"file": kind, "work": work, **times, "ratio": f"{took / plain:.2f}"}
        )
    assert first / plain_first <= 2
    assert later / plain_later <= 2


@pytest.mark.parametrize("layout", ["one file", "a file each", "a run each"])
def test_the_5000th_edit_costs_what_the_50th_did(tmp_path, layout, report):
    def step(session, root, number):
        is_new = layout == "a file each" or number == 0
        name = f"{number if layout == 'a file each' else 0}.txt"
        if is_new:
            (root / name).write_text(passage(number))
        took = seconds(edit, session, name, number)
        return took + (seconds(session.end_turn) if layout == "a run each" else 0)

    young, old = tmp_path / "young", tmp_path / "old"
    young.mkdir()
    old.mkdir()
    with stella.Session(young) as short, stella.Session(old) as long:
        for number in range(25):
            step(short, young, number)
        for number in range(4975):
            step(long, old, number)
        sides = [(short, young, 25, []), (long, old, 4975, [])]
        for number in range(50):
            # Each goes first half of the time, so that neither gains by its place.
            for session, root, done, times in sides[:: 1 if number % 2 else -1]:
                times.append(step(session, root, done + number))
    early, late = (statistics.median(times) for *_, times in sides)

    times = {"50th, ms": f"{early * 1000:.2f}", "5,000th, ms": f"{late * 1000:.2f}"}
    report("Small edits in a long session", {"in": layout, **times, "ratio": f"{late / early:.2f}"})
    assert late / early <= 1.25
