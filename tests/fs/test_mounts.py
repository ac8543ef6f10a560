import sys

import pytest

from stella.fs.mounts import _shared_type, network_file_system

ASK = (
    "import sys; from stella.fs.mounts import network_file_system as ask\n"
    "print(*map(ask, sys.argv[1:]))"
)


def test_a_real_mount_is_found_however_it_is_reached(network_mount, root):
    for folder in (network_mount.remote / "sub", network_mount.remote / "local", root / "bound"):
        folder.mkdir()
    (network_mount.remote / "sub/file").write_text("")
    (root / "link").symlink_to(network_mount.path / "sub")
    assert network_mount.run("mount", "--bind", "sub", root / "bound").returncode == 0
    assert network_mount.run("mount", "-t", "tmpfs", "nfs", "local").returncode == 0
    shared, local = [".", "sub/file", root / "link", root / "bound"], ["local", root]

    done = network_mount.run(sys.executable, "-c", ASK, *shared, *local)

    assert done.stdout.split() == ["sshfs"] * 4 + ["None"] * 2, done.stderr


def test_a_path_that_has_gone_is_not_an_error(root):
    assert network_file_system(str(root / "gone")) is None


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("shared:1 master:2 - nfs4 server:/export rw,vers=4.2", "nfs4"),
        (r"- cifs //server/a\040-\040b rw", "cifs"),
        ("- fuse.rclone remote: rw", "rclone"),
        ("- fuse sshfs#me@server: rw", "sshfs"),
        ("- fuse https://server.invalid/dav rw", "davfs"),
        ("- virtiofs  rw", "virtiofs"),
        ("- fuse.fuse-overlayfs fuse-overlayfs rw", None),
        ("- fuseblk /dev/sdb1 rw", None),
        ("- fuse /dev/fuse rw", None),
    ],
)
def test_a_mount_is_judged_by_its_type_and_fuse_by_its_program(ending, expected):
    assert _shared_type(rf"40 32 0:50 / /mnt/a\040-\040nfs rw {ending}" + "\n") == expected
