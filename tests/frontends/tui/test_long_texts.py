"""Long replies and patches are handled in chunks, with the same result as in one."""

import pytest

from stella.frontends.tui.markdown import MarkdownChunk, MarkdownSplitter


@pytest.mark.parametrize("step", [1, 7, 10_000])
def test_a_reply_reads_the_same_in_chunks_as_whole(step):
    code = "\n".join(f"x = {n}  # *a*\n" for n in range(50))
    text = f"# Title\n\nSome *words*.\n\n```python\n{code}```\n\n- one\n- two\n\nThe end."
    splitter = MarkdownSplitter()

    chunks = [p for at in range(0, len(text), step) for p in splitter.feed(text[at : at + step])]

    lines = []
    for chunk in [*chunks, splitter.tail]:
        lines += [""] * bool(lines and not chunk.is_continuation)
        lines += [strip.text.rstrip() for strip in chunk.rows(60)]
    assert len(chunks) > 5
    assert lines == [strip.text.rstrip() for strip in MarkdownChunk(text).rows(60)]


@pytest.mark.parametrize(
    "source",
    ["<http://x/%1B%5D2;t%07>", "[a](http://x/&#27;%1B)", "[a](<x&#x202e;>)", "&#27; &#x9b;"],
)
def test_markdown_cannot_spell_a_control_character(source):
    (line,) = MarkdownChunk(source).rows(200)

    assert line.text.isprintable()


def test_a_narrow_table_loses_no_letter():
    lines = MarkdownChunk(f"| a | b |\n|-|-|\n| {'x' * 60} | {'y' * 30} |").rows(30)

    text = "".join(line.text for line in lines)
    assert (text.count("x"), text.count("y")) == (60, 30)
