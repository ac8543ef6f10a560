"""Read a tool's manifest. Whether the tool may register is the foundry's decision."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from stella.config.options import TOOL_NAME
from stella.config.toml import parse_toml, read_source
from stella.core.calls import ToolSpec, is_too_deep
from stella.core.errors import StellaError, UsageError
from stella.core.limits import MAX_TIMEOUT_MS
from stella.core.text import nearest, one_line
from stella.tools import InputCheck
from stella.tools.builtin import BUILTIN_NAMES

DEFAULT_TIMEOUT_MS = 30_000
TOOLS_FOLDER = "tools"
PROPOSED_FOLDER = "proposed"
SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_SCRIPT_FOLDERS = (f".stella/{TOOLS_FOLDER}", f".stella/{TOOLS_FOLDER}/{PROPOSED_FOLDER}")


class ManifestError(StellaError):
    """A tool's file cannot be used. The message names the file and the cause."""


@dataclass(frozen=True)
class FoundryTable:
    """A manifest's `[foundry]` table, which puts the tool behind the gate."""

    witness_input: Mapping[str, Any]
    gap_id: str | None
    signature: str | None
    # What its command needed under `bash`, if a call asked for more time or took long.
    min_timeout_ms: int | None = None


@dataclass(frozen=True)
class Manifest:
    """A tool's TOML file, parsed and checked."""

    path: Path
    spec: ToolSpec
    # A foundry tool may have none.
    command: tuple[str, ...]
    # None for a built tool that follows `bash`.
    timeout_ms: int | None
    ok_exit_codes: tuple[int, ...]
    env: Mapping[str, str]
    # None for a hand-written tool.
    foundry: FoundryTable | None
    warnings: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def is_built(self) -> bool:
        """Whether the foundry wrote it, in place of a `bash` command."""
        return bool(self.foundry and self.foundry.gap_id and self.foundry.signature)

    def signature_with(self, render: Callable[[str], str]) -> str:
        """A built tool's command, with `render(name)` in place of each `<name>` of an input."""
        assert self.foundry
        inputs = self.spec.input_schema["properties"]
        return re.sub(
            r"<(\w+)>",
            lambda found: render(found[1]) if found[1] in inputs else found[0],
            self.foundry.signature or "",
        )

    def command_line(self, arguments: Mapping[str, Any]) -> str:
        """What a built tool's call stands for. It is only ever parsed: what runs is the script."""
        inputs = self.spec.input_schema["properties"]
        values = {
            x: each.get("default", "") for x, each in inputs.items() if isinstance(each, dict)
        }
        values.update(arguments)
        return self.signature_with(lambda name: shlex.quote(str(values.get(name, ""))))

    def script_position(self) -> int | None:
        """Where a foundry tool's `command` names its script: first, or after a shell."""
        for position, word in enumerate(self.command[:2]):
            folder, name = os.path.split(os.path.normpath(word))
            is_beside = not folder or folder.endswith(_SCRIPT_FOLDERS)
            if name == f"{self.name}.sh" and is_beside:
                return position
            if os.path.basename(word) not in SHELLS:
                break
        return None


def describe_built(signature: str) -> str:
    return (
        f"Run `{signature}`, exactly that, in a sandbox. Each value is one literal word: no glob, "
        "~ or variable is expanded. For any other form of the command, use bash."
    )


def _is_argument(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def _is_list(value: object, accepts: Callable[[Any], bool]) -> bool:
    return isinstance(value, list) and bool(value) and all(map(accepts, value))


def _is_environment(value: object) -> bool:
    return isinstance(value, dict) and all(
        re.fullmatch(r"[^=\0]+", name) and _is_argument(text) for name, text in value.items()
    )


# For each key: what its value must be, in words, and the test of that.
_Keys = Mapping[str, tuple[str, Callable[[Any], object]]]
_TABLE = ("a table", lambda value: isinstance(value, dict))
_TEXT = ("some text", lambda value: isinstance(value, str) and value.strip())
_TIMEOUT = ("a whole number above 0", lambda value: type(value) is int and value > 0)
_KEYS: _Keys = {
    "name": (
        f"a name matching {TOOL_NAME}",
        lambda value: isinstance(value, str) and re.fullmatch(TOOL_NAME, value),
    ),
    "description": _TEXT,
    "command": (
        'a list of words with no shell, such as ["./tool.sh", "--all"]',
        lambda value: _is_list(value, _is_argument) and value[0],
    ),
    "timeout_ms": _TIMEOUT,
    "ok_exit_codes": (
        "a list of exit codes from 0 to 255",
        lambda value: _is_list(value, lambda code: type(code) is int and 0 <= code <= 255),
    ),
    "env": ('a table of quoted values, such as LC_ALL = "C"', _is_environment),
    "input_schema": _TABLE,
    "foundry": _TABLE,
}
_FOUNDRY_KEYS: _Keys = {
    "witness_input": _TABLE,
    "gap_id": _TEXT,
    "signature": _TEXT,
    "min_timeout_ms": _TIMEOUT,
    "occurrences": ("a whole number", lambda value: type(value) is int),
}


def manifests_in(folder: Path) -> list[Path]:
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise ManifestError(f"cannot list {folder}: {error.strerror}; fix that") from None
    # Editors and macOS leave hidden files beside the real ones.
    return [folder / name for name in sorted(names) if name.endswith(".toml") and name[0] != "."]


def read_tool_file(path: Path) -> bytes:
    try:
        source = read_source(path)
    except UsageError as error:
        raise ManifestError(str(error)) from None
    if source is None:
        raise ManifestError(f"{path} is missing")
    return source


def parse_manifest(source: bytes, path: Path) -> Manifest:
    try:
        return _manifest(parse_toml(source, path), path)
    except UsageError as error:
        raise ManifestError(str(error)) from None
    except ManifestError as error:
        raise ManifestError(f"{path}: {error}") from None


def load_manifest(path: Path) -> Manifest | ManifestError:
    """The error is returned, since one bad manifest must not hide the others."""
    try:
        return parse_manifest(read_tool_file(path), path)
    except ManifestError as error:
        return error


@lru_cache(maxsize=256)
def input_variable(key: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]", "_", key)
    return f"STELLA_INPUT_{words.upper()}"


def _manifest(table: dict[str, Any], path: Path) -> Manifest:
    warnings = [*_check_keys(table, _KEYS, "")]
    for key in ("name", "description", *(() if "foundry" in table else ("command",))):
        if key not in table:
            raise ManifestError(f"{key} is missing; add it above the first table")
    name, timeout_ms = table["name"], table.get("timeout_ms", DEFAULT_TIMEOUT_MS)
    if name in BUILTIN_NAMES:
        raise ManifestError(f"{name} is a built-in tool's name; choose another")
    if name != path.stem:
        if "foundry" in table:
            raise ManifestError(f"a foundry tool named {name} must be in {name}.toml; rename one")
        warnings.append(f"the tool is named {name}, so the file should be {name}.toml")
    if timeout_ms > MAX_TIMEOUT_MS:
        warnings.append(f"timeout_ms is capped at {MAX_TIMEOUT_MS}")
    spec = _spec(table)
    # In TOML, a key that is added at the end of the file lands in the last table.
    warnings += (
        f"{key} is under [input_schema], where it does nothing; move it above the first table"
        for key in ("command", "timeout_ms", "ok_exit_codes", "env")
        if key in spec.input_schema
    )
    foundry = None
    if "foundry" in table:
        warnings += _check_keys(table["foundry"], _FOUNDRY_KEYS, "[foundry] ")
        foundry = _foundry_table(table["foundry"], spec)
    manifest = Manifest(
        path,
        spec,
        tuple(table.get("command", ())),
        min(timeout_ms, MAX_TIMEOUT_MS),
        tuple(table.get("ok_exit_codes", (0,))),
        table.get("env", {}),
        foundry,
        tuple(warnings),
    )
    if foundry and manifest.command and manifest.script_position() is None:
        raise ManifestError(f"a foundry tool runs only {name}.sh beside it; leave command out")
    return _as_built(manifest, table.get("timeout_ms")) if manifest.is_built else manifest


def _as_built(manifest: Manifest, timeout_ms: int | None) -> Manifest:
    """A built tool has a timeout of its own only if a person gave it one."""
    table = manifest.foundry
    assert table
    assert table.signature
    # The first release wrote this description, and past 30 s a timeout that was only a guess.
    if manifest.spec.description == f"Run `{one_line(table.signature, 600)}`":
        if timeout_ms and timeout_ms > DEFAULT_TIMEOUT_MS:
            table, timeout_ms = replace(table, min_timeout_ms=manifest.timeout_ms), None
        spec = replace(manifest.spec, description=describe_built(table.signature or ""))
        manifest = replace(manifest, spec=spec, foundry=table)
    return manifest if timeout_ms else replace(manifest, timeout_ms=None)


def _check_keys(table: Mapping[str, Any], keys: _Keys, section: str) -> Iterator[str]:
    """Raise for a bad value, and yield a warning for each unknown key."""
    for key, value in table.items():
        if key not in keys:
            yield f"unknown key {section}{one_line(key, 80)}; the nearest is {nearest(key, keys)}"
        elif not keys[key][1](value):
            shown = one_line(repr(value), 80)
            raise ManifestError(f"{section}{key} must be {keys[key][0]}, not {shown}")


def _spec(table: Mapping[str, Any]) -> ToolSpec:
    schema = {"type": "object", "properties": {}, **table.get("input_schema", {})}
    if schema["type"] != "object":
        raise ManifestError('[input_schema] type must be "object"')
    _require_json(schema, "[input_schema]")
    spec = ToolSpec(table["name"], table["description"], schema)
    try:
        InputCheck(spec)
    except ValueError as error:
        cause = one_line(str(error).partition("\n")[0], 300)
        raise ManifestError(f"[input_schema] is not a usable JSON Schema: {cause}") from None
    keys: dict[str, str] = {}
    for key in schema["properties"]:
        if (other := keys.setdefault(input_variable(key), key)) != key:
            raise ManifestError(f"{other} and {key} would share {input_variable(key)}; rename one")
    return spec


def _foundry_table(table: Mapping[str, Any], spec: ToolSpec) -> FoundryTable:
    witness_input = table.get("witness_input")
    if witness_input is None:
        witness_input = {}
        for key, declared in spec.input_schema["properties"].items():
            if isinstance(declared, dict) and _is_list(declared.get("examples"), lambda _: True):
                witness_input[key] = declared["examples"][0]
            elif isinstance(declared, dict) and "default" in declared:
                witness_input[key] = declared["default"]
    _require_json(witness_input, "[foundry] witness_input")
    return FoundryTable(
        witness_input, table.get("gap_id"), table.get("signature"), table.get("min_timeout_ms")
    )


def _require_json(value: object, where: str) -> None:
    if is_too_deep(value):
        raise ManifestError(f"{where} is nested too deeply; flatten it")
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise ManifestError(
            f"{where} holds a date, inf or nan, which JSON lacks; quote it"
        ) from None
