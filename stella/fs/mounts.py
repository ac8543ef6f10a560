"""What the mounts say of a path: where else it appears, and whether other machines can write it.

inotify reports only what this kernel did, and SQLite's write-ahead log needs memory that every
process shares, so neither can be trusted on a shared file system. A virtual machine's host is
another machine too.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator

from stella.core.log import suppress
from stella.fs.paths import ancestors, is_within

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


def read_mountinfo() -> bytes:
    """This process's mounts, a line for each. Linux only."""
    with open("/proc/self/mountinfo", "rb", buffering=0) as file:
        return file.readall()


def bind_aliases(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each real path, or a part of it, that a bind mount also shows elsewhere, and where."""
    mounts: dict[str, tuple[str, str]] = {}
    with suppress(OSError):
        for line in read_mountinfo().split(b"\n")[:-1]:
            device, source, point = map(_unescaped, line.split(b" ", 5)[2:5])
            mounts[point] = device, source
    for path in paths:
        point = next((x for x in (path, *ancestors(path)) if x in mounts), "")
        if not point:
            continue
        device, source = mounts[point]
        inside = _moved(path, point, source)
        for other, (its_device, its_source) in mounts.items():
            if other == point or its_device != device:
                continue
            if is_within(inside, its_source):
                pair = path, _moved(inside, its_source, other)
            elif is_within(its_source, inside):
                pair = _moved(its_source, inside, path), other
            else:
                continue
            # Another mount may cover either.
            if pair[0] != pair[1] and all(map(os.path.exists, pair)) and os.path.samefile(*pair):
                yield pair


def _moved(path: str, old: str, new: str) -> str:
    return os.path.normpath(os.path.join(new, path[len(old) :].lstrip("/")))


def _unescaped(field: bytes) -> str:
    if b"\\" in field:
        field = re.sub(rb"\\([0-7]{3})", lambda x: bytes([int(x[1], 8)]), field)
    return os.fsdecode(field)


def _on_linux(device: int) -> str | None:
    """By the device's number, which bind mounts share. A Btrfs subvolume's is in no line."""
    number = b"%d:%d" % (os.major(device), os.minor(device))
    for line in read_mountinfo().split(b"\n")[:-1]:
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
