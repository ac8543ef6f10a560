"""Keep a server's secrets out of what Stella prints, stores or tells the model about it."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from stella.mcp.config import VARIABLE, Server
from stella.sandbox import is_secret

_MASK = "***"
# Secrets are matched piece by piece, since a long message may have been cut inside one.
_PIECE = 8
_LOGIN = r"(?<=://)[^/#]+(?=@)"
_QUERY_VALUE = r"(?<==)[^&#]+"


def masked(server: Server) -> Server:
    """The server as it may be shown. `${NAME}` stays, since the user must see what is asked for."""
    address, mark, query = server.url.partition("?")
    return replace(
        server,
        url=re.sub(_LOGIN, _MASK, address) + mark + re.sub(_QUERY_VALUE, _MASK, query),
        env={name: _shown(name, value) for name, value in server.env.items()},
        headers={name: _shown(name, value) for name, value in server.headers.items()},
    )


def without_secrets(message: str, server: Server) -> str:
    """For a server's complaint, which often repeats the key that it did not like."""
    pieces = {
        secret[start : start + _PIECE]
        for secret in _secrets(server)
        for start in range(len(secret) - _PIECE + 1)
    }
    hidden: set[int] = set()
    for start in range(len(message)):
        if message[start : start + _PIECE] in pieces:
            hidden.update(range(start, start + _PIECE))
    runs = groupby(range(len(message)), hidden.__contains__)
    return "".join(_MASK if hide else "".join(message[at] for at in run) for hide, run in runs)


def holds_secret(server: Server) -> bool:
    """Whether the table itself has one, and not only the name of a variable."""
    values = {**server.env, **server.headers}
    return any(_is_literal_secret(name, value) for name, value in values.items())


def _secrets(server: Server) -> Iterator[str]:
    address, _, query = server.url.partition("?")
    yield from (*re.findall(_LOGIN, address), *re.findall(_QUERY_VALUE, query))
    for name, value in {**server.env, **server.headers}.items():
        if _is_literal_secret(name, value):
            yield value
        for variable in re.findall(VARIABLE, value):
            if _names_secret(name) or is_secret(variable):
                yield os.environ.get(variable, "")


def _shown(name: str, value: str) -> str:
    return _MASK if _is_literal_secret(name, value) else value


def _is_literal_secret(name: str, value: str) -> bool:
    return bool(value) and _names_secret(name) and not re.search(VARIABLE, value)


def _names_secret(name: str) -> bool:
    return name.lower().endswith("authorization") or is_secret(name.replace("-", "_"))
