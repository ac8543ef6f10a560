"""What follows when the user says no to a command."""

import pytest
from model_server import FORMATS, Says
from scripts import DONE, call, reflect, scripted

import stella
from stella.core.errors import NotAllowed

CALLS = [
    ("search", {}),
    ("bash", {"command": "git checkout ."}),
    ("delete_file", {"path": "a.txt"}),
    ("bash", {"command": "true"}),
]


@pytest.mark.parametrize("wire_format", FORMATS)
def test_no_stops_the_rest_of_the_reply_and_is_not_reflected_on(
    root, server, monkeypatch, wire_format
):
    (root / "a.txt").touch()
    name, url = server.model(wire_format, monkeypatch)
    server.play(Says(calls=CALLS), Says(calls=[("search", {})]), Says("Left it."))
    asked = []
    with stella.Session(root, name, base_url=url, approve=asked.append) as session:
        summary = session.run("Go.", pipeline=False)

    assert (summary.text, asked, (root / "a.txt").exists()) == (
        "Left it.",
        ["git checkout ."],
        True,
    )
    ends = [each.ok for each in summary.events if each.type == "tool_result"]
    assert ends == [True, False, False, False, True]
    assert str(server.requests[1].body).count("not run, since the user did not allow") == 2
    assert len(server.requests) == 3


def test_a_reason_reaches_the_model(root, server):
    def refuse(_command):
        raise NotAllowed("use git stash")

    server.play(Says(calls=CALLS[1:2]), Says("I will."))
    with stella.Session(root, "local/m", base_url=f"{server.url}/v1", approve=refuse) as session:
        session.run("Go.", pipeline=False)

    assert server.requests[1].body["messages"][-1]["content"].endswith("said: use git stash")


def test_a_real_failure_in_the_same_turn_is_still_reflected_on(root):
    replies = call("bash", command="true"), call("read_file", path="missing"), call("search"), DONE
    model = scripted(root, *replies, reflect("Search first."))
    with stella.Session(root, model, approve=lambda _: False) as session:
        session.run("Go.", pipeline=False)

    assert "Search first." in (root / ".stella/private/reflections.jsonl").read_text()
