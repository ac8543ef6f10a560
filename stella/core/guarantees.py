"""What a sandbox can promise."""

from enum import StrEnum


class Guarantee(StrEnum):
    """A property of a confined command. A backend claims one only after a probe confirmed it."""

    # It cannot reach the network, or a listener on the host's loopback.
    NETWORK = "network"
    # It cannot reach a Unix socket that it did not make.
    HOST_SOCKETS = "host-sockets"
    # It can write only to the workspace, its own temporary folder and the `writable` folders.
    WRITES = "writes"
    # It cannot change a control file.
    CONTROL_FILES = "control-files"
    # It cannot signal another process, and nothing that it starts outlives it.
    PROCESS_TREE = "process-tree"
    # It can serve on localhost, and connect to its own servers.
    PRIVATE_LOOPBACK = "private-loopback"
    # In place of `network`, where hosts are listed: it can reach those, and no others.
    ALLOWLIST = "allowlist"
    # Where something is denied: it cannot read, change or rename that.
    READS = "reads"
