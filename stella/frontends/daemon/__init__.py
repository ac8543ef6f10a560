"""One resident process for a workspace, which serves `stella exec`, `stella call` and the hooks.

    control.py  starts it, stops it and asks for its status
    server.py   its loop, and when it leaves
    caller.py   makes it stand in for one caller: its stdio, folder, environment and signals

Its client is native/cli/forward.c, and both ends check each other with native/launch/peer.c.
"""

from stella.frontends.daemon.control import DaemonStatus, start, start_if_absent, status, stop
from stella.frontends.daemon.server import own_script

__all__ = ["DaemonStatus", "own_script", "start", "start_if_absent", "status", "stop"]
