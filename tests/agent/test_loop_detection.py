import pytest

from stella.agent.loop import LoopDetector
from stella.core.calls import ToolCall, ToolResult


def verdicts(steps):
    """For steps of one letter a call: a dot if all is well, W for a warning, X for an abort."""
    detector, marks = LoopDetector(), ""
    for step in steps.split():
        for letter in step:
            detector.record(ToolCall("bash", {"command": letter}), ToolResult(True, "same"))
        loop = detector.check()
        marks += "." if loop is None else "X" if loop.aborted else "W"
        if marks.endswith("X"):
            break
    return marks


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        pytest.param("a a a a", "..WX", id="one call"),
        pytest.param("a b a b a b a b", ".....W.X", id="a cycle of two"),
        pytest.param("abc abc abc abc", "..WX", id="a cycle of three"),
        pytest.param("abcd abcd abcd ab cd", "..W.X", id="a cycle of four"),
        pytest.param("abcde abcde abcde abcde", "....", id="five is past the longest cycle"),
        pytest.param("a a b a a c a a", "........", id="twice is no loop"),
        pytest.param("a a a b a", "..W..", id="the warning is heeded"),
        pytest.param("ab ab ab a c", "..W..", id="it is heeded halfway round"),
        pytest.param("a a a b b b c", "..W..W.", id="another loop has its own warning"),
        pytest.param("aaaaaa a", "WX", id="the warning comes first even within one reply"),
        pytest.param("aaab aaab aaab a a a b", "..W...X", id="a loop inside a loop"),
    ],
)
def test_only_a_loop_that_goes_on_after_its_warning_aborts(steps, expected):
    assert verdicts(steps) == expected


def test_polling_whose_output_changes_is_no_loop():
    detector = LoopDetector()

    for percent in range(20):
        detector.record(ToolCall("bash", {"command": "status"}), ToolResult(True, f"{percent}%"))
        assert detector.check() is None


def test_the_order_of_keys_does_not_hide_a_loop():
    detector = LoopDetector()

    for arguments in ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 1, "b": 2}):
        detector.record(ToolCall("search", arguments), ToolResult(True, ""))

    assert detector.check().tools == ("search",)
