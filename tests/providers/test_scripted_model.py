import pytest

from stella.core.errors import ProviderError, UsageError
from stella.providers.messages import AssistantMessage

REPLAY_FILE = """\
{"tool_calls": [{"name": "write_file", "input": {"path": "é"}}, {"name": "search"}]}
{"stage": "judge", "text": "Passed."}

{"text": "Done.\u2028Really.", "tool_calls": null}
"""


@pytest.fixture
def play(tmp_path, connect):
    def play(content):
        path = tmp_path / "s.jsonl"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return connect(f"script/{path}")

    return play


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_lines_answer_the_step_loop_in_order_for_free(play, encoding, newline):
    talk = play(REPLAY_FILE.replace("\n", newline).encode(encoding))

    write, search = talk.ask().calls

    assert (write.name, write.input, search.input) == ("write_file", {"path": "é"}, {})
    assert write.id != search.id
    assert talk.ask().text == "Done.\u2028Really."
    assert [usage.cost_usd for usage in talk.seen("usage")] == [0.0, 0.0]


def test_a_stage_takes_only_its_own_lines_and_then_gets_empty_replies(play):
    talk = play(REPLAY_FILE)

    assert talk.ask("judge").text == "Passed."
    assert talk.ask("judge") == talk.ask("triage") == AssistantMessage()
    assert len(talk.ask().calls) == 2


def test_the_step_loop_running_out_of_lines_is_an_error(play):
    with pytest.raises(ProviderError, match=r"s\.jsonl ran out of replies"):
        play("").ask()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "Done."', "not valid JSON .*column 17"),
        (b'["Done."]', "a reply must be a JSON object"),
        (b'{"toolcalls": []}', 'unknown key "toolcalls"; a reply takes "text", "tool_calls"'),
        (b'{"text": 3}', '"text" must be a string'),
        (b'{"tool_calls": {"name": "bash"}}', '"tool_calls" must be a list'),
        (b'{"tool_calls": ["bash"]}', "a tool call must be a JSON object"),
        (b'{"tool_calls": [{"input": {}}]}', 'needs a "name"'),
        (b'{"tool_calls": [{"name": "a", "arguments": {}}]}', 'unknown key "arguments"'),
        (b'{"tool_calls": [{"name": "a", "input": NaN}]}', "NaN"),
        (b'{"text": "caf\xe9"}', "save it as UTF-8"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_line_is_named_before_anything_runs(play, line, cause):
    with pytest.raises(UsageError, match=rf"s\.jsonl[,:] line 3\b.*{cause}"):
        play(b'{"text": "Fine."}\n\n' + line)


def test_a_replay_file_is_found_from_the_current_folder(tmp_path, connect, monkeypatch):
    (tmp_path / "s.jsonl").write_text(REPLAY_FILE, "utf-8")
    with pytest.raises(UsageError, match=r"cannot read the replay file s\.jsonl: No such file"):
        connect("script/s.jsonl")

    monkeypatch.chdir(tmp_path)

    assert connect("script/s.jsonl").provider.name == "script/s.jsonl"
