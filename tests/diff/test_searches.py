"""Every search, on every kernel that this CPU has, gives the oracle's answer."""

import itertools
import random
from functools import partial

import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stella.diff import _core

each_search = pytest.mark.parametrize("search", _core.SEARCHES)

# Few symbols, so that lines repeat and line endings occur in every combination.
tiny_texts = st.lists(st.sampled_from([b"a", b"b", b"\r", b"\n", b"\n", b"\r\n"]), max_size=24).map(
    b"".join
)


def check(old, new, search, *, length=oracle.rapidfuzz_length, **options):
    """Check the counts and the patch on each kernel, and return the searches that ran."""
    counts = oracle.delta(old, new, length=length)
    patch_counts = oracle.delta(old, new, split=oracle.ended_lines, length=length)
    patches, ran = set(), set()
    for kernel in _core.KERNELS:
        found, _, used = _core.forced(old, new, kernel=kernel, search=search, **options)
        assert found == counts, kernel
        patches.add(_core.forced(old, new, kernel=kernel, search=search, patch=True, **options)[1])
        ran.add(used)
    (patch,) = patches
    assert oracle.apply_hunks(old, patch) == (new, patch_counts)
    return ran


def random_lines(rng, count, alphabet, unique_fraction=0.0):
    def line():
        # As in real text, a few lines are frequent and many repeat now and then.
        repeated = int(alphabet ** rng.random()) - 1
        number = rng.getrandbits(40) if rng.random() < unique_fraction else repeated
        return b"x" * (number * 37 % 150) + b"%d" % number if number else b""

    return [line() for _ in range(count)]


def numbered(word, count):
    return [b"%b %d" % (word, number) for number in range(count)]


def edited(rng, lines, edits, fresh):
    lines = lines.copy()
    for _ in range(edits):
        at, size = rng.randrange(len(lines) + 1), rng.choice([1, 1, 2, 9, len(lines) // 8])
        block = lines[at : at + size]
        kind = rng.choice(["add", "drop", "replace", "move", "copy"])
        if kind not in ("add", "copy"):
            del lines[at : at + size]
        if kind in ("move", "copy"):
            at = rng.randrange(len(lines) + 1)
            lines[at:at] = block
        elif kind != "drop":
            lines[at:at] = fresh(size)
    return lines


def as_text(rng, lines):
    endings = rng.choice([[b"\n"], [b"\n"], [b"\n"], [b"\r\n"], [b"\n"] * 20 + [b"\r\n"]])
    text = b"".join(line + rng.choice(endings) for line in lines)
    return text[:-1] if rng.random() < 0.2 else text


def random_pair(rng, max_lines):
    kind = rng.choice([3, 6, 40, 3000]), rng.choice([0, 0, 0.7, 0.99])

    def fresh(count):
        return random_lines(rng, count, *kind)

    old = fresh(rng.randrange(max_lines))
    if rng.random() < 0.2:
        new = fresh(rng.randrange(max_lines))
    else:
        new = edited(rng, old, rng.choice([1, 3, 20]), fresh)
    return as_text(rng, old), as_text(rng, new)


@each_search
@given(tiny_texts, tiny_texts)
def test_tiny_texts_match_the_dynamic_program(search, old, new):
    check(old, new, search, length=oracle.table_length)


@each_search
@pytest.mark.parametrize(("max_lines", "rounds"), [(150, 150), (3000, 25)])
def test_edited_texts_match_rapidfuzz(search, max_lines, rounds):
    rng = random.Random(max_lines)
    ran = set()
    for _ in range(rounds):
        ran |= check(*random_pair(rng, max_lines), search)
    assert search in ran or search == "any"


@each_search
def test_rare_lines_that_repeat_close_together_are_matched_once_each(search):
    rng = random.Random(3)
    for spread in [2, 5, 30] * 4:
        count = rng.randrange(4000 if search != "wu" else 800)
        old, new = (
            b"".join(b"%d\n" % (at // 2 + rng.randrange(spread)) for at in range(count))
            for _ in range(2)
        )
        check(old, new, search)


@each_search
def test_lines_are_told_apart_when_every_hash_collides(search):
    rng = random.Random(1)
    for _ in range(30):
        check(*random_pair(rng, 200), search, colliding_hash=True)


@pytest.mark.parametrize("search", ["wu", "bit-parallel"])
def test_a_difference_is_seen_at_every_offset_in_a_block(search):
    for size in range(140):
        line = b"x" * size
        for a, b in [(b"\n", b"\r\n"), (b"y\n", b"z\n"), (b"\r", b"\r\n"), (b"", b"\n")]:
            check(b"1\n" + line + a + line + b, b"2\n" + line + b + line + a, search)
            check(line + a + line, line + b + line, search)


@pytest.mark.parametrize("size", [0, 1, 62, 63, 64, 65, 128, 1500])
def test_a_difference_is_seen_amid_lines_whose_endings_were_converted(size):
    line, many = b"x" * size, b"".join(b"%d\n\n" % number for number in range(600))
    for a, b in [
        (line + b"\n", line + b"\r\n"),
        (line + b"\n", line + b"\n"),
        (line + b"\n", line + b"\ry\n"),
        (line + b"\r\n", line + b"\r\r\n"),
        (line + b"y\n", line + b"z\r\n"),
        (b"y" + line + b"\n", b"z" + line + b"\r\n"),
    ]:
        converted = many.replace(b"\n", b"\r\n")
        old, new = many + a + many, converted + b + converted
        check(old, new, "any")
        check(new, old, "any")


@pytest.mark.parametrize("search", ["bit-parallel", "threaded"])
def test_masks_cover_a_skipped_word_again_once_a_rare_line_changes_it(search):
    rng = random.Random(5)

    def entry():
        return b"{\n%d\n}\nuses %d\n\n" % (rng.getrandbits(40), rng.randrange(400))

    for _ in range(6):
        old = [entry() for _ in range(1200)]
        new = edited(rng, old, 40, lambda count: [entry() for _ in range(count)])
        check(b"".join(old), b"".join(new), search)


def test_anchors_keep_no_match_that_a_longer_subsequence_lacks():
    # The LCS is either the unique lines or about as many repeated lines, but not both.
    # The lead-in gives the round enough proven matches that it is not abandoned.
    lead_in = numbered(b"lead", 60)
    for count in range(1, 30):
        for common in ([b"}"] * (count + more) for more in range(-1, 4)):
            once = numbered(b"once", count)
            old = [b"a", b"b", *lead_in, *once, *common]
            new = [b"b", b"a", *lead_in, *common, *once]
            for sides in [(old, new), (new, old), (old[::-1], new[::-1]), (new[::-1], old[::-1])]:
                check(*map(b"\n".join, sides), "anchors")


def test_a_band_wider_than_the_first_try_is_still_exact():
    rng = random.Random(4)
    old = random_lines(rng, 60_000, 300, unique_fraction=0.3)
    new = edited(rng, old, 12, lambda count: rng.choices(old, k=count))
    for _ in range(3000):
        new.insert(rng.randrange(len(new)), new.pop(rng.randrange(len(new))))
    assert check(b"\n".join(old), b"\n".join(new), "any") == {"threaded"}


def in_runs(rng, count, alphabet, longest):
    lines = []
    while len(lines) < count:
        lines += random_lines(rng, 1, alphabet) * rng.randint(1, rng.choice([1, longest]))
    return lines[:count]


def check_both_ways(old, new, search):
    old, new = (b"".join(line + b"\n" for line in side) for side in (old, new))
    check(old, new, search)
    check(new, old, search)


@pytest.mark.parametrize("search", ["bit-parallel", "threaded"])
def test_runs_of_equal_lines_on_either_side_or_both_are_exact(search):
    rng = random.Random(6)
    for alphabet, longest in itertools.product([3, 12, 400], [6, 70, 700]):
        runs = in_runs(rng, rng.randrange(1500), alphabet, longest)
        check_both_ways(runs, random_lines(rng, rng.randrange(1500), alphabet), search)
        check_both_ways(runs, in_runs(rng, rng.randrange(1500), alphabet, longest), search)
        check_both_ways(runs, edited(rng, runs, 5, partial(random_lines, rng, alphabet=9)), search)


@pytest.mark.parametrize("unsorted", [0, 500])
def test_a_column_is_exact_against_itself_sorted_wholly_or_mostly(unsorted):
    rng = random.Random(7)
    column = rng.choices(numbered(b"value", 12), k=12_000)
    check_both_ways(column[300:], column[:unsorted] + sorted(column[unsorted:]), "any")


@pytest.mark.parametrize(
    ("search", "count", "slide"),
    [("bit-parallel", 2000, 200), ("threaded", 2000, 200), ("any", 30_000, 9000)],
)
def test_a_log_of_few_messages_whose_window_slid_is_exact(search, count, slide):
    rng = random.Random(8)
    messages = numbered(b"message", 30)
    log = rng.choices(messages, k=count + slide)
    new = log[slide:]
    for at in rng.sample(range(count), 20):
        new[at] = rng.choice(messages)
    check_both_ways(log[:count], new, search)


@pytest.mark.parametrize("search", ["bit-parallel", "threaded"])
def test_seeds_on_a_worse_path_than_the_best_do_not_change_the_answer(search):
    # The moved block is the only long snake, but the LCS runs through the densely edited rest.
    rng = random.Random(9)
    block, rest = (rng.choices(numbered(b"line", 30), k=count) for count in (500, 1500))
    changed = [line if at % 3 else rng.choice(rest) for at, line in enumerate(rest)]
    check_both_ways(block + rest, changed + block, search)


def test_each_kind_of_input_gets_the_search_that_suits_it():
    rng = random.Random(2)
    code = random_lines(rng, 20_000, 4, unique_fraction=0.75)
    distinct = list(dict.fromkeys(code))
    pairs = {
        "wu": (code, [b"first", *code[:9000], *code[9002:], b"last"]),
        "hunt-szymanski": (distinct, rng.sample(distinct, len(distinct))),
        "anchors": (code, code[:1000] + code[4000:] + code[1000:4000]),
        "bit-parallel": (random_lines(rng, 3000, 9), random_lines(rng, 3000, 9)),
        "threaded": (random_lines(rng, 30_000, 9), random_lines(rng, 30_000, 9)),
    }
    for search, (old, new) in pairs.items():
        assert check(b"\n".join(old), b"\n".join(new), "any") == {search}
