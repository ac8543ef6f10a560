import os

import pytest
from model_server import Says

from stella.agent.prompts import MAX_AGENTS_BYTES, system_prompt
from stella.policy import PathPolicy


def built(root):
    notices = []
    text = system_prompt(PathPolicy(root), notices.append)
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
    text, notice = built(root)

    assert ("AGENTS.md" in text, notice) == (False, "")
    assert str(root) in text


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
    assert len(text) < MAX_AGENTS_BYTES + 4096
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
