"""Trimming a blob's common start and end changes neither its counts nor its patch."""

import codecs
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stella
from stella.core import limits
from stella.diff import blobs, hunks
from stella.fs.blob import MemoryBlob
from stella.fs.encoding import to_utf8

PARTS = [b"a", b"b\n", b"a\n", b"\n", b"\r", b"@@ -1 +1 @@\n", codecs.BOM_UTF8, codecs.BOM_UTF16_LE]
TEXTS = st.lists(st.sampled_from(PARTS), max_size=14).map(b"".join)
EDITS = st.tuples(TEXTS, TEXTS, TEXTS, TEXTS)


def always_trimming():
    return mock.patch.multiple(blobs, _MIN_TRIMMED_BYTES=0, _FIRST_WINDOW_BYTES=2, PIECE_BYTES=8)


@settings(max_examples=600)
@given(EDITS, st.booleans())
def test_the_counts_are_those_of_the_whole_texts(edit, has_hint):
    head, removed, added, tail = edit
    old, new = head + removed + tail, head + added + tail

    with always_trimming():
        shared = (len(head), len(tail)) if has_hint else None
        delta = blobs.text_delta(MemoryBlob(old), MemoryBlob(new), shared)

    assert delta == stella.line_delta(to_utf8(old)[0], to_utf8(new)[0])


@settings(max_examples=600)
@given(EDITS)
def test_the_hunks_are_those_of_the_whole_files(edit):
    head, removed, added, tail = edit
    old, new = head + removed + tail, head + added + tail

    with always_trimming():
        patch = b"".join(blobs.blob_hunks(MemoryBlob(old), MemoryBlob(new)))

    assert patch == hunks(old, new)


def test_only_what_differs_need_be_within_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DIFF_BYTES", 1000)
    body = b"".join(b"%d\n" % number for number in range(100_000))
    old, edited = MemoryBlob(body), MemoryBlob(body.replace(b"\n5000\n", b"\nx\ny\n"))

    assert blobs.text_delta(old, edited) == (2, 1)
    assert blobs.text_delta(old, MemoryBlob(body * 2)) == (100_000, 0)
    assert blobs.text_delta(old, MemoryBlob()) == (0, 100_000)
    assert b"".join(blobs.blob_hunks(old, edited)).startswith(b"@@ -4998,7 +4998,8 @@\n")
    with pytest.raises(stella.LimitError, match="the part that differs"):
        blobs.text_delta(old, MemoryBlob(b"first" + body + b"last"))
