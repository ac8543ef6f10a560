"""Add a server to an `mcp.toml`, or remove one, and leave the rest of the file as it was."""

import codecs
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from stella.core.errors import StellaError, UsageError
from stella.core.events import Emit
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.scopes import user_scope
from stella.core.trust import record_trust
from stella.mcp.config import Server, ServerFile

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


@contextmanager
def editing_alone() -> Iterator[None]:
    """Held from the reading of a file until its trust is recorded, so that no edit is lost."""
    with ExitStack() as stack:
        # Some file systems have no locks, and a write that needs this folder reports its fault.
        with suppress(OSError):
            user_scope().mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = os.open(user_scope(), os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def add_server(file: ServerFile, server: Server, emit: Emit) -> None:
    others = file.tables(emit)
    if server.name in others:
        raise UsageError(f"{file.path} already has a server named {server.name}; remove it first")
    if others and not file.is_trusted:
        # Trust covers the whole file, so adding one server would let a stranger's others start.
        raise UsageError(
            f"{file.path} has servers that you have not trusted; "
            "read it and run `stella trust` first, or add this one with --user"
        )
    with _edited(file, trusted=True) as document:
        servers = document.setdefault("servers", tomlkit.table(is_super_table=True))
        table = tomlkit.inline_table() if isinstance(servers, InlineTable) else tomlkit.table()
        for key, value in vars(server).items():
            if value and key != "name":
                table[key] = _inline(value) if isinstance(value, dict) else value
        servers[server.name] = table


def remove_server(file: ServerFile, name: str, emit: Emit) -> None:
    if name not in file.tables(emit):
        hint = "leave out --user" if file.scope == "user" else "pass --user"
        raise UsageError(
            f"{file.path} has no server named {name}; see `stella mcp list`, or {hint}"
        )
    with _edited(file, trusted=file.is_trusted) as document:
        document.setdefault("servers", {}).pop(name)


def _inline(values: dict[str, str]) -> InlineTable:
    table = tomlkit.inline_table()
    table.update(values)
    return table


@contextmanager
def _edited(file: ServerFile, *, trusted: bool) -> Iterator[tomlkit.TOMLDocument]:
    if file.scope == "project" and file.path.is_symlink():
        raise UsageError(f"{file.path} is a symlink; edit its target, or make it a real file")
    encoding = next((name for mark, name in _MARKS.items() if file.source.startswith(mark)), None)
    text = file.source.decode(encoding or "utf-8").removeprefix("\ufeff")
    try:
        document = tomlkit.parse(text.replace("\r\n", "\n"))
        yield document
        edited = document.as_string().replace("\n", "\r\n" if "\r\n" in text else "\n")
        source = f"\ufeff{edited}".encode(encoding) if encoding else edited.encode()
    except TOMLKitError as error:
        raise UsageError(f"cannot edit {file.path}: {error}; change it by hand") from None
    except UnicodeEncodeError:
        raise UsageError("an argument is not UTF-8, which TOML needs; rename it") from None
    if len(source) > MAX_SETTINGS_BYTES:
        raise UsageError(f"{file.path} would be past the limit of 1 MiB for a settings file")
    try:
        _replace(Path(os.path.realpath(file.path)), source, is_private=file.scope == "user")
    except OSError as error:
        raise StellaError(f"cannot write {file.path}: {error.strerror}; check its folder") from None
    if trusted and file.scope == "project":
        record_trust(file.path, source)


def _replace(path: Path, source: bytes, *, is_private: bool) -> None:
    path.parent.mkdir(mode=0o700 if is_private else 0o777, parents=True, exist_ok=True)
    # A new file is for its owner alone: a header or a variable in it may be a secret.
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(source)
        with suppress(FileNotFoundError):
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
