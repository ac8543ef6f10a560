"""A file that is not UTF-8 is never guessed at, misread or damaged."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stella.fs.blob import MemoryBlob
from stella.tools.builtin.text.charsets import reencoded
from stella.tools.builtin.text.replace import replacements

SAMPLES = {
    "latin-1": "forêt",
    "cp1252": "“5 €”",
    "shift_jis": "表示",
    "gbk": "乗法",
    "big5": "功能",
    "euc-kr": "한글",
    "iso-2022-jp": "日本語",
    "utf-16-le": "é\u0a0a",
    "utf-16-be": "表示",
    "utf-32-le": "😀",
}


@pytest.fixture
def call(session):
    return lambda tool, **arguments: session.call(tool, {"path": "f", **arguments})


@pytest.mark.parametrize(("codec", "word"), SAMPLES.items())
def test_with_encoding_a_file_is_text_in_every_tool(call, session, root, codec, word):
    before = f"one\r\n{word} = 1\r\n".encode(codec)
    (root / "f").write_bytes(before)

    assert call("read_file", encoding=codec).output == f"1\tone\n2\t{word} = 1"
    assert call("search", pattern=word, path=".", encoding=codec).output == f"f:2:{word} = 1"
    edited = call("edit_file", old_string=f"{word} =", new_string=f"x\n{word} +", encoding=codec)
    assert edited.output == "updated f (+2 -1)"
    assert (root / "f").read_bytes() == f"one\r\nx\r\n{word} + 1\r\n".encode(codec)
    assert call("write_file", content=f"one\n{word}\n", encoding=codec).output.endswith("(+1 -2)")
    assert (root / "f").read_bytes() == f"one\r\n{word}\r\n".encode(codec)
    session.undo()
    assert (root / "f").read_bytes() == before


@pytest.mark.parametrize(("codec", "word"), SAMPLES.items())
def test_without_it_a_reader_is_told_and_other_characters_are_refused(call, root, codec, word):
    before = f"one\n{word} = 1\n".encode(codec)
    (root / "f").write_bytes(before)

    results = [
        call("read_file"),
        call("search", pattern=word),
        call("edit_file", old_string="1", new_string="é"),
        call("edit_file", old_string=word, new_string="x"),
        call("write_file", content=f"{word}\n"),
    ]

    assert [each.ok for each in results] == [True, True, False, False, False]
    assert all("not UTF-8" in each.output and "encoding" in each.output for each in results)
    assert (root / "f").read_bytes() == before


def test_the_warning_covers_lines_not_shown_and_keeps_how_to_go_on_last(call, root):
    (root / "f").write_bytes(b"a\nb\n\xe9\n")
    first, warning, last = call("read_file", limit=1).output.split("\n")
    assert (first, last) == ("1\ta", "[more lines follow; go on with offset=2]")
    assert "not UTF-8" in warning

    (root / "f").write_bytes("é\n".encode() * 3_100_000 + b"\xe9\n")
    assert "not UTF-8" not in call("read_file").output
    assert "not UTF-8" in call("read_file", offset=3_100_001).for_model


@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize(
    ("codec", "text", "old"),
    [
        ("shift_jis", "表", "\\"),
        ("shift_jis", "ｱ表n", "\\n"),
        ("cp932", "ポ", "|"),
        ("gbk", "乗", "\\"),
        ("gb18030", "ß", "8"),
        ("big5", "功", "\\"),
        ("cp949", "똠", "c"),
        ("iso-2022-jp", "日本", "K"),
        ("utf-16-le", "a", "a"),
        ("utf-16-be", "a", "a"),
    ],
)
def test_an_ascii_edit_that_could_break_a_character_is_refused(
    call, root, codec, text, old, everywhere
):
    before = f"x\n{text}\n".encode(codec)
    (root / "f").write_bytes(before)

    result = call("edit_file", old_string=old, new_string="//", replace_all=everywhere)

    assert "encoding" in result.output
    assert (root / "f").read_bytes() == before


def test_with_encoding_only_real_backslashes_are_replaced(call, root):
    (root / "f").write_bytes("C:\\表\\a".encode("shift_jis"))

    call("edit_file", old_string="\\", new_string="/", replace_all=True, encoding="Shift-JIS")

    assert (root / "f").read_bytes() == "C:/表/a".encode("shift_jis")


@pytest.mark.parametrize(
    ("before", "old"),
    [
        (b"caf\xe9 = 1\n", " = 1"),
        (b"caf\xe9 = 1\n", "caf"),
        (b"caf\xe9,1\n", ",1"),
        ("表 = 語count".encode("shift_jis"), "count"),
        ("日本語count".encode("iso-2022-jp"), "count"),
        ("表count".encode(), "count"),
        (b"\x7fELF\x02\x01\0\0name\xff", "name"),
    ],
)
def test_safe_ascii_edits_need_no_encoding(call, root, before, old):
    (root / "f").write_bytes(before)

    assert call("edit_file", old_string=old, new_string="new").ok
    assert (root / "f").read_bytes() == before.replace(old.encode(), b"new")
    assert call("write_file", content="plain\n").ok


@pytest.mark.parametrize("named", [{}, {"encoding": "latin-1"}])
def test_a_shown_byte_is_not_written_back(call, root, named):
    (root / "f").write_bytes(b"for\xeat = 1\n")

    for result in (
        call("write_file", content="for\\xeat = 2\n", **named),
        call("write_file", content="for\\xEAt = 2\n", **named),
        call("edit_file", old_string="= 1", new_string="= for\\xeat", **named),
    ):
        assert r"\xea is only how a byte" in result.output
        assert "encoding" in result.output
    assert (root / "f").read_bytes() == b"for\xeat = 1\n"


@pytest.mark.parametrize(
    ("before", "old", "is_taken"),
    [
        ("forêt x".encode("latin-1"), "x", False),
        ("表".encode("shift_jis"), "\\", False),
        ("forêt à x".encode() + b"\xff", "x", True),
        (b"x", "x", True),
    ],
)
def test_utf_8_is_believed_only_of_a_file_that_is_mostly_that(call, root, before, old, is_taken):
    (root / "f").write_bytes(before)
    new = "é" if old == "x" else "/"

    assert call("edit_file", old_string=old, new_string=new, encoding="utf-8").ok == is_taken
    assert (root / "f").read_bytes() == (before.replace(b"x", new.encode()) if is_taken else before)


def test_a_reader_who_names_another_encoding_is_told_that_the_file_is_utf_8(call, root):
    (root / "f").write_text("forêt")

    assert "also valid UTF-8" in call("read_file", encoding="cp1252").output


def test_an_escape_that_is_meant_is_written(call, root):
    (root / "f").write_bytes(b"# for\xeat\nc = '\\xea'\n")

    assert call("edit_file", old_string="c = '\\xea'", new_string="d = '\\xea'").ok
    assert call("edit_file", old_string="ê", new_string="\\xea", encoding="latin-1").ok
    assert call("write_file", content="e = '\\xea'\n").ok


@pytest.mark.parametrize(
    ("before", "codec", "new", "why"),
    [
        (b"a\xe9", "latin-1", "€", "cannot hold € (U+20AC)"),
        (b"a", "shift_jis", "¥", "cannot hold ¥"),
        (b"a\n\x81", "cp1252", "b", "line 2 of the file is not valid cp1252"),
        ("aé".encode(), "latin-1", "ü", "would mix two encodings"),
        ("a".encode("utf-16"), "latin-1", "b", "byte order mark says utf-16"),
        (b"a\0\n\0", "utf-16", "b", "utf-16-le or utf-16-be"),
        *(
            (b"a", name, "b", "is not a text encoding")
            for name in ("auto", "hex", "rot13", "unicode_escape", "idna", "undefined", "a\0")
        ),
    ],
)
def test_an_encoding_that_does_not_fit_changes_nothing(call, root, before, codec, new, why):
    (root / "f").write_bytes(before)

    assert why in call("edit_file", old_string="a", new_string=new, encoding=codec).output
    assert (root / "f").read_bytes() == before


def test_a_read_in_the_wrong_encoding_says_so(call, root):
    (root / "f").write_bytes(b"a\x81")

    output = call("read_file", encoding="cp1252").output

    assert output.startswith("1\ta\\x81\n[this file is not cp1252")

    (root / "f").write_bytes(b"\x1b$" + b"(" * 11)
    assert "not valid iso2022_kr" in call("read_file", encoding="iso-2022-kr").output


def test_utf_8_may_be_named_for_a_file_with_a_stray_byte(call, root):
    (root / "f").write_bytes("é a".encode() + b"\xff")

    assert call("edit_file", old_string="a", new_string="ü", encoding="UTF8").ok
    assert (root / "f").read_bytes() == "é ü".encode() + b"\xff"


@pytest.mark.parametrize(
    ("before", "codec", "after"),
    [
        (b"", "utf-16", b"\xff\xfe\xe9\0"),
        (b"", "utf-8-sig", b"\xef\xbb\xbf\xc3\xa9"),
        (b"\xfe\xff\0a", "utf-16", b"\xfe\xff\0\xe9"),
        (b"\xef\xbb\xbfa", "utf-8", b"\xef\xbb\xbf\xc3\xa9"),
        (b"\xff\xfea\0", "utf-8", b"\xc3\xa9"),
        (b"\xe9", "utf-8", b"\xc3\xa9"),
    ],
)
def test_a_write_keeps_a_bom_that_fits_its_encoding(call, root, before, codec, after):
    (root / "f").write_bytes(before)

    assert call("write_file", content="é", encoding=codec).ok
    assert (root / "f").read_bytes() == after


def test_a_character_with_two_codes_keeps_the_one_that_it_has(call, root):
    # Windows writes 髙 so, and Python otherwise.
    (root / "f").write_bytes(b"\xfb\xfc a \xfb\xfc\r\n")

    assert call("edit_file", old_string="a", new_string="表\n", encoding="cp932").ok
    assert (root / "f").read_bytes() == b"\xfb\xfc \x95\\\r\n \xfb\xfc\r\n"


@given(st.lists(st.sampled_from([b"\xfb\xfc", b"\xee\xe0", b"\x95\\", b"\xb1", b"\\", b"a" * 9])))
def test_only_the_matches_change_in_an_encoding_with_two_codes(characters):
    data = b"".join(characters)
    text = data.decode("cp932").encode()
    edits = replacements(MemoryBlob(text), b"\\", b"//")

    edited = reencoded(data, "cp932", text, text.replace(b"\\", b"//"), edits)

    assert edited == b"".join(b"//" if each == b"\\" else each for each in characters)


def test_a_search_of_a_folder_names_the_files_that_it_may_have_misread(session, root):
    for name, codec in (("a", "latin-1"), ("b", "cp1252"), ("c", "utf-16"), ("d", "utf-8")):
        (root / name).write_bytes("café\nplain\n".encode(codec))

    def search(pattern):
        return session.call("search", {"pattern": pattern, "glob": "?"}).output.split("\n")

    assert search("café")[:2] == ["c:1:café", "d:1:café"]
    assert search("café")[-1].startswith("[a, like 1 other file, is not UTF-8")
    assert "not UTF-8" in search("caf")[-1]
    assert "not UTF-8" not in search("plain")[-1]


def test_json_on_stdin_that_is_not_utf_8_is_refused(cli, root):
    arguments = json.dumps({"path": "f", "content": "café"}, ensure_ascii=False)

    done = cli("call", "write_file", "-", input=arguments.encode("cp1252"), text=False)

    assert b"line 1 is not UTF-8" in done.stderr
    assert not (root / "f").exists()
