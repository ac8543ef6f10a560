"""Text or a name that is nearly right gets the nearest one, and what differs."""

import os
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stella
from stella.fs.blob import MemoryBlob
from stella.fs.lookalikes import skeleton
from stella.tools.builtin.text.near_misses import near_miss

NFD = unicodedata.normalize("NFD", "café")


def edit(session, old):
    return session.call("edit_file", {"path": "f", "old_string": old, "new_string": "new"})


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("line", "old", "advice"),
    [
        ("\treturn 1", "    return 1", r"`\treturn 1`: it has 1 tab where old_string has 4 spaces"),
        (
            "  return 1",
            "top\n    return 1",
            "2 spaces where old_string has 4 spaces, as indentation",
        ),
        ("x = 1  ", "x = 1\nend", "2 spaces where old_string has nothing, as trailing space"),
        ("x = 1", "x = 1 \n", "nothing where old_string has 1 space, as trailing space"),
        ("  ", "top\n\nend", "as trailing space"),
        ("", "top\nend", "1 line break where old_string has nothing"),
        (
            "f(it\u2019s)",
            "it's",
            "\u2019 (U+2019 right single quotation mark) where old_string has '",
        ),
        ('say "hi"', "say “hi”", '" where old_string has “ (U+201C'),
        ("1\u20132", "1-2", "en dash"),
        ("10\xa0km", "10 km", r"`10\u00a0km`: it has U+00A0 no-break space"),
        ("to\u200btal", "total", "U+200B zero width space where old_string has nothing"),
        (NFD, "café", "form NFD (U+0065 U+0301) where old_string has NFC (U+00E9)"),
        ("café", NFD, "form NFC"),
        ("sum(itens)", "top\nsum(items)\n", "`sum(itens)`, where old_string has `sum(items)`"),
        ("total(a, b)", "totl(a, b)\nend", "`total(a, b)`, where old_string has `totl(a, b)`"),
    ],
)
def test_a_near_miss_gets_its_line_and_what_differs(session, root, line, old, advice, ending):
    (root / "f").write_text(f"first\ntop\n{line}\nend\n", newline=ending)

    result = edit(session, old)

    assert result.output.startswith("old_string is not in the file; the nearest is line 3, ")
    assert advice in result.output


def test_of_several_passages_the_nearest_is_given():
    advice = near_miss(MemoryBlob(b"Total = 1\ntotal\t=\t1\ntotal  = 1\n"), b"total = 1")

    assert advice.startswith("the nearest is line 3,")


def test_each_kind_of_difference_is_told_with_its_line():
    advice = near_miss(MemoryBlob("\ta\n\tb\n\u2018c'\n".encode()), b"  a\n  b\n'c'")

    assert advice.count("1 tab") == 1
    assert "; line 3 has \u2018 (U+2018" in advice


def test_text_that_is_like_nothing_gets_no_line(session, root):
    (root / "f").write_text("first\nsecond\n")

    assert "read that part again" in edit(session, "something else").output


@pytest.mark.parametrize("last", ["\treturn “done”", "最後の\u3000行"])
def test_a_near_miss_is_found_past_what_is_compared_in_full(last):
    text = ("größe = 日本語(12)\n" * 500_000 + last).encode()
    old = unicodedata.normalize("NFKC", last).replace("\t", "  ").encode()

    assert near_miss(MemoryBlob(text), old).startswith("the nearest is line 500001,")


_TEXTS = st.text("aAße\u0301é \t\n\r'\u2019…\u200b\xa0한\u1112ﬁ¨\udce9", max_size=14)


@given(_TEXTS, _TEXTS, _TEXTS)
def test_any_text_gets_advice_of_one_line_or_none(before, text, old):
    file, wanted = (x.encode(errors="surrogateescape") for x in (before + text, old))
    respaced = " ".join(["", *text]).encode(errors="surrogateescape")

    assert len(skeleton(before + text)) == len(skeleton(before)) + len(skeleton(text))
    for each in (wanted, respaced):
        assert "\n" not in (near_miss(MemoryBlob(file), each) or "")


@pytest.mark.parametrize("below", ["", "/inner.txt"])
@pytest.mark.parametrize(
    ("real", "given_name", "difference"),
    [
        (NFD, "café", "Unicode form NFD"),
        ("café", NFD, "Unicode form NFC"),
        ("at 9\u202fPM", "at 9 PM", "U+202F narrow no-break space where path has 1 space"),
        ("a b", "a\xa0b", "1 space where path has U+00A0"),
        ("no\u200btes", "notes", "zero width space"),
        ("Bob\u2019s", "Bob's", "U+2019"),
        ("notes ", "notes", "1 space where path has nothing"),
    ],
)
def test_every_tool_names_a_lookalike_and_none_creates_its_twin(
    session, root, real, given_name, difference, below
):
    file = root / "src" / (real + below)
    file.parent.mkdir(parents=True)
    file.write_text("a\n")
    if (root / "src" / given_name).exists():
        pytest.skip("this file system takes the two names as one")

    for tool, arguments in {
        "read_file": {},
        "search": {},
        "delete_file": {},
        "edit_file": {"old_string": "a", "new_string": "b"},
        "write_file": {"content": "b\n"},
    }.items():
        result = session.call(tool, {"path": f"src/{given_name}{below}", **arguments})

        assert not result.ok
        assert f"src/{real}" in result.output
        assert difference in result.output
    assert (os.listdir(root / "src"), file.read_text()) == ([real], "a\n")


@pytest.mark.parametrize("key", ["pattern", "glob"])
def test_a_search_that_misses_by_unicode_form_says_so(session, root, key):
    (root / NFD).write_text(NFD)

    assert f"found in Unicode form NFD: {NFD}" in session.call("search", {key: "café"}).output


def test_a_misspelt_name_gets_a_hint_and_may_be_created(session, root):
    (root / "main.py").touch()

    assert session.call("read_file", {"path": "mian.py"}).output.endswith("nearest is main.py")
    assert session.call("write_file", {"path": "mian.py", "content": ""}).ok


def test_a_twin_is_noticed_in_a_large_folder_whose_listing_is_kept(session, root):
    for number in range(300):
        (root / str(number)).touch()

    written = [session.call("write_file", {"path": x, "content": ""}) for x in ("a\xa0b", "a b")]

    assert [each.ok for each in written] == [True, False]


def test_a_hint_names_nothing_that_is_denied_or_outside(root, tmp_path):
    (root / "secret.txt").touch()
    (tmp_path / "outside.txt").touch()
    (root / "link").symlink_to(tmp_path)

    with stella.Session(root, deny_read=[str(root / "secret.txt")]) as session:
        for path in ("secrets.txt", "linkk/outsid.txt"):
            assert "nearest" not in session.call("read_file", {"path": path}).output
