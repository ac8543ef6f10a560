"""Work out the settings in force: user scope, then project, then variables, then flags."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from stella.config.locations import SETTINGS_FILE, user_scope
from stella.config.options import FOLDERS, OPTIONS, SWITCH, Kind, Option
from stella.config.settings import FoundrySettings, Settings
from stella.config.toml import parse_toml, read_source
from stella.config.trust import is_trusted, record_trust
from stella.core.errors import UsageError
from stella.core.events import Emit, Notice
from stella.core.frozen import frozen
from stella.core.text import nearest, one_line

_BY_NAME = {f"[{option.section}] {option.key}": option for option in OPTIONS}
_KEYWORDS = {"trust_project", *(option.keyword for option in OPTIONS if option.keyword)}
_ALLOWLIST = _BY_NAME["[foundry] network_allowlist"]


@frozen
class RequestedSetting:
    """One thing that a project's file asks for."""

    setting: str
    value: Any
    needs_trust: bool


def load_settings(root: Path, flags: Mapping[str, object], emit: Emit) -> Settings:
    """`flags` is keyed as `Session`'s keywords are. Warnings and ignored requests are notices."""
    if unknown := flags.keys() - _KEYWORDS:
        name = min(unknown)
        raise UsageError(f"there is no option {name}{_suggest(name, _KEYWORDS)}")
    trusts_all = trusts_project(flags)
    settings = _user_settings(root, emit)
    file = root / SETTINGS_FILE
    source = read_source(file)
    tables = _tables(file, source)

    def is_refused(option: Option) -> bool:
        if trusts_all or is_trusted(file, source or b""):
            return False
        name = f"[{option.section}] {option.key}"
        emit(Notice(f"ignored {name} in {file}: the project is not trusted (see stella trust)"))
        return True

    if "foundry" in tables:
        # One policy: half of the user's and half of the project's would be nobody's.
        settings = replace(settings, foundry=FoundrySettings())
    for option, value in _file_values(file, tables, root, emit):
        # Whether the allowlist needs trust depends on the scope, which a flag may yet set.
        if option is _ALLOWLIST or not (_loosens(settings, option, value) and is_refused(option)):
            settings = _with(settings, option, value)
    for option, value in _given_values(flags):
        settings = _with(settings, option, value)
    if settings.sandbox.fail_on_denial:
        settings = replace(settings, sandbox=replace(settings.sandbox, scope="all"))
    allows_network = "foundry" in tables and settings.foundry.network_allowlist
    if allows_network and settings.sandbox.scope == "all" and is_refused(_ALLOWLIST):
        settings = _with(settings, _ALLOWLIST, ())
    return settings


def trust_project(root: Path, emit: Emit) -> tuple[RequestedSetting, ...] | None:
    """Trust the project's settings as they are now, and say what they ask for, if it has any."""
    file = root / SETTINGS_FILE
    source = read_source(file)
    if source is None:
        return None
    before = _user_settings(root, emit)
    requests = tuple(
        RequestedSetting(f"[{option.section}] {option.key}", value, _loosens(before, option, value))
        for option, value in _file_values(file, _tables(file, source), root, emit)
    )
    record_trust(file, source)
    return requests


def _user_settings(root: Path, emit: Emit) -> Settings:
    file = user_scope() / SETTINGS_FILE
    settings = Settings()
    for option, value in _file_values(file, _tables(file, read_source(file)), root, emit):
        settings = _with(settings, option, value)
    return settings


def _tables(file: Path, source: bytes | None) -> dict[str, Any]:
    return parse_toml(source, file) if source else {}


def _file_values(
    file: Path, tables: Mapping[str, Any], root: Path, emit: Emit
) -> Iterator[tuple[Option, Any]]:
    for section, table in tables.items():
        if isinstance(table, dict):
            named = {f"[{section}] {key}": value for key, value in table.items()}
        elif any(option.section == section for option in OPTIONS):
            # `sandbox = "all"` is a natural slip, and ignoring it would leave commands unconfined.
            keys = ", ".join(option.key for option in OPTIONS if option.section == section)
            raise UsageError(f"{file}: {section} must be a [{section}] table, with the keys {keys}")
        else:
            named = {section: table}
        for name, value in named.items():
            if option := _BY_NAME.get(name):
                yield option, _checked(option.kind, value, f"{file}: {name}", root)
            else:
                emit(Notice(f"{file}: unknown key {name}{_suggest(name, _BY_NAME)}"))


def _given_values(flags: Mapping[str, object]) -> Iterator[tuple[Option, Any]]:
    for option in OPTIONS:
        keyword = option.keyword or ""
        if (value := flags.get(keyword)) is not None:
            value = _given(option.kind, value, str(option.flag))
        elif text := option.variable and os.environ.get(option.variable):
            value = _given(option.kind, text, str(option.variable))
        else:
            continue
        yield option, not value if keyword.startswith("no_") else value


def trusts_project(flags: Mapping[str, object]) -> bool:
    """Whether a flag or its variable vouches for all of the project's files."""
    if (value := flags.get("trust_project")) is not None:
        return bool(_given(SWITCH, value, "--trust-project"))
    variable = "STELLA_TRUST_PROJECT"
    return bool(_given(SWITCH, os.environ.get(variable) or False, variable))


def _given(kind: Kind, value: object, where: str) -> Any:
    """A flag's, variable's or keyword's value, which may still be text."""
    if isinstance(value, str):
        try:
            parsed = kind.parse(value)
        except ValueError:
            raise _bad_value(kind, value, where) from None
        # An unset shell variable must not pass for "no limit".
        if kind.is_list and not parsed:
            raise _bad_value(kind, value, where)
        value = parsed
    elif kind.is_list and isinstance(value, list | tuple):
        value = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value]
    return _checked(kind, value, where, Path())


def _checked(kind: Kind, value: Any, where: str, base: Path) -> Any:
    if not kind.accepts(value):
        raise _bad_value(kind, value, where)
    if kind is FOLDERS:
        return tuple(Path(os.path.realpath(base / os.path.expanduser(name))) for name in value)
    return tuple(value) if kind.is_list else value


def _bad_value(kind: Kind, value: object, where: str) -> UsageError:
    return UsageError(f"{where} must be {kind.allowed}, not {one_line(repr(value), 80)}")


def _loosens(settings: Settings, option: Option, value: Any) -> bool:
    before = getattr(getattr(settings, option.section), option.key)
    return option.loosens is not None and option.loosens(before, value)


def _with(settings: Settings, option: Option, value: Any) -> Settings:
    section = replace(getattr(settings, option.section), **{option.key: value})
    return replace(settings, **{option.section: section})


def _suggest(name: str, known: Iterable[str]) -> str:
    return f"; the nearest is {nearest(name, known)}"
