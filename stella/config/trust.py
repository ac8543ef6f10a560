"""Remember which bytes of a project's files the user has agreed to."""

import os
from pathlib import Path

from stella.config.locations import user_scope
from stella.core.errors import StellaError


def is_trusted(file: Path, source: bytes) -> bool:
    """Takes the bytes that the caller parsed, so the file cannot change between check and use."""
    try:
        return _record(file).read_bytes() == _entry(file, source)
    except OSError:
        return False


def record_trust(file: Path, source: bytes) -> None:
    record = _record(file)
    try:
        record.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.parent.mkdir(mode=0o700, exist_ok=True)
        # A torn write matches nothing, which is the safe way to fail.
        record.write_bytes(_entry(file, source))
    except OSError as error:
        raise StellaError(
            f"cannot record the trust in {record.parent}: {error.strerror}; "
            "set STELLA_HOME to a writable folder, or pass --trust-project"
        ) from None


def _record(file: Path) -> Path:
    return user_scope() / "trusted" / _sha256(os.fsencode(file))


def _entry(file: Path, source: bytes) -> bytes:
    """One line, as `sha256sum` prints it."""
    return os.fsencode(f"{_sha256(source)}  {file}\n")


def _sha256(data: bytes) -> str:
    import hashlib

    return hashlib.sha256(data).hexdigest()
