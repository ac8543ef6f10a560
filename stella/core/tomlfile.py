"""Read a small TOML file as people save it."""

import re
from pathlib import Path
from typing import Any

from stella.core.encoding import NotTextError, text_of, with_lf
from stella.core.errors import UsageError
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.reading import read_regular

# What a line that does not parse may hold, and what to do about it.
_SLIPS = {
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
        raise UsageError(f"cannot read {path}: {error.strerror}; mend or remove it") from None
    if len(source) > MAX_SETTINGS_BYTES:
        raise UsageError(f"{path} is past the limit of 1 MiB; shorten it")
    return source


def parse_toml(source: bytes, path: Path) -> dict[str, Any]:
    import tomli

    try:
        text = with_lf(text_of(source))
        return tomli.loads(text)
    except NotTextError as error:
        raise UsageError(f"{path}: {error}") from None
    except tomli.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1][:1000]
        steps = (step for slip, step in _SLIPS.items() if re.search(slip, line))
        step = next(steps, "mend that line")
        raise UsageError(f"{path} is not valid TOML: {error}; {step}") from None
    except RecursionError:
        raise UsageError(f"{path} is not valid TOML: it is nested too deeply; flatten it") from None
    except ValueError:
        raise UsageError(f"{path} holds a number with too many digits; mend it") from None
