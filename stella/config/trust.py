"""Trust records: the digest of each project file that the user has accepted."""

import os
from pathlib import Path

from stella.config.locations import user_scope
from stella.core.errors import StellaError
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.log import suppress
from stella.fs.files import read_regular


def is_trusted(file: Path, source: bytes) -> bool:
    """Whether these bytes are trusted. The caller parses the same ones, so none are swapped in."""
    with suppress(OSError):
        return read_regular(_record(file), MAX_SETTINGS_BYTES) == _entry(file, source)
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
    # It loads OpenSSL, which most commands never need.
    import hashlib

    return hashlib.sha256(data).hexdigest()
