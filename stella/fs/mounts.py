"""Tell whether a path is on a file system that other machines can write.

inotify reports only what this kernel did, and SQLite's write-ahead log needs memory that every
process shares, so neither can be trusted there. A virtual machine's host is another machine too.
"""

import os
import sys

from stella.core.log import suppress
from stella.fs.paths import ancestors

# Types as /proc/self/mountinfo has them, less any `fuse.`. FUSE as such says nothing.
# fmt: off
_SHARED_TYPES = frozenset({
    # File servers.
    "nfs", "nfs4", "cifs", "smb3", "smbfs", "ncpfs", "afs", "coda", "davfs", "sshfs", "curlftpfs",
    "smbnetfs", "gvfsd-fuse", "kio-fuse",
    # Clusters.
    "ceph", "ceph-fuse", "glusterfs", "lustre", "gpfs", "beegfs", "gfs2", "ocfs2", "pvfs2", "panfs",
    "wekafs", "juicefs", "mfs", "seaweedfs",
    # Object stores.
    "rclone", "s3fs", "gcsfuse", "goofys", "geesefs", "blobfuse", "blobfuse2", "mountpoint-s3",
    # Folders that a host shares with a virtual machine.
    "9p", "virtiofs", "vboxsf", "vmhgfs", "vmhgfs-fuse", "prl_fs", "drvfs", "grpcfuse", "osxfs",
    "fakeowner",
})
# fmt: on
_MACOS_DATA_VOLUME = "/System/Volumes/Data"


def network_file_system(path: str) -> str | None:
    """The type, such as `nfs4` or `sshfs`, if other machines can write `path`'s file system.

    None for a local one, and also if the system does not say.
    """
    with suppress(OSError):
        device = os.stat(path).st_dev
        return _on_macos(path, device) if sys.platform == "darwin" else _on_linux(device)
    return None


def _on_linux(device: int) -> str | None:
    """By the device's number, which bind mounts share. A Btrfs subvolume's is in no line."""
    number = b"%d:%d" % (os.major(device), os.minor(device))
    with open("/proc/self/mountinfo", "rb") as mounts:
        for line in mounts:
            if line.split(b" ", 3)[2] == number:
                return _shared_type(os.fsdecode(line))
    return None


def _shared_type(line: str) -> str | None:
    """From a line of mountinfo, which ends `- TYPE SOURCE OPTIONS`. Spaces in names are escaped."""
    kind, source, *_ = line.partition(" - ")[2].split(" ")
    if kind == "fuse":
        # With no subtype, the source names the program, as in `sshfs#host:`. davfs2's is a URL.
        kind = "davfs" if source.startswith(("http://", "https://")) else source.partition("#")[0]
    kind = kind.removeprefix("fuse.")
    return kind if kind in _SHARED_TYPES else None


def _on_macos(path: str, device: int) -> str | None:
    """By the kernel's own flag, MNT_LOCAL, which psutil shows as the option `local`."""
    if device in (os.stat(x).st_dev for x in ("/", _MACOS_DATA_VOLUME) if os.path.isdir(x)):
        return None
    import psutil

    real = os.path.realpath(path)
    # A mount point may be listed by its path on the data volume, to which `/Users` is a firmlink.
    mounts = {
        each.mountpoint.removeprefix(_MACOS_DATA_VOLUME) or "/": each
        for each in psutil.disk_partitions(all=True)
    }
    real = real.removeprefix(_MACOS_DATA_VOLUME)
    mount = next((mounts[x] for x in (real, *ancestors(real)) if x in mounts), None)
    return mount.fstype if mount and "local" not in mount.opts.split(",") else None
