"""The snapshot of the control files is reused only while their stat keys prove it current."""

from confinements import eventually

from stella.policy import PathPolicy
from stella.sandbox.control_files import ControlSnapshot


def test_a_snapshot_is_reused_until_a_control_file_changes(root):
    (root / "stella.toml").write_text("# one")
    assert eventually(lambda: (taken := ControlSnapshot(PathPolicy(root))).latest() is taken)
    before = ControlSnapshot(PathPolicy(root))
    assert before.latest() is before

    (root / "stella.toml").write_text("# two")

    assert before.latest() is not before
    assert [each.detail.split()[0] for each in before.violations()] == ["stella.toml"]
