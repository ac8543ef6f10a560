"""What a confined command may reach over the network. `allowlist.py` judges each host."""

from enum import StrEnum, auto


class NetworkPolicy(StrEnum):
    """The network that one launch gets. It never waives a guarantee that the user required."""

    # Its own loopback, and the hosts and sockets that the settings list. Refuse to start where
    # the rest cannot be denied.
    LISTED = auto()
    # Nothing, whatever the settings list. It may listen only where it has a network namespace.
    DENY = auto()
    # The same where the backend can deny the network, but start anyway where it cannot.
    DENY_IF_POSSIBLE = auto()
    # Every host, through the relay, so that the connections can be written down as a list.
    LEARN = auto()
    # Allow all of it. The guarantees that are not about the network still hold.
    ALLOW = auto()
