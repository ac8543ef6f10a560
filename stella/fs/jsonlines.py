"""Append to and read Stella's own JSON Lines files. A torn line does not spoil the others."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from stella.fs.files import open_regular


def append_record(path: Path, record: Mapping[str, object]) -> None:
    with open(path, "a+b", buffering=0, opener=_opener) as file:
        size = file.tell()
        is_mid_line = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
        # One write, so that two runs' lines cannot mix.
        file.write(b"\n" * is_mid_line + json.dumps(record).encode() + b"\n")


def last_lines(path: Path, limit: int) -> list[bytes]:
    """The whole lines among the last `limit` bytes. None at all if there is no such file."""
    try:
        with open(path, "rb", opener=_opener) as file:
            start = file.seek(max(0, os.fstat(file.fileno()).st_size - limit))
            return file.read(limit).splitlines()[1 if start else 0 :]
    except FileNotFoundError:
        return []


def _opener(path: str, flags: int) -> int:
    return open_regular(path, flags, follow=False)[0]
