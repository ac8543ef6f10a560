"""Read and edit the small TOML files that people also edit by hand."""

import fcntl
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from stella.config.locations import user_scope
from stella.core.errors import StellaError, UsageError
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.log import suppress
from stella.fs.encoding import NotTextError, declared_encoding, decode_text, with_lf
from stella.fs.files import AtomicReplace, read_regular

# Patterns for a line that does not parse, each with the advice to give.
_COMMON_MISTAKES = {
    "[\u2018\u2019\u201c\u201d\u201e]": "replace its curly quotes with straight ones",
    "[\xa0\u200b\u202f\u3000\ufeff]": "it holds an invisible character or an odd space; retype it",
    r'"[^"]*\\': "a backslash starts an escape here; write \\\\, or use 'single quotes'",
    r"""^\s*(\{|["\w-]+\s*:)""": "it looks like JSON or YAML; write key = value",
    "^```": "remove the Markdown fence",
    r"^\s*(//|;)": "a comment starts with #",
    r"=\s*(True|False|TRUE|FALSE)\b": "write true or false in small letters",
    r"=\s*(?!true|false)[A-Za-z~./]": "put the text in quotes",
}


def read_source(path: Path) -> bytes | None:
    """The file's bytes, or None if there is no such file."""
    try:
        source = read_regular(path, MAX_SETTINGS_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; fix or remove it") from None
    if len(source) > MAX_SETTINGS_BYTES:
        raise UsageError(f"{path} is past the limit of 1 MiB; shorten it")
    return source


def parse_toml(source: bytes, path: Path) -> dict[str, Any]:
    import tomli

    try:
        text = with_lf(decode_text(source))
        return tomli.loads(text)
    except NotTextError as error:
        raise UsageError(f"{path}: {error}") from None
    except tomli.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1][:1000]
        steps = (step for mistake, step in _COMMON_MISTAKES.items() if re.search(mistake, line))
        step = next(steps, "fix that line")
        raise UsageError(f"{path} is not valid TOML: {error}; {step}") from None
    except RecursionError:
        raise UsageError(f"{path} is not valid TOML: it is nested too deeply; flatten it") from None
    except ValueError:
        raise UsageError(f"{path} holds a number with too many digits; fix it") from None


@contextmanager
def editing_alone() -> Iterator[None]:
    """A lock to hold from reading a file until saving it, so that no edit is lost."""
    with ExitStack() as stack:
        # Some file systems have no locks, and a write that needs this folder reports its fault.
        with suppress(OSError):
            user_scope().mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = os.open(user_scope(), os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def edit_toml(path: Path, source: bytes, change: Callable[[Any], object]) -> bytes:
    """Apply a change and save the file atomically. Comments, encoding and line endings stay."""
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    text = decode_text(source)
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
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        # A new file is private to its owner, since a value in it may be a secret.
        mode = target.stat().st_mode if target.exists() else 0o600
        temp = target.with_name(f".{target.name}.{os.urandom(8).hex()}")
        with AtomicReplace(target, temp) as replace:
            replace.write([edited], mode=mode)
            replace.commit()
    except OSError as error:
        raise StellaError(f"cannot write {path}: {error.strerror}; check its folder") from None
    return edited
