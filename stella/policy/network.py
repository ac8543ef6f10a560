"""What a confined command may reach over the network."""

from enum import StrEnum, auto


class NetworkPolicy(StrEnum):
    """The network that one launch gets. It never waives a guarantee that the user required."""

    # Deny the network, and refuse to start where that cannot be done.
    DENY = auto()
    # Deny the network where the backend can, and start anyway where it cannot.
    DENY_IF_POSSIBLE = auto()
    # Allow all of it. The guarantees that are not about the network still hold.
    ALLOW = auto()
