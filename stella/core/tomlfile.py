"""Read a small TOML file as people save it."""

import codecs
import os
import stat
from pathlib import Path
from typing import Any

from stella.core.errors import UsageError
from stella.core.limits import MAX_SETTINGS_BYTES


def read_source(path: Path) -> bytes | None:
    """The file's bytes, or None if there is no such file."""
    try:
        # Without O_NONBLOCK, a FIFO by this name would hang every command.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; mend or remove it") from None
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise UsageError(f"{path} is not a regular file; replace or remove it")
        source = os.read(descriptor, MAX_SETTINGS_BYTES + 1)
    finally:
        os.close(descriptor)
    if len(source) > MAX_SETTINGS_BYTES:
        raise UsageError(f"{path} is past the limit of 1 MiB for a settings file; shorten it")
    return source


def parse_toml(source: bytes, path: Path) -> dict[str, Any]:
    import tomli

    # PowerShell's `>` writes UTF-16.
    is_wide = source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return tomli.loads(source.decode("utf-16" if is_wide else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = source.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}; mend that line") from None
