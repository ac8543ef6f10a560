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
_PIECE_LENGTH = 8
_USERINFO = r"(?<=://)[^/#]+(?=@)"
_QUERY_VALUE = r"(?<==)[^&#]+"


def masked(server: Server) -> Server:
    """The server as it may be shown. `${NAME}` stays, since the user must see what is asked for."""
    address, mark, query = server.url.partition("?")
    return replace(
        server,
        url=re.sub(_USERINFO, _MASK, address) + mark + re.sub(_QUERY_VALUE, _MASK, query),
        env={name: _masked_value(name, value) for name, value in server.env.items()},
        headers={name: _masked_value(name, value) for name, value in server.headers.items()},
    )


def mask_secrets(message: str, server: Server) -> str:
    """Mask a server's error message, which often repeats the key that was rejected."""
    pieces = {
        secret[start : start + _PIECE_LENGTH]
        for secret in _secrets(server)
        for start in range(len(secret) - _PIECE_LENGTH + 1)
    }
    starts = (at for at in range(len(message)) if message[at : at + _PIECE_LENGTH] in pieces)
    hidden = {start + offset for start in starts for offset in range(_PIECE_LENGTH)}
    runs = groupby(range(len(message)), hidden.__contains__)
    return "".join(_MASK if hide else "".join(message[at] for at in run) for hide, run in runs)


def holds_secret(server: Server) -> bool:
    """Whether the table holds a secret's value, and not only the name of a variable."""
    values = {**server.env, **server.headers}
    return any(_is_literal_secret(name, value) for name, value in values.items())


def _secrets(server: Server) -> Iterator[str]:
    address, _, query = server.url.partition("?")
    yield from (*re.findall(_USERINFO, address), *re.findall(_QUERY_VALUE, query))
    for name, value in {**server.env, **server.headers}.items():
        if _is_literal_secret(name, value):
            yield value
        for variable in re.findall(VARIABLE, value):
            if _is_secret_name(name) or is_secret(variable):
                yield os.environ.get(variable, "")


def _masked_value(name: str, value: str) -> str:
    return _MASK if _is_literal_secret(name, value) else value


def _is_literal_secret(name: str, value: str) -> bool:
    return bool(value) and _is_secret_name(name) and not re.search(VARIABLE, value)


def _is_secret_name(name: str) -> bool:
    return name.lower().endswith("authorization") or is_secret(name.replace("-", "_"))
