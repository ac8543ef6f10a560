import os
import re

import pytest
from model_server import Says
from trees import populate

from stella.agent.project_notes import MAX_NOTES_BYTES, root_notes
from stella.policy import PathPolicy


def built(root):
    notices = []
    text = root_notes(PathPolicy(root), notices.append)
    return text, " ".join(notice.message for notice in notices)


def test_the_model_gets_agents_md_and_the_prompt_stays_fixed_for_the_cache(server, rig, root):
    (root / "AGENTS.md").write_text("Use {tabs}.")
    server.play(Says("One."), Says("Two."))
    agent = rig.agent()

    rig.turn("First.", agent)
    (root / "AGENTS.md").write_text("Use spaces.")
    rig.turn("Second.", agent)

    first, second = (request.body["messages"][0]["content"] for request in server.requests)
    assert "Use {tabs}." in first
    assert first == second


def test_no_agents_md_gets_no_notice(root):
    assert built(root) == ("", "")


def test_claude_md_serves_only_where_there_is_no_agents_md(root):
    (root / "CLAUDE.md").write_text("Use tabs.")
    assert "Use tabs." in built(root)[0]

    (root / "AGENTS.md").write_text("Use spaces.")
    assert "Use tabs." not in built(root)[0]


def test_a_folders_notes_are_given_once_when_a_file_there_is_first_touched(server, each_rig, root):
    notes = {"a/AGENTS.md": "Rule A.", "a/CLAUDE.md": "Rule X.", "a/b/CLAUDE.md": "Rule B."}
    populate(root, {**notes, "c/AGENTS.md": "Rule C.", "a/b/f": "", "top": ""})
    reads = [Says("", [("read_file", {"path": each})]) for each in ("top", "a/b/f", "a/b/f")]
    write = Says("", [("write_file", {"path": "c/new/g", "content": ""})])
    server.play(*reads, Says("Done."), reads[1], write, Says("Done."))
    agent = each_rig.agent()

    each_rig.turn("First.", agent)
    each_rig.turn("Second.", agent)

    rules = ["".join(re.findall(r"Rule (\w)", str(each.body))) for each in server.requests]
    assert rules == ["", "", "AB", "AB", "AB", "AB", "ABC"]
    assert not any("Rule" in each.output for each in each_rig.seen("tool_result"))


def test_a_folders_notes_that_link_outside_are_left_out_with_one_notice(server, rig, root):
    populate(root, {"a/f": ""})
    (root.parent / "private").write_text("Private words.")
    (root / "a/AGENTS.md").symlink_to(root.parent / "private")
    server.play(*[Says("", [("read_file", {"path": "a/f"})])] * 2, Says("Done."))

    rig.turn()

    assert "Private words" not in str(server.requests[-1].body)
    assert ["a/AGENTS.md is left out" in each.message for each in rig.seen("notice")] == [True]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_agents_md_is_read_as_editors_save_it(root, encoding):
    (root / "AGENTS.md").write_bytes("Café\r\nrules\r\n".encode(encoding))

    assert "<agents_md>\nCafé\nrules\n</agents_md>" in built(root)[0]


def test_bytes_that_are_not_utf8_do_not_spoil_the_prompt(root):
    (root / "AGENTS.md").write_bytes(b"caf\xe9 rules")

    assert "caf\ufffd rules" in built(root)[0]


def test_a_huge_agents_md_is_cut_with_a_notice(root):
    with (root / "AGENTS.md").open("wb") as file:
        file.write(b"First rule.")
        file.truncate(8 << 30)

    text, notice = built(root)

    assert "First rule." in text
    assert len(text) < MAX_NOTES_BYTES + 4096
    assert "first 32 KiB" in notice


def test_a_link_is_followed_only_inside_the_workspace(root):
    (root / "notes.md").write_text("Shared rules.")
    (root.parent / "private.md").write_text("Private words.")
    (root / "AGENTS.md").symlink_to("notes.md")
    assert "Shared rules." in built(root)[0]

    (root / "notes.md").unlink()
    (root / "notes.md").symlink_to("../private.md")
    text, notice = built(root)

    assert "Private words." not in text
    assert "outside the workspace" in notice


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(path)])
def test_an_agents_md_that_is_no_file_is_left_out_with_a_notice(root, make):
    make(root / "AGENTS.md")

    assert "left out" in built(root)[1]
