"""Work out the settings in force: user scope, project, policy file, variables, and then flags.

A project's file is a stranger's input until the user trusts it. Until then, each of its values
that would loosen the user's own settings is ignored, with a notice.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from stella.config.locations import SETTINGS_FILE, StoreLocation, current_folder, user_scope
from stella.config.options import FILE, OPTIONS, SWITCH, Option, ValueType
from stella.config.settings import FoundrySettings, SandboxSettings, Settings
from stella.config.toml import parse_toml, read_source
from stella.config.trust import is_trusted, record_trust
from stella.core.errors import UsageError
from stella.core.events import Emit, Notice
from stella.core.frozen import frozen
from stella.core.text import nearest, one_line

POLICY_VARIABLE = "STELLA_POLICY"
_FOLDER = FILE._replace(description="a folder's path")
_BY_NAME = {option.name: option for option in OPTIONS}
_OVERRIDABLE = [(x, x.keyword or "", x.variable) for x in OPTIONS if x.variable]
_KEYWORDS = {
    "trust_project",
    "policy",
    "state_dir",
    *(option.keyword for option in OPTIONS if option.keyword),
}
# `scope` says which of a session's commands are confined, and a `stella.Sandbox` confines them all.
_SANDBOX_KEYS = {
    option.key: option
    for option in OPTIONS
    if option.section == "sandbox" and option.key != "scope"
}
_MODEL, _BASE_URL = _BY_NAME["[model] name"], _BY_NAME["[model] base_url"]
_AUTONOMY, _ALLOWLIST = _BY_NAME["[foundry] autonomy"], _BY_NAME["[foundry] network_allowlist"]


@frozen
class RequestedSetting:
    """One value that a project's file asks for, as `stella trust` shows it."""

    setting: str
    value: Any
    needs_trust: bool


class PolicyFile(NamedTuple):
    """The file that `--policy` names, read once, so that it can be put back as it was used."""

    # Absolute, but with its symlinks and `..` as they were given.
    path: str
    source: bytes


class _ProjectFile:
    """A project's `stella.toml`, read once, so that the bytes checked are the bytes used."""

    def __init__(self, root: Path, user: Settings, emit: Emit) -> None:
        self.path = root / SETTINGS_FILE
        self.source = read_source(self.path)
        tables = _tables(self.path, self.source)
        self.has_foundry = "foundry" in tables
        self.values = dict(_file_values(self.path, tables, root, emit))
        # A [foundry] table that names no autonomy asks for the default, which may be more.
        if self.has_foundry and _loosens(user, _AUTONOMY, FoundrySettings.autonomy):
            self.values.setdefault(_AUTONOMY, FoundrySettings.autonomy)


def load_settings(
    root: Path, flags: Mapping[str, object], emit: Emit, policy: PolicyFile | None = None
) -> Settings:
    """The settings for a workspace. `flags` is keyed as `Session`'s keywords are.

    `policy` is for a caller that has already read the file that the flags name.
    """
    if unknown := flags.keys() - _KEYWORDS:
        name = min(unknown)
        raise UsageError(f"there is no option {name}{_suggest(name, _KEYWORDS)}")
    trusts_all = trusts_project(flags)
    settings = user = _user_settings(root, emit)
    project, overrides = _ProjectFile(root, user, emit), dict(_overrides(flags))
    if policy := policy or read_policy(flags):
        overrides = _with_policy(overrides, policy, root)

    def is_refused(option: Option) -> bool:
        if trusts_all or is_trusted(project.path, project.source or b""):
            return False
        why = "the project is not trusted (see stella trust)"
        emit(Notice(f"ignored {option.name} in {project.path}: {why}"))
        return True

    if _MODEL in overrides:
        project.values.pop(_MODEL, None)
    # No other provider's key may go to the user's host, however the user named that.
    user = _with(user, _BASE_URL, overrides.get(_BASE_URL, user.model.base_url))
    if project.has_foundry:
        # It replaces the user's as a whole, since a mix of the two would be nobody's policy.
        settings = replace(settings, foundry=FoundrySettings(autonomy=user.foundry.autonomy))
    for option, value in project.values.items():
        # Whether the allowlist needs trust depends on the sandbox's scope, so that comes last.
        if option is _ALLOWLIST or not (_loosens(user, option, value) and is_refused(option)):
            only_adds = option.accumulates and not option.loosens
            settings = (_extended if only_adds else _with)(settings, option, value)
    settings = _overridden(settings, overrides)
    if (
        project.values.get(_ALLOWLIST)
        and _ALLOWLIST not in overrides
        and settings.sandbox.scope == "all"
        and is_refused(_ALLOWLIST)
    ):
        settings = _with(settings, _ALLOWLIST, ())
    return settings


def sandbox_settings(workspace: Path, keywords: Mapping[str, object]) -> SandboxSettings:
    """The settings of a `stella.Sandbox`: these keys of `[sandbox]`, and no file or variable.

    As in a settings file, a path is relative to the workspace.
    """
    if unknown := keywords.keys() - _SANDBOX_KEYS.keys():
        name = min(unknown)
        keys = {option.keyword: key for key, option in _SANDBOX_KEYS.items()}
        advice = f"; here it is {keys[name]}" if name in keys else _suggest(name, _SANDBOX_KEYS)
        raise UsageError(f"the sandbox has no option {name}{advice}")
    given = ((key, value) for key, value in keywords.items() if value is not None)
    return SandboxSettings(
        **{key: _parsed(_SANDBOX_KEYS[key].type, value, key, workspace) for key, value in given}
    )


def read_policy(flags: Mapping[str, object]) -> PolicyFile | None:
    """The file that `--policy` or its variable names, if either does."""
    path, where = _named_path(flags, "policy", FILE)
    if path is None:
        return None
    if os.path.exists(path) and not os.path.isfile(path):
        advice = "name a TOML file, or leave it out to use no policy"
        raise UsageError(f"{where} names {path}, which is not a regular file; {advice}")
    if (source := read_source(path)) is None:
        advice = "check the path, or make one with `stella exec --learn FILE`"
        raise UsageError(f"{where} names {path}, which does not exist; {advice}")
    return PolicyFile(str(path), source)


def locate_store(root: Path, flags: Mapping[str, object]) -> StoreLocation:
    """Where `--state-dir` or its variable puts the store. No settings file can move it."""
    path, where = _named_path(flags, "state_dir", _FOLDER)
    if path is None:
        return StoreLocation(root)
    real = Path(os.path.realpath(path))
    location = StoreLocation(root, real)
    # A link in the workspace counts too, since a command could point it elsewhere.
    if any(x.is_relative_to(root) for x in (location.folder, Path(os.path.normpath(path)))):
        advice = "name a folder outside it, or leave it out to keep the store in .stella"
        raise UsageError(f"{where} names {path}, which is in the workspace {root}; {advice}")
    if os.path.lexists(real) and not os.path.isdir(real):
        raise UsageError(f"{where} names {path}, which is not a folder; name one, or a new one")
    return location


def _named_path(
    flags: Mapping[str, object], keyword: str, value_type: ValueType
) -> tuple[Path | None, str]:
    """The absolute path that a flag or else its variable gives, and which of the two gave it."""
    named, where = flags.get(keyword), f"--{keyword.replace('_', '-')}"
    if named is None:
        where = f"STELLA_{keyword.upper()}"
        named = os.environ.get(where) or None
    if named is None:
        return None, where
    named = os.fspath(named) if isinstance(named, os.PathLike) else named
    path = Path(os.path.expanduser(_parsed(value_type, named, where)))
    return path if path.is_absolute() else current_folder() / path, where


def trust_project(root: Path, emit: Emit) -> tuple[RequestedSetting, ...] | None:
    """Trust the project's settings as they are now, and say what they ask for, if it has any."""
    user = _user_settings(root, emit)
    project = _ProjectFile(root, user, emit)
    if project.source is None:
        return None
    record_trust(project.path, project.source)
    return tuple(
        RequestedSetting(option.name, value, _loosens(user, option, value))
        for option, value in project.values.items()
    )


def trusts_project(flags: Mapping[str, object]) -> bool:
    """Whether `--trust-project` or its variable trusts all of the project's files."""
    if (value := flags.get("trust_project")) is not None:
        return bool(_parsed(SWITCH, value, "--trust-project"))
    variable = "STELLA_TRUST_PROJECT"
    return bool(_parsed(SWITCH, os.environ.get(variable) or False, variable))


def _user_settings(root: Path, emit: Emit) -> Settings:
    file, settings = user_scope() / SETTINGS_FILE, Settings()
    for option, value in _file_values(file, _tables(file, read_source(file)), root, emit):
        settings = _with(settings, option, value)
    return settings


def _tables(file: Path, source: bytes | None) -> dict[str, Any]:
    return parse_toml(source, file) if source else {}


def _file_values(
    file: Path, tables: Mapping[str, Any], root: Path, on_unknown: Callable[[Notice], None]
) -> Iterator[tuple[Option, Any]]:
    for section, table in tables.items():
        keys = ", ".join(option.key for option in OPTIONS if option.section == section)
        if isinstance(table, dict) and (table or keys):
            named = {f"[{section}] {key}": value for key, value in table.items()}
        elif keys:
            # `sandbox = "all"` is an easy mistake, and ignoring it would leave commands unconfined.
            raise UsageError(f"{file}: {section} must be a [{section}] table, with the keys {keys}")
        else:
            named = {section: table}
        for name, value in named.items():
            if option := _BY_NAME.get(name):
                yield option, _checked(option.type, value, f"{file}: {name}", root)
            else:
                on_unknown(Notice(f"{file}: unknown key {name}{_suggest(name, _BY_NAME)}"))


def _overrides(flags: Mapping[str, object]) -> Iterator[tuple[Option, Any]]:
    """The values of flags and variables. A flag hides its variable, unless the two accumulate."""
    for option, keyword, variable in _OVERRIDABLE:
        sources = ((flags.get(keyword), option.flag), (os.environ.get(variable) or None, variable))
        if sources[0][0] is None and sources[1][0] is None:
            continue
        values = (
            _parsed(option.type, raw, str(where)) for raw, where in sources if raw is not None
        )
        value = sum(values, ()) if option.accumulates else next(values)
        yield option, not value if keyword.startswith("no_") else value


def _with_policy(
    overrides: Mapping[Option, Any], policy: PolicyFile, root: Path
) -> dict[Option, Any]:
    """The policy's values, as if they were flags that came before the others."""

    def refuse(notice: Notice) -> None:
        # A misspelled `fail_on_denial` must not leave a CI step quietly unprotected.
        raise UsageError(notice.message)

    file = Path(policy.path)
    merged = dict(_file_values(file, _tables(file, policy.source), root, refuse))
    for option, value in overrides.items():
        merged[option] = _joined(merged.get(option, ()), value) if option.type.is_list else value
    return merged


def _joined(first: Iterable[object], second: Iterable[object]) -> tuple[object, ...]:
    return tuple(dict.fromkeys((*first, *second)))


def _extended(settings: Settings, option: Option, more: Iterable[object]) -> Settings:
    earlier = getattr(getattr(settings, option.section), option.key)
    return _with(settings, option, _joined(earlier, more))


def _overridden(settings: Settings, overrides: Mapping[Option, Any]) -> Settings:
    for option, value in overrides.items():
        settings = (_extended if option.accumulates else _with)(settings, option, value)
    if settings.sandbox.fail_on_denial:
        settings = replace(settings, sandbox=replace(settings.sandbox, scope="all"))
    return settings


def _parsed(value_type: ValueType, value: object, where: str, base: Path = Path()) -> Any:
    """A flag's, variable's or keyword's value, which may still be text."""
    if isinstance(value, str):
        try:
            parsed = value_type.parse(value)
        except ValueError:
            raise _bad_value(value_type, value, where) from None
        # An unset shell variable must not pass for "no limit".
        if value_type.is_list and not parsed:
            raise _bad_value(value_type, value, where)
        value = parsed
    elif value_type.is_list and isinstance(value, list | tuple):
        value = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value]
    return _checked(value_type, value, where, base)


def _checked(value_type: ValueType, value: Any, where: str, base: Path) -> Any:
    if not value_type.accepts(value):
        raise _bad_value(value_type, value, where)
    if check_item := value_type.check_item:
        for item in value:
            try:
                check_item(item)
            except ValueError as error:
                raise UsageError(f"{where} cannot be {one_line(repr(item), 80)}: {error}") from None
    if value_type.holds_paths:
        return tuple(Path(os.path.realpath(base / os.path.expanduser(name))) for name in value)
    return tuple(value) if value_type.is_list else value


def _bad_value(value_type: ValueType, value: object, where: str) -> UsageError:
    return UsageError(f"{where} must be {value_type.description}, not {one_line(repr(value), 80)}")


def _loosens(user: Settings, option: Option, value: Any) -> bool:
    return option.loosens is not None and option.loosens(getattr(user, option.section), value)


def _with(settings: Settings, option: Option, value: Any) -> Settings:
    section = replace(getattr(settings, option.section), **{option.key: value})
    return replace(settings, **{option.section: section})


def _suggest(name: str, known: Iterable[str]) -> str:
    return f"; the nearest is {nearest(name, known)}"
