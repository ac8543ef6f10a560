"""Load a report of `stella exec`, or the JSON of `stella run`, and refuse whatever is neither."""

import io
import json
from typing import Any

from stella.core.errors import UsageError
from stella.core.imports import guarded_import
from stella.core.jsonform import plain
from stella.core.limits import MAX_JSON_BYTES
from stella.core.text import one_line
from stella.fs.files import read_text_input

_SCHEMA_VERSION = 1
_ADVICE = "give a file from `stella exec --report` or `stella --output-format json run`"


def _object(optional: dict[str, Any] | None = None, **required: Any) -> dict[str, Any]:
    properties = {**required, **(optional or {})}
    return {"type": "object", "required": [*required], "properties": properties}


def _list(item: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": item}


# Only what Stella reads. A key that an earlier release lacked is optional.
_TEXT, _SWITCH = {"type": "string"}, {"type": "boolean"}
_TEXT_OR_NULL = {"type": ["string", "null"]}
_NUMBER = {"type": "number", "minimum": 0, "maximum": 1e15}
_RECORDS = _list(_object(path=_TEXT, crud_events=_list(_TEXT)))
_VIOLATIONS = _list(_object(rule=_TEXT, detail=_TEXT))
_DENIAL = _object({"name": _TEXT_OR_NULL}, call=_TEXT, address=_TEXT_OR_NULL, program=_TEXT_OR_NULL)
_SANDBOX: dict[str, Any] = {
    "backend": _TEXT_OR_NULL,
    "guarantees": _list(_TEXT),
    "denials": _list(_DENIAL),
}
_OPTIONAL = {
    "records_denials": _SWITCH,
    "connections": _list(_object(host=_TEXT, port=_NUMBER, program=_TEXT_OR_NULL, count=_NUMBER)),
    "files_touched": _RECORDS,
    "shell_changes": _RECORDS,
    "command": _list(_TEXT),
    "started": _SWITCH,
    "policy": {"type": ["object", "null"]},
    **dict.fromkeys(("cwd", "started_at", "stella_version", "platform", "commit"), _TEXT_OR_NULL),
    **dict.fromkeys(("reason", "model"), _TEXT_OR_NULL),
}
_EXEC = _object(
    _OPTIONAL,
    exit_code=_NUMBER,
    timed_out=_SWITCH,
    duration_ms=_NUMBER,
    violations=_VIOLATIONS,
    **_SANDBOX,
) | {"dependentRequired": {"records_denials": ["schema_version", "started", "command"]}}
_RUN = _object(
    _OPTIONAL,
    schema_version=_NUMBER,
    status=_TEXT,
    violations=_VIOLATIONS,
    sandbox=_object(_OPTIONAL, scope=_TEXT_OR_NULL, unconfined_launches=_NUMBER, **_SANDBOX),
)


def read_report(file: io.BufferedIOBase) -> dict[str, Any]:
    """A `UsageError` says what is wrong with the file, without naming it."""
    text = read_text_input(file, MAX_JSON_BYTES, "it cannot be read as a report")
    if not text.strip():
        raise UsageError(f"it is empty; {_ADVICE}")
    try:
        report = plain(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"it is not one JSON document ({error}); {_ADVICE}") from None
    if not isinstance(report, dict) or report.keys().isdisjoint(("exit_code", "sandbox")):
        raise UsageError(f"it is not a report; {_ADVICE}")
    version = report.get("schema_version", _SCHEMA_VERSION)
    if version != _SCHEMA_VERSION:
        known = f"this Stella reads only {_SCHEMA_VERSION}"
        raise UsageError(f"its schema_version is {version!r:.20}, and {known}; upgrade Stella")
    with guarded_import():
        import jsonschema_rs

    validator = jsonschema_rs.validator_for(_EXEC if "exit_code" in report else _RUN, offline=True)
    try:
        validator.validate(report)
    except ValueError as error:
        where = ".".join(map(str, getattr(error, "instance_path", ())))
        what = one_line(getattr(error, "message", str(error)), 100)
        raise UsageError(
            f"it is not a report ({where and f'{where}: '}{what}); {_ADVICE}"
        ) from None
    return report
