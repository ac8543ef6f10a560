"""The snapshot of the control files is reused only while their stat keys prove it current."""

from confinements import eventually

from stella.policy import PathPolicy
from stella.sandbox.control_files import ControlMonitor


def test_a_snapshot_is_reused_until_a_control_file_changes(root):
    (root / "stella.toml").write_text("# one")
    monitor = ControlMonitor(PathPolicy(root))
    assert eventually(lambda: monitor.snapshot() is monitor.snapshot())
    before = monitor.snapshot()

    (root / "stella.toml").write_text("# two")

    assert monitor.snapshot() is not before
    assert [each.detail.split()[0] for each in before.violations()] == ["stella.toml"]
