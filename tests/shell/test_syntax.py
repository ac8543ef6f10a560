"""How a command line is split into simple commands. No command here is ever run."""

import pytest

from stella.shell.syntax import UnsupportedError, parse, unquoted_inputs


def test_a_line_is_split_at_its_control_operators():
    first, second, third = parse(b"A=1 sort a 2> log | wc -l && ls\n")

    assert [each.control_operator for each in (first, second, third)] == ["|", "&&", ""]
    assert [word.raw for word in first.assignments] == ["A=1"]
    assert [word.text for word in first.words] == ["sort", "a"]
    assert [(operator, word.text) for operator, word in first.redirects] == [("2>", "log")]


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ("'a $b'", "a $b"),
        ('"a\\$b"c', "a$bc"),
        ("a\\ b", "a b"),
        ("'*.c'", "*.c"),
        ("*.c", None),
        ("~/a", None),
        ("{a,b}", None),
        ('"$HOME"', None),
    ],
)
def test_a_word_has_a_text_only_if_the_shell_would_not_expand_it(raw, text):
    [command] = parse(f"ls {raw}".encode())

    assert (command.words[1].raw, command.words[1].text) == (raw, text)


def test_a_binding_applies_only_inside_double_quotes():
    [command] = parse(b'ls "$A" $A', {"A": "x y"})

    assert [word.text for word in command.words] == ["ls", "x y", None]


@pytest.mark.parametrize("line", [b"cat $(ls)", b"ls &", b"(ls)", b"ls |", b"A=1", b"time ls"])
def test_anything_but_simple_commands_is_unsupported(line):
    with pytest.raises(UnsupportedError):
        parse(line)


def test_an_input_variable_is_reported_only_where_it_would_be_split():
    script = b'x=$STELLA_INPUT_A\ncat "$STELLA_INPUT_B" ${STELLA_INPUT_C}\n'

    assert unquoted_inputs(script) == [(2, "STELLA_INPUT_C")]
