"""The file that keeps the "always allow" rules."""

import pytest

from stella.core.errors import StellaError
from stella.frontends.tui.approvals import APPROVALS_FILE, Approvals


def test_rules_hold_in_one_workspace_and_every_command_needs_one(root):
    Approvals(root).allow(["git status"])
    Approvals(root).allow(["wc"])

    assert Approvals(root).missing("git status -s | wc -l") == ()
    assert Approvals(root).missing("git status && git push") == ("git push",)
    assert Approvals(root / "other").missing("git status") == ("git status",)


def test_a_file_saved_with_a_bom_and_crlf_is_read(root, user_scope):
    (user_scope / APPROVALS_FILE).write_bytes(f'\ufeff["{root}"]\r\nallow = ["ls"]\r\n'.encode())

    assert Approvals(root).missing("ls") == ()


@pytest.mark.parametrize("damage", [b"= oops", b'["ROOT"]\nallow = "ls"', b"\xff"])
def test_a_damaged_file_is_named_and_left_as_it_is(root, user_scope, damage):
    damage = damage.replace(b"ROOT", bytes(root))
    (user_scope / APPROVALS_FILE).write_bytes(damage)

    with pytest.raises(StellaError, match=APPROVALS_FILE):
        Approvals(root).allow(["ls"])

    assert (user_scope / APPROVALS_FILE).read_bytes() == damage
