"""Change a TOML file that people edit too. Its comments, encoding and line endings stay."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError

from stella.core.encoding import declared_encoding, text_of, with_lf
from stella.core.errors import StellaError, UsageError
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.scopes import user_scope


@contextmanager
def editing_alone() -> Iterator[None]:
    """Hold this from the reading of a file until it is saved, so that no edit is lost."""
    with ExitStack() as stack:
        # Some file systems have no locks, and a write that needs this folder reports its fault.
        with suppress(OSError):
            user_scope().mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = os.open(user_scope(), os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def edit_toml(path: Path, source: bytes, change: Callable[[tomlkit.TOMLDocument], object]) -> bytes:
    """Save the file with the change, whole or not at all. `source` has been parsed before."""
    text = text_of(source)
    try:
        document = tomlkit.parse(with_lf(text))
        change(document)
        text = document.as_string().replace("\n", "\r\n" if "\r\n" in text else "\n")
        edited = declared_encoding(source).encode(text.encode())
    except TOMLKitError as error:
        raise UsageError(f"cannot edit {path}: {error}; change it by hand") from None
    except UnicodeEncodeError:
        raise UsageError("an argument is not UTF-8, which TOML needs; rename it") from None
    if len(edited) > MAX_SETTINGS_BYTES:
        raise UsageError(f"{path} would be past the limit of 1 MiB; shorten it")
    try:
        _replace(Path(os.path.realpath(path)), edited)
    except OSError as error:
        raise StellaError(f"cannot write {path}: {error.strerror}; check its folder") from None
    return edited


def _replace(path: Path, source: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # A new file is for its owner alone: a value in it may be a secret.
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(source)
        with suppress(FileNotFoundError):
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
